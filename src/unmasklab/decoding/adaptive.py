"""Decoders without a step budget: they take as many passes as the canvas needs."""

import numpy as np
from pydantic import Field

from unmasklab.arrays import settle
from unmasklab.protocols import Decoder, Step, View


class Autoregressive(Decoder):
    """The leftmost masked slot."""

    def step(self, view: View) -> Step:
        reveal = np.zeros_like(view.masked)
        reveal[np.arange(len(reveal)), view.masked.argmax(axis=1)] = True
        return Step(reveal=reveal)


class EntropyBounded(Decoder):
    """By rising entropy, the longest run of slots with ΣH − max H ≤ `gamma` nats."""

    gamma: float = Field(ge=0)

    def step(self, view: View) -> Step:
        entropy = view.prediction.entropy()
        order = view.order(-entropy)
        rising = np.take_along_axis(np.where(view.masked, entropy, 0), order, axis=1)
        # The largest of a rising run is its last, so the bound is on the sum of those before it.
        within = settle(rising.cumsum(axis=1) - rising) <= self.gamma
        return Step(reveal=view.first(order, within.sum(axis=1)))
