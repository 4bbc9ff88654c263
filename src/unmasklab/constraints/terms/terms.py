"""A term is a set of texts, and a state of its own automaton: a character leads to the term of what may follow.

From `either([literal("ab"), literal("ac")])`, an "a" leads to `either([literal("b"), literal("c")])`, and then a "b" to
`EMPTY`, which accepts. These are Brzozowski's derivatives. Equal terms are one object, so that paths which meet
are merged.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

#: The length of a text that does not exist.
NEVER = 10**9
#: How many terms and contexts are remembered. One that is forgotten is made again.
REMEMBERED = 300_000
CODE_POINTS = 0x110000
# Each state of a literal holds a copy of its rest, so a longer one is kept in pieces of this size.
PIECE = 64
# For the same reason, a text that is longer than this gets a term of its own among many.
LONGEST_LISTED = 1_000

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
        self.text, self.then, self.least = text, then, _bytes_in(text) + then.least

    def find_moves(self) -> Moves:
        return [(ord(self.text[0]), ord(self.text[0]) + 1, literal(self.text[1:], self.then))]


class _Literals(Term):
    """Two or more sorted texts. They stay strings: a term for each of 100,000 takes seconds at every state."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.texts, self.accepts = texts, not texts[0]
        self.least = min(map(len, texts) if all(map(str.isascii, texts)) else map(_bytes_in, texts))

    def find_moves(self) -> Moves:
        moves: list[tuple[int, int, Term]] = []
        first = int(self.accepts)
        while first < len(self.texts):
            character = self.texts[first][0]
            stop = bisect_right(self.texts, character, first, key=itemgetter(0))
            onward = _sorted_literals([text[1:] for text in self.texts[first:stop]])
            _add_move(moves, ord(character), ord(character) + 1, onward)
            first = stop
        return moves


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
    if then is not NOTHING:
        # From the end, so that equal rests are equal terms.
        for stop in range(len(text), 0, -PIECE):
            then = _Literal(text[max(stop - PIECE, 0) : stop], then)
    return then


def literals(texts: Iterable[str]) -> Term:
    """Any one of the texts."""
    short, long = set(), []
    for text in texts:
        if len(text) <= LONGEST_LISTED:
            short.add(text)
        else:
            long.append(literal(text))
    return either([_sorted_literals(sorted(short)), *long])


def _sorted_literals(texts: list[str]) -> Term:
    return _Literals(tuple(texts)) if len(texts) > 1 else literal(texts[0]) if texts else NOTHING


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
            _add_move(merged, low, high, target)
    return merged


def _add_move(moves: list[tuple[int, int, Term]], low: int, high: int, target: Term) -> None:
    """Neighbours with one target are one run."""
    if moves and moves[-1][1:] == (low, target):
        low = moves.pop()[0]
    moves.append((low, high, target))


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


def _bytes_in(text: str) -> int:
    return len(text.encode(errors="replace"))


def bytes_for(point: int) -> int:
    return 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
