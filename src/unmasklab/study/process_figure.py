"""The one figure of masked against uniform-state diffusion."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unmasklab.bench.table import Row
from unmasklab.figures.curves import COLLAPSED_KEY
from unmasklab.figures.panels import cost_of
from unmasklab.figures.style import SHARE_LIMITS, add_legend, blank_figure, key, log_cost_axis
from unmasklab.metrics.marginal_distance import FEWEST_SAMPLES
from unmasklab.oracle.uniform_state import CAVEAT
from unmasklab.study.processes import BEST, BUDGETS, PLAIN, Contest, skew

UNCOOLED_NAME = "renoise at temperature 1"
_LOOKS: dict[str, dict[str, Any]] = {
    PLAIN: {"color": "#0072b2", "marker": "o"},
    BEST: {"color": "#000000", "marker": "s"},
    "ancestral": {"color": "#009e73", "marker": "^"},
    "renoise": {"color": "#d55e00", "marker": "D"},
}
_UNCOOLED_COLOUR = "#f0b98a"


def process_figure(contests: Sequence[Contest]) -> Figure:
    figure = blank_figure(3, 2.15)
    rows = figure.add_gridspec(2, height_ratios=[2, 1.1])
    upper, lower = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
    upper.suptitle("At equal passes, which process breaks syntax less?", weight="bold")
    axes = upper.subplots(2, 3, sharex=True, sharey=True)
    for ax, contest in zip(axes.flat, contests, strict=True):
        _draw_accuracy(ax, contest)
        ax.label_outer()
    lower.suptitle("Is renoise valid only because it collapses? Each decoder has its largest budget.", weight="bold")
    measures: dict[str, Callable[[Row], float]] = {
        "accuracy": lambda row: row["accuracy"],
        "distinct valid strings, as a\nshare of an exact sampler's": _distinct_share,
        "error in token frequencies, as a\nmultiple of an exact sampler's": skew,
        "total variation from the\ntarget, at least": lambda row: row["tv_at_least"],
    }
    for ax, (title, measure) in zip(lower.subplots(1, len(measures)), measures.items(), strict=True):
        _draw_bars(ax, contests, title, measure)
    keys = [key(name, linestyle="-", **look) for name, look in _LOOKS.items()]
    keys += [key(UNCOOLED_NAME, color=_UNCOOLED_COLOUR, marker="s", markersize=7), key(**COLLAPSED_KEY)]
    method = f"Bands are 95% intervals. A dash stands for fewer than {FEWEST_SAMPLES} valid samples."
    add_legend(figure, keys, CAVEAT, method)
    return figure


def _draw_accuracy(ax: Axes, contest: Contest) -> None:
    for name, look in _LOOKS.items():
        if name == BEST:
            rows, passes = [contest.within(BEST, budget) for budget in BUDGETS], list(map(float, BUDGETS))
        else:
            rows = [row for row in contest.runs_of(name) if cost_of(row) <= BUDGETS[-1]]
            passes = [cost_of(row) for row in rows]
        accuracy, low, high = ([row[f"accuracy{end}"] for row in rows] for end in ("", "_low", "_high"))
        ax.plot(passes, accuracy, **look)
        ax.fill_between(passes, low, high, color=look["color"], alpha=0.15, linewidth=0)
        for x, row in zip(passes, rows, strict=True):
            if row["collapsed"]:
                ax.plot(x, row["accuracy"], markerfacecolor="white", **look)
    grammar, length = (
        contest.renoise["grammar"].replace("_", " ").replace("parentheses and ", ""),
        contest.renoise["length"],
    )
    ax.set(title=f"{contest.label} {grammar}, l = {length}", xlabel="passes", ylabel="accuracy", ylim=SHARE_LIMITS)
    log_cost_axis(ax)
    ax.set_xlim(0.8 * BUDGETS[0], 1.2 * BUDGETS[-1])


def _distinct_share(row: Row) -> float:
    return row["distinct"] / row["distinct_exact"] if row["valid"] >= FEWEST_SAMPLES else np.nan


def _draw_bars(ax: Axes, contests: Sequence[Contest], title: str, measure: Callable[[Row], float]) -> None:
    groups = [
        (_LOOKS["ancestral"]["color"], [contest.runs_of("ancestral")[-1] for contest in contests]),
        (_LOOKS["renoise"]["color"], [contest.renoise for contest in contests]),
        (_UNCOOLED_COLOUR, [contest.uncooled for contest in contests]),
    ]
    for shift, (colour, rows) in enumerate(groups, start=-1):
        places, values = np.arange(len(rows)) + 0.27 * shift, np.array([measure(row) for row in rows])
        ax.bar(places, values, 0.27, color=colour)
        for place in places[np.isnan(values)]:
            ax.text(place, 0.02, "–", ha="center", color=colour)
    ax.set_xticks(range(len(contests)), [contest.label for contest in contests])
    ax.set(title=title, xlim=(-0.6, len(contests) - 0.4), ylim=(0, max(1.04, ax.get_ylim()[1])))
    ax.grid(axis="x", visible=False)
