"""Every outcome of a random choice, for many rows at once.

`coins([[1, 0.3]])` has two outcomes, both with the parent 0: the values [1, 0] at 0.7, and [1, 1] at 0.3.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints

# Outcomes times slots that are held at once.
ROOM = 2**23


class TooMany(Exception):
    """The outcomes do not fit into memory together."""


class Outcomes(NamedTuple):
    #: The row that each outcome came from.
    parent: Ints
    #: (outcome, slot).
    values: Ints
    probability: Floats

    def take(self, kept: Bools) -> "Outcomes":
        return Outcomes(self.parent[kept], self.values[kept], self.probability[kept])

    def repeat(self, counts: Ints) -> "Outcomes":
        return Outcomes(self.parent.repeat(counts), self.values.repeat(counts, axis=0), self.probability.repeat(counts))


def independent(start: Ints, where: Bools, laws: Floats, keep: Callable[[Ints], Bools] | None = None) -> Outcomes:
    """`start`, with the slots at `where` drawn from `laws`, (n, value). `keep` may weed out unfinished outcomes."""
    place, value = np.nonzero(laws)
    options = np.zeros(where.shape, np.int64)
    options[where] = np.bincount(place, minlength=len(laws))
    first = (options.cumsum() - options.ravel()).reshape(where.shape)
    if keep is None:
        _check_room(np.exp(np.log(options.clip(min=1)).sum(axis=1).clip(max=99)).sum(), start)
    outcomes = Outcomes(np.arange(len(start)), start.copy(), np.ones(len(start)))
    checked = len(start)
    for slot in np.flatnonzero(where.any(axis=0)):
        counts = np.where(where[outcomes.parent, slot], options[outcomes.parent, slot], 1)
        _check_room(counts.sum(), start)
        outcomes = outcomes.repeat(counts)
        drawing = where[outcomes.parent, slot]
        copy_number = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        option = (first[outcomes.parent, slot] + copy_number)[drawing]
        outcomes.values[drawing, slot] = value[option]
        outcomes.probability[drawing] *= laws[place[option], value[option]]
        if keep and len(outcomes.parent) > 4 * checked:
            outcomes = outcomes.take(keep(outcomes.values))
            checked = len(outcomes.parent)
    return outcomes


def coins(heads: Floats) -> Outcomes:
    heads = np.nan_to_num(heads).clip(0, 1)
    open_ = (heads > 0) & (heads < 1)
    return independent((heads == 1).astype(np.int64), open_, np.column_stack([1 - heads[open_], heads[open_]]))


def subsets(among: Bools, count: Ints, log_weights: Floats | None = None) -> Outcomes:
    """`count` of each row's slots, drawn one after another in proportion to their weights."""
    outcomes = Outcomes(np.arange(len(among)), np.zeros(among.shape, np.int64), np.ones(len(among)))
    count = np.minimum(count, among.sum(axis=1))
    if log_weights is None:
        # Each subset is met once: a slot is taken with the share of the remaining ones that is still wanted.
        for slot in np.flatnonzero(among.any(axis=0)):
            wanted = count[outcomes.parent] - outcomes.values.sum(axis=1)
            share = among[outcomes.parent, slot] * wanted / among[:, slot:].sum(axis=1).clip(min=1)[outcomes.parent]
            outcomes = _then(outcomes, np.column_stack([1 - share, share]), lambda side, slot=slot: (slot, side))
        return outcomes
    for turn in range(count.max(initial=0)):
        left = among[outcomes.parent] & (outcomes.values == 0) & (turn < count[outcomes.parent])[:, None]
        logs = np.where(left, np.nan_to_num(log_weights[outcomes.parent], neginf=-1e300), -np.inf)
        # The last column stands for taking nothing more.
        logs = np.column_stack([logs, np.where(left.any(axis=1), -np.inf, 0)])
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        padded = outcomes._replace(values=np.pad(outcomes.values, ((0, 0), (0, 1))))
        parent, values, probability = _then(
            padded, weights / weights.sum(axis=1, keepdims=True), lambda slot: (slot, 1)
        )
        kept, probability = merge(np.column_stack([parent, values[:, :-1]]), probability)
        outcomes = Outcomes(parent[kept], values[kept, :-1], probability)
    return outcomes


def merge(keys: Ints, mass: Floats) -> tuple[Ints, Floats]:
    """One of each set of equal rows of `keys`, and that set's mass."""
    # Equal rows become neighbours. Should two others share a hash, they only stay apart.
    hashes = keys @ np.random.default_rng(0).integers(-(2**63), 2**63 - 1, keys.shape[1])
    order = np.argsort(hashes)
    ranked = keys[order]
    first = np.flatnonzero(np.concatenate([[True], (ranked[1:] != ranked[:-1]).any(axis=1)])[: len(keys)])
    return order[first], np.add.reduceat(mass[order], first)


def _then(outcomes: Outcomes, laws: Floats, effect: Callable[..., tuple[Ints | int, Ints | int]]) -> Outcomes:
    """After one more choice, whose `effect` is a slot and its value."""
    row, option = np.nonzero(laws > 0)
    _check_room(len(row), outcomes.values)
    values, (slot, value) = outcomes.values[row], effect(option)
    values[np.arange(len(row)), slot] = value
    return Outcomes(outcomes.parent[row], values, outcomes.probability[row] * laws[row, option])


def _check_room(outcomes: float, like: Ints) -> None:
    if outcomes * like.shape[1] > ROOM:
        raise TooMany
