"""The law of a uniform-state decoder, on a table of all canvases.

Any canvas can follow any other, so a step has as many outcomes as the table has entries, for each of its entries. But
the slots of the next canvas are independent, so its law is that of the left half times that of the right half, and the
sum over all canvases is one matrix product. A decoder with a state has a table for each value of that state.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from unmasklab.core.arrays import Bools, Canvas, Canvases, Floats, Ints, Table
from unmasklab.core.limits import MAX_LAW_STATES, MAX_LAW_WORK
from unmasklab.decoding.stages import stages
from unmasklab.decoding.state import Batch, take_rows
from unmasklab.decoding.uniform_turn import UniformTurn
from unmasklab.metrics.law.outcomes import ROOM, merge
from unmasklab.metrics.law.walk import States, Walk, in_parts, memory_of, too_large
from unmasklab.targets.vocabulary import MASK

# Work is counted in terms of matrix products. One entry of a decoder's table costs about as much as this many.
TERMS_AN_ENTRY = 1_000


@dataclass
class UniformWalk(Walk):
    #: The work of the first steps of all prompts together.
    first_work: int = 0

    def prepare(self, starts: Canvases) -> None:
        ids, entries = self.denoiser.vocab_size - 1, starts.shape[1] * self.denoiser.vocab_size
        for slots in (starts == MASK).sum(axis=1).tolist():
            if ids**slots > MAX_LAW_STATES:
                raise too_large(f"{MAX_LAW_STATES:,} states, with {ids} tokens in each of {slots} noisy slots")
            self.first_work += ids**slots * (ids**slots + TERMS_AN_ENTRY * entries)

    def outputs(self, start: Canvas) -> tuple[Canvases, Floats]:
        canvases = self._every_canvas(start)
        # A prompt that leaves no slot open has no stage, and is its own output.
        finished = np.ones(1)
        for stage in stages(self.denoiser, self.decoder, start[None]):
            template = Batch.of(stage, start[None], start[None] != MASK, np.zeros(1, int), MASK)
            finished = self._from_noise(template, canvases)
        valid = self._alive(canvases) & (finished > 0)
        return canvases[valid], finished[valid]

    def _every_canvas(self, start: Canvas) -> Canvases:
        """In the order of the table, in which the last open slot changes fastest."""
        ids, is_open = np.delete(np.arange(self.denoiser.vocab_size), MASK), start == MASK
        fillings = list(product(ids.tolist(), repeat=int(is_open.sum())))
        canvases = np.tile(start, (len(fillings), 1))
        canvases[:, is_open] = fillings
        return canvases

    def _from_noise(self, template: Batch, canvases: Canvases) -> Floats:
        """The probability that each canvas is the output."""
        states, finished = States(canvases, np.full(len(canvases), 1 / len(canvases)), {}), np.zeros(len(canvases))
        while len(states.mass):
            self._check_work(template, len(states.mass))
            self.states += len(states.mass)
            following, unmerged = [], 0
            for after, chances, going in self._choices(template, states):
                finished += _next_law(after.mass[~going], chances[~going])
                for part in _for_each_memory(after.take(np.flatnonzero(going)), chances[going], canvases):
                    following.append(part)
                    unmerged += len(part.mass)
                    if unmerged > MAX_LAW_STATES:
                        following, unmerged = [self._merged(following)], 0
            states = self._merged(following) if following else states.take(np.arange(0))
            template = replace(template, number=template.number + 1)
            if self.progress:
                self.progress(1)
        return finished

    def _check_work(self, template: Batch, states: int) -> None:
        """Refuse if the steps that are left would pass the limit, where every prompt has as many states a canvas.

        Work that is done does not count, so a refusal comes early or not at all, unless the states keep growing.
        """
        canvases = (self.denoiser.vocab_size - 1) ** int(template.open.sum())
        steps_left = max(1, (template.steps or 0) - template.number + 1)
        if self.first_work * states / canvases * steps_left > MAX_LAW_WORK:
            raise too_large(f"its work, with {states:,} states in each of {steps_left:,} steps")

    def _choices(self, template: Batch, states: States) -> Iterator[tuple[States, Table, Bools]]:
        """Some states at a time: with their new memory, the laws of their open slots, and which of them go on."""
        size = ROOM // 8 // template.canvas.size // self.denoiser.vocab_size
        for part, (split, _, turn, step) in in_parts(states, size, partial(self._chosen, template)):
            assert isinstance(turn, UniformTurn)
            # A decoder's random choices split each state into several.
            self._check_work(template, len(states.mass) * len(split.mass) // len(part.mass))
            chances = np.delete(turn.next_chances(step)[:, template.open[0]], MASK, axis=2)
            yield replace(split, memory=memory_of(turn)), chances, turn.going(step)


def _for_each_memory(states: States, chances: Table, canvases: Canvases) -> Iterator[States]:
    """The states that follow those with one memory."""
    groups: dict[bytes, list[int]] = defaultdict(list)
    for row, key in enumerate(states.memory_keys()):
        groups[key.tobytes()].append(row)
    for rows in groups.values():
        mass = _next_law(states.mass[rows], chances[rows])
        reached = np.flatnonzero(mass)
        yield States(canvases[reached], mass[reached], take_rows(states.memory, np.full(len(reached), rows[0])))


def _next_law(mass: Floats, chances: Table) -> Floats:
    """The mass of each canvas, where each row of `chances` spreads its own over independent slots."""
    rows, slots, ids = chances.shape
    kept, mass = merge(np.ascontiguousarray(chances.reshape(rows, slots * ids)).view(np.int64), mass)
    law, half = np.zeros((ids ** (slots // 2), ids ** (slots - slots // 2))), slots // 2
    for part in _pieces(len(kept), ROOM // 8 // law.shape[1]):
        some = chances[kept[part]]
        law += (mass[part, None] * _joint(some[:, :half])).T @ _joint(some[:, half:])
    return law.ravel()


def _pieces(count: int, size: int) -> list[Ints]:
    return np.array_split(np.arange(count), count // max(1, size) + 1)


def _joint(chances: Table) -> Floats:
    """For each row, the law of its slots together."""
    joint = np.ones((len(chances), 1))
    for slot in range(chances.shape[1]):
        joint = (joint[:, :, None] * chances[:, slot, None]).reshape(len(chances), joint.shape[1] * chances.shape[2])
    return joint
