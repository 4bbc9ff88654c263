"""The *lift* of a pair: how much likelier `b` is after `a` than anywhere, to the power of a strength.

Scaling a row changes no joint, so each is scaled to give 1 to a pair that was never seen. A pair that was counted c
times then has

    1 + max(c − discount, 0) / (spare(a) · share(b)),

where spare(a) is the count that smoothing keeps for unseen followers of `a`, and share(b) the part of it that `b` gets.

Take the one text `aab`, with Witten and Bell's smoothing. `a` has two kinds of follower, so spare(a) is 2. Each token
ends one of the two pairs, so share(b) is 1/2. With no discount, the lift of `ab` is 1 + 1 / (2 · 1/2) = 2.
"""

from typing import Annotated, NamedTuple, Self

import numpy as np

from unmasklab.core.arrays import Bools, Canvases, Floats, Ints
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
#: The length of an axis that a distance indexes.
DISTANCES = FURTHEST + 1


class Pairs(NamedTuple):
    """Distinct pairs in groups. Those of group g are the entries from `starts[g]` up to `starts[g + 1]`."""

    starts: Ints
    first: Ints
    second: Ints
    times: Floats


class OwnPairs(NamedTuple):
    """The pairs that stand on some canvases, grouped by canvas and distance, and whether the counts lack them."""

    pairs: Pairs
    is_new: Bools


class Lift:
    def __init__(self, counts: PairCounts, recipe: Recipe, size: int, mask_id: int) -> None:
        """`size` is above every id that the counts or the denoiser have."""
        #: Of the counts and the recipe, whatever their file is called.
        self.fingerprint = digest(f"{counts.fingerprint} {tuple(recipe)}".encode())
        self.reach, self.mask_id, self._recipe, self._size = recipe.reach, mask_id, recipe, size
        distance, first, second = (np.ascontiguousarray(column) for column in counts.pairs.T)

        def summed_by(token: Ints, weights: Floats | None) -> Annotated[Floats, "distance token"]:
            sums = np.bincount(distance * size + token, weights, DISTANCES * size)
            return sums.reshape(DISTANCES, size).astype(np.float64)

        self._kinds_after = summed_by(first, None)
        # Kneser and Ney count a token once for each that it follows.
        self._shares = summed_by(second, None if recipe.discount else counts.counts)
        self._totals = self._shares.sum(axis=1)
        #: The lift of a lump that is as likely after a token as anywhere.
        self._neutral = 1 + summed_by(first, counts.counts) / np.maximum(self._kinds_after, 1)
        #: Grouped by their distance and first token.
        self._counted = Pairs(np.append(0, self._kinds_after.cumsum()).astype(np.int64), first, second, counts.counts)
        # The last key is above all others, so that every search lands on an entry.
        self._keys = np.append((distance * size + first) * size + second, DISTANCES * size**2)

    def __deepcopy__(self, memo: object) -> Self:
        """It never changes, so the copies of a `State` share it."""
        return self

    def own_pairs(self, canvas: Canvases) -> OwnPairs:
        shape, weight = (len(canvas), DISTANCES, self._size, self._size), self._recipe.canvas_weight
        # Padding has a negative id.
        is_counted = (canvas >= 0) & (canvas != self.mask_id) & (weight > 0)
        found = []
        for distance in range(1, self.reach + 1):
            row, slot = np.nonzero(is_counted[:, :-distance] & is_counted[:, distance:])
            found.append(np.ravel_multi_index((row, distance, canvas[row, slot], canvas[row, slot + distance]), shape))
        distinct, times = np.unique(np.concatenate(found), return_counts=True)
        group, first, second = distinct // self._size**2, distinct // self._size % self._size, distinct % self._size
        starts = group.searchsorted(np.arange(len(canvas) * DISTANCES + 1))
        keys = distinct % (DISTANCES * self._size**2)
        is_new = self._keys[self._keys.searchsorted(keys)] != keys
        return OwnPairs(Pairs(starts, first, second, weight * times.astype(np.float64)), is_new)

    def tables(
        self, left: Tokens, right: Tokens, distances: Ints, rows: Ints, own: OwnPairs
    ) -> Annotated[Floats, "pair a b"]:
        """For some pairs of slots, on these `rows` of `own`'s canvases. The last row and column are the lumps'."""
        if max(left.max(), right.max()) >= self._size:
            raise InputError(f"the denoiser's rows are wider than its vocab_size of {self._size:,}")
        recipe, distance = self._recipe, distances[:, None]
        out = np.zeros((len(rows), left.shape[1] + 1, right.shape[1] + 1))
        sums = _Sums(self._kinds_after[distance, left], self._shares[distance, right], self._totals[distances])
        strengths = recipe.strength * FADING ** (distances - 1)
        _add_counted(out, distance * self._size + left, right, self._counted)
        _add_own(out, sums, rows * DISTANCES + distances, left, right, own)
        _smooth(out, sums, recipe.discount, strengths)
        # A text's lump holds rare tokens, and stays a token that was never seen. A target's may hold any symbols.
        if not recipe.discount:
            out[:, :-1, -1] = self._neutral[distance, left] ** strengths[:, None]
        return out


