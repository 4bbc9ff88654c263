"""The figures of a code benchmark."""

from collections.abc import Sequence
from itertools import product
from math import ceil, floor, log2
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure

from unmasklab.figures.panels import COSTS
from unmasklab.figures.series import is_users, series_columns, spec_names
from unmasklab.figures.style import LINE_STYLES, TEXT_WIDTH, add_legend, blank_figure, key, log_cost_axis, look
from unmasklab.harness.humaneval.scores import TESTS, label
from unmasklab.runtime.csv_format import Row

MARKERS = "osD^vPX<>p"
MOST_PAIRS, LABEL_WIDTH = 80, 36


def pass_against_nfe(scores: Sequence[Row]) -> Figure:
    rows = sorted((row for row in scores if row["k"] == 1), key=lambda row: row["nfe"])
    looks, names = _looks(scores), spec_names(row["decoder"] for row in scores)
    figure = blank_figure(len(TESTS), 1.8, TEXT_WIDTH)
    axes = figure.subplots(len(TESTS), len(COSTS), sharey=True)
    # From one power of two to another, so that it has ticks.
    powers = [log2(max(1, row[name])) for row in rows for name in COSTS]
    for ax, (tests, name) in zip(axes.flat, product(TESTS, COSTS), strict=True):
        for spec, sampler in dict.fromkeys((row["decoder"], row["sampler"]) for row in rows):
            own = [row for row in rows if (row["decoder"], row["sampler"]) == (spec, sampler)]
            costs = [row[name] for row in own]
            ax.vlines(costs, *_ends(own, tests), color=looks[spec]["color"], linewidth=0.8, alpha=0.5)
            ax.plot(costs, [row[tests] for row in own], clip_on=False, **looks[spec], **_sampler_look(sampler))
        ax.set(title=f"{tests} tests", xlabel=COSTS[name])
        log_cost_axis(ax)
        ax.set_xlim(2 ** floor(min(powers)) / 1.1, 2 ** ceil(max(powers)) * 1.1)
    for ax in axes[:, 0]:
        ax.set(ylabel="pass@1", ylim=(0, None))
    samplers = [key(name, marker="o", **_sampler_look(name)) for name in dict.fromkeys(row["sampler"] for row in rows)]
    add_legend(figure, [key(fill(names[spec], 2 * LABEL_WIDTH), **style) for spec, style in looks.items()] + samplers)
    return figure


def paired_differences(pairs: Sequence[Row]) -> Figure:
    pairs = pairs[:MOST_PAIRS]
    names = spec_names(row[which + "decoder"] for row in pairs for which in ("", "other_"))
    named = [row | {"decoder": names[row["decoder"]], "other_decoder": names[row["other_decoder"]]} for row in pairs]
    lines = [(label(row), f"− {label(row, 'other_')} ({row['sampler']})") for row in named]
    ticks = ["\n".join(fill(line, LABEL_WIDTH) for line in pair) for pair in lines]
    tallest = max(len(tick.splitlines()) for tick in ticks)
    figure = blank_figure(len(pairs), 0.06 + 0.15 * tallest, TEXT_WIDTH)
    axes = figure.subplots(1, len(TESTS), sharex=True, sharey=True)
    for ax, tests in zip(axes, TESTS, strict=True):
        colours = ["#888888" if row[f"{tests}_low"] <= 0 <= row[f"{tests}_high"] else "#000000" for row in pairs]
        ax.axvline(0, color="#555555", linewidth=0.8)
        ax.hlines(range(len(pairs)), *_ends(pairs, tests), colors=colours)
        ax.scatter([row[tests] for row in pairs], range(len(pairs)), color=colours, s=14)
        ax.set(title=f"{tests} tests", xlabel="difference in pass@1")
    axes[0].set(yticks=range(len(pairs)), yticklabels=ticks, ylim=(len(pairs) - 0.5, -0.5))
    return figure


def _looks(scores: Sequence[Row]) -> dict[str, dict[str, Any]]:
    """A decoder keeps its colour. Its further specs get markers of their own."""
    looks: dict[str, dict[str, Any]] = {}
    for spec, columns in series_columns(row["decoder"] for row in scores).items():
        style = look(columns if is_users(columns) else columns | {"series": columns["family"]})
        taken = [other["marker"] for other in looks.values() if other["color"] == style["color"]]
        free = [marker for marker in (style["marker"], *MARKERS) if marker not in taken]
        looks[spec] = style | {"marker": (free or MARKERS)[0], "markersize": style["markersize"] + 1.5}
    return looks


def _sampler_look(sampler: str) -> dict[str, Any]:
    return {"linestyle": LINE_STYLES.get(sampler, ":"), "fillstyle": "none" if sampler == "greedy" else "full"}


def _ends(rows: Sequence[Row], tests: str) -> tuple[list[float], list[float]]:
    return [row[f"{tests}_low"] for row in rows], [row[f"{tests}_high"] for row in rows]
