"""JSON's lexemes as terms: strings with their escapes, white space, and a race among the values that may come next."""

from collections.abc import Sequence

from unmasklab.constraints.terms.terms import (
    CODE_POINTS,
    NOTHING,
    Moves,
    Term,
    by_digit,
    combine,
    literal,
    within,
)

QUOTE, BACKSLASH = ord('"'), ord("\\")
ESCAPES = {'"': '"', "/": "/", "\\": "\\", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
SPACES = ((9, 11), (13, 14), (32, 33))
# For the hexadecimal digits: the first and one past the last value, and the first's character.
HEX = ((0, 10, ord("0")), (10, 16, ord("A")), (10, 16, ord("a")))


class _Done(Term):
    least = 0


#: Where a goal ends its lexeme.
DONE = _Done()


class _Exit(Term):
    def __init__(self, goals: frozenset[int], last: str) -> None:
        self.label = goals, last


class Race(Term):
    """Numbered goals, read side by side. Its label is the goals that reached `DONE`, and their last character."""

    def __init__(self, goals: tuple[tuple[int, Term], ...]) -> None:
        self.goals, self.accepts = goals, any(term.accepts for _, term in goals)

    def needs(self) -> Sequence[tuple[int, int]]:
        return [(goal, term.least) for goal, term in self.goals]

    def find_moves(self) -> Moves:
        def onward(point: int, found: list[tuple[int, Term]]) -> Term:
            goals = tuple([(self.goals[number][0], term) for number, term in found])
            return _Exit(frozenset(goal for goal, _ in goals), chr(point)) if goals[0][1] is DONE else Race(goals)

        return combine([term.moves for _, term in self.goals], onward)


class AfterSpace(Term):
    """White space, and then a term that starts with none."""

    def __init__(self, then: Term) -> None:
        self.then, self.accepts, self.least = then, then.accepts, then.least

    def needs(self) -> Sequence[tuple[int, int]]:
        return self.then.needs()

    def find_moves(self) -> Moves:
        return [*((low, high, self) for low, high in SPACES), *self.then.moves]


def quoted(content: Term, then: Term) -> Term:
    """The JSON strings whose characters make a text of `content`, in every spelling."""
    return NOTHING if content is NOTHING else literal('"', _InString(content, then))


class _InString(Term):
    """After the opening quote: a text of `content`, the closing quote, and `then`."""

    def __init__(self, content: Term, then: Term) -> None:
        self.content, self.then, self.least = content, then, content.least + 1 + then.least

    def find_moves(self) -> Moves:
        onward = tuple([(low, high, _InString(target, self.then)) for low, high, target in self.content.moves])
        return [
            *within(onward, 0x20, QUOTE),
            *([(QUOTE, QUOTE + 1, self.then)] if self.content.accepts else ()),
            *within(onward, QUOTE + 1, BACKSLASH),
            *([(BACKSLASH, BACKSLASH + 1, _Escape(onward))] if onward else ()),
            *within(onward, BACKSLASH + 1, CODE_POINTS),
        ]


class _Escape(Term):
    """After a backslash, which spells one character of `onward`."""

    def __init__(self, onward: Moves) -> None:
        self.onward = onward
        self.short = [
            (ord(letter), ord(letter) + 1, target)
            for low, high, target in onward
            if low <= BACKSLASH
            for letter, meant in ESCAPES.items()
            if low <= ord(meant) < high
        ]
        self.least = (1 if self.short else 5) + min(target.least for _, _, target in self.short or onward)

    def find_moves(self) -> Moves:
        # A character beyond the first 65,536 is two escapes: a high surrogate, and a low one.
        pairs = [
            (0xD800 + first, 0xD800 + stop, literal("\\u", _Hex(4, within(rest, 0, 1024, -0xDC00))))
            for first, stop, rest in by_digit(within(self.onward, 0x10000, CODE_POINTS, 0x10000), 1024)
        ]
        units = (*within(self.onward, 0, 0xD800), *pairs, *within(self.onward, 0xE000, 0x10000))
        return [*sorted(self.short, key=lambda move: move[0]), (ord("u"), ord("u") + 1, _Hex(4, units))]


class _Hex(Term):
    """`left` more hexadecimal digits, whose value picks one of `onward`."""

    def __init__(self, left: int, onward: Moves) -> None:
        self.left, self.onward, self.least = left, onward, left + min(target.least for _, _, target in onward)

    def find_moves(self) -> Moves:
        digits = [
            (first, stop, _Hex(self.left - 1, rest) if self.left > 1 else rest[0][2])
            for first, stop, rest in by_digit(self.onward, 16 ** (self.left - 1))
        ]
        return [move for first, stop, point in HEX for move in within(digits, first, stop, first - point)]
