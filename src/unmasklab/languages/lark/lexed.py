"""A grammar over terminals and its lexer, as one grammar over characters.

This is the intersection of Bar-Hillel, Perles and Shamir, in which a symbol knows the lexer's state at each of its
ends. It stays small because boundaries count as one wherever the terminals that come next treat them alike.

Take `start: WORD WORD | WORD "!"`, with a greedy `WORD`. A `WORD` ends at the boundary "no letter may follow". No
`WORD` starts there, so the first alternative is dropped, and the second becomes the rules for the letters and then `!`.
`_find_ends` first finds where each symbol can end; `grammar` then writes rules, from the top, only for those ends.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache
from typing import NamedTuple

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_LEXED_SYMBOLS
from unmasklab.languages.context_free import ContextFree, Rules, empty_derivations
from unmasklab.languages.graphs import reached, reversed_edges
from unmasklab.languages.lark.lexer import Lexer

RightSide = tuple[Hashable, ...]
Boundaries = frozenset[int]


class _Span(NamedTuple):
    """The non-empty texts of a nonterminal that lead from one boundary to any of some others."""

    symbol: Hashable
    start: int
    ends: Boundaries


class _Rest(NamedTuple):
    """The non-empty texts that finish a token from a state of the lexer, at any of some boundaries."""

    state: int
    ends: Boundaries


class _EmptyParses(NamedTuple):
    """The derivations of the empty text, for a nonterminal that has several."""

    symbol: Hashable


class Intersection:
    """A string has as many parses in the result as it has splits into tokens with a parse of these."""

    def __init__(self, tokens: ContextFree, lexer: Lexer) -> None:
        self._lexer, self._start, self._rules = lexer, tokens.start, tokens.left_factored()
        self._empty = empty_derivations(self._rules)
        self._first = self._first_terminals()
        self._token_ends = self._ends_of_tokens()
        self._alike: dict[Hashable, int] = {}
        self._stand_in = cache(self._first_alike)
        self._ends: dict[tuple[Hashable, int], Boundaries] = {}
        #: This and the next serve the upgrades of stored files.
        #: Each terminal with the states in which some sentence starts it, and None if the lexer would refuse that.
        self.entered: dict[str, set[int | None]] = defaultdict(set)
        #: The boundaries at which a sentence ends.
        self.sentence_ends = Boundaries() if lexer.start is None else self._find_ends(lexer.start)

    def grammar(self) -> ContextFree:
        rules: Rules = {"whole": [self._empty_body(self._start)] if self._empty[self._start] else []}
        if self._lexer.start is not None and (top := self._span(self._start, self._lexer.start, self._lexer.final)):
            rules["whole"].append((top,))
        for symbol in (pending := [symbol for body in rules["whole"] for symbol in body]):
            if symbol not in rules and isinstance(symbol, tuple):
                rules[symbol] = list(self._bodies(symbol))
                pending += [child for body in rules[symbol] for child in body]
                _check_size(len(rules))
        return ContextFree("whole", rules).merged()

    def _first_terminals(self) -> dict[Hashable, list[str]]:
        """For each symbol, the terminals with which its texts can begin."""
        corners = {
            head: [symbol for body in bodies for symbol in (body if body and self._empty[body[0]] else body[:1])]
            for head, bodies in self._rules.items()
        }
        parents, first = reversed_edges(corners), defaultdict(list)
        for terminal in [symbol for symbol in parents if symbol not in self._rules]:
            for symbol in reached([terminal], parents):
                first[symbol].append(str(terminal))
        return first

    def _ends_of_tokens(self) -> dict[int, Boundaries]:
        """For each state, the boundaries at which its token can end after one or more characters."""
        sources = reversed_edges({state: list(moves) for state, moves in self._lexer.moves.items()})
        ends = defaultdict[int, set[int]](set)
        for boundary, states in reversed_edges({state: [end] for state, end in self._lexer.ends.items()}).items():
            for state in reached([source for last in states for source in sources.get(last, ())], sources):
                ends[state].add(boundary)
        return {state: Boundaries(ends[state]) for state in self._lexer.moves}

    def _first_alike(self, symbol: Hashable, boundary: int) -> int:
        """The first boundary seen at which every terminal that can begin `symbol` starts as it does at this one."""
        entries = self._lexer.entries[boundary]
        return self._alike.setdefault((symbol, *map(entries.get, self._first[symbol])), boundary)

    def _find_ends(self, start: int) -> Boundaries:
        """Fill in where the non-empty texts of each nonterminal end, from each boundary at which it can start."""
        users = defaultdict[tuple[Hashable, int], dict[tuple[Hashable, int], None]](dict)
        item: tuple[Hashable, int] = self._start, self._stand_in(self._start, start)
        pending, self._ends[item] = {item: None}, Boundaries()

        def ends_of(symbol: Hashable, boundary: int) -> Boundaries:
            """As far as they are known. The `item` in hand is noted, to be looked at again when they grow."""
            if symbol not in self._rules:
                self.entered[str(symbol)].add(state := self._lexer.entries[boundary].get(str(symbol)))
                return Boundaries() if state is None else self._token_ends[state]
            used = symbol, self._stand_in(symbol, boundary)
            users[used][item] = None
            if used not in self._ends:
                pending[used], self._ends[used] = None, Boundaries()
                _check_size(len(self._ends))
            return self._ends[used]

        while pending:
            item, _ = pending.popitem()
            ends = set[int]()
            for first, *rest in filter(None, self._rules[item[0]]):
                middles = ends_of(first, item[1])
                if not rest or self._empty[rest[0]]:
                    ends |= middles
                if rest:
                    for middle in sorted(middles):
                        ends |= ends_of(rest[0], middle)
                    if self._empty[first]:
                        ends |= ends_of(rest[0], item[1])
            if ends != self._ends[item]:
                self._ends[item] = Boundaries(ends)
                pending |= users[item]
        return self._ends_of(self._start, start)

    def _ends_of(self, symbol: Hashable, boundary: int) -> Boundaries:
        if symbol in self._rules:
            return self._ends[symbol, self._stand_in(symbol, boundary)]
        state = self._lexer.entries[boundary].get(str(symbol))
        return Boundaries() if state is None else self._token_ends[state]

    def _span(self, symbol: Hashable, start: int, ends: Boundaries) -> _Span | _Rest | None:
        if not (ends := ends & self._ends_of(symbol, start)):
            return None
        if symbol in self._rules:
            return _Span(symbol, self._stand_in(symbol, start), ends)
        return _Rest(self._lexer.entries[start][str(symbol)], ends)

    def _empty_body(self, symbol: Hashable) -> RightSide:
        return () if self._empty[symbol] == 1 else (_EmptyParses(symbol),)

    def _bodies(self, head: tuple[Hashable, ...]) -> Iterator[RightSide]:
        if isinstance(head, _Span):
            for body in filter(None, self._rules[head.symbol]):
                yield from self._lexed(body, head.start, head.ends)
        elif isinstance(head, _Rest):
            for target, characters in self._lexer.moves[head.state].items():
                one_of = ("one of", "".join(sorted(characters)))
                if self._lexer.ends.get(target) in head.ends:
                    yield (one_of,)
                if ends := head.ends & self._token_ends[target]:
                    yield one_of, _Rest(target, ends)
        elif isinstance(head, _EmptyParses):
            for body in self._rules[head.symbol]:
                if all(self._empty[symbol] for symbol in body):
                    yield tuple(part for symbol in body for part in self._empty_body(symbol))
        else:
            # It is ("one of", characters).
            yield from ((character,) for character in str(head[1]))

    def _lexed(self, body: RightSide, start: int, ends: Boundaries) -> Iterator[RightSide]:
        """A body has one or two symbols. Either one of them has all the text, or they meet at a boundary."""
        for place, symbol in enumerate(body):
            others = body[:place] + body[place + 1 :]
            if all(self._empty[other] for other in others) and (alone := self._span(symbol, start, ends)):
                yield alone, *(part for other in others for part in self._empty_body(other))
        if len(body) == 2:
            middles = defaultdict(list)
            for middle in sorted(self._ends_of(body[0], start)):
                if second := self._span(body[1], middle, ends):
                    middles[second].append(middle)
            for second, alike in middles.items():
                yield self._span(body[0], start, Boundaries(alike)), second


def _check_size(symbols: int) -> None:
    if symbols > MAX_LEXED_SYMBOLS:
        raise InputError(f"it passes the limit of {MAX_LEXED_SYMBOLS:,} symbols once it is joined with its lexer")
