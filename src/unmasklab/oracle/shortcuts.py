"""Compiled ways to spare a pass its work: equal rows, slots that only one token can fill, and short rows' summaries."""

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.compiling import compiled, helper
from unmasklab.oracle import lanes
from unmasklab.oracle.circuit import Circuit
from unmasklab.oracle.lanes import Room, load, splat, store
from unmasklab.targets.vocabulary import MASK

# The 64-bit words of a node in `sure_rows`: a cache line.
WORDS = 8
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def merged(canvas: Ints) -> tuple[Ints, Ints]:
    """The distinct canvases, in their order, and each row's place among them."""
    return merged_with_places(canvas, np.ones(len(canvas), bool), np.empty(0, np.int64))[:2]


@compiled()
def merged_with_places(canvas: Ints, chosen: Bools, places: Ints) -> tuple[Ints, Ints, Ints, Ints]:
    """Merge the `chosen` rows, and follow the rising flat indices `places` into them.

    Gives the distinct canvases; each row's place among them, or −1; the places as indices into them; and the numbers of
    the chosen rows' places, by rising distinct canvas.
    """
    rows, slots = canvas.shape
    distinct, kinds, count = np.empty((rows, slots), np.int64), np.full(rows, -1), 0
    buckets, salts = np.full(2 * rows, -1), np.empty(slots, np.uint32)
    for slot in range(slots):
        bits = np.uint64(slot + 1) * GOLDEN
        salts[slot] = (bits ^ (bits >> np.uint64(29))) * GOLDEN >> np.uint64(32)
    for row in range(rows):
        if chosen[row]:
            bucket = _copy_and_hash(canvas[row], salts, distinct[count], len(buckets))
            while buckets[bucket] >= 0 and not _equal(distinct, buckets[bucket], count):
                bucket = (bucket + 1) % len(buckets)
            if buckets[bucket] < 0:
                buckets[bucket], count = count, count + 1
            kinds[row] = buckets[bucket]

    # A counting sort. The places of the rows that are not chosen go first, and are then dropped.
    moved, owners, starts = np.empty_like(places), np.empty_like(places), np.zeros(count + 2, np.int64)
    row = 0
    for index in range(len(places)):
        while places[index] >= (row + 1) * slots:
            row += 1
        moved[index], owners[index] = places[index] + (kinds[row] - row) * slots, kinds[row] + 1
        starts[owners[index] + 1] += 1
    for owner in range(count + 1):
        starts[owner + 1] += starts[owner]
    order = np.empty_like(places)
    for index in range(len(places)):
        order[starts[owners[index]]] = index
        starts[owners[index]] += 1
    return distinct[:count], kinds, moved, order[starts[0] :]


@helper
def _copy_and_hash(row: Ints, salts: Ints, copy: Ints, buckets: int) -> np.int64:
    total = np.uint64(0)
    for slot in range(len(row)):
        copy[slot] = row[slot]
        total += np.uint64(np.uint32(row[slot])) * np.uint64(salts[slot])
    return np.int64((total * GOLDEN >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32))


@helper
def _equal(canvas: Ints, first: int, second: int) -> bool:
    differences = 0
    for slot in range(canvas.shape[1]):
        differences |= canvas[first, slot] ^ canvas[second, slot]
    return differences == 0


