"""A lexer as one automaton over characters.

Whether a token may end somewhere depends on the text around it: `zz` is one greedy `WORD`, so a `WORD` ends only
where no letter follows. A *boundary* is a state between two tokens, and holds all such conditions that are open.

With `WORD: /[a-z]+/` and `SPACE: " "` there are two boundaries: the start, and "no letter may follow". A `WORD` leads
from the first to the second. From there only a `SPACE` can start, and it leads back to the first.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_LEXER_STATES
from unmasklab.languages.graphs import Numbering, reached, representatives, reversed_edges
from unmasklab.languages.regex.matcher import BehindState, ConditionSet, Matcher, Threads, all_of, judged
from unmasklab.languages.regex.program import MATCHED, Program
from unmasklab.languages.regex.tree import ParsedRegex

#: The terminal that stands for a whole run of ignored tokens, so that a run has one parse.
IGNORED = "%ignore"
#: A boundary's edges are named by terminals; other states' by characters, or by None where the token ends.
LabelledEdges = dict[int, dict[str | None, int]]


class Reading(NamedTuple):
    """One way in which a lexer makes a token. Each name is a terminal's."""

    #: The token is what this matches, as `re.match` would.
    pattern: str
    #: Whether a part of that match will do, as under the lexer `dynamic_complete`.
    may_be_cut: bool = False
    #: None of these may match at the same place.
    rivals: tuple[str, ...] = ()
    #: The token's text must be this keyword.
    keyword: str | None = None
    #: It must be none of these.
    other_keywords: tuple[str, ...] = ()


@dataclass(frozen=True)
class Lexer:
    """Each text that is one token of a terminal leads from one boundary to one other."""

    #: The boundary at the start of the text; None if no text can be read.
    start: int | None
    #: The boundaries at which the text may end.
    final: frozenset[int]
    #: For each boundary, the state in which each terminal starts there.
    entries: dict[int, dict[str, int]]
    #: For each state, the characters that lead to each next one.
    moves: dict[int, dict[int, str]]
    #: The boundary of each state in which the token may end.
    ends: dict[int, int]


def build_lexer(patterns: Mapping[str, ParsedRegex], readings: Mapping[str, Sequence[Reading]], alphabet: str) -> Lexer:
    """The smallest automaton for the terminals that `readings` lists."""
    explorer = _Explorer(patterns, readings, alphabet)
    edges = explorer.all_edges()
    boundaries = {number: state for number, state in enumerate(explorer.states.values) if isinstance(state, _Boundary)}
    final = {number for number, state in boundaries.items() if any(map(explorer.matcher.hold_at_end, state.options))}
    edges = _leading_to(final, edges)

    def describe(number: int, block: Mapping[int, int]) -> Hashable:
        return number in boundaries, number in final, *((label, block[to]) for label, to in edges[number].items())

    same = representatives({number: row.values() for number, row in edges.items()}, describe)
    lexer = Lexer(same.get(0), frozenset(same[number] for number in final), {}, {}, {})
    for number in dict.fromkeys(same.values()):
        row = {label: same[target] for label, target in edges[number].items()}
        if number in boundaries:
            lexer.entries[number] = {str(terminal): state for terminal, state in row.items()}
            continue
        if None in row:
            lexer.ends[number] = row.pop(None)
        lexer.moves[number] = {}
        for characters, target in row.items():
            lexer.moves[number][target] = lexer.moves[number].get(target, "") + str(characters)
    return lexer


def _leading_to(final: set[int], edges: LabelledEdges) -> LabelledEdges:
    """Without the states from which no text can end."""
    alive = reached(final, reversed_edges({number: row.values() for number, row in edges.items()}))
    return {
        number: {label: target for label, target in row.items() if target in alive}
        for number, row in edges.items()
        if number in alive
    }


class _Boundary(NamedTuple):
    context: BehindState
    #: The rest of the text must meet one of these. There are several where ignored text splits in several ways.
    options: tuple[ConditionSet, ...]


class _Match(NamedTuple):
    """One reading, part of the way through a token."""

    threads: Threads
    #: The same match in a text that starts with the token, for a reading that may be cut.
    alone: tuple[Threads, BehindState] | None
    #: What the text from here on must meet.
    conditions: ConditionSet
    #: What the rest of the token must meet, as if the text ended with it.
    spelling: ConditionSet


class _InToken(NamedTuple):
    context: BehindState
    matches: frozenset[_Match]
    ignored: bool
    #: Where the token may end here.
    boundary: _Boundary | None


