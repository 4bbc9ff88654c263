"""Orders of slots that are fixed before the first pass."""

from collections.abc import Callable

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.view import View


def turns(view: View, turns_of: Callable[[int], Ints]) -> Ints:
    """Each masked slot's turn, (row, slot). `turns_of(n)` gives those of a row's n masked slots, from left to right."""
    table = np.zeros(view.masked.shape, np.int64)
    for count in np.unique(view.masked_at_start).tolist():
        rows = view.masked_at_start == count
        table[view.masked & rows[:, None]] = np.tile(turns_of(count), rows.sum())
    return table


def first_visits(cells: int) -> Ints:
    """For each of `cells` equal parts of [0, 1), the index of the first van der Corput point in it."""
    bits = cells.bit_length() + 1
    index = np.arange(1, 2**bits)
    mirrored = sum((index >> bit & 1) << (bits - 1 - bit) for bit in range(bits))
    return np.unique(mirrored * cells >> bits, return_index=True)[1]
