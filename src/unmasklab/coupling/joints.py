"""The joint of two neighbouring slots, whose marginals are their rows and whose odds are the lift's."""

import numpy as np

from unmasklab.core.arrays import Floats
from unmasklab.core.compiling import compiled, helper

#: Sinkhorn's scaling ends once no marginal is off by more than this share of itself,
TOLERANCE = 1e-10
#: or after this many rounds, or after it has gone through this many entries.
MOST_ROUNDS, MOST_ENTRIES = 1_000, 2**20
#: No scale leaves the range from this to its inverse, so that none overflows.
SMALLEST = 1e-100


@compiled(fastmath={"reassoc", "contract"})
def turn_into_moves(lifts: Floats, left: Floats, right: Floats) -> None:
    """Write P(right state | left state) over each of `lifts`, (pair, a, b). `left` and `right` are the rows."""
    size = right.shape[1]
    rounds = min(MOST_ROUNDS, MOST_ENTRIES // size**2)
    scales, reached = np.empty(size), np.empty(size)
    for pair in range(len(lifts)):
        _scale(lifts[pair], left[pair], right[pair], rounds, scales, reached)
        _round(lifts[pair], right[pair], scales, reached)


@helper
def _scale(lift: Floats, left: Floats, right: Floats, rounds: int, scales: Floats, reached: Floats) -> None:
    """Find the columns' `scales`. `reached` ends as the right marginal that they give."""
    size = len(right)
    for b in range(size):
        scales[b] = max(right[b], SMALLEST) if right[b] > 0 else 0.0
    for done in range(rounds + 1):
        for b in range(size):
            reached[b] = 0
        for a in range(size):
            if left[a] > 0:
                total = 0.0
                for b in range(size):
                    total += lift[a, b] * scales[b]
                share = left[a] / total if total > 0 else 0.0
                for b in range(size):
                    reached[b] += share * lift[a, b]
        is_close = True
        for b in range(size):
            reached[b] *= scales[b]
            is_close &= abs(reached[b] - right[b]) <= TOLERANCE * right[b] + SMALLEST
        if is_close or done == rounds:
            break
        for b in range(size):
            if reached[b] > 0:
                scales[b] = min(max(scales[b] * (right[b] / reached[b]), SMALLEST), 1 / SMALLEST)


@helper
def _round(lift: Floats, right: Floats, scales: Floats, reached: Floats) -> None:
    """Make the marginals exact, wherever the scaling stopped (Altschuler, Weed and Rigollet, 2017).

    States that are reached too often are cut back, and what each row loses so goes to those reached too rarely.
    """
    size, lacking = len(right), 0.0
    for b in range(size):
        lacking += max(right[b] - reached[b], 0.0)
    for a in range(size):
        total = lost = 0.0
        for b in range(size):
            whole = lift[a, b] * scales[b]
            lift[a, b] = whole * (right[b] / reached[b]) if reached[b] > right[b] else whole
            total += whole
            lost += whole - lift[a, b]
        kept = 1 / total if total > 0 else 0.0
        given = lost * kept / lacking if lacking > 0 else 0.0
        for b in range(size):
            lift[a, b] = kept * lift[a, b] + given * max(right[b] - reached[b], 0.0)
