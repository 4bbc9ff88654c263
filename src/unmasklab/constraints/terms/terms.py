"""A term is a set of texts, and a state of its own automaton: a character leads to the term of what may follow.

From `either([literal("ab"), literal("ac")])`, an "a" leads to `either([literal("b"), literal("c")])`, and then a "b" to
`EMPTY`, which accepts. These are Brzozowski's derivatives. Equal terms are one object, so that paths which meet
are merged.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

#: The length of a text that does not exist.
NEVER = 10**9
#: How many terms and contexts are remembered. One that is forgotten is made again.
REMEMBERED = 300_000
CODE_POINTS = 0x110000

#: Code points, as the first and one past the last of each run, in order.
Ranges = tuple[tuple[int, int], ...]
Moves = Sequence[tuple[int, int, "Term"]]
#: All but the surrogates, which UTF-8 cannot spell.
UNICODE: Ranges = ((0, 0xD800), (0xE000, CODE_POINTS))


class Interned(type):
    """Equal arguments give the same object, which is then hashed and compared by identity."""

    @lru_cache(maxsize=REMEMBERED)  # noqa: B019
    def __call__(cls, *arguments: Any) -> Any:
        return super().__call__(*arguments)


class Term(metaclass=Interned):
    #: Whether the text may end here.
    accepts: bool = False
    #: About how many bytes its shortest text has. It guides the search, and is NEVER only where there is no text.
    least: int = NEVER
    #: Where not None, the lexeme is over, and this is what `Context.after` is told.
    label: Hashable = None

    @cached_property
    def moves(self) -> Moves:
        """Runs of code points, in order, each with the term that it leads to."""
        return self.find_moves()

    def find_moves(self) -> Moves:
        return ()

    def needs(self) -> Sequence[tuple[int, int]]:
        """For each of the lexeme's goals that is still open: its number, and the bytes that it needs."""
        return ((0, self.least),)

    def matches(self, text: str) -> bool:
        term = self
        for point in map(ord, text):
            term = next((target for low, high, target in term.moves if low <= point < high), NOTHING)
        return term.accepts


class Context(metaclass=Interned):
    """A parser's state between two lexemes. A language of one lexeme has one, which is this."""

    #: For each goal of the lexeme, about how many bytes the text needs after it.
    rests: Sequence[int] = (0,)

    def __init__(self, lexeme: Term) -> None:
        self.lexeme = lexeme

    def after(self, label: Any) -> "Context | None":
        """The next context, or None where this lexeme may not stand."""
        return None


class _EmptyText(Term):
    accepts, least = True, 0


class _Anything(_EmptyText):
    def find_moves(self) -> Moves:
        return [(low, high, self) for low, high in UNICODE]


NOTHING, EMPTY, ANYTHING = Term(), _EmptyText(), _Anything()


class _OneOf(Term):
    def __init__(self, ranges: Ranges, then: Term) -> None:
        self.ranges, self.then, self.least = ranges, then, bytes_for(ranges[0][0]) + then.least

    def find_moves(self) -> Moves:
        return [(low, high, self.then) for low, high in self.ranges]


class _Literal(Term):
    def __init__(self, text: str, then: Term) -> None:
        self.text, self.then, self.least = text, then, len(text.encode(errors="replace")) + then.least

    def find_moves(self) -> Moves:
        return [(ord(self.text[0]), ord(self.text[0]) + 1, literal(self.text[1:], self.then))]


class _Either(Term):
    def __init__(self, terms: frozenset[Term]) -> None:
        self.terms, self.least = terms, min(term.least for term in terms)
        self.accepts = any(term.accepts for term in terms)

    def find_moves(self) -> Moves:
        return combine([term.moves for term in self.terms], lambda _, found: either(term for _, term in found))


class _Both(Term):
    def __init__(self, terms: frozenset[Term]) -> None:
        self.terms, self.least = terms, max(term.least for term in terms)
        self.accepts = all(term.accepts for term in terms)

    def find_moves(self) -> Moves:
        return combine(
            [term.moves for term in self.terms],
            lambda _, found: both(term for _, term in found) if len(found) == len(self.terms) else NOTHING,
        )


class _Without(Term):
    def __init__(self, term: Term) -> None:
        self.term, self.accepts, self.least = term, not term.accepts, int(term.accepts)

    def find_moves(self) -> Moves:
        return combine(
            [ANYTHING.moves, self.term.moves], lambda _, found: without(found[1][1]) if found[1:] else ANYTHING
        )


