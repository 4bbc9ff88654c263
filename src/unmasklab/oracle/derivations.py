"""Kernels that derive and parse single strings of a context-free grammar, without its circuit.

A pass over the circuit costs the same for every canvas. Parsing one full string visits only its own few spans.
"""

from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.compiling import compiled

NONE = -1
kernel = compiled()


class Numbered(NamedTuple):
    """A normal form. Characters have the first numbers and no rules; a rule of one symbol has NONE on the right."""

    #: The rules of symbol s are starts[s]:starts[s + 1].
    starts: Ints
    head: Ints
    left: Ints
    right: Ints
    top: int


@kernel
def count_derivations(rules: Numbered, logs: Floats) -> None:
    """Fill in the log of the derivations of each (symbol, width), given those of the characters."""
    widest = np.ones(len(logs), np.int64)
    for width in range(1, logs.shape[1]):
        for rule in range(len(rules.head)):
            head, left, right = rules.head[rule], rules.left[rule], rules.right[rule]
            if right == NONE:
                logs[head, width] = np.logaddexp(logs[head, width], logs[left, width])
            else:
                for split in range(max(1, width - widest[right]), min(width - 1, widest[left]) + 1):
                    log = logs[left, split] + logs[right, width - split]
                    if log > -np.inf:
                        logs[head, width] = np.logaddexp(logs[head, width], log)
            if logs[head, width] > -np.inf:
                widest[head] = width


@kernel
def find_uses(rules: Numbered, logs: Floats) -> Ints:
    """For each (symbol, width) in some parse, one place where it is used, in as short a string as can be.

    That is the rule, the width of its head, and the offset in it. The whole string's place has no rule, and width 0.
    """
    uses = np.full((len(logs), logs.shape[1], 3), NONE)
    for whole in range(1, logs.shape[1]):
        if logs[rules.top, whole] == -np.inf:
            continue
        uses[rules.top, whole, 1] = 0
        queue, done = [(rules.top, whole)], 0
        while done < len(queue):
            head, width = queue[done]
            done += 1
            for rule in range(rules.starts[head], rules.starts[head + 1]):
                left, right = rules.left[rule], rules.right[rule]
                for split in range(width if right == NONE else 1, width + (right == NONE)):
                    if logs[left, split] > -np.inf and (right == NONE or logs[right, width - split] > -np.inf):
                        for child, size, offset in ((left, split, 0), (right, width - split, split)):
                            if child != NONE and uses[child, size, 1] == NONE:
                                uses[child, size, 0], uses[child, size, 1], uses[child, size, 2] = rule, width, offset
                                queue.append((child, size))
    return uses


@kernel
def derive(
    rules: Numbered, logs: Floats, uses: Ints, items: Ints, evenly: bool, rng: np.random.Generator
) -> tuple[Ints, Ints]:
    """A random string through each (symbol, width), padded with NONE, and the offset of that item in it.

    With `evenly` each derivation is as likely as any other; else each rule and split is.
    """
    texts, offsets = np.full((len(items), logs.shape[1] - 1), NONE), np.zeros(len(items), np.int64)
    for row in range(len(items)):
        # Offsets count from the item's own start, which is known only at the top.
        symbol, width, begin = items[row, 0], items[row, 1], 0
        pending = [(symbol, width, 0)]
        while uses[symbol, width, 0] != NONE:
            rule, whole, offset = uses[symbol, width, 0], uses[symbol, width, 1], uses[symbol, width, 2]
            if offset:
                pending.append((rules.left[rule], offset, begin - offset))
            elif whole > width:
                pending.append((rules.right[rule], whole - width, begin + width))
            symbol, width, begin = rules.head[rule], whole, begin - offset
        offsets[row] = -begin
        while pending:
            symbol, width, offset = pending.pop()
            total, chosen, chosen_split = 0.0, NONE, 0
            for rule in range(rules.starts[symbol], rules.starts[symbol + 1]):
                left, right = rules.left[rule], rules.right[rule]
                for split in range(width if right == NONE else 1, width + (right == NONE)):
                    log = logs[left, split] + (0 if right == NONE else logs[right, width - split])
                    if log > -np.inf:
                        weight = np.exp(log - logs[symbol, width]) if evenly else 1.0
                        total += weight
                        if rng.random() * total <= weight:
                            chosen, chosen_split = rule, split
            if chosen == NONE:
                texts[row, offset - begin] = symbol
                continue
            pending.append((rules.left[chosen], chosen_split, offset))
            if chosen_split < width:
                pending.append((rules.right[chosen], width - chosen_split, offset + chosen_split))
    return texts, offsets


@kernel
def first_with_two_parses(rules: Numbered, by_left: Ints, left_starts: Ints, texts: Ints) -> int:
    """The first row that has two parses, or NONE, by Earley's algorithm with counts that stop at two.

    The rules that begin with symbol s are by_left[left_starts[s]:left_starts[s + 1]].
    """
    shape = (texts.shape[1] + 1, len(rules.starts) - 1)
    # Entries count only under the stamp of the current row, or of its current end, so that none is ever cleared.
    expected_in, waiting_in, counted_at = np.full(shape, NONE), np.full(shape, NONE), np.full(shape, NONE)
    last_waiting, counts, stamp = np.zeros(shape, np.int64), np.zeros(shape, np.int64), 0
    for row in range(len(texts)):
        # A rule that waits for its right symbol: its head, its start, and the one that waited there before.
        waiting, wanted = [(NONE, NONE, NONE)], [rules.top]
        for place in range((texts[row] != NONE).sum()):
            while wanted:
                symbol = wanted.pop()
                if expected_in[place, symbol] != row:
                    expected_in[place, symbol] = row
                    for rule in range(rules.starts[symbol], rules.starts[symbol + 1]):
                        wanted.append(rules.left[rule])
            stamp, found = stamp + 1, [(texts[row, place], place)]
            while found:
                symbol, begin = found.pop()
                if counted_at[begin, symbol] != stamp:
                    counted_at[begin, symbol], counts[begin, symbol] = stamp, 0
                if counts[begin, symbol] == 2:
                    continue
                counts[begin, symbol] += 1
                entry = last_waiting[begin, symbol] if waiting_in[begin, symbol] == row else 0
                while entry:
                    head, start, entry = waiting[entry]
                    found.append((head, start))
                for index in range(left_starts[symbol], left_starts[symbol + 1]):
                    head, right = rules.head[by_left[index]], rules.right[by_left[index]]
                    if expected_in[begin, head] == row and right == NONE:
                        found.append((head, begin))
                    elif expected_in[begin, head] == row:
                        before = last_waiting[place + 1, right] if waiting_in[place + 1, right] == row else 0
                        waiting_in[place + 1, right], last_waiting[place + 1, right] = row, len(waiting)
                        waiting.append((head, begin, before))
                        wanted.append(right)
        if counted_at[0, rules.top] == stamp and counts[0, rules.top] == 2:
            return row
    return NONE
