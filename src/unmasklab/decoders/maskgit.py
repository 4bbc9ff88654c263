"""MaskGIT's rule."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import drawn_confidence


class MaskGit(Decoder):
    """Top-k by the drawn token's log probability plus fading Gumbel noise, on a cosine schedule. Spec: `maskgit`.

    After step i of T, a share cos(πi / 2T) of the slots is still masked, but each step reveals at least one. From
    `parallel_decode.py` in github.com/google-research/maskgit. That keeps one slot masked until step T; here the
    sample ends as soon as its turn comes, which gives the same output in fewer passes.

    Attributes
    ----------
    steps
        The most passes, T.
    noise
        The noise at step i is this times 1 − i / T. The authors call it the choice temperature.
    """

    takes_steps: ClassVar[bool] = True
    synonyms: ClassVar[dict[str, str]] = {"choice_temperature": "noise"}

    noise: float = Field(default=4.5, ge=0)

    def looks_at_draws(self) -> bool:
        return self._steps_like(MaskGit)

    def step(self, view: View) -> Step:
        assert view.steps is not None
        if view.step == view.steps:
            return Step(reveal=view.masked)
        done = view.step / view.steps
        to_stay = np.floor(settle(view.masked_at_start * np.cos(np.pi / 2 * done))).astype(np.int64)
        count = (view.masked.sum(axis=1) - to_stay.clip(min=1)).clip(min=1)
        confidence = drawn_confidence(view)
        if self.noise == 0:
            return Step(reveal=view.best(confidence, count))
        log_weights = np.log(confidence.clip(min=1e-300)) / (self.noise * (1 - done))
        return Step(reveal=view.random_subset(count, log_weights))
