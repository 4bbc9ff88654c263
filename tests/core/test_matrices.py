"""The compiled steps over matrices, against NumPy's own."""

import numpy as np
import pytest

from unmasklab.core.matrices import any_in_row, flat_places, places_of, put_at


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (1, 1), (1, 64), (7, 49), (500, 130)])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_flags_are_found_where_numpy_finds_them(shape, share):
    flags = np.random.default_rng(0).random(shape) < share
    for where in (flags, np.asfortranarray(flags), flags[::-1, ::2]):
        assert np.array_equal(flat_places(where), np.flatnonzero(where))
        assert np.array_equal(places_of(where), np.nonzero(where))
        assert np.array_equal(any_in_row(where), where.any(axis=1))


def test_values_are_put_where_numpy_puts_them():
    ours, theirs = np.zeros((2, 4, 5), np.int64)
    rows, slots, values = np.array([[3, 0, 3], [4, 1, 0], [7, 8, 9]])
    put_at(ours, rows, slots, values)
    theirs[rows, slots] = values
    assert np.array_equal(ours, theirs)
    with pytest.raises(ValueError, match="differ in number"):
        put_at(ours, rows[:2], slots[:2], values)
