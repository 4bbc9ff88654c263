"""How much likelier a token is after another than anywhere: ψ(a, b) = P(b | a) / P(b), to a power."""

from typing import Annotated, Self

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints
from unmasklab.core.compiling import compiled
from unmasklab.coupling.counts import PairCounts
from unmasklab.runtime.files import digest

Tokens = Annotated[Ints, "pair token"]


class Lift:
    """With Witten and Bell's smoothing: after a token seen N times with T followers, T / (N + T) is left to chance."""

    def __init__(self, counts: PairCounts, strength: float, size: int, mask_id: int) -> None:
        self.size, self.mask_id = size, mask_id
        #: Of the counts and the strength, whatever their file is called.
        self.fingerprint = digest(f"{counts.fingerprint} {strength}".encode())
        first, second = counts.pairs.T
        seen, followers = np.bincount(first, counts.counts, size), np.bincount(first, minlength=size)
        shares = np.bincount(second, counts.counts, size) / counts.counts.sum()
        lifts = (counts.counts / shares[second] + followers[first]) / (seen + followers)[first]
        unseen = np.divide(followers, seen + followers, out=np.ones(size), where=followers > 0)
        self._table = np.append(0, followers.cumsum()), second.astype(np.int32), lifts**strength, unseen**strength

    def fill(
        self, out: Annotated[Floats, "pair a b"], canvas: Canvases, rows: Ints, left: Tokens, right: Tokens
    ) -> None:
        """For some pairs of slots, write the lift between each two of their listed tokens."""
        _look_up(out, left, right, *self._table)

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copies of a `State` share it."""
        return self


@compiled()
def _look_up(
    out: Floats, left: Ints, right: Ints, starts: Ints, followers: Ints, lifts: Floats, unseen: Floats
) -> None:
    if max(left.max(), right.max()) >= len(unseen):
        raise IndexError("the denoiser's rows are wider than its vocab_size")
    columns = np.full(len(unseen), -1, np.int16)
    for pair in range(len(left)):
        for b in range(right.shape[1]):
            columns[right[pair, b]] = b
        for a in range(left.shape[1]):
            token = left[pair, a]
            for b in range(right.shape[1]):
                out[pair, a, b] = unseen[token]
            for entry in range(starts[token], starts[token + 1]):
                column = columns[followers[entry]]
                if column >= 0:
                    out[pair, a, column] = lifts[entry]
        for b in range(right.shape[1]):
            columns[right[pair, b]] = -1
