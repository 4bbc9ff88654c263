"""Figures of accuracy against cost."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unmasklab.bench.scores import PROB, Score
from unmasklab.bench.table import Row
from unmasklab.figures.panels import Panel, cost_to_reach, costs_of, passes, step_cost
from unmasklab.figures.style import (
    COLUMNS,
    LINE_STYLES,
    SHARE_LIMITS,
    add_legend,
    cost_figure,
    key,
    log_cost_axis,
    look,
    panel_figure,
    series_keys,
)

COLLAPSED_KEY: dict[str, Any] = {"label": "collapsed", "marker": "o", "markerfacecolor": "white"}
STEPS = {"steps": "steps T"}
_REFERENCES: dict[str, dict[str, Any]] = {
    "exact": {"label": "exact sampler", "color": "#bbbbbb", "linestyle": "-", "linewidth": 3},
    "best": {"label": "likeliest completion", "color": "#555555", "linestyle": ":", "linewidth": 1},
}


def draw_curve(ax: Axes, rows: Sequence[Row], cost: Callable[[Row], float | None], rate: str = "accuracy") -> None:
    """A line with its 95% band. Collapsed cells are hollow."""
    rows = [row for row in rows if cost(row) is not None]
    if not rows:
        return
    x, style = [cost(row) or 0.0 for row in rows], look(rows[0]["series"])
    ax.plot(x, [row[rate] for row in rows], LINE_STYLES[rows[0]["sampler"]], color=style["color"])
    low, high = ([row[f"{rate}_{end}"] for row in rows] for end in ("low", "high"))
    ax.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)
    draw_points(ax, rows, x, [row[rate] for row in rows])


def draw_points(ax: Axes, rows: Sequence[Row], x: Sequence[float], y: Sequence[float], alpha: float = 1) -> None:
    for collapsed in (False, True):
        chosen = [index for index, row in enumerate(rows) if bool(row["collapsed"]) == collapsed]
        if chosen:
            style: dict[str, Any] = look(rows[0]["series"]) | ({"markerfacecolor": "white"} if collapsed else {})
            points = [x[index] for index in chosen], [y[index] for index in chosen]
            ax.plot(*points, linestyle="", alpha=alpha, markeredgewidth=0.8, **style)


def accuracy_against(panels: Sequence[Panel], sampler: str, costs: Mapping[str, str] | None = None) -> Figure:
    """`costs` may also be STEPS. By default it is canvases and rounds."""
    figure, axes = cost_figure(panels, costs or costs_of(panels), f"accuracy, {sampler}")
    for ax, panel, cost in axes:
        for series in panel.series():
            draw_curve(ax, panel.curve(series, sampler), step_cost if cost == "steps" else itemgetter(cost))
        log_cost_axis(ax)
        ax.set_ylim(SHARE_LIMITS)
    add_legend(figure, [*series_keys(panels, sampler), key(**COLLAPSED_KEY)])
    return figure


def likelihood_against(
    panels: Sequence[Panel], sampler: str, score: Score, costs: Mapping[str, str] | None = None
) -> Figure:
    """A score with its 95% band, between an exact sampler's and the likeliest completion's."""
    figure, axes = cost_figure(panels, costs or costs_of(panels), f"{score.label}, {sampler}")
    for ax, panel, cost in axes:
        for series in panel.series():
            curve = panel.curve(series, sampler)
            if points := [(passes(row, cost), *found) for row in curve if (found := score.estimate(row))]:
                x, y, low, high = zip(*points, strict=True)
                ax.plot(x, y, linewidth=1, **look(series))
                shade, width = (ax.fill_between, 0) if len(points) > 1 else (ax.vlines, 3)
                shade(x, low, high, color=look(series)["color"], alpha=0.15, linewidth=width)
        for kind, style in _REFERENCES.items():
            rows = [row for row in panel.select(sampler=sampler) if score.estimate(row)]
            if rows:
                ax.axhline(max(rows, key=itemgetter("valid"))[f"{score.name}_{kind}"], zorder=1, **style)
        log_cost_axis(ax)
    if score is PROB:
        for ax in figure.axes:
            ax.set_ylim(bottom=max(0, ax.get_ylim()[0]))
    add_legend(figure, [*series_keys(panels, sampler, score), *(key(**style) for style in _REFERENCES.values())])
    return figure


def steps_to_90(panels: Sequence[Panel]) -> Figure:
    figure, axes = panel_figure(panels, "cost of 90% accuracy", "")
    names = [str(entry.get_label()) for entry in series_keys(panels, "categorical")]
    bars = STEPS | costs_of(panels)
    height, alphas = 0.8 / len(bars), dict(zip(bars, (0.35, 1.0, 0.65), strict=False))
    figure.set_figheight(figure.get_figheight() * max(1, len(names) * len(bars) / 26))
    for number, (ax, panel) in enumerate(axes):
        for place, series in enumerate(names):
            curve = panel.curve(series)
            sound = [row for row in curve if not row["collapsed"]]
            for index, column in enumerate(bars):
                if (cost := cost_to_reach(sound, 0.9, column)) is not None:
                    y = place - 0.4 + (index + 0.5) * height
                    bar = ax.barh(y, cost, height, color=look(series)["color"], alpha=alphas[column])
                    ax.bar_label(bar, [f"{cost:.0f}"], padding=2, fontsize=7 if len(names) < 9 else 5)
                elif curve and column == "nfe":
                    ax.annotate(" not reached", (0, place), xycoords=ax.get_yaxis_transform(), va="center", size=7)
        ax.set_yticks(range(len(names)), names if number % COLUMNS == 0 else [""] * len(names))
        ax.set(ylim=(len(names) - 0.4, -0.6), xlim=(0.85, 2 * max(2, ax.get_xlim()[1])))
        ax.tick_params(axis="y", length=0)
        ax.grid(axis="y", visible=False)
        log_cost_axis(ax)
    add_legend(figure, [key(label, alpha=alphas[column], linestyle="-", linewidth=6) for column, label in bars.items()])
    return figure
