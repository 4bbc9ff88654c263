"""The search for a string with two parses.

A circuit over spans counts parses, which are strings only if the grammar is unambiguous. Deciding that is
intractable even at one length, so this search is exhaustive for short strings and random for long ones.

Take S -> S "+" S | "n" at length 7. An item is a symbol that fills a width, such as (S, 3).

1. Find the items that stand in some parse: those of S have the widths 1, 3, 5 and 7.
2. List each item's strings from those of its parts, the narrowest first. (S, 1) has n, and (S, 3) has n+n. (S, 5) gets
   n+n+n twice, with the split after the first n and after the second. That is the answer, once it is put into a whole
   string that uses the item.
3. If there were too many strings to list them all, derive random ones and parse each, counting its parses.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import product

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.languages.context_free import ContextFree, Remedies
from unmasklab.oracle import derivations
from unmasklab.oracle.circuit import no_string
from unmasklab.oracle.derivations import NONE

ENUMERATED_STRINGS = 300_000
RANDOM_STRINGS, RANDOM_CHARACTERS = 4_000, 250_000
#: An item.
SymbolWidth = tuple[int, int]


def refuse_ambiguity(grammar: ContextFree, length: int) -> None:
    if (text := _AmbiguitySearch(grammar, length).find()) is not None:
        raise InputError(
            f"the grammar is ambiguous: {text!r} has two parses, so it would be counted twice. "
            + _advice(grammar.remedies, length, text)
        )


def _advice(remedies: Remedies | None, length: int, text: str) -> str:
    """Whether a greedier lexer removes the ambiguity, or the rules themselves have it."""
    if remedies is None:
        return "Rewrite the rules so that each string has one"
    by_parses = f"weigh each string by its number of parses, as {remedies.by_parses}"
    cause = "No lexer settles that: the rules themselves are ambiguous"
    for name, build in remedies.greedier.items():
        try:
            found = _AmbiguitySearch(build(), length).find()
        except InputError as error:
            cause = f"Greedy terminals cannot settle that, since {name} is refused ({error})"
            continue
        if found is None:
            return (
                "It is settled where a greedy lexer chooses how to split a text into terminals, though the language "
                f"may then shrink, as it does in Lark. Load it as {name}; or {by_parses}"
            )
        also = "it" if found == text else repr(found)
        cause = f"The rules themselves are ambiguous: even with greedy terminals {also} has two"
    return f"{cause}. Rewrite the rules so that each string has one parse, or {by_parses}"


def _numbered(grammar: ContextFree) -> tuple[list[list[tuple[int, ...]]], derivations.Numbered]:
    """The normal form with numbers for symbols, characters first: as each symbol's bodies, and as arrays."""
    normal = grammar.normal_form()
    numbers: dict[Hashable, int] = {symbol: number for number, symbol in enumerate([*grammar.alphabet, *normal])}
    bodies = [[tuple(numbers[symbol] for symbol in body) for body in normal.get(head, ())] for head in numbers]
    # A body of one symbol has NONE on its right.
    listed = [(head, *body, NONE)[:3] for head, of_head in enumerate(bodies) for body in of_head]
    head, left, right = np.array(listed, np.int64).reshape(-1, 3).T.copy()
    starts = np.searchsorted(head, np.arange(len(numbers) + 1))
    return bodies, derivations.Numbered(starts, head, left, right, numbers[grammar.start])


