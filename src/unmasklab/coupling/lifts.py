"""The *lift* of a pair: how much likelier `b` is after `a` than anywhere, to the power of a strength.

Scaling a row changes no joint, so each is scaled to give 1 to a pair that was never seen, and to a lump. A pair that
was counted c times then has

    1 + max(c − discount, 0) / (spare(a) · share(b)),

where spare(a) is the count that smoothing keeps for unseen followers of `a`, and share(b) the part of it that `b` gets.
"""

from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

import numpy as np

from unmasklab.core.arrays import Bools, Canvases, Floats, Ints
from unmasklab.core.compiling import compiled
from unmasklab.core.errors import InputError
from unmasklab.coupling.counts import PairCounts
from unmasklab.runtime.files import digest


class Recipe(NamedTuple):
    strength: float
    #: Above 0, the smoothing is Kneser and Ney's, with this discount. At 0 it is Witten and Bell's.
    discount: float
    #: How many times a pair counts for standing on the canvas.
    canvas_weight: float


#: A tokenizer's pairs are sparse, and from other texts than the one being written, which tends to repeat itself.
FOR_TEXT = Recipe(strength=0.6, discount=0.75, canvas_weight=100.0)
#: A target's few symbols can be counted well. With many counts this is P(b | a) / P(b), which makes a chain exact.
FOR_SYMBOLS = Recipe(strength=1.0, discount=0.0, canvas_weight=0.0)

#: Given the rows of some pairs of slots and the listed tokens of their two sides, writes (pair, a, b).
Fill = Callable[[Annotated[Floats, "pair a b"], Ints, Ints, Ints], None]


class _Pairs(NamedTuple):
    """Distinct pairs in groups. Those of group g are the entries from `starts[g]` up to `starts[g + 1]`."""

    starts: Ints
    first: Ints
    second: Ints
    times: Floats


class Lift:
    def __init__(self, counts: PairCounts, recipe: Recipe, size: int, mask_id: int) -> None:
        """`size` is above every id that the counts or the denoiser have."""
        #: Of the counts and the recipe, whatever their file is called.
        self.fingerprint = digest(f"{counts.fingerprint} {tuple(recipe)}".encode())
        self.recipe, self.size, self.mask_id = recipe, size, mask_id
        first, second = counts.pairs.T.copy()
        followers = np.bincount(first, minlength=size)
        self._by_first = _Pairs(np.append(0, followers.cumsum()), first, second, counts.counts)
        # The last key is above all others, so that every search lands on an entry.
        self._keys = np.append(first * size + second, size**2)
        # Kneser and Ney count a token once for each that it follows.
        self._shares = np.bincount(second, None if recipe.discount else counts.counts, size).astype(np.float64)
        self._total = self._shares.sum()

    def beside(self, canvas: Canvases) -> Fill:
        """With the pairs that stand in each row of `canvas` added to the counts, for that row."""
        own, is_new = self._own_pairs(canvas)

        def fill(out: Floats, rows: Ints, left: Ints, right: Ints) -> None:
            if max(left.max(), right.max()) >= self.size:
                raise InputError(f"the denoiser's rows are wider than its vocab_size of {self.size:,}")
            out[:] = 0
            _add_counted(out, left, right, self._by_first)
            starts, totals = self._by_first.starts, np.full(len(rows), self._total)
            followers, shares = starts[left + 1] - starts[left], self._shares[right]
            _add_own(out, followers, shares, totals, rows, left, right, own, is_new)
            _smooth(out, followers, shares, totals, self.recipe.discount, self.recipe.strength)

        return fill

    def _own_pairs(self, canvas: Canvases) -> tuple[_Pairs, Bools]:
        """By row, and whether the counts lack each. Padding has a negative id."""
        known = (canvas >= 0) & (canvas != self.mask_id) & (self.recipe.canvas_weight > 0)
        row, slot = np.nonzero(known[:, :-1] & known[:, 1:])
        found = (row * self.size + canvas[row, slot]) * self.size + canvas[row, slot + 1]
        distinct, times = np.unique(found, return_counts=True)
        row, keys = np.divmod(distinct, self.size**2)
        starts = row.searchsorted(np.arange(len(canvas) + 1))
        own = _Pairs(starts, keys // self.size, keys % self.size, self.recipe.canvas_weight * times)
        return own, self._keys[self._keys.searchsorted(keys)] != keys

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copies of a `State` share it."""
        return self


@compiled()
def _add_counted(out: Floats, left: Ints, right: Ints, counted: _Pairs) -> None:
    starts, _, second, times = counted
    columns = np.full(len(starts), -1, np.int16)
    for pair in range(len(left)):
        for b in range(right.shape[1]):
            columns[right[pair, b]] = b
        for a in range(left.shape[1]):
            for entry in range(starts[left[pair, a]], starts[left[pair, a] + 1]):
                column = columns[second[entry]]
                if column >= 0:
                    out[pair, a, column] += times[entry]
        for b in range(right.shape[1]):
            columns[right[pair, b]] = -1


@compiled()
def _add_own(
    out: Floats,
    followers: Ints,
    shares: Floats,
    totals: Floats,
    rows: Ints,
    left: Ints,
    right: Ints,
    own: _Pairs,
    is_new: Bools,
) -> None:
    for pair, row in enumerate(rows):
        for entry in range(own.starts[row], own.starts[row + 1]):
            a, b = _place(left[pair], own.first[entry]), _place(right[pair], own.second[entry])
            if a >= 0 and b >= 0:
                out[pair, a, b] += own.times[entry]
            if a >= 0:
                followers[pair, a] += is_new[entry]
            if b >= 0:
                shares[pair, b] += is_new[entry]
            totals[pair] += is_new[entry]


@compiled()
def _place(rising: Ints, token: int) -> int:
    place = int(np.searchsorted(rising, token))
    return place if place < len(rising) and rising[place] == token else -1


@compiled()
def _smooth(out: Floats, followers: Ints, shares: Floats, totals: Floats, discount: float, strength: float) -> None:
    """From counts to lifts, in place."""
    for pair in range(out.shape[0]):
        for a in range(out.shape[1]):
            for b in range(out.shape[2]):
                lift = 1.0
                if out[pair, a, b] > discount:
                    spare = followers[pair, a] * (discount if discount > 0 else 1.0)
                    lift += (out[pair, a, b] - discount) * totals[pair] / (spare * shares[pair, b])
                    lift = lift if strength == 1 else lift**strength
                out[pair, a, b] = lift
