"""The compiled passes over a circuit. Each takes as many canvases at a time as `work` has SIMD lanes.

`log_totals` is filled with the natural log of each canvas's total. `scratch` has a row for each node up to the root.
"""

from typing import Any, NamedTuple

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.compiling import compiled, helper
from unmasklab.oracle import arithmetic, lanes
from unmasklab.oracle.arithmetic import ZERO_EXPONENT, multiply, multiply_add, number, parts, read, scale, share, write
from unmasklab.oracle.circuit import Circuit
from unmasklab.oracle.lanes import (
    TILE,
    Room,
    any_nonzero,
    if_above,
    if_equal,
    lane_of,
    load,
    load_column,
    random_share,
    splat,
    store,
    store_transposed,
)
from unmasklab.targets.vocabulary import MASK

# Within rounding error of 1. Above it a probability is given as exactly 1.
CERTAIN = 1 - 2.0**-48
# Draws stay this far below 1, so that some edge is always chosen, whatever the rounding of their shares.
HIGHEST_DRAW = 1 - 2.0**-36
# Below this, a marginal counts as 0, so that dividing by it cannot overflow.
SMALLEST_MARGINAL = 1e-300
# The slots whose marginals are turned from lanes into rows together, while they are in the nearest cache.
SLOTS_TURNED = 8

kernel = compiled(arithmetic, lanes)


class Leaves(NamedTuple):
    #: (leaf, 2): the mantissa and exponent that a leaf takes where the canvas allows its token.
    weights: Floats
    #: The rising flat indices of the (canvas, slot) places whose leaves take a further factor.
    places: Ints
    #: For each place, its row of `factors`, which is (any, vocab).
    sources: Ints
    factors: Floats
    #: Each canvas's first place, and last their number. Empty where there are no places.
    bounds: Ints


@helper
def _constant(work: Room, mantissa: float, exponent: float) -> Any:
    return number(work, splat(work, mantissa), splat(work, exponent))


@helper
def _weighed_left(circuit: Circuit, work: Room, edge: Any) -> Any:
    weight = circuit.weight[edge]
    factor = _constant(work, circuit.weights[weight, 0], circuit.weights[weight, 1])
    return multiply(work, read(work, circuit.left[edge]), factor)


@helper
def _sum_edges(circuit: Circuit, work: Room, node: int) -> Any:
    total = _constant(work, 0.0, ZERO_EXPONENT)
    # Unsigned indices spare Numba's check for negative ones.
    edge = np.uint64(circuit.starts[np.uint64(node)])
    # Two loops, so that a circuit without weights pays nothing for them.
    while len(circuit.weight):
        total = multiply_add(work, _weighed_left(circuit, work, edge), read(work, circuit.right[edge]), total)
        if circuit.last[edge]:
            return total
        edge += np.uint64(1)
    while True:
        total = multiply_add(work, read(work, circuit.left[edge]), read(work, circuit.right[edge]), total)
        if circuit.last[edge]:
            return total
        edge += np.uint64(1)


@helper
def _is_used(circuit: Circuit, leaf: int) -> bool:
    node = np.uint64(circuit.leaf_derivatives + leaf)
    return circuit.starts[node] != circuit.starts[node + np.uint64(1)]


@helper
def _set_leaves(circuit: Circuit, work: Room, weights: Floats, canvas: Ints) -> None:
    for slot in range(circuit.slots):
        tokens = load_column(work, canvas, slot)
        for token in range(circuit.vocab):
            leaf = slot * circuit.vocab + token
            if _is_used(circuit, leaf):
                mantissa, exponent = weights[np.uint64(leaf), 0], weights[np.uint64(leaf), 1]
                allowed = if_equal(tokens, token, mantissa, if_equal(tokens, MASK, mantissa, 0.0))
                write(work, leaf, number(work, allowed, splat(work, exponent)))


