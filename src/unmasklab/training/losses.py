"""Each loss as what a network is shown, and a weight for each slot's −ln Q."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.decoders.schedules import Schedule
from unmasklab.targets.vocabulary import EOS, MASK


class TrainingBatch(NamedTuple):
    target: Ints
    canvas: Ints
    t: Floats
    #: A string's loss, in nats, is the sum over its slots of weight · −ln Q[slot, target].
    weights: Floats


@dataclass(frozen=True, kw_only=True)
class Loss:
    name: str
    schedule: Schedule
    steps: int
    eos_weight: float = 1.0
    smallest_t: float = 0.0

    def batch(self, target: Ints, rng: np.random.Generator) -> TrainingBatch:
        rows, slots = target.shape
        slot = np.arange(slots)
        weights = np.where(target == EOS, self.eos_weight, 1.0) * (slot > 0)
        if self.name == "cross_entropy":
            return TrainingBatch(target, target, np.zeros(rows), weights)
        stratified = (np.arange(1, rows + 1)[:, None] - rng.random((rows, 1))) / rows
        if self.name == "eq8":
            t = self.smallest_t + (1 - self.smallest_t) * stratified
        else:
            t = np.ceil(stratified * self.steps) / self.steps
        probability = self.schedule.masked_probability(t, slot, slots)
        masked = (rng.random(target.shape) < probability) & (slot > 0)
        if self.name == "eq8":
            change = self.schedule.masking_speed(t, slot, slots)
        else:
            change = self.steps * (probability - self.schedule.masked_probability(t - 1 / self.steps, slot, slots))
        rate = np.divide(change, probability, out=np.zeros(target.shape), where=masked)
        return TrainingBatch(target, np.where(masked, MASK, target), t[:, 0], weights * rate)