class _Joined(Term):
    def __init__(self, head: Term, then: Term) -> None:
        self.head, self.then = head, then
        self.accepts, self.least = head.accepts and then.accepts, head.least + then.least

    def find_moves(self) -> Moves:
        moves = [(low, high, joined(target, self.then)) for low, high, target in self.head.moves]
        if not self.head.accepts:
            return moves
        return combine([moves, self.then.moves], lambda _, found: either(term for _, term in found))


class _Length(Term):
    """Any text of `least` to `most` characters."""

    def __init__(self, least: int, most: float) -> None:
        self.least, self.most, self.accepts = least, most, least == 0

    def find_moves(self) -> Moves:
        return one_of(UNICODE, length(max(self.least - 1, 0), self.most - 1)).moves


def length(least: int, most: float) -> Term:
    if least > most:
        return NOTHING
    return ANYTHING if (least, most) == (0, float("inf")) else _Length(least, most)


def one_of(ranges: Ranges, then: Term = EMPTY) -> Term:
    return _OneOf(ranges, then) if ranges and then is not NOTHING else NOTHING


def literal(text: str, then: Term = EMPTY) -> Term:
    return _Literal(text, then) if text and then is not NOTHING else then


def either(terms: Iterable[Term]) -> Term:
    parts = {part for term in terms for part in (term.terms if type(term) is _Either else (term,))} - {NOTHING}
    if ANYTHING in parts:
        return ANYTHING
    return _Either(frozenset(parts)) if len(parts) > 1 else next(iter(parts), NOTHING)


def both(terms: Iterable[Term]) -> Term:
    parts = {part for term in terms for part in (term.terms if type(term) is _Both else (term,))} - {ANYTHING}
    if NOTHING in parts or EMPTY in parts:
        return EMPTY if all(part.accepts for part in parts) else NOTHING
    return _Both(frozenset(parts)) if len(parts) > 1 else next(iter(parts), ANYTHING)


def without(term: Term) -> Term:
    """Every other text."""
    return NOTHING if term is ANYTHING else ANYTHING if term is NOTHING else _Without(term)


def joined(head: Term, then: Term) -> Term:
    if head is NOTHING or then is NOTHING:
        return NOTHING
    return then if head is EMPTY else _Joined(head, then)


def combine(several: Sequence[Moves], make: Callable[[int, list[tuple[int, Term]]], Term]) -> Moves:
    """Run automata side by side. `make` gets a run's first code point, and each one's number and target there."""
    cuts = sorted({cut for moves in several for move in moves for cut in move[:2]})
    found: list[list[tuple[int, Term]]] = [[] for _ in cuts]
    for number, moves in enumerate(several):
        for low, high, target in moves:
            for place in range(bisect_left(cuts, low), bisect_left(cuts, high)):
                found[place].append((number, target))
    merged: list[tuple[int, int, Term]] = []
    for low, high, targets in zip(cuts, cuts[1:], found, strict=False):
        if targets and (target := make(low, targets)) is not NOTHING:
            if merged and merged[-1][1:] == (low, target):
                merged[-1] = (merged[-1][0], high, target)
            else:
                merged.append((low, high, target))
    return merged


def within(moves: Moves, first: int, stop: int, origin: int = 0) -> Moves:
    """The moves on the code points from `first` to `stop`, counted from `origin`."""
    return tuple(
        (max(low, first) - origin, min(high, stop) - origin, target)
        for low, high, target in moves
        if low < stop and high > first
    )


def by_digit(moves: Moves, size: int) -> list[tuple[int, int, Moves]]:
    """Split by the quotient of a division by `size`: runs of quotients, each with the moves on the remainder."""
    runs: list[tuple[int, int, list[tuple[int, int, Term]]]] = []
    for low, high, target in moves:
        while low < high:
            digit, start = divmod(low, size)
            digits = 1 if start else max((high - low) // size, 1)
            if not runs or runs[-1][0] != digit:
                runs.append((digit, digit + digits, []))
            runs[-1][2].append((start, min(high - digit * size, size), target))
            low = (digit + digits) * size
    return [(first, stop, tuple(rest)) for first, stop, rest in runs]


def bytes_for(point: int) -> int:
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
