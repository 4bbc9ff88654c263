"""The law of `remdm` under the exact oracle, on a table of all canvases.

Almost all of them are dead ends, whose rows are uniform. There each slot moves by itself, so a step is one sweep for
each slot. Tokens that no valid string has at a slot are alike, and share one entry.

For the strings `ab` and `bb`, the first slot has four entries (masked, impossible, a, b) and the second three, so the
table has 12. Six of them have a completion: `__`, `a_`, `b_`, `_b`, `ab` and `bb`. A step takes their mass out and
moves it by the oracle's rows, and sweeps the rest.
"""

from math import prod

import numpy as np

from unmasklab.core.arrays import Canvas, Canvases, Floats, Ints
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.decoders.remdm import Remdm
from unmasklab.decoding.loop import Progress
from unmasklab.oracle.kernels import kernel
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK

MOST_ENTRIES, MOST_SETS, MOST_WORK = 2**25, 2**20, 2**29
# Along each slot's axis: these two, and then the tokens that are possible there.
MASKED, IMPOSSIBLE, FIRST_TOKEN = 0, 1, 2


def most_strings(oracle: Oracle, decoder: Remdm, start: Canvas) -> int:
    """How many strings this way can take on; 0 for a decoder or a canvas that it does not suit."""
    if not decoder.moves_slots_apart():
        return 0
    options = np.count_nonzero(oracle.marginals(start[None])[0, start == MASK], axis=1)
    entries = prod((options + FIRST_TOKEN).tolist())
    fits = len(options) and entries <= MOST_ENTRIES and entries * (decoder.steps or 1) <= MOST_WORK
    return MOST_SETS >> len(options) if fits else 0


def probabilities(
    oracle: Oracle, decoder: Remdm, sampler: Sampler, start: Canvas, strings: Canvases, progress: Progress | None
) -> Floats:
    """The probability that the output is each of `strings`, which are all the completions of `start`."""
    assert decoder.steps is not None
    slots = np.flatnonzero(start == MASK)
    # For each slot, the entry of each token.
    entry = np.full((len(slots), oracle.vocab_size), IMPOSSIBLE)
    for axis, slot in enumerate(slots):
        possible = np.unique(strings[:, slot])
        entry[axis, possible], entry[axis, MASK] = FIRST_TOKEN + np.arange(len(possible)), MASKED
    shape = entry.max(axis=1) + 1
    strides = np.cumprod(np.append(shape[1:], 1)[::-1])[::-1].copy()
    # (slot, token, entry): sums a row over tokens into one over entries.
    gather = (entry[:, :, None] == np.arange(shape.max())).astype(np.float64)

    # The living canvases, and what each of their slots draws.
    hidden = np.arange(2 ** len(slots))[:, None] >> np.arange(len(slots)) & 1 > 0
    partial = np.where(hidden[:, None], MASK, strings[:, slots]).reshape(-1, len(slots))
    live, first = np.unique(entry[np.arange(len(slots)), partial] @ strides, return_index=True)
    digits, draws = entry[np.arange(len(slots)), partial[first]], np.empty((len(live), *gather.shape[::2]))
    for rows in np.array_split(np.arange(len(live)), -(-len(live) * len(start) * oracle.vocab_size // 2**22)):
        canvas = np.tile(start, (len(rows), 1))
        canvas[:, slots] = partial[first[rows]]
        table = oracle.marginals(canvas)[:, slots]
        draws[rows] = np.einsum(
            "nsv,sve->nse", token_law(table.reshape(-1, oracle.vocab_size), sampler).reshape(table.shape), gather
        )
    uniform = (np.arange(oracle.vocab_size) != MASK) / (oracle.vocab_size - 1)
    at_dead_ends = token_law(uniform[None], sampler)[0] @ gather

    mass = np.zeros(shape.prod())
    mass[0] = 1
    for step in range(1, decoder.steps + 2):
        reveal, remask = decoder.chances(step, decoder.steps) if step <= decoder.steps else (1.0, 0.0)
        living, mass[live] = mass[live], 0
        _move_dead_ends(mass, shape, strides, at_dead_ends, float(reveal), float(remask))
        _move_living(mass, strides, digits, draws, living, float(reveal), float(remask))
        if progress:
            progress(1)
    return mass[entry[np.arange(len(slots)), strings[:, slots]] @ strides]


@kernel
def _move_dead_ends(mass: Floats, shape: Ints, strides: Ints, draws: Floats, reveal: float, remask: float) -> None:
    for axis in range(len(shape)):
        stride = strides[axis]
        for block in range(0, len(mass), stride * shape[axis]):
            for place in range(block, block + stride):
                masked, written = mass[place], 0.0
                for digit in range(IMPOSSIBLE, shape[axis]):
                    held = mass[place + digit * stride]
                    mass[place + digit * stride] = held * (1 - remask) + masked * reveal * draws[axis, digit]
                    written += held
                mass[place] = masked * (1 - reveal) + written * remask


@kernel
def _move_living(
    mass: Floats, strides: Ints, digits: Ints, draws: Floats, living: Floats, reveal: float, remask: float
) -> None:
    """Each canvas's outcomes are the product of its slots' outcomes."""
    places, shares, chances = np.empty(len(mass), np.int64), np.empty(len(mass)), np.empty(draws.shape[2])
    for state in np.flatnonzero(living):
        places[0], shares[0], count = 0, living[state], 1
        for axis in range(len(strides)):
            held = digits[state, axis]
            for digit in range(len(chances)):
                chances[digit] = (
                    reveal * draws[state, axis, digit] if held == MASKED else (1 - remask) * (digit == held)
                )
            chances[MASKED] = 1 - reveal if held == MASKED else remask
            # The first outcome that can happen goes last, since it takes the place of the earlier ones.
            lowest, end = np.argmax(chances > 0), count
            for digit in range(len(chances) - 1, lowest - 1, -1):
                if chances[digit] > 0:
                    top = 0 if digit == lowest else end
                    for earlier in range(count):
                        places[top + earlier] = places[earlier] + digit * strides[axis]
                        shares[top + earlier] = shares[earlier] * chances[digit]
                    end += 0 if digit == lowest else count
            count = end
        for outcome in range(count):
            mass[places[outcome]] += shares[outcome]