class _Sums(NamedTuple):
    """What smoothing needs to know of the listed tokens of some pairs of slots."""

    kinds_after: Annotated[Floats, "pair a"]
    shares: Annotated[Floats, "pair b"]
    #: The sum of all tokens' shares.
    totals: Annotated[Floats, "pair"]


@compiled()
def _add_counted(out: Floats, groups: Ints, right: Ints, counted: Pairs) -> None:
    """`groups` has the group of each listed token on the left."""
    starts, _, second, times = counted
    # Unlisted tokens go to the lump's column, which is cleared again. That is faster than asking of each.
    lump = right.shape[1]
    column_of = np.full(len(starts) // DISTANCES, lump, np.uint16)
    for pair in range(len(groups)):
        for b in range(right.shape[1]):
            column_of[right[pair, b]] = b
        for a, group in enumerate(groups[pair]):
            row, entries = out[pair, a], slice(starts[group], starts[group + 1])
            for token, count in zip(second[entries], times[entries]):  # noqa: B905 (Numba's zip has no `strict`)
                row[column_of[token]] = count
            row[lump] = 0
        for b in range(right.shape[1]):
            column_of[right[pair, b]] = lump


@compiled()
def _add_own(out: Floats, sums: _Sums, groups: Ints, left: Ints, right: Ints, own: OwnPairs) -> None:
    """A new pair is also one more kind of follower, and one more token that its second follows."""
    (starts, first, second, times), is_new = own
    kinds_after, shares, totals = sums
    for pair, group in enumerate(groups):
        for entry in range(starts[group], starts[group + 1]):
            a, b = _place(left[pair], first[entry]), _place(right[pair], second[entry])
            if a >= 0 and b >= 0:
                out[pair, a, b] += times[entry]
            if a >= 0:
                kinds_after[pair, a] += is_new[entry]
            if b >= 0:
                shares[pair, b] += is_new[entry]
            totals[pair] += is_new[entry]


@compiled()
def _place(rising: Ints, token: int) -> int:
    place = int(np.searchsorted(rising, token))
    return place if place < len(rising) and rising[place] == token else -1


@compiled()
def _smooth(out: Floats, sums: _Sums, discount: float, strengths: Floats) -> None:
    """From counts to lifts, in place."""
    kinds_after, shares, totals = sums
    counted, lifts = np.empty(out.shape[2], np.uint16), np.empty(out.shape[2])
    for pair, strength in enumerate(strengths):
        for a in range(out.shape[1]):
            row, found = out[pair, a], 0
            # Listing the few counted pairs first needs no branch, and lets their powers overlap.
            for b in range(len(row)):
                counted[found] = b
                found += row[b] > discount
            for i in range(found):
                b, spare = counted[i], kinds_after[pair, a] * (discount if discount > 0 else 1.0)
                lifts[i] = 1 + (row[b] - discount) * totals[pair] / (spare * shares[pair, b])
            row[:] = 1
            for i in range(found):
                row[counted[i]] = lifts[i] if strength == 1 else lifts[i] ** strength