class _Explorer:
    def __init__(
        self, patterns: Mapping[str, ParsedRegex], readings: Mapping[str, Sequence[Reading]], alphabet: str
    ) -> None:
        program, self.readings = Program(), readings
        keywords = [
            name for ways in readings.values() for way in ways for name in (way.keyword, *way.other_keywords) if name
        ]
        self.starts = {name: program.add(pattern) for name, pattern in patterns.items()}
        self.whole = {name: program.add(patterns[name], whole=True) for name in dict.fromkeys(keywords)}
        self.kinds = program.kinds(alphabet)
        self.matcher = Matcher(program)
        self.states = Numbering[_Boundary | _InToken](_Boundary(self.matcher.opening, ((),)))
        self.readable = cache(self._readable)

    def all_edges(self) -> LabelledEdges:
        edges: LabelledEdges = {}
        # The list grows while it is read: numbering a new state appends it.
        for number, state in enumerate(self.states.values):
            edges[number] = {label: self.states(target) for label, target in self._edges(state)}
            if len(self.states.values) > MAX_LEXER_STATES:
                raise InputError(f"its lexer passes the limit of {MAX_LEXER_STATES:,} states; simplify its terminals")
        return edges

    def _edges(self, state: _Boundary | _InToken) -> Iterator[tuple[str | None, _Boundary | _InToken]]:
        if isinstance(state, _Boundary):
            for terminal in self.readings:
                yield terminal, _InToken(state.context, self._begin(terminal, state), terminal == IGNORED, None)
            return
        if state.boundary:
            yield None, state.boundary
        readable = frozenset[str]().union(*(self.readable(match.threads, state.context) for match in state.matches))
        for characters in filter(readable.__contains__, self.kinds):
            if target := self._read(state, characters[0]):
                yield characters, target

    def _readable(self, threads: Threads, context: BehindState) -> frozenset[str]:
        advance, after = self.matcher.advance, self.matcher.after
        return frozenset(kind for kind in self.kinds if advance(threads, kind[0], after(context, kind[0])))

    def _begin(self, terminal: str, boundary: _Boundary) -> frozenset[_Match]:
        matcher, context, matches = self.matcher, boundary.context, set()
        for reading in self.readings[terminal]:
            start = (self.starts[reading.pattern],)
            threads, by_itself = (judged(matcher.start(start, before), False) for before in (context, matcher.opening))
            alone = (by_itself, matcher.opening) if reading.may_be_cut else None
            unrivalled = matcher.look_ahead(tuple(map(self.starts.__getitem__, reading.rivals)), context, False)
            spelt = [matcher.look_ahead(tuple(map(self.whole.__getitem__, reading.other_keywords)), context, False)]
            if reading.keyword:
                spelt.append(matcher.look_ahead((self.whole[reading.keyword],), context, True))
            for option in boundary.options:
                conditions, spelling = all_of([*option, unrivalled]), all_of(spelt)
                if conditions is not None and spelling is not None:
                    matches.add(_Match(threads, alone, conditions, spelling))
        return frozenset(matches)

    def _read(self, state: _InToken, character: str) -> _InToken | None:
        matcher, context = self.matcher, self.matcher.after(state.context, character)
        matches, endings = set(), set()
        for threads, alone, before, spelt in state.matches:
            conditions, spelling = matcher.carry(before, character, context), matcher.carry(spelt, character, context)
            if conditions is None or spelling is None:
                continue
            threads = matcher.advance(threads, character, context)
            if alone:
                alone_context = matcher.after(alone[1], character)
                alone_threads = matcher.advance(alone[0], character, alone_context)
                ends_here = matcher.ends_here_if_cut(threads, alone_threads, alone_context)
                alone = judged(alone_threads, False), alone_context
            else:
                ends_here = matcher.ends_here(threads)
            if (ending := all_of([*conditions, ends_here])) is not None and matcher.hold_at_end(spelling):
                endings.add(ending)
            threads = judged(threads, False)
            if any(place > MATCHED for place, _ in threads):
                matches.add(_Match(threads, alone, conditions, spelling))
        boundary = _Boundary(context, _weakest(endings)) if endings else None
        if boundary and state.ignored:
            matches |= self._begin(IGNORED, boundary)
        return _InToken(context, frozenset(matches), state.ignored, boundary) if matches or boundary else None


def _weakest(options: Collection[ConditionSet]) -> tuple[ConditionSet, ...]:
    """Without those that ask for more than another one."""
    return tuple(sorted(option for option in options if not any(set(other) < set(option) for other in options)))
