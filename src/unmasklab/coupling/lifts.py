"""The *lift* of a pair: how much likelier `b` is after `a` than anywhere, to the power of a strength.

Scaling a row changes no joint, so each is scaled to give 1 to a pair that was never seen, and to a lump. A pair that
was counted c times then has

    1 + max(c − discount, 0) / (spare(a) · share(b)),

where spare(a) is the count that smoothing keeps for unseen followers of `a`, and share(b) the part of it that `b` gets.
"""

from typing import Annotated, NamedTuple, Self

import numpy as np

from unmasklab.core.arrays import Bools, Canvases, Floats, Ints, SlotFlags
from unmasklab.core.compiling import compiled
from unmasklab.core.errors import InputError
from unmasklab.coupling.counts import FURTHEST, PairCounts
from unmasklab.runtime.files import digest

#: The listed tokens of some slots, each by rising id.
Tokens = Annotated[Ints, "pair token"]


class Recipe(NamedTuple):
    strength: float
    #: Above 0, the smoothing is Kneser and Ney's, with this discount. At 0 it is Witten and Bell's.
    discount: float
    #: How many times a pair counts for standing on the canvas.
    canvas_weight: float
    #: Slots up to this far apart are coupled.
    reach: int


#: A tokenizer's pairs are sparse, and from other texts than the one being written, which tends to repeat itself.
FOR_TEXT = Recipe(strength=0.6, discount=0.75, canvas_weight=100.0, reach=FURTHEST)
#: A canvas alone has too few pairs to be trusted as much.
FOR_CONTEXT = FOR_TEXT._replace(strength=0.3)
#: A target's few symbols can be counted well. With many counts this is P(b | a) / P(b), which makes a chain exact.
FOR_SYMBOLS = Recipe(strength=1.0, discount=0.0, canvas_weight=0.0, reach=1)
#: What is left of the strength for each slot that lies between a pair.
FADING = 2 / 3


class Lift:
    def __init__(self, counts: PairCounts, recipe: Recipe, size: int, mask_id: int) -> None:
        """`size` is above every id that the counts or the denoiser have."""
        #: Of the counts and the recipe, whatever their file is called.
        self.fingerprint = digest(f"{counts.fingerprint} {tuple(recipe)}".encode())
        self.reach, self.mask_id = recipe.reach, mask_id
        self.tables = [Table(counts, distance, recipe, size) for distance in range(1, recipe.reach + 1)]

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copies of a `State` share it."""
        return self


class _Pairs(NamedTuple):
    """Distinct pairs in groups. Those of group g are the entries from `starts[g]` up to `starts[g + 1]`."""

    starts: Ints
    first: Ints
    second: Ints
    times: Floats


class OwnPairs(NamedTuple):
    """The pairs that stand on some canvases, in a group for each, and whether the counts lack them."""

    pairs: _Pairs
    is_new: Bools


class Table:
    """The lifts of tokens that are `distance` slots apart."""

    def __init__(self, counts: PairCounts, distance: int, recipe: Recipe, size: int) -> None:
        self.distance, self._recipe, self._size = distance, recipe, size
        is_ours = counts.pairs[:, 0] == distance
        first, second, times = counts.pairs[is_ours, 1], counts.pairs[is_ours, 2], counts.counts[is_ours]
        self._followers = np.bincount(first, minlength=size)
        self._by_first = _Pairs(np.append(0, self._followers.cumsum()), first, second, times)
        # The last key is above all others, so that every search lands on an entry.
        self._keys = np.append(first * size + second, size**2)
        # Kneser and Ney count a token once for each that it follows.
        self._shares = np.bincount(second, None if recipe.discount else times, size).astype(np.float64)
        self._total = self._shares.sum()

    def own_pairs(self, canvas: Canvases, known: SlotFlags) -> OwnPairs:
        size, distance, weight = self._size, self.distance, self._recipe.canvas_weight
        row, slot = np.nonzero(known[:, :-distance] & known[:, distance:] & (weight > 0))
        found = (row * size + canvas[row, slot]) * size + canvas[row, slot + distance]
        distinct, times = np.unique(found, return_counts=True)
        row, keys = np.divmod(distinct, size**2)
        starts = row.searchsorted(np.arange(len(canvas) + 1))
        pairs = _Pairs(starts, keys // size, keys % size, weight * times.astype(np.float64))
        return OwnPairs(pairs, self._keys[self._keys.searchsorted(keys)] != keys)

    def lifts(self, left: Tokens, right: Tokens, own: OwnPairs, rows: Ints) -> Annotated[Floats, "pair a b"]:
        """For some pairs of slots, each on its entry of `rows`. The last row and column are the lumps'."""
        if max(left.max(), right.max()) >= self._size:
            raise InputError(f"the denoiser's rows are wider than its vocab_size of {self._size:,}")
        out = np.zeros((len(rows), left.shape[1] + 1, right.shape[1] + 1))
        followers, shares, totals = self._followers[left], self._shares[right], np.full(len(rows), self._total)
        _add_counted(out, left, right, self._by_first)
        _add_own(out, followers, shares, totals, rows, left, right, *own)
        strength = self._recipe.strength * FADING ** (self.distance - 1)
        _smooth(out, followers, shares, totals, self._recipe.discount, strength)
        return out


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
