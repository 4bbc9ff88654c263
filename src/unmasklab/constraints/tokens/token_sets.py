"""The weight of a set of tokens at one slot, and a draw from it.

A slot's weights are summed in blocks of places. A run is then some blocks and a few places at each end, so a set of
nearly all tokens costs little, and nothing is ever subtracted. Unsigned indices let the long loops run as vectors.

With blocks of 64, the run of places from 60 to 200 is four places, the blocks from 64 and from 128, and eight places.
"""

import math
from typing import Any

import numpy as np
from numba import uint64

from unmasklab.constraints.tokens.graph import ANY_TOKEN, Graph
from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.compiling import compiled

#: No token's log-probability counts as less, so that a valid text always remains.
FLOOR = -690.0
# Float32 holds the roots of probabilities down to the first. A set whose best token is below the second weighs as that.
ROOT_FLOOR, SUM_FLOOR = -174.0, -145.0
BLOCK = 64


def weigh(graph: Graph, logs: Any, sets: Any) -> Floats:
    """The log of each set's summed probability, and of its largest: (2, set). `logs` are a slot's, by token."""
    tokens = graph.lexicon.tokens
    placed, roots = np.empty((2, len(tokens)), np.float32)
    _gather(logs, tokens, placed, roots)
    np.exp(roots, out=roots)
    blocks, known, weights = (
        np.empty((2, len(tokens) // BLOCK)),
        np.zeros((3, graph.set_starts.size)),
        np.zeros((2, len(sets))),
    )
    _weigh(placed, roots, blocks, graph.runs.data, graph.set_starts.data, known, sets, weights)
    return weights


def spread(graph: Graph, logs: Any, sets: Any, factors: Floats, out: Any) -> None:
    """Write each token's log-probability, times the summed `factors` of the sets that hold it."""
    tokens, everywhere = graph.lexicon.tokens, factors[sets == ANY_TOKEN].sum()
    own, blocks, by_set = np.zeros(len(tokens)), np.zeros(len(tokens) // BLOCK + 1), np.zeros(graph.set_starts.size)
    np.add(logs, math.log(everywhere) if everywhere else -math.inf, out=out)
    _spread(logs, tokens, own, blocks, graph.runs.data, graph.set_starts.data, by_set, sets, factors, everywhere, out)


def pick(graph: Graph, logs: Any, one: int, chance: float | None) -> int:
    """A token of the set: the likeliest, or the one at `chance` of its summed probability; without `logs`, any."""
    tokens = graph.lexicon.tokens
    if 0 <= one < len(tokens):
        return int(tokens[one])
    if logs is None:
        return int(tokens[-1 if one == ANY_TOKEN else graph.runs_of(one)[0, 0]])
    if one == ANY_TOKEN:
        tokens = np.arange(len(logs))
    else:
        members = np.empty_like(tokens)
        tokens = members[: _list(tokens, graph.runs_of(one), members)]
        logs = logs.take(tokens)
        logs = logs if chance is None else logs.clip(FLOOR)
    if chance is None:
        return int(tokens[logs.argmax()])
    sums = np.exp(logs - logs.max()).cumsum(dtype=np.float64)
    return int(tokens[sums.searchsorted(chance * sums[-1], side="right")])


@compiled()
def _gather(logs: Any, tokens: Ints, placed: Any, halves: Any) -> None:
    for place in range(len(tokens)):
        placed[place] = logs[uint64(tokens[place])]
    for place in range(len(tokens)):
        halves[place] = (placed[place] if placed[place] > ROOT_FLOOR else np.float32(ROOT_FLOOR)) * np.float32(0.5)
        placed[place] = placed[place] if placed[place] > FLOOR else np.float32(FLOOR)


@compiled()
def _list(tokens: Ints, runs: Any, members: Ints) -> int:
    count = 0
    for run in range(len(runs)):
        for place in range(runs[run, 0], runs[run, 1]):
            members[uint64(count)] = tokens[uint64(place)]
            count += 1
    return count


@compiled()
def _whole_blocks(first: int, stop: int) -> tuple[int, int]:
    """The places of a run that whole blocks cover."""
    low, high = -(-first // BLOCK) * BLOCK, stop // BLOCK * BLOCK
    return (low, high) if low < high else (stop, stop)


@compiled(fastmath=True)
def _scan(placed: Any, roots: Any, first: int, stop: int) -> tuple[float, float]:
    total, top = 0.0, np.float32(FLOOR)
    for place in range(uint64(first), uint64(stop)):
        total += np.float64(roots[place]) ** 2
        top = placed[place] if placed[place] > top else top
    return total, np.float64(top)


@compiled()
def _weigh(
    placed: Any, roots: Any, blocks: Floats, runs: Any, starts: Any, known: Floats, sets: Any, weights: Floats
) -> None:
    """`known` gains the two weights of each set of several tokens, and a mark that it has them."""
    for block in range(blocks.shape[1]):
        blocks[0, block], blocks[1, block] = _scan(placed, roots, block * BLOCK, (block + 1) * BLOCK)
    for arc in range(len(sets)):
        number = sets[arc] - len(placed)
        if number >= 0 and not known[2, number]:
            total, top = 0.0, FLOOR
            for run in range(starts[number], starts[number + 1]):
                first, stop = np.int64(runs[run, 0]), np.int64(runs[run, 1])
                low, high = _whole_blocks(first, stop)
                for part, largest in (_scan(placed, roots, first, low), _scan(placed, roots, high, stop)):
                    total, top = total + part, largest if largest > top else top
                for block in range(uint64(low // BLOCK), uint64(high // BLOCK)):
                    total, top = total + blocks[0, block], blocks[1, block] if blocks[1, block] > top else top
            known[0, number], known[1, number], known[2, number] = math.log(total) if top > SUM_FLOOR else top, top, 1
        if number >= 0:
            weights[0, arc], weights[1, arc] = known[0, number], known[1, number]
        elif sets[arc] != ANY_TOKEN:
            weights[0, arc] = weights[1, arc] = placed[sets[arc]]


@compiled()
def _spread(
    logs: Any,
    tokens: Ints,
    own: Floats,
    blocks: Floats,
    runs: Any,
    starts: Any,
    by_set: Floats,
    sets: Any,
    factors: Floats,
    everywhere: float,
    out: Any,
) -> None:
    """A place's factor is gathered in three parts: its own, its block's, and that of the set of all tokens."""
    for arc in range(len(sets)):
        if sets[arc] >= len(tokens):
            by_set[sets[arc] - len(tokens)] += factors[arc]
        elif sets[arc] != ANY_TOKEN:
            own[sets[arc]] += factors[arc]
    for number in range(len(by_set)):
        factor = by_set[number]
        for run in range(starts[number], starts[number + 1] if factor > 0 else 0):
            first, stop = np.int64(runs[run, 0]), np.int64(runs[run, 1])
            low, high = _whole_blocks(first, stop)
            for place in range(uint64(first), uint64(low)):
                own[place] += factor
            for block in range(uint64(low // BLOCK), uint64(high // BLOCK)):
                blocks[block] += factor
            for place in range(uint64(high), uint64(stop)):
                own[place] += factor
    last = shift = 0.0
    for place in range(len(tokens)):
        factor = own[place] + blocks[uint64(place) // uint64(BLOCK)]
        if factor > 0:
            if factor != last:
                last, shift = factor, math.log(factor + everywhere)
            log = logs[uint64(tokens[place])]
            out[uint64(tokens[place])] = (log if log > FLOOR else FLOOR) + shift
