"""The law of a uniform-state decoder, on a table of all canvases.

Any canvas can follow any other, so a step has as many outcomes as the table has entries, for each of its entries. But
the slots of the next canvas are independent, so its law is that of the left half times that of the right half, and the
sum over all canvases is one matrix product. A decoder with a state has a table for each value of that state.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unmasklab.core.arrays import Bools, Canvas, Canvases, Floats, Ints, Table
from unmasklab.core.limits import MAX_LAW_STATES, MAX_LAW_WORK
from unmasklab.decoding.stages import stages
from unmasklab.decoding.state import Batch
from unmasklab.decoding.uniform_turn import UniformTurn
from unmasklab.metrics.law.outcomes import ROOM, TooMany, merge
from unmasklab.metrics.law.walk import States, Walk, memory_of, too_large
from unmasklab.targets.vocabulary import MASK

# Work is counted in terms of matrix products. One entry of a decoder's table costs about as much as this many.
TERMS_AN_ENTRY = 1_000


@dataclass
class UniformWalk(Walk):
    work: int = 0

    def outputs(self, start: Canvas) -> tuple[Canvases, Floats]:
        canvases = self._every_canvas(start)
        states = States(canvases, np.full(len(canvases), 1 / len(canvases)), {})
        finished = states.mass
        for stage in stages(self.denoiser, self.decoder, start[None]):
            template = Batch.of(stage, start[None], start[None] != MASK, np.zeros(1, int), MASK)
            finished = self._to_the_end(template, states)
        valid = self._alive(canvases) & (finished > 0)
        return canvases[valid], finished[valid]

    def _every_canvas(self, start: Canvas) -> Canvases:
        """In the order of the table, in which the last open slot changes fastest."""
        ids, slots = np.delete(np.arange(self.denoiser.vocab_size), MASK), np.flatnonzero(start == MASK)
        if len(ids) ** len(slots) > MAX_LAW_STATES:
            raise too_large(f"{MAX_LAW_STATES:,} states, with {len(ids)} tokens in each of {len(slots)} noisy slots")
        canvases = np.tile(start, (len(ids) ** len(slots), 1))
        digits = np.arange(len(canvases))[:, None] // len(ids) ** np.arange(len(slots))[::-1] % len(ids)
        canvases[:, slots] = ids[digits]
        return canvases

    def _to_the_end(self, template: Batch, states: States) -> Floats:
        """From a state for each canvas, the probability that each canvas is the output."""
        canvases, finished = states.canvas, np.zeros(len(states.mass))
        while len(states.mass):
            self._charge(template, len(states.mass), len(canvases))
            following = states.take(np.arange(0))
            for after, chances, going in self._choices(template, states):
                finished += _next_law(after.mass[~going], chances[~going])
                parts = _by_memory(after.take(np.flatnonzero(going)), chances[going], canvases)
                for part in parts:
                    following = self._merged([following, part]) if len(following.mass) else part
            states, template = following, replace(template, number=template.number + 1)
            if self.progress:
                self.progress(1)
        return finished

    def _charge(self, template: Batch, states: int, canvases: int) -> None:
        """Refuse as soon as the steps that are left would pass the limit."""
        work = states * (canvases + TERMS_AN_ENTRY * template.canvas.size * self.denoiser.vocab_size)
        if self.work + work * max(1, (template.steps or 0) - template.number + 1) > MAX_LAW_WORK:
            raise too_large(f"its work, with {states:,} states a step")
        self.states, self.work = self.states + states, self.work + work

    def _choices(self, template: Batch, states: States) -> Iterator[tuple[States, Table, Bools]]:
        """Some states at a time: with their new memory, the laws of their open slots, and which of them go on."""
        top, size = 0, max(1, ROOM // 8 // template.canvas.size // self.denoiser.vocab_size)
        while top < len(states.mass):
            part = states.take(np.arange(top, min(top + size, len(states.mass))))
            try:
                split, _, turn, step = self._chosen(template, part)
            except TooMany:
                if len(part.mass) == 1:
                    raise too_large(f"{ROOM // template.canvas.size:,} outcomes of one state") from None
                size = -(-len(part.mass) // 4)
                continue
            top += size
            assert isinstance(turn, UniformTurn)
            if len(split.mass) > len(part.mass):
                self._charge_split(template, len(split.mass) * len(states.mass) // len(part.mass))
            chances = np.delete(turn.next_chances(step)[:, template.open[0]], MASK, axis=2)
            yield replace(split, memory=memory_of(turn)), chances, turn.going(step)

    def _charge_split(self, template: Batch, outcomes: int) -> None:
        entries = template.canvas.size * self.denoiser.vocab_size
        if outcomes * TERMS_AN_ENTRY * entries * (template.steps or 1) > MAX_LAW_WORK:
            raise too_large(f"its work, with {outcomes:,} outcomes of the decoder's random choices a step")


def _by_memory(states: States, chances: Table, canvases: Canvases) -> Iterator[States]:
    """The states that follow, in parts that are about as large as the limit allows."""
    keys, parts = states.memory_keys(), []
    kept, _ = merge(keys, states.mass)
    for number, first in enumerate(kept, 1):
        alike = (keys == keys[first]).all(axis=1)
        mass = _next_law(states.mass[alike], chances[alike])
        reached = np.flatnonzero(mass)
        parts.append((np.full(len(reached), first), reached, mass[reached]))
        if number == len(kept) or sum(len(part[0]) for part in parts) > MAX_LAW_STATES:
            sources, reached, mass = map(np.concatenate, zip(*parts, strict=True))
            yield States(canvases[reached], mass, states.take(sources).memory)
            parts = []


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