@helper
def _evaluate(
    circuit: Circuit, work: Room, leaves: Leaves, canvases: Ints, top: int, log_totals: Floats, stop: int
) -> None:
    """Set the leaves from a block of canvases, the first being `top`, and compute the nodes before `stop`."""
    bottom = top + len(work.lanes)
    _set_leaves(circuit, work, leaves.weights, canvases[top:bottom])
    for row in range(top, min(bottom, len(leaves.bounds) - 1)):
        for place in range(leaves.bounds[row], leaves.bounds[row + 1]):
            first = (leaves.places[place] - row * circuit.slots) * circuit.vocab
            for token in range(circuit.vocab):
                if _is_used(circuit, first + token):
                    scale(work, first + token, row - top, leaves.factors[leaves.sources[place], token])
    _compute_nodes(circuit, work, log_totals[top:bottom], stop)


@helper
def _compute_nodes(circuit: Circuit, work: Room, log_totals: Floats, stop: int) -> None:
    one = circuit.slots * circuit.vocab
    write(work, one, _constant(work, 1.0, 0.0))
    for node in range(one + 1, stop):
        write(work, node, _sum_edges(circuit, work, node))
    mantissas, exponents = parts(work, read(work, circuit.root))
    for lane in range(len(log_totals)):
        log_totals[lane] = np.log(lane_of(mantissas, lane)) + lane_of(exponents, lane) * np.log(2)


@helper
def _inverse(work: Room, node: int) -> Any:
    """One over a node; where it is zero, and so is every part of it, anything finite."""
    mantissa, exponent = parts(work, read(work, node))
    return number(work, 1.0 / if_equal(mantissa, 0.0, 1.0, mantissa), if_equal(mantissa, 0.0, 0.0, 0.0 - exponent))


@helper
def _slot_marginals(circuit: Circuit, work: Room, inverse: Any, slot: int, rows: Room, row: int) -> None:
    """Write one slot's probabilities to `rows`, a token to a row, from `row` on."""
    for token in range(circuit.vocab):
        leaf = slot * circuit.vocab + token
        if _is_used(circuit, leaf):
            derivative = _sum_edges(circuit, work, circuit.leaf_derivatives + leaf)
            probability = share(work, read(work, leaf), derivative, inverse)
            store(rows, row + token, if_above(probability, CERTAIN, 1.0, probability))
        else:
            store(rows, row + token, 0.0)


@kernel
def count(circuit: Circuit, work: Room, leaves: Leaves, canvas: Ints, log_totals: Floats) -> None:
    for top in range(0, len(canvas), len(work.lanes)):
        _evaluate(circuit, work, leaves, canvas, top, log_totals, circuit.root + 1)


@kernel
def derivatives(circuit: Circuit, work: Room, leaves: Leaves, canvas: Ints, log_totals: Floats, out: Floats) -> None:
    """Fill `out`, (leaf, 2), with the derivative of one canvas's total by each leaf that the circuit uses."""
    _evaluate(circuit, work, leaves, canvas, np.int64(0), log_totals, circuit.leaf_derivatives)
    for leaf in range(len(out)):
        if _is_used(circuit, leaf):
            mantissas, exponents = parts(work, _sum_edges(circuit, work, circuit.leaf_derivatives + leaf))
            out[leaf, 0], out[leaf, 1] = lane_of(mantissas, 0), lane_of(exponents, 0)


@kernel
def marginals(
    circuit: Circuit, work: Room, leaves: Leaves, canvas: Ints, log_totals: Floats, scratch: Room, out: Floats
) -> None:
    """Fill `out`, (canvas, leaf), with every probability."""
    for top in range(0, len(canvas), len(work.lanes)):
        _evaluate(circuit, work, leaves, canvas, top, log_totals, circuit.leaf_derivatives)
        block, inverse = out[top : top + len(work.lanes)], _inverse(work, circuit.root)
        for first in range(0, circuit.slots, SLOTS_TURNED):
            slots = min(SLOTS_TURNED, circuit.slots - first)
            for slot in range(slots):
                _slot_marginals(circuit, work, inverse, first + slot, scratch, slot * circuit.vocab)
            _turn(scratch, slots * circuit.vocab, block, first * circuit.vocab)


