"""Figures that follow from the definitions, with nothing sampled."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from unmasklab.core.errors import InputError
from unmasklab.figures.panels import Panel
from unmasklab.figures.style import panel_figure
from unmasklab.oracle.oracle import Oracle
from unmasklab.runtime.plugins import plugin_file
from unmasklab.targets.loading import load_grammar
from unmasklab.targets.ngrams import UNKNOWN_CHARACTER, UNKNOWN_WORD
from unmasklab.targets.vocabulary import EOS, PAD, SOS

CONTENT_COLOURS = ("#0072b2", "#56b4e9", "#d55e00", "#e69f00", "#009e73")
SPECIAL_COLOURS = {SOS: "#777777", EOS: "#000000", PAD: "#dddddd"}


def oracle_marginals(panels: Sequence[Panel]) -> Figure:
    figure, axes = panel_figure(panels, "slot", "probability")
    for ax, panel in axes:
        if (oracle := _oracle_of(panel)) is None:
            ax.text(0.5, 0.5, "this grammar has changed, or\ncannot be loaded here", ha="center", va="center")
            continue
        table, vocabulary = oracle.marginals(oracle.blank[None])[0].T, oracle.grammar.vocabulary
        content = [token for token in vocabulary.ids.values() if table[token].any()]
        shown = sorted(sorted(content, key=lambda token: -table[token].sum())[: len(CONTENT_COLOURS)])
        layers = [(vocabulary.names[token], table[token], CONTENT_COLOURS[n]) for n, token in enumerate(shown)]
        if others := [token for token in content if token not in shown]:
            layers.append(("other", table[others].sum(axis=0), "#cc79a7"))
        layers += [(vocabulary.names[token], table[token], colour) for token, colour in SPECIAL_COLOURS.items()]
        names, shares, colours = zip(*layers, strict=True)
        edges = np.arange(table.shape[1] + 1) - 0.5
        stacks = ax.stackplot(
            edges, [np.append(share, 0) for share in shares], colors=colours, step="post", linewidth=0
        )
        ax.set(xlim=edges[[0, -1]], ylim=(0, 1))
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        labels = list(map(_legible, names))
        ax.legend(
            stacks[::-1], labels[::-1], loc="center left", bbox_to_anchor=(0.99, 0.5), handlelength=0.8, fontsize=8
        )
    return figure


def _legible(symbol: str) -> str:
    if symbol == UNKNOWN_CHARACTER:
        return UNKNOWN_WORD
    return symbol if symbol.strip() and symbol.isprintable() else repr(symbol)


def _oracle_of(panel: Panel) -> Oracle | None:
    setting = panel.setting
    # A table may come from anyone, so drawing it runs no code that it names, and downloads nothing.
    if plugin_file(setting.grammar) or "tokenizer" in setting.grammar.lower():
        return None
    try:
        grammar = load_grammar(setting.grammar)
        is_same = any((row["inputs"] or "").startswith(grammar.fingerprint or "") for row in panel.rows)
        return Oracle(grammar, setting.length, setting.prior) if is_same else None
    except InputError:
        return None
