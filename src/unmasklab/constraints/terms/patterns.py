"""A regular expression's tree as terms.

A term holds all that is left to read, so a pattern is built from its end: `a(?=b)` before the term T reads `a` and goes
on to the texts of T that begin with `b`. What a term cannot hold, such as a look-behind, is *loosened*: the term then
has too many texts, and a judge sorts them out.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unmasklab.constraints.terms.terms import (
    ANYTHING,
    CODE_POINTS,
    EMPTY,
    NOTHING,
    UNICODE,
    Interned,
    Moves,
    Ranges,
    Term,
    both,
    bytes_for,
    either,
    joined,
    literal,
    one_of,
    without,
)
from unmasklab.languages.regex.tree import (
    Alternation,
    Anchor,
    Atom,
    BackReference,
    Concatenation,
    LookAround,
    Narrowed,
    ParsedRegex,
    RegexNode,
    Repetition,
    compiled,
    parse_regex,
)


class PatternPart(metaclass=Interned):
    """A piece of a pattern. It becomes a term only with what follows, which a look-ahead reads. This one is empty."""

    #: The fewest bytes that it reads.
    width = 0
    #: Whether it holds an anchor or a look-ahead.
    asserts = False

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        """The part, and then `moved` if it read a character, and `stayed` if it read none."""
        return stayed


class _Class(PatternPart):
    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.width = ranges, bytes_for(ranges[0][0]) if ranges else 1

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return one_of(self.ranges, moved)


class _Sequence(PatternPart):
    def __init__(self, parts: tuple[PatternPart, ...]) -> None:
        self.parts, self.width = parts, sum(part.width for part in parts)
        self.asserts = any(part.asserts for part in parts)

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        for part in reversed(self.parts):
            moved, stayed = _before(part, moved, moved, False), _before(part, moved, stayed, at_start)
        return stayed


class _Branches(PatternPart):
    def __init__(self, parts: tuple[PatternPart, ...]) -> None:
        self.parts, self.width = parts, min(part.width for part in parts)
        self.asserts = any(part.asserts for part in parts)

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return either(_before(part, moved, stayed, at_start) for part in self.parts)


class _Rounds(PatternPart):
    """A body that may be empty has `least` 0."""

    def __init__(self, body: PatternPart, least: int, most: float) -> None:
        self.body, self.least, self.most = body, least, most
        self.width, self.asserts = least * body.width, body.asserts

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        again = moved
        if self.most > 1 and moved is not NOTHING:
            again = _Later(_Rounds(self.body, max(self.least - 1, 0), self.most - 1), moved)
        return either([_before(self.body, again, NOTHING, at_start), NOTHING if self.least else stayed])


class _Later(Term):
    """The further rounds of a repeat, written out only when they are reached."""

    def __init__(self, repeat: _Rounds, then: Term) -> None:
        self.repeat, self.then = repeat, then
        self.accepts, self.least = then.accepts and not repeat.least, repeat.width + then.least

    def find_moves(self) -> Moves:
        return self.repeat.before(self.then, self.then, False).moves


class _Start(PatternPart):
    asserts = True

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return stayed if at_start else NOTHING


class _Ahead(PatternPart):
    asserts = True

    def __init__(self, body: PatternPart, wanted: bool) -> None:
        self.body, self.wanted = body, wanted

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        rest = _before(self.body, ANYTHING, ANYTHING, at_start)
        return both([stayed, rest if self.wanted else without(rest)])


class _End(PatternPart):
    asserts = True

    def __init__(self, rest: Term) -> None:
        self.rest = rest

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return both([stayed, self.rest])


@lru_cache(maxsize=20_000)
def _before(part: PatternPart, moved: Term, stayed: Term, at_start: bool) -> Term:
    return part.before(moved, stayed, at_start)


class PatternTerms(NamedTuple):
    part: PatternPart
    #: If not, the terms hold too much: a look-behind, a word boundary or a back-reference was left to a judge.
    exact: bool

    def whole(self, then: Term = EMPTY) -> Term:
        """The texts that it matches from end to end, and then `then`."""
        return _before(self.part, then, then, True)

    def somewhere(self) -> Term:
        """The texts in which a search finds it."""
        further = joined(ANYTHING, _before(self.part, ANYTHING, ANYTHING, False))
        return either([self.whole(ANYTHING), one_of(UNICODE, further)])


@lru_cache(maxsize=4096)
def read_pattern(source: str) -> PatternTerms:
    return pattern_terms(parse_regex(source))


def pattern_terms(regex: ParsedRegex) -> PatternTerms:
    builder = _PartBuilder()
    with regex.named_in_errors():
        return PatternTerms(builder.part(regex.root), exact=not builder.loosened)


_ANY_TEXT = _Rounds(_Class(UNICODE), 0, np.inf)


class _PartBuilder:
    def __init__(self) -> None:
        #: How many nodes have been loosened so far.
        self.loosened = 0
        #: By identity. Groups that refer to each other in a chain would otherwise double the work at each link.
        self._referred: dict[int, PatternPart] = {}

    def part(self, node: RegexNode) -> PatternPart:
        match node:
            case Atom():
                return _Class(_characters(node))
            case Concatenation(parts):
                return _Sequence(tuple(map(self.part, parts)))
            case Alternation(options):
                return _Branches(tuple(map(self.part, options))) if options else _Class(())
            case Repetition():
                return self._repeat(node)
            case LookAround(body, ahead=True):
                # A loosened body could rule out too much, so then the whole look-ahead is left to the judge.
                before, looked_for = self.loosened, self.part(body)
                return _Ahead(looked_for, node.wanted) if self.loosened == before else PatternPart()
            case Anchor.TEXT_START:
                return _Start()
            case Anchor.TEXT_END:
                return _End(EMPTY)
            case Anchor.LAST_LINE_END:
                return _End(either([EMPTY, literal("\n")]))
            case Anchor.LINE_END:
                return _End(either([EMPTY, literal("\n", ANYTHING)]))
        self.loosened += 1
        return self._wider(node)

    def _wider(self, node: RegexNode) -> PatternPart:
        match node:
            case Narrowed(wider=wider):
                return self.part(wider)
            case BackReference(group, ignores_case=True) if _minds_case(group):
                return _ANY_TEXT
            case BackReference(group):
                # What the group asserted of its own surroundings need not hold where its text stands again.
                again = self._referred[id(group)] = self._referred.get(id(group)) or self.part(group)
                return _ANY_TEXT if again.asserts else again
        return PatternPart()

    def _repeat(self, repeat: Repetition) -> PatternPart:
        body, least = self.part(repeat.body), repeat.least
        if body.width == 0:
            if least > 0 and body.asserts:
                self.loosened += 1
            least = 0
        if repeat.most == 0:
            return PatternPart()
        return _Rounds(body, least, np.inf if repeat.most is None else repeat.most)


def _minds_case(node: RegexNode) -> bool:
    """Whether it may match a text and yet not the same text in another case."""
    match node:
        case Atom():
            return not node.ignores_case
        case Concatenation(children) | Alternation(children):
            return any(map(_minds_case, children))
        case Repetition(body):
            return _minds_case(body)
    return True


@lru_cache(maxsize=4096)
def _characters(atom: Atom) -> Ranges:
    """The matcher is asked about one character of each run within which its answer cannot change."""
    cuts = {ord("\n"), ord("\n") + 1}
    for low, high in atom.named_ranges():
        cuts |= {low, high + 1}
    if atom.has_category:
        cuts |= _category_cuts()
    if atom.ignores_case:
        cuts |= _case_cuts()
    return ranges_where(compiled(atom).match, cuts)


def ranges_where(holds: Callable[[str], object], cuts: Iterable[int]) -> Ranges:
    """The characters for which `holds` is true, if it changes only at `cuts`."""
    edges = sorted({cut for cut in cuts if cut < CODE_POINTS and not 0xD800 < cut < 0xE000}.union(*UNICODE))
    ranges: list[tuple[int, int]] = []
    for low, high in pairwise(edges):
        if low != 0xD800 and holds(chr(low)):
            continues = ranges and ranges[-1][1] == low
            ranges.append((ranges.pop()[0] if continues else low, high))
    return tuple(ranges)


def every_character() -> str:
    return np.concatenate([np.arange(*run, dtype="<u4") for run in UNICODE]).tobytes().decode("utf-32-le")


@cache
def _category_cuts() -> set[int]:
    text = every_character()
    runs = [run for category in (r"\w+", r"\d+", r"\s+") for run in re.findall(category, text)]
    return {*range(129), *(ord(run[0]) for run in runs), *(ord(run[-1]) + 1 for run in runs)}


@cache
def _case_cuts() -> set[int]:
    cased = [ord(letter) for letter in every_character()[:0x20000] if letter.swapcase() != letter or letter.istitle()]
    return {*cased, *(point + 1 for point in cased)}
