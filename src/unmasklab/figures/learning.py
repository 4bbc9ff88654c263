"""A training run's curves."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unmasklab.bench.table import Row
from unmasklab.core.arrays import Floats
from unmasklab.figures.series import without_plugin_paths
from unmasklab.figures.style import SHARE_LIMITS, blank_figure

RATES = {"rule1": "o", "rule2": "s", "both": "^", "format": "v"}
LOGGED = ["epoch", "loss", "validation_loss", *RATES, "accuracy", "distinct"]


def learning_curves(history: Sequence[Row], holds_out: bool, noise: tuple[str, Floats] | None = None) -> Figure:
    """`noise` is the spec and the table of the schedule, if the network was trained under one."""
    figure, epochs, last = blank_figure(), [row["epoch"] for row in history], history[-1]
    losses, rates, *others = figure.subplots(1, 3 if noise else 2)
    if noise:
        draw_noise(others[0], *noise)
    validation = "held-out strings" if holds_out else "fixed draws"
    for name, label in (("loss", "training"), ("validation_loss", validation)):
        losses.plot(epochs, [row[name] for row in history], marker="o", label=label)
    losses.set(xlabel="epoch", ylabel="nats a string", title="loss")
    for name, marker in RATES.items():
        rates.plot(epochs, [row[name] for row in history], marker=marker, fillstyle="none", label=name)
    rates.set(
        xlabel="epoch",
        ylabel="share",
        ylim=SHARE_LIMITS,
        title=_wrapped(f"{last['prompts']} prompts, {last['decoder']}"),
    )
    for ax in (losses, rates):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.legend()
    return figure


def draw_noise(ax: Axes, spec: str, table: Floats) -> None:
    """`table` holds pᵢ(t), with a row for each of equally spaced times from 0 to 1."""
    times, slots = np.linspace(0, 1, len(table)), np.arange(table.shape[1])
    mesh = ax.pcolormesh(slots, times, table, cmap="Greys", vmin=0, vmax=1, rasterized=True)
    ax.set(xlabel="slot", ylabel="time t", ylim=(0, 1), title=_wrapped(f"noise of training: {spec}"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6))
    ax.grid(visible=False)
    ax.figure.colorbar(mesh, ax=ax, label="chance of a mask")


def _wrapped(title: str) -> str:
    """Without a user's file, and narrow enough for its panel."""
    return textwrap.fill(without_plugin_paths(title), 38)
