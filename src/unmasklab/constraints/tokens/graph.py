"""A parser's configurations, and the tokens that lead from one to the next, found as a search asks for them.

A *configuration* is a context and a state of its lexeme, packed into one integer. Most tokens stay within a lexeme,
so their arcs are found once for each state, whatever the context. An arc reads a *set* of tokens: a number below the
lexicon's size is the token at that place, and the others are lists of runs of places.

Take a JSON list of strings, after `["a`. The context is "in a list", and the state is "in a string". One arc reads the
set of all plain tokens, and leads back to the same configuration. The token `",` leaves the lexeme, so where it leads
depends on the context: it is followed byte by byte, here to "in a list, before an item".
"""

from collections.abc import Hashable
from typing import Any

import numpy as np

from unmasklab.constraints.terms.terms import NEVER, Context, Term
from unmasklab.constraints.tokens import graph_kernels as kernels
from unmasklab.constraints.tokens.graph_kernels import (
    ACCEPTS,
    COLUMNS,
    DEAD,
    ENDED,
    FIRST_LABEL,
    LAST_EXIT,
    LOOPS,
    READ,
    STATE_BITS,
    STATE_MASK,
    STATUS,
    UNKNOWN,
    UNREAD,
)
from unmasklab.constraints.tokens.lexicon import PLAIN, Lexicon
from unmasklab.constraints.tokens.utf8 import byte_moves
from unmasklab.core.arrays import Bools, Ints

#: The set of all tokens, which alone follows an end token.
ANY_TOKEN = -1


class _Pile:
    """An array that grows at its end."""

    def __init__(self, *shape: int) -> None:
        self.data, self.size = np.empty((256, *shape), np.int32), 0

    def reserve(self, count: int) -> int:
        first, self.size = self.size, self.size + count
        if self.size > len(self.data):
            grown = np.empty((2 * self.size, *self.data.shape[1:]), np.int32)
            grown[:first], self.data = self.data[:first], grown
        return first

    def add(self, rows: Any) -> int:
        first = self.reserve(len(rows))
        if len(rows):
            self.data[first : self.size] = rows
        return first