@helper
def _turn(source: Room, rows: int, target: Floats, column: int) -> None:
    """target[:, column : column + rows] = source[:rows].T, for as many lanes as `target` has rows."""
    tiled_lanes, tiled_rows = len(target) - len(target) % TILE, rows - rows % TILE
    for lane in range(0, tiled_lanes, TILE):
        for row in range(0, tiled_rows, TILE):
            store_transposed(source, row, lane, target, column + row)
    for lane in range(len(target)):
        for row in range(tiled_rows if lane < tiled_lanes else 0, rows):
            target[lane, np.uint64(column + row)] = source.values[np.uint64(row), lane]


@kernel
def marginals_at(
    circuit: Circuit,
    work: Room,
    leaves: Leaves,
    canvas: Ints,
    log_totals: Floats,
    scratch: Room,
    places: Ints,
    order: Ints,
    out: Floats,
) -> None:
    """Fill `out`, (place, vocab), for just the flat indices `places`. `order` lists them by rising canvas."""
    ready_for = np.full(circuit.slots, -1)
    done = 0
    for top in range(0, len(canvas), len(work.lanes)):
        _evaluate(circuit, work, leaves, canvas, top, log_totals, circuit.leaf_derivatives)
        inverse = _inverse(work, circuit.root)
        while done < len(order) and places[order[done]] < (top + len(work.lanes)) * circuit.slots:
            lane, slot = divmod(places[order[done]] - top * circuit.slots, circuit.slots)
            if ready_for[slot] != top:
                _slot_marginals(circuit, work, inverse, slot, scratch, slot * circuit.vocab)
                ready_for[slot] = top
            for token in range(circuit.vocab):
                out[order[done], token] = scratch.values[slot * circuit.vocab + token, lane]
            done += 1


