"""Figures that are tables of colour."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from unmasklab.bench.scores import ACCURACY
from unmasklab.core.arrays import Floats
from unmasklab.figures.panels import Panel, caveat_of, costs_of, pass_budgets
from unmasklab.figures.rankings import standings
from unmasklab.figures.series import setting_text
from unmasklab.figures.style import TEXT_WIDTH, add_legend, blank_figure

#: Panels side by side, whose winners' names still fit.
MOST_ACROSS = 6


def heat_map(ax: Axes, values: Floats, colours: str, limits: tuple[float, float]) -> AxesImage:
    ax.grid(visible=False)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax.imshow(values, cmap=colours, vmin=limits[0], vmax=limits[1], aspect="auto", interpolation="none")


def best_decoders(panels: Sequence[Panel]) -> Figure:
    costs = costs_of(panels)
    budgets = {cost: _telling_budgets(panels, cost) for cost in costs}
    heights = [len(listed) for listed in budgets.values()]
    figure = blank_figure(sum(heights) + len(costs), 0.48, min(TEXT_WIDTH, 2 + 1.2 * len(panels)))
    axes = figure.subplots(len(costs), squeeze=False, height_ratios=heights)[:, 0]
    for ax, (cost, label) in zip(axes, costs.items(), strict=True):
        image = _draw_best(ax, panels, cost, budgets[cost])
        ax.set_ylabel(f"at most this many\n{label}")
    figure.colorbar(image, ax=figure.axes, label="accuracy, categorical", location="bottom", aspect=40, pad=0.02)
    add_legend(figure, [], caveat_of(panels))
    return figure


def _telling_budgets(panels: Sequence[Panel], cost: str) -> list[int]:
    """Those at which the best accuracy of some panel changes."""
    first_with: dict[tuple[float, ...], int] = {}
    for budget in pass_budgets(panels, cost):
        firsts = (standings(panel, ACCURACY, budget, cost)[:1] for panel in panels)
        if best := tuple(standing.estimate[0] for first in firsts for standing in first):
            first_with.setdefault(best, budget)
    return list(first_with.values())[-10:]


def _draw_best(ax: Axes, panels: Sequence[Panel], cost: str, budgets: Sequence[int]) -> AxesImage:
    values, letters = np.full((len(budgets), len(panels)), np.nan), max(12, 72 // max(3, len(panels)))
    for x, panel in enumerate(panels):
        for y, budget in enumerate(budgets):
            ranked = standings(panel, ACCURACY, budget, cost)
            if ranked and (best := ranked[0].row)["valid"] and not best["collapsed"]:
                values[y, x] = best["accuracy"]
                lines = [best["series"], setting_text(best).removeprefix("file="), f"{best['accuracy']:.3f}"]
                text = "\n".join(line if len(line) <= letters else line[: letters - 1] + "…" for line in lines if line)
                ax.text(x, y, text, ha="center", va="center", size=8, color="black" if values[y, x] > 0.55 else "white")
    image = heat_map(ax, values, "viridis", (0, 1))
    ax.set_yticks(range(len(budgets)), list(map(str, budgets)))
    ax.set_xticks(range(len(panels)), [panel.wrapped_title(letters) for panel in panels], size=8)
    ax.xaxis.tick_top()
    return image
