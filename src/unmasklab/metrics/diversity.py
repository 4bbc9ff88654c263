"""How varied a list of valid strings is."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from unmasklab.languages.automaton import Automaton
from unmasklab.targets.built_in.rules import OPENER_OF
from unmasklab.targets.grammar import Grammar

EDIT_DISTANCE_SAMPLES = 200
#: `diversity` repeats the grammar's headline measure.
MEASURES = (
    "diversity",
    "distinct",
    "uniqueness",
    "edit_distance",
    "n_coverage",
    "n_entropy",
    "nm_coverage",
    "state_coverage",
    "transition_coverage",
    "peak_depth",
)
Measures = dict[str, float | None]


def measure_diversity(grammar: Grammar, length: int, strings: list[str]) -> Measures:
    """Every one of MEASURES; None where it does not apply to the grammar, or lacks strings."""
    measures: Measures = dict.fromkeys(MEASURES)
    measures["distinct"] = distinct = len(set(strings))
    if strings:
        measures["uniqueness"] = distinct / len(strings)
        measures["edit_distance"] = _edit_distance(grammar.vocabulary.words, tuple(strings[:EDIT_DISTANCE_SAMPLES]))
        for measure in _OWN_MEASURES.get(grammar.label, ()):
            measures |= measure(grammar, length, strings)
        measures["diversity"] = measures[headline_measure(grammar.label)]
    return measures


def headline_measure(label: str | None) -> str:
    return {"L2": "nm_coverage", "L3": "n_coverage", "L5": "n_coverage"}.get(label or "", "uniqueness")


# An exact sampler's first strings are the same in most cells of a sweep.
@lru_cache(maxsize=16)
def _edit_distance(words: bool, strings: tuple[str, ...]) -> float | None:
    """The mean, over pairs, of their edit distance in symbols over their summed lengths."""
    from rapidfuzz.distance import Levenshtein
    from rapidfuzz.process import cdist

    if len(strings) < 2:
        return None
    counts = Counter(strings)
    texts, copies = [text.split() if words else text for text in counts], np.array(list(counts.values()))
    sizes = np.array([len(text) for text in texts])
    distances = cdist(texts, texts, scorer=Levenshtein.distance) / (sizes[:, None] + sizes)
    return float((copies[:, None] * copies * distances).sum()) / (len(strings) * (len(strings) - 1))


def _spread_of_n(grammar: Grammar, length: int, strings: list[str]) -> Measures:
    shares = np.array(list(Counter(map(len, strings)).values())) / len(strings)
    possible = length // len(grammar.vocabulary.ids)
    return {"n_coverage": len(shares) / possible, "n_entropy": float((-shares * np.log(shares)).sum()) + 0.0}


def _spread_of_n_and_m(grammar: Grammar, length: int, strings: list[str]) -> Measures:
    # A string of bⁿa²ᵐ is its pair (n, m), and ⌈k / 2⌉ pairs have k characters.
    return {"nm_coverage": len(set(strings)) / sum((size + 1) // 2 for size in range(1, length + 1))}


def _automaton_coverage(grammar: Grammar, length: int, strings: list[str]) -> Measures:
    """The share of the minimal DFA that the strings walk. It has no sink state."""
    automaton = grammar.definition
    assert isinstance(automaton, Automaton)
    # Not `length`: the DFA is the whole language's, and a few characters reach all of it.
    table = automaton.tabulate(8).moves.tolist()
    moves = [dict(zip(automaton.alphabet, row, strict=True)) for row in table]
    possible = sum(target >= 0 for row in table for target in row)
    taken: set[tuple[int, str]] = set()
    for text in set(strings):
        state = 0
        for character in text:
            taken.add((state, character))
            state = moves[state][character]
        if len(taken) == possible:
            break
    visited = {0} | {moves[state][character] for state, character in taken}
    return {"state_coverage": len(visited) / len(moves), "transition_coverage": len(taken) / possible}


def _peak_depth(grammar: Grammar, length: int, strings: list[str]) -> Measures:
    """The mean of a string's most brackets open at once, over half its own length."""
    sizes = np.array([len(text) for text in strings])
    starts, characters = sizes.cumsum() - sizes, np.frombuffer("".join(strings).encode("utf-32-le"), "<u4")
    # Valid strings close all that they open, so each begins at depth 0.
    depths = np.where(np.isin(characters, [ord(closer) for closer in OPENER_OF]), -1, 1).cumsum()
    return {"peak_depth": float(np.mean(np.maximum.reduceat(depths, starts) / (sizes / 2)))}


_OWN_MEASURES: dict[str | None, tuple[Callable[[Grammar, int, list[str]], Measures], ...]] = {
    "L1": (_automaton_coverage,),
    "L2": (_automaton_coverage, _spread_of_n_and_m),
    "L3": (_spread_of_n,),
    "L4": (_peak_depth,),
    "L5": (_spread_of_n,),
    "L6": (_peak_depth,),
}
