"""Decoders without a step budget: they take as many passes as the canvas needs."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import SlotFlags, SlotFloats, in_order, settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.noise_level import Gamma, noise_level
from unmasklab.decoders.top_k import drawn_confidence, open_prediction, top_confidence


class Autoregressive(Decoder):
    """The leftmost masked slot, one a pass. Spec: `ar`.

    It is exact under the oracle. On a pretrained model it stops at an end token.
    """

    stops_at_end: ClassVar[bool] = True

    def step(self, view: View) -> Step:
        reveal = np.zeros_like(view.masked)
        reveal[np.arange(len(reveal)), view.masked.argmax(axis=1)] = True
        return Step(reveal=reveal)


class EntropyBounded(Decoder):
    """The entropy-bounded decoder: by rising entropy, the longest run of slots with ΣH − max H ≤ γ. Spec: `eb`.

    Attributes
    ----------
    gamma
        The bound γ, in nats. The sampling error of a pass is at most that.
    """

    gamma: float = Field(ge=0)

    def step(self, view: View) -> Step:
        return Step(reveal=entropy_bounded(view, open_prediction(view).entropy(), self.gamma))


def entropy_bounded(view: View, entropy: SlotFloats, gamma: float) -> SlotFlags:
    order = view.order(-entropy)
    rising = in_order(np.where(view.masked, entropy, 0), order)
    # The largest of a rising run is its last, so the bound is on the sum of those before it.
    within = settle(rising.cumsum(axis=1) - rising) <= gamma
    return view.first(order, within.sum(axis=1))


class Threshold(Decoder):
    """Every slot that is confident enough, or else the best one. Spec: `threshold`.

    Under greedy sampling this is `FastDllm`.

    Attributes
    ----------
    theta
        The probability that a slot's likeliest token must reach.
    """

    theta: float = Field(default=0.9, ge=0, le=1)

    def step(self, view: View) -> Step:
        confidence = top_confidence(view)
        return Step(reveal=(settle(confidence) >= self.theta) | view.best(confidence))


class Factor(Decoder):
    """By falling confidence c, the most slots n with (n + 1)(1 − c₍ₙ₎) ≤ f, and at least one. Spec: `factor`.

    From Fast-dLLM (`get_transfer_index_dynamic` in github.com/NVlabs/Fast-dLLM). c is the drawn token's probability.
    Where this rule leaves a single slot masked, the authors' code reveals that one too.

    Attributes
    ----------
    f
        The factor. A larger one reveals more at a time.
    """

    synonyms: ClassVar[dict[str, str]] = {"factor": "f"}

    f: float = Field(default=1.0, ge=0)

    def looks_at_draws(self) -> bool:
        return self._steps_like(Factor)

    def step(self, view: View) -> Step:
        confidence = drawn_confidence(view)
        order = view.order(confidence)
        doubt = 1 - in_order(np.where(view.masked, confidence, -np.inf), order)
        within = settle((np.arange(order.shape[1]) + 2) * doubt) <= self.f
        return Step(reveal=view.first(order, within.sum(axis=1).clip(min=1)))


class Bisect(Decoder):
    """The slot of highest entropy, and beside it those of lowest entropy while their sum is ≤ γ. Spec: `bisect`.

    Any one slot can be revealed at no error, so that place goes to the one that settles the most.

    Attributes
    ----------
    gamma
        The bound γ, in nats. At 0 it is exact, but takes one slot a pass from a denoiser that is never quite sure.
        `auto` instead adds every slot whose entropy looks like the denoiser's noise; under the oracle it is 0.
    """

    gamma: Gamma = 0.0

    def step(self, view: View) -> Step:
        entropy = open_prediction(view).entropy()
        probe = view.best(entropy)
        if self.gamma == "auto":
            return Step(reveal=probe | (settle(entropy) <= noise_level(view, entropy)))
        entropy = np.where(view.masked & ~probe, entropy, np.inf)
        order = view.order(-entropy)
        within = settle(in_order(entropy, order).cumsum(axis=1)) <= self.gamma
        return Step(reveal=probe | view.first(order, within.sum(axis=1)))
