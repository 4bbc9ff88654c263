"""What every step does to its (row, slot) arrays, compiled. NumPy is several times slower on rows this short."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.compiling import compiled, helper


def flat_places(where: Bools) -> Ints:
    """`np.flatnonzero`."""
    return _find_true(np.asarray(where, bool).ravel())


@compiled()
def _find_true(flags: Bools) -> Ints:
    """Packs 64 flags into a word, which runs as vectors, and visits only its set bits."""
    whole, found, places = len(flags) - len(flags) % 64, 0, np.empty(len(flags), np.int64)
    for first in range(0, whole, 64):
        bits = np.uint64(0)
        for bit in range(64):
            bits |= np.uint64(flags[np.uint64(first + bit)]) << np.uint64(bit)
        while bits:
            places[np.uint64(found)] = first + np.int64(trailing_zeros(bits))
            bits &= bits - np.uint64(1)
            found += 1
    for place in range(whole, len(flags)):
        if flags[place]:
            places[found] = place
            found += 1
    return places[:found]


def places_of(where: Bools) -> tuple[Ints, Ints]:
    """`np.nonzero`."""
    return _rows_and_slots(flat_places(where), where.shape[1])


@compiled()
def _rows_and_slots(places: Ints, slots: int) -> tuple[Ints, Ints]:
    # Multiplying is faster than dividing, and the half keeps rounding from crossing into another row.
    rows, share = np.empty_like(places), 1 / slots
    for index in range(len(places)):
        rows[index] = np.int64((places[index] + 0.5) * share)
        places[index] -= rows[index] * slots
    return rows, places


@compiled()
def any_in_row(flags: Bools) -> Bools:
    found = np.empty(len(flags), np.bool_)
    for row in range(len(flags)):
        found[row] = _any(flags[row])
    return found


@helper
def _any(flags: Bools) -> bool:
    found = False
    for slot in range(len(flags)):
        found |= flags[slot]
    return found


@compiled()
def put_at(matrix: NDArray[Any], rows: Ints, slots: Ints, values: NDArray[Any]) -> None:
    """`matrix[rows, slots] = values`, for indices that are in range."""
    if len(values) != len(rows):
        raise ValueError("the slots and the values for them differ in number")
    for index in range(len(values)):
        matrix[np.uint64(rows[index]), np.uint64(slots[index])] = values[index]


@compiled()
def take_least(values: NDArray[np.int32], spent: int) -> tuple[Bools, Ints]:
    """Where each row has its least value, and that value. Those entries are then set to `spent`."""
    where, least = np.empty(values.shape, np.bool_), np.empty(len(values), np.int64)
    for row in range(len(values)):
        least[row] = _take_least(values[row], np.int32(spent), where[row])
    return where, least


@helper
def _take_least(values: NDArray[np.int32], spent: np.int32, where: Bools) -> np.int32:
    # Three plain loops, since each then runs as vectors.
    least = spent
    for slot in range(len(values)):
        least = min(least, values[slot])
    for slot in range(len(values)):
        where[slot] = values[slot] == least
    for slot in range(len(values)):
        values[slot] = spent if values[slot] == least else values[slot]
    return least
