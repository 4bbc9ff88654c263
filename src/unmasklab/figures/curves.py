"""Figures of a score against cost."""

from collections.abc import Mapping, Sequence
from math import ceil, isfinite
from operator import itemgetter
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unmasklab.bench.scores import LEARNING, LOG_PROB, NATS, PROB, SAMPLING, Score, leading_score
from unmasklab.bench.table import Row
from unmasklab.figures.frontier import frontier, worth_naming
from unmasklab.figures.labels import LineLabels
from unmasklab.figures.panels import STEPS, Panel, caveat_of, cost_of, cost_to_reach, costs_of
from unmasklab.figures.style import (
    COLUMNS,
    GREY,
    add_legend,
    grid_figure,
    key,
    listed,
    log_cost_axis,
    look,
    panel_figure,
    panel_height,
    score_axis,
    series_keys,
)

COLLAPSED_KEY: dict[str, Any] = {"label": "collapsed", "marker": "o", "markerfacecolor": "white"}
_FRONTIER: dict[str, Any] = {"label": "frontier", "color": "#fbe7a8", "linestyle": "-", "linewidth": 5}
_REFERENCES: dict[str, dict[str, Any]] = {
    "exact": {"label": "exact sampler", "color": "#fbe7a8", "linestyle": "-", "linewidth": 4},
    "best": {"label": "likeliest completion", "color": "#555555", "linestyle": ":", "linewidth": 1},
}


def against_cost(
    panels: Sequence[Panel],
    sampler: str = "categorical",
    score: Score | None = None,
    costs: Mapping[str, str] | None = None,
    with_frontier: bool = False,
) -> Figure:
    """By default each panel's leading score, against canvases and rounds. The two errors in nats get axes each."""
    plots = []
    for panel in panels:
        chooser = score or leading_score(panel.select(sampler=sampler)[0])
        parts = panel.errors if chooser is NATS else [chooser]
        plots += [(panel, chooser, part, *cost) for part in parts for cost in (costs or costs_of(panels)).items()]
    figure, axes = grid_figure(len(plots), panel_height(panels))
    grey, absent, keys = list[str](), list[str](), dict[str, dict[str, Any]]()
    for ax, (panel, chooser, shown, cost, label) in zip(axes, plots, strict=True):
        curves = _curves(panel, sampler, chooser, shown, cost)
        named = worth_naming(curves, chooser, cost)
        _draw_curves(ax, curves, named, shown, cost)
        grey += [series for series in curves if series not in named]
        absent += [series for series in panel.series(sampler) if series not in curves]
        if any(row["collapsed"] for series in named for row in curves[series]):
            keys["collapsed"] = COLLAPSED_KEY
        if with_frontier and shown is not LEARNING and (best := frontier(curves, shown, cost)):
            last = max(cost_of(curve[-1], cost) for curve in curves.values())
            x, y = [cost_of(row, cost) for row in best], [shown.value(row) or 0 for row in best]
            ax.step([*x, last], [*y, y[-1]], where="post", zorder=1, **_FRONTIER)
            keys["frontier"] = _FRONTIER
        if shown in (PROB, LOG_PROB) and curves:
            fullest = max((row for curve in curves.values() for row in curve), key=itemgetter("valid"))
            for kind, style in _REFERENCES.items():
                ax.axhline(fullest[f"{shown.name}_{kind}"], zorder=1, **style)
            keys |= _REFERENCES
        name = shown.label if shown in (SAMPLING, LEARNING) else f"{shown.label}, {sampler}"
        ax.set(title=panel.title, xlabel=label, ylabel=name if len(name) < 28 else name.replace(", ", ",\n"))
        log_cost_axis(ax)
        score_axis(ax, shown)
    notes = listed("In grey, where not named", grey), listed("Without a finite score in some panel", absent)
    add_legend(figure, [key(**style) for style in keys.values()], *notes, caveat_of(panels))
    return figure


def _curves(panel: Panel, sampler: str, chooser: Score, shown: Score, cost: str) -> dict[str, list[Row]]:
    """The series that have something to draw."""
    curves = {}
    for series in panel.series(sampler):
        rows = panel.curve(series, sampler, chooser)
        if rows := [row for row in rows if (value := shown.value(row)) is not None and isfinite(value)]:
            curves[series] = sorted(rows, key=lambda row: cost_of(row, cost))
    return curves


def _draw_curves(ax: Axes, curves: Mapping[str, Sequence[Row]], named: set[str], score: Score, cost: str) -> None:
    """The named ones have their 95% bands."""
    labels = LineLabels(ax)
    for series, rows in curves.items():
        x, colour = [cost_of(row, cost) for row in rows], look(rows[0])["color"]
        y, low, high = zip(*filter(None, map(score.estimate, rows)), strict=True)
        if series not in named:
            ax.plot(x, y, color=GREY, linewidth=0.6, marker=".", markersize=2.5, zorder=1.5, label=series)
            continue
        labels.add(ax.plot(x, y, color=colour, label=series)[0], series)
        shade, width = (ax.fill_between, 0) if len(rows) > 1 else (ax.vlines, 3)
        shade(x, low, high, color=colour, alpha=0.15, linewidth=width)
        draw_points(ax, rows, x, y)


def draw_points(ax: Axes, rows: Sequence[Row], x: Sequence[float], y: Sequence[float], alpha: float = 1) -> None:
    for collapsed in (False, True):
        chosen = [index for index, row in enumerate(rows) if bool(row["collapsed"]) == collapsed]
        if chosen:
            style: dict[str, Any] = look(rows[0]) | ({"markerfacecolor": "white"} if collapsed else {})
            points = [x[index] for index in chosen], [y[index] for index in chosen]
            ax.plot(*points, linestyle="", alpha=alpha, markeredgewidth=0.8, **style)


def steps_to_90(panels: Sequence[Panel]) -> Figure:
    figure, axes = panel_figure(panels, "cost of 90% accuracy", "")
    names = [str(entry.get_label()) for entry in series_keys(panels, "categorical")]
    bars = STEPS | costs_of(panels)
    height, alphas = 0.8 / len(bars), dict(zip(bars, (0.35, 1.0, 0.65), strict=False))
    needed = ceil(len(panels) / COLUMNS) * (0.13 * len(names) * len(bars) + 0.6) + 0.5
    figure.set_figheight(max(figure.get_figheight(), needed))
    for number, (ax, panel) in enumerate(axes):
        for place, series in enumerate(names):
            curve = panel.curve(series)
            sound = [row for row in curve if not row["collapsed"]]
            for index, column in enumerate(bars):
                if (cost := cost_to_reach(sound, 0.9, column)) is not None:
                    y = place - 0.4 + (index + 0.5) * height
                    bar = ax.barh(y, cost, height, color=look(curve[0])["color"], alpha=alphas[column])
                    ax.bar_label(bar, [f"{cost:.0f}"], padding=2, fontsize=7.5)
                elif curve and column == "nfe":
                    ax.annotate(" not reached", (0, place), xycoords=ax.get_yaxis_transform(), va="center", size=8)
        ax.set_yticks(range(len(names)), names if number % COLUMNS == 0 else [""] * len(names))
        ax.set(ylim=(len(names) - 0.4, -0.6), xlim=(0.85, 3 * max(2, ax.get_xlim()[1])))
        ax.tick_params(axis="y", length=0)
        ax.grid(axis="y", visible=False)
        log_cost_axis(ax)
    keys = [key(label, alpha=alphas[column], linestyle="-", linewidth=6) for column, label in bars.items()]
    add_legend(figure, keys, caveat_of(panels))
    return figure