class _AmbiguitySearch:
    def __init__(self, grammar: ContextFree, length: int) -> None:
        self.alphabet, self.length, self.rng = grammar.alphabet, length, np.random.default_rng(0)
        self.bodies, self.rules = _numbered(grammar)
        self.logs = self._log_derivations(list(range(len(self.alphabet))))
        #: (symbol, width, 3): one rule that uses the item, the width of its head or else NONE, and the offset there.
        self.uses = derivations.find_uses(self.rules, self.logs)
        widths, symbols = np.nonzero(self.uses[:, :, 1].T != NONE)
        #: The items in some parse, the narrowest first, and each after those that it becomes by a one-symbol rule.
        self.items = np.column_stack([symbols, widths])
        if not len(self.items):
            raise no_string(length)

    def find(self) -> str | None:
        text, exhaustive = self._list_strings()
        if text is not None or exhaustive:
            return text
        return self._shortest_with_two_parses(self._random_strings())

    def _shortest_with_two_parses(self, texts: Ints) -> str | None:
        texts = texts[np.argsort((texts != NONE).sum(axis=1), kind="stable")]
        by_left = np.argsort(self.rules.left, kind="stable")
        left_starts = np.searchsorted(self.rules.left[by_left], np.arange(len(self.bodies) + 1))
        row = derivations.first_with_two_parses(self.rules, by_left, left_starts, texts)
        return None if row == NONE else self._spelt(texts[row])

    def _log_derivations(self, characters: list[int]) -> Floats:
        """(symbol, width): the log of the number of derivations that use only these characters."""
        logs = np.full((len(self.bodies), self.length + 1), -np.inf)
        logs[characters, 1] = 0
        derivations.count_derivations(self.rules, logs)
        return logs

    def _list_strings(self) -> tuple[str | None, bool]:
        """A string that some item derives twice, and whether the budget lasted to list every item's strings."""
        characters, budget, exhaustive = self._one_of_each_kind(), float(ENUMERATED_STRINGS), True
        # Capped, so that they cannot overflow.
        sizes = np.exp(np.minimum(self._log_derivations(characters), np.log(2 * budget))).round().tolist()
        strings = {(character, 1): [self.alphabet[character]] for character in characters}
        for symbol, width in self.items[self.items[:, 0] >= len(self.alphabet)].tolist():
            # An item has at least the derivations of its parts, so these have been listed if it fits.
            if sizes[symbol][width] > budget:
                exhaustive = False
                continue
            budget -= sizes[symbol][width]
            seen: dict[str, None] = {}
            for way in self._ways(symbol, width, sizes):
                for text in map("".join, product(*map(strings.__getitem__, way))):
                    if text in seen:
                        return self._in_context((symbol, width), text), False
                    seen[text] = None
            strings[symbol, width] = list(seen)
        return None, exhaustive

    def _ways(self, symbol: int, width: int, sizes: list[list[float]]) -> Iterator[tuple[SymbolWidth, ...]]:
        """The items into which each rule and split turns this one."""
        for left, *rest in self.bodies[symbol]:
            if not rest and sizes[left][width]:
                yield ((left, width),)
            for right in rest:
                for split in range(1, width):
                    if sizes[left][split] and sizes[right][width - split]:
                        yield (left, split), (right, width - split)

    def _one_of_each_kind(self) -> list[int]:
        """Of characters that every rule treats alike, such as digits, only the first need be spelt out."""
        uses: dict[int, list[object]] = defaultdict(list)
        for head, bodies in enumerate(self.bodies):
            for body in bodies:
                for symbol in body:
                    if symbol < len(self.alphabet):
                        uses[symbol].append(head if len(body) == 1 else (head, body, symbol))
        return list({tuple(used): character for character, used in reversed(uses.items())}.values())

    def _random_strings(self) -> Ints:
        """Exact draws, and strings through each item in turn, so that a rare keyword is tried as often as a name."""
        tries = min(RANDOM_STRINGS, RANDOM_CHARACTERS // self.length)
        whole = self.logs[self.rules.top]
        widths = self.rng.choice(len(whole), tries, p=np.exp(whole - np.logaddexp.reduce(whole)))
        wholes = np.stack([np.full(tries, self.rules.top), widths], axis=1)
        parts = np.resize(self.rng.permutation(self.items), (tries, 2))
        return np.concatenate([self._derive(wholes, evenly=True)[0], self._derive(parts, evenly=False)[0]])

    def _derive(self, items: Ints, evenly: bool) -> tuple[Ints, Ints]:
        return derivations.derive(self.rules, self.logs, self.uses, items, evenly, self.rng)

    def _in_context(self, item: SymbolWidth, text: str) -> str:
        """A whole string in which `item` derives `text`."""
        (row,), (offset,) = self._derive(np.array([item]), evenly=False)
        return self._spelt(row[:offset]) + text + self._spelt(row[offset + len(text) :])

    def _spelt(self, row: Ints) -> str:
        return "".join(self.alphabet[character] for character in row[row != NONE])
