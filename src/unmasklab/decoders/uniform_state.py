"""Decoders for uniform-state diffusion, which starts from random tokens and may change any slot at any step."""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from unmasklab.core.arrays import Canvases, Table, settle
from unmasklab.core.limits import MAX_STEPS
from unmasklab.core.predictions import ArrayPrediction, Prediction
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.core.view import Step, View
from unmasklab.decoders.adaptive import entropy_bounded

GEMMA_STEPS = 48


class UniformStateDecoder(Decoder):
    """The base of decoders for the process "uniform". A subclass needs `step`, and runs on a budget of `steps`.

    Every slot of `View.open` holds a token, and has a row in `View.prediction`. In its `Step`, the slots of `reveal`
    are drawn anew, those of `remask` get fresh noise, and the others stay. The oracle gets the time only from a decoder
    that sets `View.t`.
    """

    made_for: ClassVar[str] = "uniform"
    takes_steps: ClassVar[bool] = True
    takes_back: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_whole_canvas(self) -> Self:
        if self.block is not None:
            raise ValueError("the process uniform denoises the whole canvas at once; leave `block` out")
        if not self.takes_back or self.stops_at_end:
            raise ValueError("any slot may change in the process uniform; leave `takes_back` and `stops_at_end` alone")
        return self


class Ancestral(UniformStateDecoder):
    """Undoes the noise in equal steps of time, as UDLM and Duo do. Spec: `ancestral`.

    In each slot the sampler draws a clean token, and the slot goes back in time as if that token were the true one.
    """

    def step(self, view: View) -> Step:
        t, s = _time_before(view.step, view), _time_before(view.step + 1, view)
        view.t = np.full(len(view.open), t)
        clean = _law(view.prediction, view.sampler)
        noise = 1 / (clean.shape[2] - 1)
        is_old = view.canvas[:, :, None] == np.arange(clean.shape[2])
        # Bayes' rule, summed over the clean token: P(new | clean) · P(old | new) / P(old | clean).
        old_from_clean = (1 - t) * is_old + t * noise
        weights = clean / old_from_clean
        new_from_clean = (1 - s) * weights + s * noise * weights.sum(axis=2, keepdims=True)
        kept = (1 - t) / (1 - s)
        old_from_new = kept * is_old + (1 - kept) * noise
        return Step(reveal=view.open, chances=new_from_clean * old_from_new)


class Renoise(UniformStateDecoder):
    """DiffusionGemma's sampler: it keeps the draws that `eb` would reveal, and noises all others. Spec: `renoise`.

    It stops once the likeliest tokens repeat and are sure, or after `steps`, which are 48 by default, and returns the
    likeliest tokens. From `diffusion_gemma` in transformers. That model also sees its own last prediction, which the
    oracle does not.

    Attributes
    ----------
    gamma
        The entropy bound, in nats. Entropies are those of the rows after temperature.
    hot, cold
        The temperature starts at `hot`, and falls by (hot − cold) / steps a step. It multiplies the sampler's.
    sure
        The mean entropy of the open slots, in nats, below which it may stop.
    timed
        Tell the oracle the share of the steps that is left, as its time. DiffusionGemma gets no time.
    """

    gamma: float = Field(default=0.1, ge=0)
    hot: float = Field(default=0.8, gt=0)
    cold: float = Field(default=0.4, gt=0)
    sure: float = Field(default=0.005, ge=0)
    timed: bool = False
    steps: int | None = Field(default=GEMMA_STEPS, ge=1, le=MAX_STEPS)

    @field_validator("steps")
    @classmethod
    def _gemmas_steps_by_default(cls, steps: int | None) -> int:
        return steps or GEMMA_STEPS

    def start(self, view: View) -> Canvases:
        """The likeliest tokens of the step before. At first there are none."""
        return np.full(view.open.shape, -1)

    def step(self, view: View) -> Step:
        left = _time_before(view.step, view)
        if self.timed:
            view.t = np.full(len(view.open), left)
        temperature = view.sampler.temperature * (self.cold + (self.hot - self.cold) * left)
        tempered = view.sampler.model_copy(update={"name": "categorical", "temperature": temperature})
        rows = _law(view.prediction, tempered)
        entropy = np.where(view.open, ArrayPrediction(rows, view.mask_id).entropy(), 0)
        likeliest = settle(view.prediction.probabilities()).argmax(axis=2)

        is_sure = entropy.sum(axis=1) / view.masked_at_start < self.sure
        repeats = (likeliest == view.state).all(axis=1)
        stops = (repeats & is_sure) | (view.step == view.steps)
        view.state = likeliest
        takes_likeliest = stops[:, None] | (view.sampler.name == "greedy")
        kept = entropy_bounded(view, entropy, self.gamma) | stops[:, None]
        tokens = np.where(takes_likeliest, likeliest, view.mask_id)
        return Step(reveal=kept, remask=~kept, tokens=tokens, chances=rows, more=~stops)


def _time_before(step: int, view: View) -> float:
    assert view.steps is not None
    return (view.steps - step + 1) / view.steps


def _law(prediction: Prediction, sampler: Sampler) -> Table:
    table = prediction.probabilities()
    return token_law(table.reshape(-1, table.shape[2]), sampler).reshape(table.shape)
