"""The step × slot map of where a decoder's sampling error arises."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unmasklab.figures.series import without_plugin_paths
from unmasklab.figures.style import TEXT_WIDTH, blank_figure
from unmasklab.metrics.error_split import ErrorSplit


def error_map(split: ErrorSplit, title: str) -> Figure:
    table, figure = split.sampling_error_map(), blank_figure(height=2.8, width=TEXT_WIDTH)
    axes = figure.subplot_mosaic([["slots", "."], ["map", "steps"]], width_ratios=[6, 1], height_ratios=[1, 4])
    per_row = -(-split.last_step // len(table))
    step_edges, slot_edges = 0.5 + per_row * np.arange(len(table) + 1), np.arange(table.shape[1] + 1) - 0.5
    # The true values are never negative; noise can make an estimate so.
    mesh = axes["map"].pcolormesh(slot_edges, step_edges, table, cmap="Oranges", vmin=0, vmax=max(table.max(), 1e-3))
    axes["map"].set(xlabel="slot", ylabel="step", xlim=slot_edges[[0, -1]], ylim=step_edges[[-1, 0]])
    axes["map"].grid(visible=False)
    for axis in (axes["map"].xaxis, axes["map"].yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes["slots"].stairs(table.sum(axis=0), slot_edges, fill=True, color="#d55e00")
    axes["slots"].set(xlim=slot_edges[[0, -1]], xticks=[], ylabel="nats")
    axes["steps"].stairs(table.sum(axis=1), step_edges, fill=True, color="#d55e00", orientation="horizontal")
    axes["steps"].set(ylim=step_edges[[-1, 0]], yticks=[], xlabel="nats")
    figure.colorbar(mesh, ax=axes["steps"], label="nats a sample")
    figure.suptitle(
        f"{without_plugin_paths(title)}\nsampling error {split.sampling_error:.3f} nats", fontsize=9, wrap=True
    )
    return figure
