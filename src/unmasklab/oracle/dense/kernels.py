"""The compiled parts of a dense step: all but its matrix product.

A step's table is (oldest, kept, new). It takes states (row, oldest, kept) to states (row, kept, new), which are then
weighed by `seen`, (row, new): how well each new value fits the canvas.
"""

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.compiling import compiled, helper

# Three numbers from here up to 1 can be multiplied without underflow.
TAME = 1e-100
# How many terms of a matrix product cost as much as one term of a loop, and as one term read out of order.
LOOP_COST, SCATTERED_COST = 5, 40
#: A row's way through a step, unless it is the only new value that fits.
BY_LOOP, BY_PRODUCT = -1, -2

# Sums may be reordered, so that they are vectorised.
kernel = compiled(fastmath={"reassoc", "contract"})


@kernel
def exponentiate(logs: Floats) -> tuple[Floats, Floats, bool]:
    """Each row relative to its largest entry, the log of that entry, and whether all are tame."""
    values, tops, tame = np.zeros(logs.shape), np.zeros(len(logs)), True
    for row in range(len(logs)):
        top = -np.inf
        for log in logs[row]:
            top = max(top, log)
        for column, log in enumerate(logs[row]):
            if log > -np.inf:
                values[row, column], tops[row] = 1.0 if log == top else np.exp(log - top), top
                tame &= values[row, column] >= TAME
    return values, tops, tame


@helper
def _count_positive(values: Floats) -> int:
    count = 0
    for index in range(len(values)):
        count += values[index] > 0
    return count


@helper
def _may_be_reached(states: Floats) -> bool:
    return len(states) == 1 or _count_positive(states) > 0


@kernel
def choose_ways(states: Floats, seen: Floats) -> Ints:
    """Revealed symbols leave an n-gram few states, and a loop over those beats the product. States are flat here."""
    ways = np.empty(len(states), np.int64)
    for row in range(len(states)):
        alive, terms = _count_positive(states[row]), states.shape[1] * seen.shape[1]
        if _count_positive(seen[row]) <= 1 and alive * SCATTERED_COST <= terms:
            ways[row] = seen[row].argmax()
        else:
            ways[row] = BY_LOOP if alive * seen.shape[1] * LOOP_COST <= terms else BY_PRODUCT
    return ways


@kernel
def advance(before: Floats, table: Floats, seen: Floats, ways: Ints, products: Floats, after: Floats) -> Floats:
    """Fill `after`, and give each row's sum. `products`, (kept, n, new), has the rows that go `BY_PRODUCT`."""
    sums, taken = np.zeros(len(before)), 0
    for row in range(len(before)):
        if ways[row] != BY_PRODUCT:
            _loop_forward(before[row], table, ways[row], after[row])
        total = 0.0
        for kept in range(after.shape[1]):
            out, weights = after[row, kept], seen[row]
            if ways[row] == BY_PRODUCT:
                for new in range(len(out)):
                    out[new] = products[kept, taken, new]
            for new in range(len(out)):
                out[new] *= weights[new]
                total += out[new]
        sums[row], taken = total, taken + (ways[row] == BY_PRODUCT)
    return sums


@helper
def _loop_forward(before: Floats, table: Floats, way: int, after: Floats) -> None:
    for kept in range(len(after)):
        for new in range(after.shape[1]):
            after[kept, new] = 0
    for oldest in range(len(before)):
        for kept in range(before.shape[1] if _may_be_reached(before[oldest]) else 0):
            weight = before[oldest, kept]
            if weight > 0 and way == BY_LOOP:
                for new in range(after.shape[1]):
                    after[kept, new] += weight * table[oldest, kept, new]
            elif weight > 0:
                after[kept, way] += weight * table[oldest, kept, way]


@kernel
def normalise(states: Floats, sums: Floats) -> bool:
    """Divide each row of flat states by its sum. Gives whether all are tame."""
    wild = 0
    for row in range(len(states)):
        inverse = 1 / sums[row] if sums[row] > 0 else 0.0
        for state in range(states.shape[1]):
            states[row, state] *= inverse
            wild += (states[row, state] > 0) & (states[row, state] < TAME)
    return wild == 0


@kernel
def absorb(states: Floats, futures: Floats, stops: Floats, end: Floats, ratios: Floats) -> Floats:
    """Give the posterior of the new value, (row, new), and weigh `futures` by `ratios` for the step back.

    First, `futures` gains each row's `stops` times `end`. States that are not reached get 0, so nothing overflows.
    """
    posterior = np.zeros(ratios.shape)
    for row in range(len(states)):
        stop, total, ratio = stops[row], posterior[row], ratios[row]
        for kept in range(states.shape[1]):
            state, future, ending = states[row, kept], futures[row, kept], end[kept]
            for new in range(len(state)):
                whole = future[new] + stop * ending[new] if state[new] > 0 else 0.0
                total[new] += state[new] * whole
                future[new] = whole * ratio[new]
    return posterior


@kernel
def retreat(before: Floats, table: Floats, futures: Floats, ways: Ints, products: Floats) -> Floats:
    """The futures one step earlier, at least where `before` is positive. `products` is (kept, n, oldest)."""
    earlier, taken = np.zeros(before.shape), 0
    for row in range(len(before)):
        way = ways[row]
        for oldest in range(before.shape[1]):
            for kept in range(before.shape[2] if _may_be_reached(before[row, oldest]) else 0):
                if way == BY_PRODUCT:
                    earlier[row, oldest, kept] = products[kept, taken, oldest]
                elif way != BY_LOOP and before[row, oldest, kept] > 0:
                    earlier[row, oldest, kept] = table[oldest, kept, way] * futures[row, kept, way]
                elif before[row, oldest, kept] > 0:
                    total = 0.0
                    for new in range(table.shape[2]):
                        total += table[oldest, kept, new] * futures[row, kept, new]
                    earlier[row, oldest, kept] = total
        taken += way == BY_PRODUCT
    return earlier


@kernel
def gathered(states: Floats, chosen: Bools) -> Floats:
    """The chosen rows of `states` as (kept, n, oldest), which a matrix product can take."""
    rows = np.flatnonzero(chosen)
    out = np.empty((states.shape[2], len(rows), states.shape[1]))
    for index, row in enumerate(rows):
        for kept in range(states.shape[2]):
            for oldest in range(states.shape[1]):
                out[kept, index, oldest] = states[row, oldest, kept]
    return out


@kernel
def max_plus(before: Floats, table: Floats) -> Floats:
    """A step over logarithms, with max in place of sum."""
    after = np.full((len(before), table.shape[1], table.shape[2]), -np.inf)
    for row in range(len(before)):
        for oldest in range(table.shape[0]):
            for kept in range(table.shape[1]):
                weight, out, line = before[row, oldest, kept], after[row, kept], table[oldest, kept]
                for new in range(len(out) if weight > -np.inf else 0):
                    out[new] = out[new] if out[new] > weight + line[new] else weight + line[new]
    return after