@kernel
def sample(
    circuit: Circuit, work: Room, leaves: Leaves, canvas: Ints, log_totals: Floats, scratch: Room, seeds: Room
) -> None:
    """Complete each canvas in place, from its own seed. A dead end stays as it is."""
    width = len(work.lanes)
    for top in range(0, len(canvas), width):
        _evaluate(circuit, work, leaves, canvas, top, log_totals, circuit.root + 1)
        _walk_down(circuit, work, canvas[top : top + width], log_totals[top:], scratch, load(seeds, top // width))


@kernel
def sample_over_marginals(
    circuit: Circuit, work: Room, leaves: Leaves, canvas: Ints, log_totals: Floats, scratch: Room, seeds: Room
) -> None:
    """As `sample`, with each factor divided by its leaf's marginal.

    The marginals come from a first pass without the factors. A second pass, with the ratios, is then walked down.
    """
    width = len(work.lanes)
    is_tilted = Room(np.empty((circuit.slots, width)), work.lanes)
    marginals = Room(np.empty((circuit.vocab, width)), work.lanes)
    for top in range(0, len(canvas), width):
        block, block_totals = canvas[top : top + width], log_totals[top : top + width]
        _set_leaves(circuit, work, leaves.weights, block)
        _compute_nodes(circuit, work, block_totals, circuit.leaf_derivatives)

        _gather_factors(circuit, leaves, top, scratch, is_tilted)
        inverse = _inverse(work, circuit.root)
        for slot in range(circuit.slots):
            if any_nonzero(load(is_tilted, slot)):
                _slot_marginals(circuit, work, inverse, slot, marginals, np.int64(0))
                _divide_factors(circuit, slot, scratch, marginals, load(is_tilted, slot))
        # Only now, since a leaf's marginal is read from the other leaves.
        for slot in range(circuit.slots):
            if any_nonzero(load(is_tilted, slot)):
                _multiply_leaves(circuit, work, slot, scratch)

        _compute_nodes(circuit, work, block_totals, circuit.root + 1)
        _walk_down(circuit, work, block, block_totals, scratch, load(seeds, top // width))


@helper
def _gather_factors(circuit: Circuit, leaves: Leaves, top: int, factors: Room, is_tilted: Room) -> None:
    """Lay a block's factors out by (leaf, lane), and mark the (slot, lane) that have any."""
    for slot in range(circuit.slots):
        store(is_tilted, slot, 0.0)
    for row in range(top, min(top + len(factors.lanes), len(leaves.bounds) - 1)):
        for place in range(leaves.bounds[row], leaves.bounds[row + 1]):
            slot, lane = leaves.places[place] - row * circuit.slots, np.uint64(row - top)
            is_tilted.values[slot, lane] = 1
            source = leaves.factors[leaves.sources[place]]
            for token in range(circuit.vocab):
                factors.values[np.uint64(slot * circuit.vocab + token), lane] = source[token]


@helper
def _divide_factors(circuit: Circuit, slot: int, factors: Room, marginals: Room, is_tilted: Any) -> None:
    """Divide one slot's factors by its marginals, and scale the largest to 1. Other lanes get 1."""
    first, largest = slot * circuit.vocab, splat(factors, 0.0)
    for token in range(circuit.vocab):
        if _is_used(circuit, first + token):
            marginal = load(marginals, token)
            wanted = if_equal(is_tilted, 0.0, 0.0, load(factors, first + token))
            ratio = if_above(marginal, SMALLEST_MARGINAL, wanted / marginal, 0.0)
            largest = if_above(ratio, largest, ratio, largest)
            store(factors, first + token, ratio)
    inverse = 1.0 / largest
    for leaf in range(first, first + circuit.vocab):
        if _is_used(circuit, leaf):
            store(factors, leaf, if_above(largest, SMALLEST_MARGINAL, load(factors, leaf) * inverse, 1.0))


@helper
def _multiply_leaves(circuit: Circuit, work: Room, slot: int, factors: Room) -> None:
    for leaf in range(slot * circuit.vocab, (slot + 1) * circuit.vocab):
        if _is_used(circuit, leaf):
            write(work, leaf, multiply(work, read(work, leaf), number(work, load(factors, leaf), splat(work, 0.0))))


@helper
def _walk_down(circuit: Circuit, work: Room, canvas: Ints, log_totals: Floats, chosen: Room, seeds: Any) -> None:
    """From the root to the leaves, marking each lane's nodes in `chosen`."""
    for node in range(circuit.root):
        store(chosen, node, 0.0)
    store(chosen, circuit.root, if_equal(parts(work, read(work, circuit.root))[0], 0.0, 0.0, 1.0))
    for node in range(circuit.root, circuit.slots * circuit.vocab, -1):
        if any_nonzero(load(chosen, node)):
            _choose_edge(circuit, work, node, chosen, seeds)
    for slot in range(circuit.slots):
        tokens = splat(work, 0.0)
        for token in range(circuit.vocab):
            tokens = tokens + load(chosen, slot * circuit.vocab + token) * token
        store(chosen, slot, tokens)
    for lane in range(len(canvas)):
        if log_totals[lane] > -np.inf:
            for slot in range(circuit.slots):
                canvas[np.uint64(lane), np.uint64(slot)] = chosen.values[np.uint64(slot), np.uint64(lane)]


@helper
def _choose_edge(circuit: Circuit, work: Room, node: int, chosen: Room, seeds: Any) -> None:
    """In each lane that holds `node`, mark the children of one edge, drawn by its share."""
    edge, taken = np.uint64(circuit.starts[np.uint64(node)]), load(chosen, node)
    if circuit.last[edge]:
        _mark_children(circuit, chosen, edge, taken)
        return
    inverse = _inverse(work, node)
    remaining = if_equal(taken, 0.0, np.inf, random_share(seeds, node) * HIGHEST_DRAW)
    while True:
        left = _weighed_left(circuit, work, edge) if len(circuit.weight) else read(work, circuit.left[edge])
        remaining = remaining - share(work, left, read(work, circuit.right[edge]), inverse)
        taken = if_above(0.0, remaining, 1.0, 0.0)
        if any_nonzero(taken):
            _mark_children(circuit, chosen, edge, taken)
            remaining = if_above(0.0, remaining, np.inf, remaining)
        if circuit.last[edge]:
            return
        edge += np.uint64(1)


@helper
def _mark_children(circuit: Circuit, chosen: Room, edge: Any, taken: Any) -> None:
    store(chosen, circuit.left[edge], load(chosen, circuit.left[edge]) + taken)
    store(chosen, circuit.right[edge], load(chosen, circuit.right[edge]) + taken)
