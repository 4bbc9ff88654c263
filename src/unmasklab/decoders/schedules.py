"""Decoders that reveal each slot at a random time, whatever the denoiser says."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from unmasklab.core.arrays import Floats
from unmasklab.core.matrices import take_least
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.stand_ins import Stepwise

NEVER = np.iinfo(np.int32).max


class Schedule(Decoder):
    """In the step from t to s, a masked slot i is revealed with probability 1 − pᵢ(s)/pᵢ(t).

    Those ratios telescope: the slot outlasts time t with probability pᵢ(t)/pᵢ(1). So one draw fixes its step
    up front, and each row can skip the steps in which it reveals nothing.
    """

    takes_steps: ClassVar[bool] = True

    @abstractmethod
    def masked_probability(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """pᵢ(t), for slot i of a span of `slots`."""

    @abstractmethod
    def masking_speed(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """pᵢ′(t)."""

    @abstractmethod
    def time_at(self, probability: Floats, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """The inverse of `masked_probability`. Negative where the slot outlasts t = 0."""

    def last_step(self, steps: int) -> int:
        return steps

    def chance_at(self, step: int, steps: int, span: ArrayLike, slots: int) -> Floats:
        """Each slot's chance to be revealed at `step`, if it is still masked. `span` is one row of `View.span`."""
        if step >= self.last_step(steps):
            return np.ones(slots)
        first, stop = np.asarray(span)
        times = 1 - (step - 1) / steps, 1 - step / steps
        before, after = (self.masked_probability(t, np.arange(slots) - first, stop - first) for t in times)
        return 1 - np.divide(after, before, out=np.zeros(slots), where=before > 0)

    def start(self, view: View) -> NDArray[np.int32]:
        assert view.steps is not None
        span = view.span[:1] if (view.span == view.span[0]).all() else view.span
        slot, slots = np.arange(view.masked.shape[1]) - span[:, :1], span[:, 1:] - span[:, :1]
        level = view.rng.random(view.masked.shape) * self.masked_probability(1.0, slot, slots)
        due = np.ceil((1 - self.time_at(level, slot, slots)) * view.steps).clip(1, self.last_step(view.steps))
        return np.where(view.masked, due, NEVER).astype(np.int32)

    def step(self, view: View) -> Step:
        reveal, number = take_least(view.state, NEVER)
        return Step(reveal=reveal, number=number, t=1 - (number - 1) / view.steps)

    def stand_in_for_law(self) -> Decoder:
        return Stepwise.of(self, chance_at=self.chance_at) if self._steps_like(Schedule, "chance_at") else self.serial()


class Uniform(Schedule):
    """pᵢ(t) = t: every slot is as likely as any other to come next. It needs `steps`."""

    def masked_probability(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        return np.asarray(t) * np.ones(np.shape(slot))

    def masking_speed(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        return self.masked_probability(np.ones(np.shape(t)), slot, slots)

    def time_at(self, probability: Floats, slot: ArrayLike, slots: ArrayLike) -> Floats:
        return probability


class Gaussian(Schedule):
    """A front of width `sigma` that sweeps from left to right.

    It needs `steps`, and is the schedule of "The Sampler's Fault".

    Attributes
    ----------
    sigma
        The front's width, in slots.
    strict
        Some slots are still masked at t = 0. They get one more pass, or with `strict` join the last step.
    """

    sigma: float = Field(gt=0, le=1e9)
    strict: bool = False

    def masked_probability(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        # SciPy is slow to import, and most commands do without it.
        from scipy.special import ndtr

        return ndtr(self._ahead_of_front(t, slot, slots))

    def masking_speed(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        density = np.exp(-(self._ahead_of_front(t, slot, slots) ** 2) / 2) / np.sqrt(2 * np.pi)
        return density * (np.asarray(slots) / self.sigma + 4)

    def time_at(self, probability: Floats, slot: ArrayLike, slots: ArrayLike) -> Floats:
        from scipy.special import ndtri

        front = slot - self.sigma * ndtri(probability)
        return 1 - (front + 2 * self.sigma) / (np.asarray(slots) + 4 * self.sigma)

    def last_step(self, steps: int) -> int:
        return steps if self.strict else steps + 1

    def _ahead_of_front(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """In units of `sigma`."""
        front = (1 - np.asarray(t)) * (np.asarray(slots) + 4 * self.sigma) - 2 * self.sigma
        return (slot - front) / self.sigma
