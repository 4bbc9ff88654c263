"""A list of strings as a target, with weights or without."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated

import numpy as np

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_CORPUS_BYTES, MAX_NODES
from unmasklab.core.settings import one_of
from unmasklab.core.specs import OfFile, Options
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.records import parse_lines
from unmasklab.targets.files.other_forms import refuse_models, refuse_weights_after_tabs
from unmasklab.targets.files.string_tables import weighted_strings
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import WeightedAutomaton

TABLE_SUFFIXES = (".csv", ".tsv")


class Listing(Options):
    by: Annotated[str, one_of("unit", "characters", "words")] = "characters"

    def of(self, weighted: Iterable[tuple[str, float]], name: str) -> Grammar:
        """A tree with an arc for each distinct prefix. A string that stands twice has the sum of its weights."""
        arcs: dict[tuple[int, str], int] = {}
        totals: dict[str, float] = {}
        for text, weight in weighted:
            content = " ".join(text.split()) if self.by == "words" else text
            if not content:
                raise InputError("a string is empty, but a content has at least one symbol")
            totals[content] = totals.get(content, 0.0) + weight
        ordered, ends = sorted(item for item in totals.items() if item[1] > 0), []
        if not ordered:
            raise InputError("the list is empty, or all its weights are 0")
        for content, _ in ordered:
            state = 0
            for symbol in content.split() if self.by == "words" else content:
                state = arcs.setdefault((state, symbol), len(arcs) + 1)
            if len(arcs) > MAX_NODES:
                raise InputError(f"the strings pass the limit of {MAX_NODES:,} distinct prefixes; list fewer")
            ends.append(state)
        symbols = sorted({symbol for _, symbol in arcs})
        numbers, states = {symbol: number for number, symbol in enumerate(symbols)}, np.arange(len(arcs) + 1)
        tree = WeightedAutomaton(
            initial=(states == 0).astype(float),
            source=np.array([state for state, _ in arcs]),
            symbol=np.array([numbers[symbol] for _, symbol in arcs]),
            target=states[1:],
            weight=np.ones(len(arcs)),
            end=np.bincount(ends, [weight for _, weight in ordered], len(states)).astype(float),
        )
        return Grammar(
            name=name,
            vocabulary=Vocabulary.of_symbols(symbols, self.by == "words"),
            definition=tree,
            fingerprint=digest(repr((self.by, ordered)).encode()),
        )


class StringsFile(Listing, OfFile):
    def load(self, name: str) -> Grammar:
        return _parse(self, read_text(self.file, MAX_CORPUS_BYTES), name)


@lru_cache(maxsize=8)
def _parse(options: StringsFile, text: str, name: str) -> Grammar:
    lines = [line.strip() for line in parse_lines(text, options.file).values()]
    refuse_models(text)
    if options.file.suffix.lower() in TABLE_SUFFIXES:
        return options.of(weighted_strings(text, options.file), name)
    if options.file.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        raise InputError("a list of strings is not read from JSON; put one on each line of a .txt file")
    refuse_weights_after_tabs(lines)
    return options.of(((line, 1.0) for line in lines), name)
