"""Decoders that reveal each slot at a random time, whatever the denoiser says."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field

from unmasklab.core.arrays import Canvases, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.matrices import take_least
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.view import Step, View
from unmasklab.decoders.stand_ins import Stepwise
from unmasklab.decoding.stages import stages

NEVER = np.iinfo(np.int32).max
#: So much of a fault in p is put down to rounding.
ROUNDING = 1e-9
#: Half the stretch of time over which the derivative is taken.
NEARBY = 1e-6
#: The inverse is sought among this many equal steps, which is as fine as a float near 1 can be.
FINEST_STEPS = 2**52
#: p is checked at up to this many equal steps, and at fewer where that would take more values than this.
CHECKED_STEPS, CHECKED_VALUES = 2**10, 2**22


class Schedule(Decoder):
    """A noise schedule: a decoder, and the noise of training. A subclass needs only `masked_probability`.

    In the step from t to s, a masked slot i is revealed with probability 1 − pᵢ(s)/pᵢ(t). Slots that are still masked
    at t = 0 get one more pass. A subclass's annotated fields are its options.
    """

    takes_steps: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Any method or constant of a subclass may change p, so a closed form holds only for the class that states it.
        for name in {"masking_speed", "time_at"} - vars(cls).keys():
            setattr(cls, name, getattr(Schedule, name))

    @abstractmethod
    def masked_probability(self, t: Any, slot: Any, slots: Any) -> ArrayLike:
        """pᵢ(t): the chance that a slot is masked at time t. It lies in [0, 1], and never falls as t grows.

        The arguments are arrays. `t` runs from 0 (clean) to 1 (noise), and `slot` from 0 to `slots` − 1.
        """

    def probability_at(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """`masked_probability`, in the shape of all its arguments. Refuses a value that is no probability."""
        if self._is_built_in():
            return np.asarray(self.masked_probability(t, slot, slots))
        t, slot, slots = (np.array(part) for part in np.broadcast_arrays(np.asarray(t, float), slot, slots))
        with np.errstate(all="ignore"):
            given = np.asarray(self.masked_probability(t.copy(), slot.copy(), slots.copy()))
        if given.dtype.kind not in "biuf" or given.shape not in ((), t.shape):
            raise InputError(
                f"{type(self).__name__}.masked_probability must return real numbers in the shape of its arguments, "
                f"{t.shape}, not {given.dtype} in the shape {given.shape}"
            )
        values = np.broadcast_to(given, t.shape).astype(float)
        if (outside := ~(np.abs(values - 0.5) <= 0.5 + ROUNDING)).any():
            raise InputError(
                f"{type(self).__name__}.masked_probability is {values[outside][0]:.10g} at t = {t[outside][0]:g}, "
                f"slot {slot[outside][0]} of {slots[outside][0]}, but a probability lies in [0, 1]"
            )
        return values.clip(0, 1)

    def masking_speed(self, t: ArrayLike, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """pᵢ′(t)."""
        earlier, later = np.maximum(np.subtract(t, NEARBY), 0), np.minimum(np.add(t, NEARBY), 1)
        rise = self.probability_at(later, slot, slots) - self.probability_at(earlier, slot, slots)
        return np.maximum(rise, 0) / (later - earlier)

    def time_at(self, probability: Floats, slot: ArrayLike, slots: ArrayLike) -> Floats:
        """The inverse: the last t at which pᵢ(t) is at most `probability`. Negative where the slot outlasts t = 0."""
        return 1 - self._first_step_down_to(probability, slot, slots, FINEST_STEPS) / FINEST_STEPS

    def _first_step_down_to(self, level: Floats, slot: ArrayLike, slots: ArrayLike, steps: int) -> Ints:
        """By bisection, the first of 0, 1, … `steps` at whose end p is at most `level`; or else `steps` + 1."""
        above = np.full(np.broadcast(level, slot, slots).shape, -1)
        for stride in 2 ** np.arange((steps + 1).bit_length())[::-1]:
            tried = np.minimum(above + stride, steps)
            above = np.where(self.probability_at(1 - tried / steps, slot, slots) > level, tried, above)
        return above + 1

    def check(self, denoiser: Denoiser, canvas: Canvases) -> None:
        if self._is_built_in():
            return
        # `stages` would call this check again.
        alike = stages(denoiser, Uniform(steps=self.steps, block=self.block), canvas)
        spans = {(int(slots), stage.steps or 1) for stage in alike for slots in np.unique(np.diff(stage.span))}
        for slots, steps in sorted(spans):
            self.check_rises(slots, steps, CHECKED_VALUES // len(spans))

    def check_rises(self, slots: int, steps: int = 1, values: int = CHECKED_VALUES) -> None:
        """Refuse a p that leaves [0, 1] or falls, at the ends of `steps` or on a grid of about so many `values`."""
        grid = int(np.clip(values // slots, 16, CHECKED_STEPS))
        times = np.union1d(np.arange(grid + 1) / grid, 1 - np.arange(steps + 1) / steps)
        for slot in np.array_split(np.arange(slots), min(slots, 1 + slots * len(times) // CHECKED_VALUES)):
            table = self.probability_at(times[:, None], slot, slots)
            if len(falls := np.argwhere(table < np.maximum.accumulate(table) - ROUNDING)):
                late, column = falls[0]
                early = table[:late, column].argmax()
                raise InputError(
                    f"{type(self).__name__}.masked_probability falls as t grows, at slot {slot[column]} of {slots}: "
                    f"from {table[early, column]:.10g} at t = {times[early]:g} to {table[late, column]:.10g} at "
                    f"t = {times[late]:g}. It is the chance of being masked, and t = 1 is where decoding starts"
                )

    def last_step(self, steps: int) -> int:
        return steps + 1

    def chance_at(self, step: int, steps: int, span: ArrayLike, slots: int) -> Floats:
        """Each slot's chance to be revealed at `step`, if it is still masked. `span` is one row of `View.span`."""
        if step >= self.last_step(steps):
            return np.ones(slots)
        slot, size = _places(np.asarray(span), slots)
        before, after = (self.probability_at(1 - done / steps, slot, size) for done in (step - 1, step))
        return 1 - np.divide(after, before, out=np.zeros(slots), where=before > 0).clip(max=1)

    def start(self, view: View) -> NDArray[np.int32]:
        """Each slot's step.

        The steps' ratios telescope: a slot outlasts time t with probability pᵢ(t)/pᵢ(1). So one draw fixes its step
        up front, and each row can skip the steps in which it reveals nothing.
        """
        assert view.steps is not None
        span = view.span[:1] if (view.span == view.span[0]).all() else view.span
        slot, slots = _places(span, view.masked.shape[1])
        level = view.uniform() * self.probability_at(1.0, slot, slots)
        if self._is_built_in():
            due = np.ceil((1 - self.time_at(level, slot, slots)) * view.steps)
        else:
            # This reads p at just the times that `law` does, so the two agree even where p jumps or stands still.
            due = self._first_step_down_to(level, slot, slots, view.steps)
        return np.where(view.masked, due.clip(1, self.last_step(view.steps)), NEVER).astype(np.int32)

    def step(self, view: View) -> Step:
        reveal, number = take_least(view.state, NEVER)
        return Step(reveal=reveal, number=number, t=1 - (number - 1) / view.steps)

    def follows_p_alone(self) -> bool:
        """Whether a subclass has left alone how a schedule steps."""
        return self._steps_like(Schedule, "chance_at")

    def stand_in_for_law(self) -> Decoder:
        return Stepwise.of(self, chance_at=self.chance_at) if self.follows_p_alone() else self.serial()

    def _is_built_in(self) -> bool:
        return type(self) in (Uniform, Gaussian)


def _places(span: Ints, width: int) -> tuple[Ints, Ints]:
    """Each slot's place in its span, and the span's size. p is never asked about a slot outside it."""
    first, size = span[..., :1], span[..., 1:] - span[..., :1]
    return np.minimum(np.maximum(np.arange(width) - first, 0), size - 1), size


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
