"""The page of an investigation."""

from base64 import b64encode
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unmasklab.core.arrays import Floats
from unmasklab.figures.learning import draw_noise
from unmasklab.figures.pictures import figure_file
from unmasklab.figures.series import without_plugin_paths
from unmasklab.figures.style import add_legend, blank_figure, log_cost_axis, nats_axis
from unmasklab.metrics.divergence import TIMES
from unmasklab.report.templating import TEMPLATES
from unmasklab.training.findings import Findings
from unmasklab.training.records import write_beside_others

#: A row of probabilities shows its likeliest tokens, and the one drawn.
SHOWN_TOKENS = 5
MOST_MAPS = 8
SAMPLER_COLOUR, NETWORK_COLOUR = "#d55e00", "#0072b2"
SIDES = {"seen": ("seen strings", "v", "--"), "held_out": ("held-out strings", "^", ":")}


def write_investigation(findings: Findings, folder: Path) -> Path:
    drawings = {"kl": _kl}
    if findings.splits_by_steps:
        drawings["errors"] = _errors
    if findings.trained_under:
        drawings["noise"] = _noise
    if findings.attention:
        drawings["attention"] = _attention
    pictures = {name: b64encode(figure_file(partial(draw, findings))).decode() for name, draw in drawings.items()}
    vocabulary = findings.cell.oracle().grammar.vocabulary
    page = TEMPLATES.get_template("investigation.html").render(
        found=findings, pictures=pictures, vocabulary=vocabulary, shown_tokens=_shown_tokens, most_maps=MOST_MAPS
    )
    # An earlier investigation that found something else keeps its page.
    return write_beside_others("page", folder / "investigation.html", page.encode())


def _shown_tokens(d: Floats, q: Floats, drawn: int) -> list[int]:
    likeliest = np.argsort(-np.maximum(d, q), kind="stable")[:SHOWN_TOKENS]
    return sorted({int(drawn), *(int(token) for token in likeliest if max(d[token], q[token]) >= 0.005)})


def _errors(findings: Findings) -> Figure:
    figure, splits = blank_figure(), findings.splits_by_steps
    ax = figure.add_subplot()
    for name, colour in (("sampling_error", SAMPLER_COLOUR), ("learning_error", NETWORK_COLOUR)):
        means, errors = ([getattr(split, name + end) or 0 for split in splits.values()] for end in ("", "_se"))
        ax.errorbar(list(splits), means, errors, color=colour, marker="o", label=name.replace("_", " "))
    for side, (label, marker, line) in SIDES.items():
        name = f"learning_error_{side}"
        if rows := {steps: row for steps, row in findings.sides_by_steps.items() if row.get(name) is not None}:
            means, errors = ([row[name + end] or 0 for row in rows.values()] for end in ("", "_se"))
            style: dict[str, Any] = {"color": NETWORK_COLOUR, "marker": marker, "linestyle": line, "fillstyle": "none"}
            ax.errorbar(list(rows), means, errors, label=f"learning error, {label}", **style)
    ax.set(xlabel=f"steps T of {without_plugin_paths(findings.schedule or '')}", ylabel="nats a sample")
    log_cost_axis(ax)
    nats_axis(ax)
    add_legend(figure, ax.containers)
    return figure


def _noise(findings: Findings) -> Figure:
    assert findings.trained_under is not None
    figure = blank_figure(height=1.8)
    draw_noise(figure.add_subplot(), *findings.trained_under)
    return figure


def _kl(findings: Findings) -> Figure:
    def mean(axis: int | tuple[()]) -> Floats:
        counts = findings.kl_counts.sum(axis=axis)
        return findings.kl_sums.sum(axis=axis) / np.where(counts > 0, counts, np.nan)

    figure, slots = blank_figure(height=3.6), np.arange(findings.kl_sums.shape[1])
    axes = figure.subplot_mosaic([["slots", "."], ["map", "times"]], width_ratios=[6, 1], height_ratios=[1, 3])
    table = mean(())
    mesh = axes["map"].pcolormesh(
        slots, TIMES, table, cmap="Blues", vmin=0, vmax=np.max(table, where=np.isfinite(table), initial=1e-3)
    )
    axes["map"].set(xlabel="slot", ylabel="time t", facecolor="#dddddd")
    axes["map"].xaxis.set_major_locator(MaxNLocator(integer=True))
    axes["map"].grid(visible=False)
    axes["slots"].plot(slots, mean(0), color=NETWORK_COLOUR)
    axes["slots"].set(xlim=axes["map"].get_xlim(), ylim=(0, None), xticks=[], ylabel="by slot")
    axes["times"].plot(mean(1), TIMES, color=NETWORK_COLOUR)
    axes["times"].set(ylim=axes["map"].get_ylim(), xlim=(0, None), yticks=[], xlabel="by time")
    figure.colorbar(mesh, ax=axes["times"], label="nats a masked slot")
    return figure


def _attention(findings: Findings) -> Figure:
    assert findings.attention is not None
    maps = findings.attention[1][:MOST_MAPS, :MOST_MAPS]
    layers, heads = maps.shape[:2]
    figure = blank_figure(layers, height=min(2.5, 8 / heads))
    axes = figure.subplots(layers, heads, squeeze=False, sharex=True, sharey=True)
    for (layer, head), ax in np.ndenumerate(axes):
        image = ax.imshow(maps[layer, head], cmap="Purples", vmin=0, vmax=1, interpolation="nearest")
        ax.set_title(f"layer {layer + 1}, head {head + 1}")
        ax.grid(visible=False)
    figure.supxlabel("key slot")
    figure.supylabel("query slot")
    figure.colorbar(image, ax=axes, label="attention", shrink=0.5)
    return figure
