"""The slots that one step reveals side by side, as Markov chains.

A slot *follows* the last one before it in its step, if that is within the lift's reach. At a reach of 1, a step that
reveals the `x`s of `axx_xbxxx` has two chains, of two slots and of three, and draws the slot between them alone. A
*move* is the probability of a slot's state, given the state of the slot that it follows.

Two slots each hold `a` or `b` at a half, and the counts favour equal neighbours by 9 to 1. Then:

1. `states.py` cuts each row down to its states, here `a`, `b` and an empty lump.
2. `lifts.py` makes a table of the counts: [[9, 1], [1, 9]].
3. `joints.py` scales that to fit both rows, which gives the moves [[0.9, 0.1], [0.1, 0.9]].
4. `Chains.draw` draws the first slot from its row, and the second by a move. So `aa` has 0.45 in place of 0.25, and
   its *gain* is ln(0.9 / 0.5).
"""

from collections.abc import Iterator
from typing import Annotated

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints, RowInts, SlotFlags
from unmasklab.core.compiling import compiled, helper
from unmasklab.core.predictions import Prediction
from unmasklab.core.sampling import Sampler
from unmasklab.coupling.joints import turn_into_moves
from unmasklab.coupling.samplers import lift_of
from unmasklab.coupling.states import LISTED, States

#: The moves of several slots are made together, up to this many entries.
AT_ONCE = 2**16
#: Paths whose probabilities differ by less than this share tie, and the one with the lower ids wins.
TIE = 1e-9


def linked_slots(where: SlotFlags, sampler: Sampler) -> SlotFlags:
    """The slots of `where` that have another within reach."""
    near = np.zeros_like(where)
    for distance in range(1, lift_of(sampler).reach + 1):
        near[:, distance:] |= where[:, :-distance]
        near[:, :-distance] |= where[:, distance:]
    return where & near


def log_gains(
    prediction: Prediction,
    canvas: Canvases,
    where: SlotFlags,
    sampler: Sampler,
    outcomes: Canvases,
    rows: RowInts | None = None,
) -> Annotated[Floats, "outcome slot"]:
    """What coupling adds to the log probability of each token of `outcomes` at `where`, given those to its left.

    `rows` says which row of the prediction each outcome is of. By default there is one for each.
    """
    if sampler.couple is None or not (linked := linked_slots(where, sampler)).any():
        return np.zeros(outcomes.shape)
    chains = Chains(prediction, canvas, linked, sampler)
    return chains.log_gains(outcomes, np.arange(len(outcomes)) if rows is None else rows)


