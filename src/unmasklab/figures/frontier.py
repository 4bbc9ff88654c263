"""Decoders side by side at equal passes, and the frontier that they make."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import inf
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unmasklab.bench.scores import Score
from unmasklab.bench.table import Row
from unmasklab.figures.curves import COLLAPSED_KEY, draw_points
from unmasklab.figures.panels import Panel, costs_of, passes
from unmasklab.figures.style import (
    SHARE_LIMITS,
    add_legend,
    cost_figure,
    key,
    log_cost_axis,
    look,
    panel_figure,
    score_axis,
    series_keys,
)

FRONTIER_STYLE: dict[str, Any] = {"color": "#cccccc", "linewidth": 5}


def frontier(panels: Sequence[Panel], score: Score, costs: Mapping[str, str] | None = None) -> Figure:
    """Of accuracy or of nats, under categorical sampling."""
    figure, axes = cost_figure(panels, costs or costs_of(panels), f"{score.label}, categorical")
    for ax, panel, cost in axes:
        contenders = []
        for series in panel.series():
            rows = [row for row in panel.curve(series, score=score) if score.value(row) not in (None, inf)]
            x, y = [passes(row, cost) for row in rows], [score.value(row) or 0.0 for row in rows]
            ax.plot(x, y, color=look(series)["color"], linewidth=0.8)
            draw_points(ax, rows, x, y)
            contenders += [(x[n], y[n]) for n, row in enumerate(rows) if not row["collapsed"]]
        _draw_staircase(ax, contenders, score.sign)
        log_cost_axis(ax)
    for ax in figure.axes:
        score_axis(ax, score)
    keys = [key("frontier", linestyle="-", **FRONTIER_STYLE), key(**COLLAPSED_KEY)]
    add_legend(figure, [*series_keys(panels, "categorical", score), *keys])
    return figure


def _draw_staircase(ax: Axes, points: list[tuple[float, float]], sign: int) -> None:
    """The best value, the largest times `sign`, within each cost."""
    points.sort()
    if points:
        best = accumulate((sign * y for _, y in points), max)
        ax.step([x for x, _ in points], [sign * y for y in best], where="post", zorder=1, **FRONTIER_STYLE)


def marginal_distance(panels: Sequence[Panel]) -> Figure:
    def ratio(row: Row) -> float | None:
        return row["marginal_tv"] / row["marginal_tv_floor"] if row["marginal_tv_floor"] else None

    figure, axes = panel_figure(panels, "accuracy, categorical", "marginal_tv over its floor")
    for ax, panel in axes:
        ax.axhline(1, **FRONTIER_STYLE, zorder=1)
        for series in panel.series():
            rows = [row for row in panel.select(series=series, sampler="categorical") if ratio(row)]
            draw_points(ax, rows, [row["accuracy"] for row in rows], [ratio(row) or 0 for row in rows], 0.8)
        ax.set(xlim=SHARE_LIMITS, ylim=(0, max(2, 1.05 * ax.dataLim.y1)))
    add_legend(figure, [*series_keys(panels, "categorical"), key("exact sampler", linestyle="-", **FRONTIER_STYLE)])
    return figure
