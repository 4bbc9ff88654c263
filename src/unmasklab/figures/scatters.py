"""Figures with a point for each cell."""

from collections.abc import Callable, Sequence

from matplotlib.figure import Figure

from unmasklab.bench.table import Row
from unmasklab.figures.curves import COLLAPSED_KEY, draw_points
from unmasklab.figures.panels import Panel, caveat_of
from unmasklab.figures.style import SHARE_LIMITS, add_legend, key, listed, panel_figure, series_keys
from unmasklab.metrics.diversity import headline_measure

EXACT_COLOUR = "#999999"


def _largest_first(panel: Panel) -> list[str]:
    """So that a series of many points does not hide one of few."""
    return sorted(panel.series(), key=lambda series: -len(panel.select(series=series)))


def _absent(panels: Sequence[Panel], sampler: str, is_drawn: Callable[[Row], object]) -> list[str]:
    return [
        series
        for panel in panels
        for series in panel.series(sampler)
        if not any(map(is_drawn, panel.select(series=series, sampler=sampler)))
    ]


def marginal_distance(panels: Sequence[Panel]) -> Figure:
    def ratio(row: Row) -> float | None:
        return row["marginal_tv"] / row["marginal_tv_floor"] if row["marginal_tv_floor"] else None

    figure, axes = panel_figure(panels, "accuracy, categorical", "marginal TV over its floor")
    for ax, panel in axes:
        ax.axhline(1, color=EXACT_COLOUR, linewidth=2.5, zorder=1)
        for series in _largest_first(panel):
            rows = [row for row in panel.select(series=series, sampler="categorical") if ratio(row)]
            draw_points(ax, rows, [row["accuracy"] for row in rows], [ratio(row) or 0 for row in rows], 0.8)
        ax.set(xlim=SHARE_LIMITS, ylim=(0, max(2, 1.05 * ax.dataLim.y1)))
    exact_key = key("exact sampler", color=EXACT_COLOUR, linestyle="-", linewidth=2.5)
    note = listed("Not measured in some panel", _absent(panels, "categorical", ratio))
    add_legend(figure, [*series_keys(panels, "categorical"), exact_key], note, caveat_of(panels))
    return figure


def diversity_against_accuracy(panels: Sequence[Panel], sampler: str) -> Figure:
    figure, axes = panel_figure(panels, f"accuracy, {sampler}", "")
    for ax, panel in axes:
        rows = sorted(
            (row for row in panel.select(sampler=sampler) if row["diversity"] is not None),
            key=lambda row: row["accuracy"],
        )
        for samples in {row["samples"] for row in rows}:
            exact = [(row["accuracy"], row["diversity_exact"]) for row in rows if row["samples"] == samples]
            ax.plot(*zip(*exact, strict=True), color=EXACT_COLOUR, linewidth=2.5, zorder=1.5)
        for series in _largest_first(panel):
            cells = [row for row in rows if row["series"] == series]
            draw_points(ax, cells, [row["accuracy"] for row in cells], [row["diversity"] for row in cells], 0.7)
        ax.set(xlim=SHARE_LIMITS, ylabel=headline_measure(panel.label).replace("_", " ").replace("nm", "(n, m)"))
        top = ax.get_ylim()[1]
        ax.set_ylim(-0.04 * top, top * 1.02)
    exact_key = key("exact sampler", color=EXACT_COLOUR, linestyle="-", linewidth=2.5)
    note = listed("No valid sample in some panel", _absent(panels, sampler, lambda row: row["diversity"] is not None))
    add_legend(figure, [*series_keys(panels, sampler), exact_key, key(**COLLAPSED_KEY)], note, caveat_of(panels))
    return figure


def greedy_against_categorical(panels: Sequence[Panel]) -> Figure:
    figure, axes = panel_figure(panels, "accuracy, categorical", "accuracy, greedy")
    for ax, panel in axes:
        ax.plot([0, 1], [0, 1], color=EXACT_COLOUR, linewidth=1)
        drawn = {(row["decoder"], row["steps"]): row["accuracy"] for row in panel.select(sampler="categorical")}
        for series in _largest_first(panel):
            rows = [
                row for row in panel.select(series=series, sampler="greedy") if (row["decoder"], row["steps"]) in drawn
            ]
            x = [drawn[row["decoder"], row["steps"]] for row in rows]
            draw_points(ax, rows, x, [row["accuracy"] for row in rows], 0.75)
        ax.set(xlim=SHARE_LIMITS, ylim=SHARE_LIMITS)
    lone = (set(panel.series("greedy")) ^ set(panel.series("categorical")) for panel in panels)
    keys = [*series_keys(panels, "greedy"), key(**COLLAPSED_KEY | {"label": "greedy collapsed"})]
    add_legend(figure, keys, listed("Run with one sampler only", sorted(set().union(*lone))), caveat_of(panels))
    return figure