class Graph:
    def __init__(self, start: Context, lexicon: Lexicon) -> None:
        self.lexicon = lexicon
        self._terms: list[Term] = []
        self._parsers: list[Context] = []
        self._labels: list[Hashable] = []
        self._numbers: dict[Term | Context, int] = {}
        self._states, self._contexts = _Pile(COLUMNS), _Pile(3)
        #: The states' (goal, bytes); the bytes after each goal of a context; its (label, next context, entry before).
        self._needs, self._rests, self._exits = _Pile(2), _Pile(), _Pile(3)
        #: The runs of all sets, and where those of each set begin.
        self.runs, self.set_starts = _Pile(2), _Pile()
        self.set_starts.add([0])
        self._sets: dict[bytes, int] = {}
        self._inner: dict[int, Ints] = {}
        self._arcs = {ENDED: np.array([[ANY_TOKEN, ENDED]])}
        self._arc_count = 0
        self.ends = self._set(np.array([[lexicon.first_end, len(lexicon.tokens)]], np.int32))
        self.start = self._context(start) << STATE_BITS | self._state(start.lexeme)

    @property
    def bytes(self) -> int:
        """Roughly, with the terms behind it."""
        return 2000 * (len(self._terms) + len(self._parsers)) + 16 * (self.runs.size + self._arc_count)

    def arcs(self, configurations: Ints) -> tuple[Ints, Ints]:
        """Every arc that leaves these: its source's index, and its (set, target)."""
        listed = configurations.tolist()
        if fresh := [one for one in listed if one not in self._arcs]:
            self._expand(fresh)
        each = [self._arcs[one] for one in listed]
        return np.arange(len(each)).repeat(list(map(len, each))), np.concatenate(each)

    def follow(self, configurations: Ints, places: Ints) -> Ints:
        """Where the token at each place leads from each configuration; DEAD where it may not stand."""
        arcs = np.empty((len(configurations), 2), np.int64)
        arcs[:, 0], arcs[:, 1] = places, UNKNOWN
        self._resolve(configurations, arcs)
        return arcs[:, 1].copy()

    def owed(self, configurations: Ints) -> Ints:
        """About how many bytes each needs to finish."""
        owed = np.empty_like(configurations)
        kernels.find_owed(
            self._states.data, self._contexts.data, self._needs.data, self._rests.data, configurations, owed
        )
        return owed

    def may_end(self, configurations: Ints) -> Bools:
        states = np.where(configurations == ENDED, 0, configurations & STATE_MASK)
        return (configurations == ENDED) | (self._states.data[states, ACCEPTS] > 0)

    def runs_of(self, one: int) -> Any:
        number = one - len(self.lexicon.tokens)
        return self.runs.data[self.set_starts.data[number] : self.set_starts.data[number + 1]]

    def _expand(self, configurations: list[int]) -> None:
        each = [self._inner_arcs(one & STATE_MASK) for one in configurations]
        counts = list(map(len, each))
        sources, arcs = np.repeat(configurations, counts), np.concatenate(each)
        arcs[:, 1] |= np.where(arcs[:, 1] < 0, 0, sources & ~STATE_MASK)
        self._resolve(sources, arcs)
        alive = np.flatnonzero(arcs[:, 1] != DEAD)
        arcs, cuts = arcs[alive], alive.searchsorted(np.cumsum([0, *counts])).tolist()
        self._arcs.update(zip(configurations, map(arcs.__getitem__, map(slice, cuts, cuts[1:])), strict=True))
        self._arc_count += len(arcs)

    def _resolve(self, sources: Ints, arcs: Ints) -> None:
        done, (text, starts) = 0, self.lexicon.trie[:2]
        while True:
            tables = self._states.data, self._contexts.data, self._exits.data
            done, context, wanted = kernels.resolve(*tables, text, starts, sources, arcs, done)
            if done == len(arcs):
                return
            if wanted >= 0:
                self._read_state(wanted)
            else:
                self._read_exit(context, wanted)

    def _inner_arcs(self, state: int) -> Ints:
        """A state's (set, next state), with UNKNOWN for a token that leaves the lexeme."""
        if state in self._inner:
            return self._inner[state]
        runs = self._walk(state)
        count, size = len(runs), len(self.lexicon.tokens)
        arcs, grouped = np.empty((size, 4), np.int64), np.empty((count, 2), np.int32)
        count = kernels.group(runs, np.full(self._states.size, -1, np.int32), arcs, grouped)
        for arc in np.flatnonzero(arcs[:count, 2] < arcs[:count, 3]).tolist():
            arcs[arc, 0] = self._set(grouped[arcs[arc, 2] : arcs[arc, 3]])
        if self._terms[state].accepts and self.lexicon.end_ids:
            arcs[count, :2], count = (self.ends, ENDED), count + 1
        self._inner[state] = arcs[:count, :2].copy()
        return self._inner[state]

    def _walk(self, state: int) -> Any:
        """Runs of places whose tokens lead from `state` to the same next one."""
        trie, place, count = self.lexicon.trie, 0, 0
        runs, path = np.empty((len(self.lexicon.tokens), 3), np.int32), np.full(trie.longest + 1, state)
        while True:
            # The kernel stops at each state whose moves have not been read yet.
            place, count, wanted = kernels.walk(trie, self._states.data, path, runs, place, count)
            if wanted < 0:
                return runs[:count]
            self._read_state(wanted)

    def _set(self, runs: Any) -> int:
        key = runs.tobytes()
        if key not in self._sets:
            self._sets[key] = len(self.lexicon.tokens) + len(self._sets)
            self.set_starts.add([self.runs.add(runs) + len(runs)])
        return self._sets[key]

    def _state(self, term: Term) -> int:
        """Or what stands for the label of a term that ends its lexeme."""
        number = self._numbers.get(term)
        if number is None and term.label is not None:
            number = self._numbers[term] = FIRST_LABEL - len(self._labels)
            self._labels.append(term.label)
        elif number is None:
            number = self._numbers[term] = self._states.reserve(1)
            self._terms.append(term)
            first = self._needs.add([(goal, min(least, NEVER)) for goal, least in term.needs()])
            self._states.data[number, STATUS:] = UNREAD, term.accepts, first, self._needs.size
        return number

    def _read_state(self, state: int) -> None:
        term = self._terms[state]
        moves = [(low, high, self._state(target)) for low, high, target in byte_moves(term)]
        row = self._states.data[state]
        row[:STATUS] = DEAD
        for low, high, target in moves:
            row[low:high] = target
        row[STATUS] = LOOPS if _loops(term) else READ

    def _context(self, context: Context) -> int:
        if context not in self._numbers:
            rests = self._rests.add([min(rest, NEVER) for rest in context.rests])
            self._numbers[context] = self._contexts.add([(self._state(context.lexeme), rests, -1)])
            self._parsers.append(context)
        return self._numbers[context]

    def _read_exit(self, context: int, label: int) -> None:
        after = self._parsers[context].after(self._labels[FIRST_LABEL - label])
        entry = label, DEAD if after is None else self._context(after), self._contexts.data[context, LAST_EXIT]
        self._contexts.data[context, LAST_EXIT] = self._exits.add([entry])


def _loops(term: Term) -> bool:
    """Whether every plain token leaves it as it is."""
    if not term.moves or term.moves[-1][2] is not term:
        return False
    own = [(low, high) for low, high, target in term.moves if target is term]
    return all(any(low <= first and stop <= high for low, high in own) for first, stop in PLAIN)
