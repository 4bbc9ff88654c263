"""The figures that are about the study alone: its Gaussian schedule, and parity on L1."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from unmasklab.bench.table import Row
from unmasklab.decoders.schedules import Gaussian
from unmasklab.figures.curves import COLLAPSED_KEY, draw_curve
from unmasklab.figures.maps import heat_map
from unmasklab.figures.panels import SAMPLERS, Panel, step_cost
from unmasklab.figures.style import (
    LINE_STYLES,
    SHARE_LIMITS,
    add_legend,
    blank_figure,
    key,
    log_cost_axis,
    panel_figure,
    series_keys,
)

_COLLAPSED_DOT: dict[str, Any] = {
    "marker": "o",
    "markersize": 2.8,
    "color": "white",
    "markeredgecolor": "black",
    "markeredgewidth": 0.5,
}


def _sigma_maps(
    panels: Sequence[Panel], sampler: str, value: Callable[[Panel, Row], float], name: str, signed: bool
) -> Figure:
    figure, axes = panel_figure(panels, "steps T", "σ")
    tables = []
    for ax, panel in axes:
        cells = {
            (float(row["tuned"]["sigma"]), row["steps"]): row
            for row in panel.select(series="gaussian", sampler=sampler)
        }
        sigmas, budgets = (sorted({sigma for sigma, _ in cells}, reverse=True), sorted({steps for _, steps in cells}))
        values = np.full((len(sigmas), len(budgets)), np.nan)
        for (sigma, steps), row in cells.items():
            place = sigmas.index(sigma), budgets.index(steps)
            values[place] = value(panel, row)
            if row["collapsed"]:
                ax.plot(*place[::-1], **_COLLAPSED_DOT)
        ax.set_xticks(range(len(budgets)), list(map(str, budgets)), rotation=90 if len(budgets) > 7 else 0)
        ax.set_yticks(range(len(sigmas)), [f"{sigma:g}" for sigma in sigmas])
        tables.append((ax, values))
    reach = max(0.05, *(np.abs(np.nan_to_num(values)).max() for _, values in tables))
    for ax, values in tables:
        image = heat_map(ax, values, "RdBu_r" if signed else "viridis", (-reach, reach) if signed else (0, 1))
    figure.colorbar(image, ax=figure.axes, label=f"{name}, {sampler}", aspect=35)
    return figure


def sigma_heat_maps(panels: Sequence[Panel], sampler: str) -> Figure:
    return _sigma_maps(panels, sampler, lambda _, row: row["accuracy"], "accuracy", signed=False)


def gaussian_minus_uniform(panels: Sequence[Panel], sampler: str) -> Figure:
    def gain(panel: Panel, row: Row) -> float:
        uniform = panel.select(series="uniform", sampler=sampler, steps=row["steps"])
        return float(row["accuracy"] - uniform[0]["accuracy"]) if uniform else np.nan

    return _sigma_maps(panels, sampler, gain, "Gaussian's accuracy minus uniform's", signed=True)


def parity(panels: Sequence[Panel]) -> Figure:
    figure = blank_figure(len(panels), 2.7)
    rates = {"rule1": "even number of a", "format": "in format", "accuracy": "accuracy"}
    for axes, panel in zip(figure.subplots(len(panels), len(rates), squeeze=False), panels, strict=True):
        for ax, (rate, name) in zip(axes, rates.items(), strict=True):
            for series in panel.series():
                for sampler in reversed(SAMPLERS):
                    draw_curve(ax, panel.curve(series, sampler), step_cost, rate)
            log_cost_axis(ax)
            ax.set(title=panel.title, xlabel="steps T", ylabel=name, ylim=SHARE_LIMITS)
        axes[0].axhline(0.5, color="#555555", linestyle=":", linewidth=1)
    lines = [key(sampler, linestyle=style) for sampler, style in LINE_STYLES.items()]
    add_legend(figure, [*series_keys(panels), *lines, key("chance", linestyle=":"), key(**COLLAPSED_KEY)])
    return figure


def masking_profiles(panels: Sequence[Panel]) -> Figure:
    slots = max(panel.setting.length for panel in panels) + 2
    sigmas = sorted({float(row["tuned"]["sigma"]) for panel in panels for row in panel.select(family="gaussian")})
    sigmas = sigmas[:: ceil(len(sigmas) / 12)]
    columns = min(4, len(sigmas))
    rows = ceil(len(sigmas) / columns)
    figure, colours = blank_figure(rows, 1.9), colormaps["viridis"]
    for number, sigma in enumerate(sigmas):
        ax = figure.add_subplot(rows, columns, number + 1, title=f"σ = {sigma:g}", ylim=SHARE_LIMITS)
        schedule = Gaussian(sigma=sigma, steps=1)
        for t in np.linspace(0, 1, 9):
            ax.plot(schedule.masked_probability(t, np.arange(slots), slots), color=colours(t))
    figure.supxlabel(f"slot, of {slots}")
    figure.supylabel("probability of being masked")
    figure.colorbar(ScalarMappable(Normalize(0, 1), colours), ax=figure.axes, label="time t", aspect=30)
    return figure
