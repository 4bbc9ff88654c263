"""Figures that are tables of colour."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from unmasklab.bench.table import Row
from unmasklab.core.arrays import Floats
from unmasklab.figures.panels import Panel, costs_of, pass_budgets
from unmasklab.figures.style import blank_figure

SYMBOLS = {"sigma": "σ", "gamma": "γ", "theta": "θ"}


def heat_map(ax: Axes, values: Floats, colours: str, limits: tuple[float, float]) -> AxesImage:
    ax.grid(visible=False)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax.imshow(values, cmap=colours, vmin=limits[0], vmax=limits[1], aspect="auto", interpolation="none")


def contenders(panel: Panel) -> list[Row]:
    """The cells that may win a ranking: categorical, with valid samples, and not collapsed."""
    rows = (row for series in panel.series() for row in panel.curve(series))
    return [row for row in rows if row["valid"] and not row["collapsed"]]


def best_decoders(panels: Sequence[Panel]) -> Figure:
    costs = costs_of(panels)
    figure = blank_figure(len(panels) * len(costs), 0.62 if len(costs) == 1 else 0.75)
    for ax, (cost, label) in zip(figure.subplots(len(costs), squeeze=False)[:, 0], costs.items(), strict=True):
        image = _draw_best(ax, panels, cost)
        ax.set_xlabel(f"at most this many {label}")
    figure.colorbar(image, ax=figure.axes, label="accuracy, categorical", aspect=30, pad=0.015)
    return figure


def _draw_best(ax: Axes, panels: Sequence[Panel], cost: str) -> AxesImage:
    budgets = pass_budgets(panels, cost)[-10:]
    values = np.full((len(panels), len(budgets)), np.nan)
    for y, panel in enumerate(panels):
        rows = contenders(panel)
        for x, budget in enumerate(budgets):
            if within := [row for row in rows if row[cost] <= budget]:
                best = max(within, key=lambda row: (row["accuracy"], -row[cost]))
                values[y, x] = best["accuracy"]
                colour = "black" if best["accuracy"] > 0.55 else "white"
                text = f"{_short_name(best)}\n{best['accuracy']:.3f}"
                ax.text(x, y, text, ha="center", va="center", size=6.5, color=colour)
    image = heat_map(ax, values, "viridis", (0, 1))
    ax.set_xticks(range(len(budgets)), list(map(str, budgets)))
    ax.set_yticks(range(len(panels)), [panel.title for panel in panels], size=7)
    return image


def _short_name(row: Row) -> str:
    details = [f"{SYMBOLS[key]}={value}" for key, value in row["tuned"].items() if key in SYMBOLS]
    details += [f"T={row['steps']}"] if row["steps"] else []
    return "\n".join(line[-14:] for line in [*row["series"].split(":")[-2:], *details])
