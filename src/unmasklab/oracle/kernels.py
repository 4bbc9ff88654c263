"""The compiled passes over a circuit. Each takes WIDTH canvases at a time, one to a SIMD lane.

`weights` is (leaf, 2): the mantissa and exponent that a leaf takes where the canvas allows its token.
`totals` is filled with each canvas's total in the same form. `rows` is scratch room, (leaf, WIDTH).
"""

import inspect
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from unmasklab.arrays import Floats, Ints
from unmasklab.grammars.vocabulary import MASK
from unmasklab.oracle import arithmetic, lanes
from unmasklab.oracle.arithmetic import ZERO_EXPONENT, multiply_add, number, parts, read, share, write
from unmasklab.oracle.circuit import Circuit
from unmasklab.oracle.lanes import TILE, WIDTH, if_above, if_equal, lane_of, load_column, splat, store, store_transposed

# Within rounding error of 1. Above it a probability is given as exactly 1.
CERTAIN = 1 - 2.0**-48

# Helpers allocate nothing. Without `_nrt=False`, each call would count references to all its arrays.
helper = njit(error_model="numpy", forceinline=True, _nrt=False)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile once and cache on disk. Numba watches this file alone, so the name tracks what it inlines."""
    inlined = "".join(inspect.getsource(module) for module in (arithmetic, lanes))
    function.__qualname__ += f"_{zlib.crc32(inlined.encode()):08x}"
    return njit(cache=True, nogil=True, error_model="numpy")(function)


@helper
def _sum_edges(circuit: Circuit, work: Floats, node: int) -> Any:
    total = number(work, splat(0.0), splat(ZERO_EXPONENT))
    # Unsigned indices spare Numba's check for negative ones.
    edge = np.uint64(circuit.starts[np.uint64(node)])
    while True:
        total = multiply_add(work, read(work, circuit.left[edge]), read(work, circuit.right[edge]), total)
        if circuit.last[edge]:
            return total
        edge += np.uint64(1)


@helper
def _is_used(circuit: Circuit, leaf: int) -> bool:
    node = np.uint64(circuit.leaf_derivatives + leaf)
    return bool(circuit.starts[node] != circuit.starts[node + np.uint64(1)])


@helper
def _evaluate(circuit: Circuit, work: Floats, weights: Floats, canvas: Ints, totals: Floats, stop: int) -> None:
    """Set the leaves from up to WIDTH canvases, and compute the nodes before `stop`."""
    for slot in range(circuit.slots):
        tokens = load_column(canvas, slot)
        masked = if_equal(tokens, splat(MASK), splat(1.0), splat(0.0))
        for token in range(circuit.vocab):
            leaf = slot * circuit.vocab + token
            if _is_used(circuit, leaf):
                allowed = if_equal(tokens, splat(token), splat(1.0), masked)
                mantissa, exponent = weights[np.uint64(leaf), 0], weights[np.uint64(leaf), 1]
                write(work, leaf, number(work, allowed * splat(mantissa), splat(exponent)))
    one = circuit.slots * circuit.vocab
    write(work, one, number(work, splat(1.0), splat(0.0)))
    for node in range(one + 1, stop):
        write(work, node, _sum_edges(circuit, work, node))
    mantissas, exponents = parts(work, read(work, circuit.root))
    for lane in range(len(canvas)):
        totals[lane, 0], totals[lane, 1] = lane_of(mantissas, lane), lane_of(exponents, lane)


@helper
def _inverse(work: Floats, node: int) -> Any:
    """One over a node; where it is zero, and so is every part of it, anything finite."""
    mantissa, exponent = parts(work, read(work, node))
    inverse = splat(1.0) / if_equal(mantissa, splat(0.0), splat(1.0), mantissa)
    return number(work, inverse, if_equal(mantissa, splat(0.0), splat(0.0), splat(0.0) - exponent))


@helper
def _slot_marginals(circuit: Circuit, work: Floats, inverse: Any, slot: int, rows: Floats, row: int) -> None:
    """Write one slot's probabilities to `rows`, a token to a row, from `row` on."""
    for token in range(circuit.vocab):
        leaf, probability = slot * circuit.vocab + token, splat(0.0)
        if _is_used(circuit, leaf):
            derivative = _sum_edges(circuit, work, circuit.leaf_derivatives + leaf)
            probability = share(work, read(work, leaf), derivative, inverse)
            probability = if_above(probability, splat(CERTAIN), splat(1.0), probability)
        store(rows, row + token, probability)


@kernel
def count(circuit: Circuit, work: Floats, weights: Floats, canvas: Ints, totals: Floats) -> None:
    for top in range(0, len(canvas), WIDTH):
        _evaluate(circuit, work, weights, canvas[top : top + WIDTH], totals[top:], circuit.root + 1)