class Chains:
    """Of some `linked_slots`. They are numbered in row order, and flat arrays have an entry for each."""

    def __init__(self, prediction: Prediction, canvas: Canvases, linked: SlotFlags, sampler: Sampler) -> None:
        self._prediction, self._canvas, self._linked, self._sampler = prediction, canvas, linked, sampler
        self._lift = lift_of(sampler)
        self._states = States.of(*prediction.shortlist(linked, sampler, LISTED + 1, self._lift.mask_id))
        self._rows, self._slots = np.nonzero(linked)
        follows = (np.diff(self._rows) == 0) & (np.diff(self._slots) <= self._lift.reach)
        #: The slots that follow another. Each makes a *pair* with the one whose number is before its own.
        self._followers = np.flatnonzero(follows) + 1

    def draw(self, rng: np.random.Generator) -> Ints:
        if self._sampler.name == "greedy":
            return self.likeliest()
        states, points = self._states, 1 - rng.random(len(self._states.tokens))
        path = _first_states(states.probabilities, points)
        for pairs, moves in self._moves():
            _follow(path, self._followers[pairs], moves, points)
        tokens = states.tokens[np.arange(len(path)), path]
        if (is_lumped := path == states.lump).any():
            lumped = np.zeros_like(self._linked)
            lumped[self._linked] = is_lumped
            listed = states.tokens[is_lumped, :-1]
            tokens[is_lumped] = self._prediction.draw_unlisted(lumped, self._sampler, listed, self._lift.mask_id, rng)
        return tokens

    def likeliest(self) -> Ints:
        """By Viterbi's algorithm. A path through a lump takes the likeliest token in it."""
        states = self._states
        best, came_from = states.probabilities.copy(), np.full(states.tokens.shape, -1, np.int16)
        best[:, states.lump] *= states.best_in_lump
        for pairs, moves in self._moves():
            _extend_best(best, came_from, self._followers[pairs], moves, states.best_in_lump)
        return states.tokens[np.arange(len(best)), _trace_back(best, came_from)]

    def log_gains(self, outcomes: Canvases, rows: RowInts) -> Annotated[Floats, "outcome slot"]:
        """It is 0 beside a token that its own row rules out."""
        states, gains = self._states, np.zeros(outcomes.shape)
        all_pairs, all_outcomes = self._pairs_of_outcomes(rows)
        for pairs, moves in self._moves():
            these = slice(*all_pairs.searchsorted([pairs.start, pairs.stop]))
            pair, outcome = all_pairs[these], all_outcomes[these]
            left, right = self._followers[pair] - 1, self._followers[pair]
            a = states.holding(left, outcomes[outcome, self._slots[left]])
            b = states.holding(right, outcomes[outcome, self._slots[right]])
            together, alone = moves[pair - pairs.start, a, b], states.probabilities[right, b]
            is_possible = (states.probabilities[left, a] > 0) & (alone > 0)
            with np.errstate(divide="ignore", invalid="ignore"):
                gains[outcome, self._slots[right]] = np.where(is_possible, np.log(together / alone), 0)
        return gains

    def _pairs_of_outcomes(self, rows: RowInts) -> tuple[Ints, Ints]:
        """Each pair beside each outcome of its row, by rising pair."""
        pair_at = np.full(self._linked.shape, -1)
        pair_at[self._rows[self._followers], self._slots[self._followers]] = np.arange(len(self._followers))
        outcome, slot = np.nonzero((pair_at >= 0)[rows])
        pair = pair_at[rows[outcome], slot]
        order = pair.argsort(kind="stable")
        return pair[order], outcome[order]

    def _moves(self) -> Iterator[tuple[slice, Annotated[Floats, "pair a b"]]]:
        """Some of the pairs at a time, in order, with their moves."""
        listed, probabilities = self._states.tokens[:, :-1], self._states.probabilities
        busy, rows = np.unique(self._rows, return_inverse=True)
        own = self._lift.own_pairs(self._canvas[busy])
        most = max(1, AT_ONCE // probabilities.shape[1] ** 2)
        for first in range(0, len(self._followers), most):
            pairs = slice(first, first + most)
            left, right = self._followers[pairs] - 1, self._followers[pairs]
            distances = self._slots[right] - self._slots[left]
            tables = self._lift.tables(listed[left], listed[right], distances, rows[right], own)
            turn_into_moves(tables, probabilities[left], probabilities[right])
            yield pairs, tables


@compiled()
def _first_states(probabilities: Floats, points: Floats) -> Ints:
    """Each slot's state, were it the first of its chain."""
    path = np.empty(len(points), np.int64)
    for slot in range(len(points)):
        path[slot] = _state_at(probabilities[slot], points[slot])
    return path


@compiled()
def _follow(path: Ints, slots: Ints, moves: Floats, points: Floats) -> None:
    for pair, slot in enumerate(slots):
        path[slot] = _state_at(moves[pair, path[slot - 1]], points[slot])


@helper
def _state_at(law: Floats, point: float) -> int:
    """A point in (0, 1] never lands on a state of probability zero. A law of zeros gives the first state."""
    total = running = 0.0
    for state in range(len(law)):
        total += law[state]
    for state in range(len(law)):
        running += law[state]
        if running >= point * total:
            return state
    return 0


@compiled()
def _extend_best(best: Floats, came_from: Ints, slots: Ints, moves: Floats, best_in_lump: Floats) -> None:
    """`best` is in proportion to the probability of the likeliest path into each state."""
    for pair, slot in enumerate(slots):
        best[slot], came_from[slot], top = 0, 0, best[slot - 1].max()
        for a in range(best.shape[1]):
            before = best[slot - 1, a] / top if top > 0 else 0.0
            for b in range(best.shape[1]):
                if before * moves[pair, a, b] > best[slot, b] * (1 + TIE):
                    best[slot, b], came_from[slot, b] = before * moves[pair, a, b], a
        best[slot, -1] *= best_in_lump[slot]


@compiled()
def _trace_back(best: Floats, came_from: Ints) -> Ints:
    """`came_from` is negative at the first slot of a chain."""
    path = np.empty(len(best), np.int64)
    for slot in range(len(best) - 1, -1, -1):
        if slot + 1 < len(best) and came_from[slot + 1, 0] >= 0:
            path[slot] = came_from[slot + 1, path[slot + 1]]
        else:
            path[slot] = np.argmax(best[slot] >= best[slot].max() * (1 - TIE))
    return path
