"""How much likelier a token is after another than anywhere: ψ(a, b) = P(b | a) / P(b), to the power of a strength."""

from abc import ABC, abstractmethod
from typing import Annotated, Self

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints
from unmasklab.core.compiling import compiled
from unmasklab.coupling.counts import PairCounts
from unmasklab.runtime.files import digest

#: The lift of a pair that already stands on the canvas.
REPEAT_LIFT = 20.0

Tokens = Annotated[Ints, "pair token"]


class Lift(ABC):
    def __init__(self, source: str, strength: float, mask_id: int) -> None:
        #: Of the counts and the strength, whatever their file is called.
        self.fingerprint, self.mask_id = digest(f"{source} {strength}".encode()), mask_id

    @abstractmethod
    def fill(self, out: Floats, canvas: Canvases, rows: Ints, left: Tokens, right: Tokens) -> None:
        """For some pairs of slots in `rows`, write the lift between each two listed tokens into `out`, (pair, a, b)."""

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copies of a `State` share it."""
        return self


class CountedLift(Lift):
    """With Witten and Bell's smoothing: after a token seen N times with T followers, T / (N + T) is left to chance."""

    def __init__(self, counts: PairCounts, strength: float, mask_id: int) -> None:
        super().__init__(counts.fingerprint, strength, mask_id)
        (first, second), times, size = counts.pairs.T, counts.counts, counts.size
        seen, followers = np.bincount(first, times, size), np.bincount(first, minlength=size)
        shares = np.bincount(second, times, size) / times.sum()
        lifts = (times / shares[second] + followers[first]) / (seen + followers)[first]
        unseen = np.divide(followers, seen + followers, out=np.ones(size), where=followers > 0)
        self._table = np.append(0, followers.cumsum()), second.astype(np.int32), lifts**strength, unseen**strength

    def fill(self, out: Floats, canvas: Canvases, rows: Ints, left: Tokens, right: Tokens) -> None:
        _look_up(out, left, right, *self._table)


class ContextLift(Lift):
    """It needs no counts: a text tends to repeat its own pairs."""

    def __init__(self, strength: float, mask_id: int) -> None:
        super().__init__("context", strength, mask_id)
        self._lift = REPEAT_LIFT**strength

    def fill(self, out: Floats, canvas: Canvases, rows: Ints, left: Tokens, right: Tokens) -> None:
        out[:] = 1
        _mark_repeats(out, canvas, rows, left, right, self._lift)


@compiled()
def _look_up(
    out: Floats, left: Ints, right: Ints, starts: Ints, followers: Ints, lifts: Floats, unseen: Floats
) -> None:
    """A model may have ids past its tokenizer's, which nobody has counted."""
    columns = np.full(max(len(unseen), right.max() + 1), -1, np.int16)
    for pair in range(len(left)):
        for b in range(right.shape[1]):
            columns[right[pair, b]] = b
        for a in range(left.shape[1]):
            token = left[pair, a]
            is_counted = token < len(unseen)
            for b in range(right.shape[1]):
                out[pair, a, b] = unseen[token] if is_counted else 1.0
            for entry in range(starts[token], starts[token + 1]) if is_counted else range(0):
                column = columns[followers[entry]]
                if column >= 0:
                    out[pair, a, column] = lifts[entry]
        for b in range(right.shape[1]):
            columns[right[pair, b]] = -1


@compiled()
def _mark_repeats(out: Floats, canvas: Canvases, rows: Ints, left: Ints, right: Ints, lift: float) -> None:
    """Padding is never listed, and MASK has no probability, so a pair with either does nothing."""
    for pair, row in enumerate(rows):
        firsts, seconds = canvas[row, :-1], canvas[row, 1:]
        rows_in_out, columns = np.searchsorted(left[pair], firsts), np.searchsorted(right[pair], seconds)
        for first, second, a, b in zip(firsts, seconds, rows_in_out, columns):  # noqa: B905
            if a < left.shape[1] and b < right.shape[1] and left[pair, a] == first and right[pair, b] == second:
                out[pair, a, b] = lift