@kernel
def derivatives(circuit: Circuit, work: Floats, weights: Floats, canvas: Ints, totals: Floats, out: Floats) -> None:
    """Fill `out`, (leaf, 2), with the derivative of one canvas's total by each leaf that the circuit uses."""
    _evaluate(circuit, work, weights, canvas, totals, circuit.leaf_derivatives)
    for leaf in range(len(out)):
        if _is_used(circuit, leaf):
            mantissas, exponents = parts(work, _sum_edges(circuit, work, circuit.leaf_derivatives + leaf))
            out[leaf, 0], out[leaf, 1] = lane_of(mantissas, 0), lane_of(exponents, 0)


@kernel
def marginals(
    circuit: Circuit, work: Floats, weights: Floats, canvas: Ints, totals: Floats, rows: Floats, out: Floats
) -> None:
    """Fill `out`, (canvas, leaf), with every probability."""
    for top in range(0, len(canvas), WIDTH):
        _evaluate(circuit, work, weights, canvas[top : top + WIDTH], totals[top:], circuit.leaf_derivatives)
        block, inverse = out[top : top + WIDTH], _inverse(work, circuit.root)
        for first in range(0, circuit.slots, TILE):
            slots = min(TILE, circuit.slots - first)
            for slot in range(slots):
                _slot_marginals(circuit, work, inverse, first + slot, rows, slot * circuit.vocab)
            column, filled = first * circuit.vocab, slots * circuit.vocab
            tiled = filled - filled % TILE if len(block) == WIDTH else 0
            for row in range(0, tiled, TILE):
                store_transposed(rows, row, block, column + row)
            for lane in range(len(block)):
                for row in range(tiled, filled):
                    block[lane, column + row] = rows[row, lane]


@kernel
def marginals_at(
    circuit: Circuit,
    work: Floats,
    weights: Floats,
    canvas: Ints,
    totals: Floats,
    rows: Floats,
    places: Ints,
    out: Floats,
) -> None:
    """Fill `out`, (place, vocab), for just the rising flat indices `places`."""
    ready_for = np.full(circuit.slots, -1)
    index = 0
    for top in range(0, len(canvas), WIDTH):
        _evaluate(circuit, work, weights, canvas[top : top + WIDTH], totals[top:], circuit.leaf_derivatives)
        inverse = _inverse(work, circuit.root)
        while index < len(places) and places[index] < (top + WIDTH) * circuit.slots:
            lane, slot = divmod(places[index] - top * circuit.slots, circuit.slots)
            if ready_for[slot] != top:
                _slot_marginals(circuit, work, inverse, slot, rows, slot * circuit.vocab)
                ready_for[slot] = top
            for token in range(circuit.vocab):
                out[index, token] = rows[slot * circuit.vocab + token, lane]
            index += 1


@kernel
def sample(
    circuit: Circuit, work: Floats, weights: Floats, canvas: Ints, totals: Floats, rng: np.random.Generator
) -> None:
    """Complete each canvas in place, by a walk down from the root. A dead end stays as it is."""
    pending = np.empty(circuit.slots + 1, np.int64)
    one = circuit.slots * circuit.vocab
    for top in range(0, len(canvas), WIDTH):
        _evaluate(circuit, work, weights, canvas[top : top + WIDTH], totals[top:], circuit.root + 1)
        for lane in range(min(WIDTH, len(canvas) - top)):
            pending[0] = circuit.root
            waiting = 1 if totals[top + lane, 0] > 0 else 0
            while waiting:
                waiting -= 1
                node = pending[waiting]
                if node < one:
                    canvas[top + lane, node // circuit.vocab] = node % circuit.vocab
                    continue
                edge = _draw_edge(circuit, work, node, lane, rng.random())
                for child in (circuit.left[edge], circuit.right[edge]):
                    if child != one:
                        pending[waiting] = child
                        waiting += 1


@helper
def _draw_edge(circuit: Circuit, work: Floats, node: int, lane: int, uniform: float) -> int:
    if circuit.last[circuit.starts[node]]:
        return int(np.int64(circuit.starts[node]))
    inverse, remaining, chosen = _inverse(work, node), uniform, -1
    for edge in range(np.int64(circuit.starts[node]), np.int64(circuit.starts[node + 1])):
        part = lane_of(share(work, read(work, circuit.left[edge]), read(work, circuit.right[edge]), inverse), lane)
        # Only a possible edge is ever chosen, whatever the rounding.
        if part > 0:
            chosen, remaining = edge, remaining - part
            if remaining < 0:
                break
    return chosen
