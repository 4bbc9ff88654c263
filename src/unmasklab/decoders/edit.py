"""LLaDA2.1's editing: revealed tokens may be overwritten."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import Ints, settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import Sampler
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import drawn_confidence


class Edit(Decoder):
    """Reveals confident slots, and overwrites a token where the denoiser is confident of another. Spec: `edit`.

    It needs a denoiser whose rows at revealed slots mean something, such as `oracle:slip=…`: the exact oracle
    believes every token that it sees. From `LLaDA21Sampler` in github.com/ZHZisZZ/dllm. That overwrites only if it
    happens to draw the other token, and scores after temperature; under greedy sampling the two are the same.

    Attributes
    ----------
    theta
        The probability that a drawn token must exceed. If none does, the best one is revealed.
    overwrite
        The probability that another token must exceed to replace a revealed one.
    post_steps
        The most passes over a full canvas. They end with the first that changes nothing.
    """

    takes_back: ClassVar[bool] = True
    synonyms: ClassVar[dict[str, str]] = {"threshold": "theta", "editing_threshold": "overwrite"}

    theta: float = Field(default=0.95, ge=0, le=1)
    overwrite: float = Field(default=0.9, ge=0, le=1)
    post_steps: int = Field(default=16, ge=0, le=64)

    def start(self, view: View) -> Ints:
        """The passes over a full canvas so far."""
        return np.zeros(len(view.masked), np.int64)

    def step(self, view: View) -> Step:
        confidence, tokens = drawn_confidence(view), view.drawn.copy()
        reveal = view.masked & (settle(confidence) > self.theta) | view.best(confidence)

        written, rows = view.open & ~view.masked, view.prediction.at_revealed()
        doubted = written & (settle(rows.top_probabilities()[:, :, 0]) > self.overwrite)
        likeliest, _ = rows.best_by_noise(doubted, Sampler(name="greedy"), np.zeros(doubted.shape, np.int64))
        tokens[doubted] = likeliest[:, 0]
        changed = doubted & (tokens != view.canvas)

        full = ~view.masked.any(axis=1)
        view.state[:] += full
        more = (~full | changed.any(axis=1)) & (view.state < self.post_steps)
        return Step(reveal=reveal | changed, tokens=tokens, more=more)
