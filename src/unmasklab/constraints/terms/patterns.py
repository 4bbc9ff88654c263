"""Regular expressions as terms. Python's own parser reads them, and its own matcher decides each class."""

import re
import warnings
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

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
from unmasklab.core.errors import InputError


class Part(metaclass=Interned):
    """A piece of a pattern. It becomes a term only with what follows, which a look-ahead reads. This one is empty."""

    #: The fewest bytes that it reads.
    width = 0
    #: Whether it holds an anchor or a look-ahead.
    asserts = False

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        """The part, and then `moved` if it read a character, and `stayed` if it read none."""
        return stayed


class _Class(Part):
    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.width = ranges, bytes_for(ranges[0][0]) if ranges else 1

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return one_of(self.ranges, moved)


class _Sequence(Part):
    def __init__(self, parts: tuple[Part, ...]) -> None:
        self.parts, self.width = parts, sum(part.width for part in parts)
        self.asserts = any(part.asserts for part in parts)

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        for part in reversed(self.parts):
            moved, stayed = _before(part, moved, moved, False), _before(part, moved, stayed, at_start)
        return stayed


class _Branches(Part):
    def __init__(self, parts: tuple[Part, ...]) -> None:
        self.parts, self.width = parts, min(part.width for part in parts)
        self.asserts = any(part.asserts for part in parts)

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return either(_before(part, moved, stayed, at_start) for part in self.parts)


class _Repeat(Part):
    """A body that may be empty has `least` 0."""

    def __init__(self, body: Part, least: int, most: float) -> None:
        self.body, self.least, self.most = body, least, most
        self.width, self.asserts = least * body.width, body.asserts

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        again = moved
        if self.most > 1 and moved is not NOTHING:
            again = _Later(_Repeat(self.body, max(self.least - 1, 0), self.most - 1), moved)
        return either([_before(self.body, again, NOTHING, at_start), NOTHING if self.least else stayed])


class _Later(Term):
    """The further rounds of a repeat, written out only when they are reached."""

    def __init__(self, repeat: _Repeat, then: Term) -> None:
        self.repeat, self.then = repeat, then
        self.accepts, self.least = then.accepts and not repeat.least, repeat.width + then.least

    def find_moves(self) -> Moves:
        return self.repeat.before(self.then, self.then, False).moves


class _Start(Part):
    asserts = True

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return stayed if at_start else NOTHING


class _Ahead(Part):
    asserts = True

    def __init__(self, body: Part, wanted: bool) -> None:
        self.body, self.wanted = body, wanted

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        rest = _before(self.body, ANYTHING, ANYTHING, at_start)
        return both([stayed, rest if self.wanted else without(rest)])


class _End(Part):
    asserts = True

    def __init__(self, rest: Term) -> None:
        self.rest = rest

    def before(self, moved: Term, stayed: Term, at_start: bool) -> Term:
        return both([stayed, self.rest])


@lru_cache(maxsize=20_000)
def _before(part: Part, moved: Term, stayed: Term, at_start: bool) -> Term:
    return part.before(moved, stayed, at_start)


class Pattern(NamedTuple):
    part: Part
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
def read_pattern(source: str) -> Pattern:
    reader = _Reader()
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = _parser.parse(source)
        return Pattern(reader.sequence(parsed, parsed.state.flags), not reader.loosened)
    except (re.error, ValueError) as error:
        raise InputError(f"the pattern {source!r:.200} has an error: {error}") from None
    except (OverflowError, RecursionError):
        raise InputError(f"the pattern {source!r:.80} is too large or too deeply nested") from None


class _Reader:
    def __init__(self) -> None:
        self.loosened = 0
        self.groups: dict[int, Part] = {}

    def sequence(self, items: Any, flags: int) -> Part:
        return _Sequence(tuple(self.item(code, value, flags) for code, value in items))

    def item(self, code: Any, value: Any, flags: int) -> Part:
        match code.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                return _Class(_characters(code, tuple(value) if code.name == "IN" else value, flags))
            case "FAILURE":
                return _Class(())
            case "BRANCH":
                return _Branches(tuple(self.sequence(items, flags) for items in value[1]))
            case "SUBPATTERN":
                number, added, removed, items = value
                self.groups[number] = self.sequence(items, _compiler._combine_flags(flags, added, removed))
                return self.groups[number]
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                self.loosened += code.name == "POSSESSIVE_REPEAT"
                return self.repeat(value[0], value[1], self.sequence(value[2], flags))
            case "AT":
                return self.anchor(value.name, flags)
            case "ASSERT" | "ASSERT_NOT" if value[0] > 0:
                before, body = self.loosened, self.sequence(value[1], flags)
                return _Ahead(body, code.name == "ASSERT") if self.loosened == before else Part()
        self.loosened += 1
        match code.name:
            case "ATOMIC_GROUP":
                return self.sequence(value, flags)
            case "GROUPREF":
                # A group within a look-behind was never read.
                group = self.groups.get(value)
                return _Repeat(_Class(UNICODE), 0, np.inf) if group is None or group.asserts else group
            case "GROUPREF_EXISTS":
                return _Branches(tuple(self.sequence(items or (), flags) for items in value[1:]))
        return Part()

    def repeat(self, least: int, most: int, body: Part) -> Part:
        if body.width == 0:
            self.loosened += least > 0 and body.asserts
            least = 0
        return _Repeat(body, least, np.inf if most == _parser.MAXREPEAT else most) if most else Part()

    def anchor(self, name: str, flags: int) -> Part:
        if name == "AT_BEGINNING_STRING" or (name == "AT_BEGINNING" and not flags & re.MULTILINE):
            return _Start()
        if name == "AT_END_STRING":
            return _End(EMPTY)
        if name == "AT_END":
            return _End(either([EMPTY, literal("\n", ANYTHING if flags & re.MULTILINE else EMPTY)]))
        self.loosened += 1
        return Part()


@lru_cache(maxsize=4096)
def _characters(code: Any, value: Any, flags: int) -> Ranges:
    """The matcher is asked about one character of each run within which its answer cannot change."""
    cuts = {10, 11}
    for kind, named in value if code.name == "IN" else [(code, value)]:
        if kind.name == "RANGE":
            cuts |= {named[0], named[1] + 1}
        elif "LITERAL" in kind.name:
            cuts |= {named, named + 1}
        elif kind.name == "CATEGORY":
            cuts |= _category_cuts()
    if flags & re.IGNORECASE:
        cuts |= _case_cuts()
    matcher = _compiler.compile(_parser.SubPattern(_parser.State(), [(code, value)]), flags)
    return ranges_where(matcher.match, cuts)


def ranges_where(holds: Any, cuts: Iterable[int]) -> Ranges:
    """The characters for which `holds` is true, if it changes only at `cuts`."""
    edges = sorted({cut for cut in cuts if cut < CODE_POINTS and not 0xD800 < cut < 0xE000}.union(*UNICODE))
    ranges: list[tuple[int, int]] = []
    for low, high in pairwise(edges):
        if low != 0xD800 and holds(chr(low)):
            ranges.append((ranges.pop()[0] if ranges and ranges[-1][1] == low else low, high))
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
