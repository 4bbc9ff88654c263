"""A term's moves over characters, respelt over their UTF-8 bytes."""

from unmasklab.constraints.terms.terms import Moves, Term, by_digit, within

ASCII = 0x80
# The bytes from 0x80 to 0xBF, of which each carries six bits.
CONTINUATIONS = 64
# For each count of continuation bytes: the first lead byte, and the code points that are spelt so.
FORMS = {1: (0xC0, 0x80, 0x800), 2: (0xE0, 0x800, 0x10000), 3: (0xF0, 0x10000, 0x110000)}


def byte_moves(term: Term) -> Moves:
    moves = term.moves
    if isinstance(term, _Unfinished) or not moves or moves[-1][1] <= ASCII:
        return moves
    first_bytes = list(within(moves, 0, ASCII))
    for left, (lead, first, stop) in FORMS.items():
        for low, high, rest in by_digit(within(moves, first, stop), CONTINUATIONS**left):
            first_bytes.append((lead + low, lead + high, _Unfinished(left, rest)))
    return first_bytes


class _Unfinished(Term):
    """Inside a character: `left` more bytes pick one of `onward`. Its moves are over bytes."""

    def __init__(self, left: int, onward: Moves) -> None:
        self.left, self.onward = left, onward

    def needs(self) -> list[tuple[int, int]]:
        targets = {target for _, _, target in self.onward}
        return [(goal, least + self.left) for target in targets for goal, least in target.needs()]

    def find_moves(self) -> Moves:
        return [
            (ASCII + low, ASCII + high, _Unfinished(self.left - 1, rest) if self.left > 1 else rest[0][2])
            for low, high, rest in by_digit(self.onward, CONTINUATIONS ** (self.left - 1))
        ]
