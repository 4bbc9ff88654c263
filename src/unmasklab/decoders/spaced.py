"""Confidence, with a penalty for slots near those already picked in the same step."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import top_confidence


class Spaced(Decoder):
    """Picks a step's share of slots one at a time, by the log of the likeliest token's probability.

    Dependence in text is mostly between neighbours. So each pick lowers the score of a slot at distance d by
    `penalty` · `decay`ᵈ⁻¹. With no penalty it is `confidence`.
    """

    takes_steps: ClassVar[bool] = True

    penalty: float = Field(default=0.5, ge=0)
    decay: float = Field(default=0.5, ge=0, le=1)

    def step(self, view: View) -> Step:
        scores = np.log(np.maximum(top_confidence(view), 1e-300))
        picked, slots, quota = np.zeros_like(view.masked), np.arange(view.masked.shape[1]), view.quota
        for turn in range(quota.max()):
            pick = view.best(np.where(picked, -np.inf, scores), turn < quota)
            picked |= pick
            distance = np.abs(slots - pick.argmax(axis=1, keepdims=True))
            scores -= self.penalty * self.decay ** (distance - 1).clip(min=0)
        return Step(reveal=picked)