@compiled(lanes)
def sure_rows(circuit: Circuit, work: Room, canvas: Ints, places: Ints, out: Floats) -> tuple[Bools, Bools]:
    """Run the circuit on booleans, a bit for each canvas, to find which tokens are possible at the rising `places`.

    Gives the canvases that are dead ends, and those with a choice at some place. For all others, `out`, which is
    (place, vocab), gets the marginals.
    """
    dead, has_choice = np.empty(len(canvas), np.bool_), np.zeros(len(canvas), np.bool_)
    words, index = work.values.view(np.uint64), 0
    planes = np.empty((int(np.log2(circuit.vocab - 1)) + 1, circuit.slots), np.int64)
    for top in range(0, len(canvas), 64 * WORDS):
        block = canvas[top : top + 64 * WORDS]
        for word in range(WORDS):
            _set_leaf_bits(circuit, block[64 * word : 64 * word + 64], planes, words[:, word])
        _spread_bits(circuit, work)
        for lane in range(len(block)):
            word, bit = lane >> 6, np.uint64(1) << np.uint64(lane & 63)
            dead[top + lane] = not words[circuit.root, word] & bit
            first = (top + lane) * circuit.slots
            while index < len(places) and places[index] < first + circuit.slots:
                leaf, possible = (places[index] - first) * circuit.vocab, 0
                for token in range(0 if has_choice[top + lane] else circuit.vocab):
                    found = words[leaf + token, word] & words[circuit.leaf_derivatives + leaf + token, word] & bit != 0
                    out[index, token] = found
                    possible += found
                has_choice[top + lane] |= possible > 1
                index += 1
    return dead, has_choice


@helper
def _set_leaf_bits(circuit: Circuit, canvas: Ints, planes: Ints, words: Ints) -> None:
    """For up to 64 canvases, set which of them hold each leaf's token. A plane has one binary digit of their ids."""
    for digit in range(len(planes)):
        plane = planes[digit]
        for slot in range(len(plane)):
            plane[slot] = 0
        for row in range(len(canvas)):
            for slot in range(len(plane)):
                plane[slot] |= np.int64((np.uint64(canvas[row, slot]) >> np.uint64(digit) & 1) << np.uint64(row))
    for slot in range(circuit.slots):
        # Each digit splits every group of canvases so far in two.
        group = words[slot * circuit.vocab : (slot + 1) * circuit.vocab]
        group[0] = ~np.uint64(0)
        for digit in range(len(planes)):
            ones = np.uint64(planes[digit, slot])
            for token in range(min(1 << digit, len(group) - (1 << digit))):
                group[token + (1 << digit)] = group[token] & ones
                group[token] &= ~ones
    words[circuit.slots * circuit.vocab] = ~np.uint64(0)


@helper
def _spread_bits(circuit: Circuit, work: Room) -> None:
    """Set each node's bits: whether it would be positive for each canvas."""
    one = circuit.slots * circuit.vocab
    for first in range(0, one, circuit.vocab):
        masked = load(work, first + MASK)
        for leaf in range(first, first + circuit.vocab):
            store(work, leaf, load(work, leaf) | masked)
    for node in range(one + 1, circuit.leaf_derivatives + one):
        total, edge = splat(work, 0.0), np.uint64(circuit.starts[np.uint64(node)])
        while edge < circuit.starts[np.uint64(node + 1)]:
            total = total | load(work, circuit.left[edge]) & load(work, circuit.right[edge])
            edge += np.uint64(1)
        store(work, node, total)


@compiled()
def entropies(rows: Floats) -> Floats:
    """Of each row of probabilities, (n, vocab). Most are 0, 1 or the same as the last, and those need no logarithm."""
    out = np.empty(len(rows))
    last, term = 1.0, 0.0
    for row in range(len(rows)):
        total = 0.0
        for token in range(rows.shape[1]):
            if 0 < rows[row, token] < 1:
                if rows[row, token] != last:
                    last = rows[row, token]
                    term = last * np.log(last)
                total -= term
        out[row] = total
    return out


@compiled()
def tokens_at(rows: Floats, shares: Floats) -> Ints:
    """In each row of weights, the entry at which the running sum reaches that share, in (0, 1], of the total."""
    tokens = np.zeros(len(rows), np.int64)
    for row in range(len(rows)):
        total, running = 0.0, 0.0
        for token in range(rows.shape[1]):
            total += rows[row, token]
        for token in range(rows.shape[1]):
            running += rows[row, token]
            tokens[row] += running < shares[row] * total
    return tokens
