"""The study's own figures: those of a schedule, be it the Gaussian or a user's, and parity on L1."""

from collections.abc import Callable, Sequence
from math import ceil
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unmasklab.bench.profiles import TIMES, profile_of, read_profile
from unmasklab.bench.table import Row
from unmasklab.decoders.schedules import Gaussian
from unmasklab.figures.curves import COLLAPSED_KEY, draw_points
from unmasklab.figures.maps import heat_map
from unmasklab.figures.panels import SAMPLERS, Panel, caveat_of, step_cost
from unmasklab.figures.series import SYMBOLS, setting_order, setting_text, shown_settings
from unmasklab.figures.style import (
    COLUMN_WIDTH,
    SHARE_LIMITS,
    TEXT_WIDTH,
    add_legend,
    blank_figure,
    key,
    log_cost_axis,
    look,
    panel_figure,
    series_keys,
)

_MOST_PROFILES = 12
#: A profile that turns more often than this is shown on that many slots.
_MOST_TURNS = 16
_COLLAPSED_DOT: dict[str, Any] = {
    "marker": "o",
    "markersize": 2.8,
    "color": "white",
    "markeredgecolor": "black",
    "markeredgewidth": 0.5,
}


def _settings(rows: Sequence[Row]) -> list[Row]:
    """A row for each setting, in rising order."""
    return sorted({row["decoder"]: row for row in rows}.values(), key=setting_order)


def _setting_maps(
    panels: Sequence[Panel], series: str, sampler: str, value: Callable[[Panel, Row], float], name: str, signed: bool
) -> Figure:
    options = {tuple(row["tuned"]) for panel in panels for row in panel.select(series=series)}
    only = next(iter(options))[0] if list(map(len, options)) == [1] else None
    figure, axes = panel_figure(panels, "steps T", SYMBOLS.get(only, only) if only else "")
    tables = []
    for ax, panel in axes:
        rows = panel.select(series=series, sampler=sampler)
        settings, budgets = _settings(rows)[::-1], sorted({row["steps"] for row in rows})
        specs, values = [row["decoder"] for row in settings], np.full((len(settings), len(budgets)), np.nan)
        for row in rows:
            place = specs.index(row["decoder"]), budgets.index(row["steps"])
            values[place] = value(panel, row)
            if row["collapsed"]:
                ax.plot(*place[::-1], **_COLLAPSED_DOT)
        names = [shown_settings(row)[only] if only else fill(setting_text(row), 14) or "default" for row in settings]
        ax.set_xticks(range(len(budgets)), list(map(str, budgets)), rotation=90 if len(budgets) > 6 else 0)
        ax.set_yticks(range(len(settings)), names)
        tables.append((ax, values))
    reach = max(0.05, *(np.abs(np.nan_to_num(values)).max() for _, values in tables))
    for ax, values in tables:
        image = heat_map(ax, values, "RdBu_r" if signed else "viridis", (-reach, reach) if signed else (0, 1))
    ticks = MaxNLocator(5, steps=[1, 2, 5], symmetric=signed)
    figure.colorbar(
        image, ax=figure.axes, label=f"{name}, {sampler}", ticks=ticks, location="bottom", aspect=40, pad=0.02
    )
    return figure


def setting_heat_maps(panels: Sequence[Panel], series: str, sampler: str) -> Figure:
    return _setting_maps(panels, series, sampler, lambda _, row: row["accuracy"], f"{series}'s accuracy", signed=False)


def minus_uniform(panels: Sequence[Panel], series: str, sampler: str) -> Figure:
    def gain(panel: Panel, row: Row) -> float:
        uniform = panel.select(series="uniform", sampler=sampler, steps=row["steps"])
        return float(row["accuracy"] - uniform[0]["accuracy"]) if uniform else np.nan

    return _setting_maps(panels, series, sampler, gain, f"{series}'s accuracy minus uniform's", signed=True)


def parity(panels: Sequence[Panel]) -> Figure:
    rates = {"rule1": "even number of a", "format": "in format", "accuracy": "accuracy"}
    columns = [sampler for sampler in SAMPLERS if any(panel.series(sampler) for panel in panels)]
    figure = blank_figure(len(panels) * len(rates), 1.5, TEXT_WIDTH if len(columns) > 1 else COLUMN_WIDTH)
    grid = figure.subplots(len(panels) * len(rates), len(columns), sharex=True, sharey=True, squeeze=False)
    for (y, x), ax in np.ndenumerate(grid):
        panel, rate = panels[y // len(rates)], list(rates)[y % len(rates)]
        for series in panel.series(columns[x]):
            rows, colour = panel.curve(series, columns[x]), look(panel.select(series=series)[0])["color"]
            steps = list(map(step_cost, rows))
            share, low, high = ([row[rate + end] for row in rows] for end in ("", "_low", "_high"))
            ax.plot(steps, share, color=colour)
            ax.fill_between(steps, low, high, color=colour, alpha=0.15, linewidth=0)
            draw_points(ax, rows, steps, share)
        ax.set(xlabel="steps T", ylabel=rates[rate], ylim=SHARE_LIMITS)
        ax.label_outer()
        if rate == "rule1":
            ax.set_title(f"{panel.title}\n{columns[x]}")
            ax.axhline(0.5, color="#555555", linestyle=":", linewidth=1)
    log_cost_axis(grid[0, 0])
    add_legend(figure, [*series_keys(panels), key("chance", linestyle=":"), key(**COLLAPSED_KEY)], caveat_of(panels))
    return figure


def masking_profiles(panels: Sequence[Panel], family: str) -> Figure:
    """Each setting at its greatest length. A user's schedule is drawn from the numbers in the table."""
    rows = [row for panel in panels for row in panel.select(family=family)]
    rows = sorted(
        (row for row in rows if family == "gaussian" or row["masking_profile"]), key=lambda row: row["length"]
    )
    settings = list({setting_text(row): row for row in _settings(rows)}.values())
    settings = settings[:: ceil(len(settings) / _MOST_PROFILES)]
    columns = min(3, len(settings))
    lines = ceil(len(settings) / columns)
    figure, colours = blank_figure(lines, 1.4, TEXT_WIDTH if columns > 1 else COLUMN_WIDTH), colormaps["viridis"]
    for number, row in enumerate(settings):
        ax = figure.add_subplot(lines, columns, number + 1, title=fill(setting_text(row), 20), ylim=SHARE_LIMITS)
        slots = row["length"] + 2
        if family == "gaussian":
            profile = profile_of(Gaussian(sigma=row["tuned"]["sigma"], steps=1), slots)
        else:
            profile = read_profile(row["masking_profile"], slots)
        slopes = np.sign(np.diff(profile))
        if (slopes[:, 1:] * slopes[:, :-1] < 0).sum(axis=1).max() > _MOST_TURNS:
            profile = profile[:, :_MOST_TURNS]
            ax.set_xlabel(f"the first {_MOST_TURNS} of {slots}")
        for t, masked in zip(TIMES, profile, strict=True):
            ax.plot(masked, color=colours(t))
    figure.suptitle(family)
    figure.supxlabel("slot")
    figure.supylabel("chance of being masked")
    figure.colorbar(ScalarMappable(Normalize(0, 1), colours), ax=figure.axes, label="time t", aspect=30)
    return figure
