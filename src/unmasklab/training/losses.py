"""Each loss as what a network is shown, and a weight for each slot's −ln Q."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.decoders.schedules import Schedule
from unmasklab.targets.vocabulary import EOS, MASK

#: A p that rises by more than 1 / LEVELS within two INSTANTs has a jump.
LEVELS, INSTANT = 128, 1e-12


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

    def check(self, slots: int) -> None:
        """Refuse a schedule under which this loss would leave out some of what a network must learn."""
        if self.name == "cross_entropy":
            return
        slot, name = np.arange(1, slots), type(self.schedule).__name__
        self.schedule.check_rises(slots, self.steps if self.name == "eq9" else 1)
        if np.array_equal(self.schedule.probability_at(0, slot, slots), self.schedule.probability_at(1, slot, slots)):
            raise InputError(f"{name}.masked_probability is the same at t = 0 and t = 1, so the loss would be 0")
        if self.name == "eq9":
            return
        t = self.schedule.time_at(np.arange(0.5, LEVELS)[:, None] / LEVELS, slot, slots).clip(0, 1)
        before, after = (self.schedule.probability_at((t + by).clip(0, 1), slot, slots) for by in (-INSTANT, INSTANT))
        if len(jumps := np.argwhere((after - before > 1 / LEVELS) & (t > max(self.smallest_t, INSTANT)))):
            level, column = jumps[0]
            raise InputError(
                f"{name}.masked_probability jumps at t = {t[level, column]:.6g}, slot {slot[column]} of {slots}, where "
                "it has no derivative for the loss eq8; set training.loss_type to eq9"
            )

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
        probability = self.schedule.probability_at(t, slot, slots)
        masked = (rng.random(target.shape) < probability) & (slot > 0)
        if self.name == "eq8":
            change = self.schedule.masking_speed(t, slot, slots)
        else:
            change = self.steps * (probability - self.schedule.probability_at(t - 1 / self.steps, slot, slots))
        rate = np.divide(change, probability, out=np.zeros(target.shape), where=masked)
        return TrainingBatch(target, np.where(masked, MASK, target), t[:, 0], weights * rate)
