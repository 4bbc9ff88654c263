"""KL-adaptive stability sampling."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import drawn_confidence


class Klass(Decoder):
    """Every slot that is confident and whose row has stopped moving, or else the top k. Spec: `klass`.

    From `stable_confident_decode` in github.com/shkim0116/KLASS. That can end with slots still masked, which here
    join the last step, and it carries its history from block to block, which here starts anew.

    Attributes
    ----------
    steps
        The most passes. Where no slot is ready, a step reveals its equal share, by confidence.
    theta
        The probability that the drawn token must exceed.
    kl
        A row has not moved if its KL divergence from the one a step earlier is below this, in nats.
    history
        For how many steps running it must not have moved.
    """

    takes_steps: ClassVar[bool] = True

    theta: float = Field(default=0.9, ge=0, le=1)
    kl: float = Field(default=0.01, ge=0)
    history: int = Field(default=2, ge=1)

    def looks_at_draws(self) -> bool:
        return self._steps_like(Klass)

    def start(self, view: View) -> dict[str, Any]:
        return {"earlier": view.prediction, "calm_steps": np.zeros(view.masked.shape, np.int64)}

    def step(self, view: View) -> Step:
        if view.step == view.steps:
            return Step(reveal=view.masked)
        state = view.state
        if view.step > 1:
            calm = view.masked & (settle(view.prediction.kl_from(state["earlier"])) < self.kl)
            state["calm_steps"] = np.where(calm, (state["calm_steps"] + 1).clip(max=self.history), 0)
            state["earlier"] = view.prediction
        confidence = drawn_confidence(view)
        ready = (state["calm_steps"] == self.history) & (settle(confidence) > self.theta)
        return Step(reveal=ready | view.best(confidence, np.where(ready.any(axis=1), 0, view.quota)))
