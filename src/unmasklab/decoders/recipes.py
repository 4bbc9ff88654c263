"""The loops that families of models were published with, as their authors' code has them."""

from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, model_validator

from unmasklab.core.arrays import Canvases, Floats, RowInts, settle
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.settings import one_of
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import drawn_confidence, open_prediction


class Dream(Decoder):
    """Dream's `diffusion_generate`, from github.com/DreamLM/Dream. Spec: `dream`.

    Time falls evenly from 1 to `eps`. From t to s it reveals ⌊m (1 − s/t)⌋ of the m masked slots, and all in the last
    step. One that reveals nothing costs no pass. Slots are scored after temperature, top-k and top-p; a greedy sampler
    has no temperature.

    Attributes
    ----------
    alg
        The best slots are those of lowest `entropy`, of the likeliest drawn token (`maskgit_plus`), or of the widest
        gap between the two likeliest tokens (`topk_margin`). `origin` reveals each with probability 1 − s/t.
    alg_temp
        Above 0, slots are drawn by a softmax of their scores over this.
    eps
        The last time.
    """

    takes_steps: ClassVar[bool] = True

    alg: Annotated[str, one_of("alg", "entropy", "maskgit_plus", "topk_margin", "origin")] = "entropy"
    alg_temp: float = Field(default=0.0, ge=0)
    eps: float = Field(default=0.001, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_alg(self) -> Self:
        if self.alg == "origin" and self.alg_temp:
            raise ValueError("the alg origin does not use `alg_temp`; leave it out")
        return self

    def looks_at_draws(self) -> bool:
        return self.alg == "maskgit_plus" and self._steps_like(Dream, "_scores")

    def start(self, view: View) -> RowInts:
        """Each row's last step."""
        return np.zeros(len(view.masked), np.int64)

    def step(self, view: View) -> Step:
        assert view.steps is not None
        if self.alg == "origin":
            return Step(reveal=view.coins(view.masked * self._share(view.step, view.steps)))
        view.state, count = self._next_reveal(view)
        scores = self._scores(view)
        if not self.alg_temp:
            return Step(reveal=view.best(scores, count), number=view.state)
        # From the worst slot up, so that no weight vanishes at a tiny temperature.
        above_worst = scores - np.where(view.masked, scores, np.inf).min(axis=1, keepdims=True)
        return Step(reveal=view.random_subset(count, above_worst / max(self.alg_temp, 1e-12)), number=view.state)

    def _next_reveal(self, view: View) -> tuple[RowInts, RowInts]:
        """Each row's next step that reveals something, and how many slots."""
        assert view.steps is not None
        number, left = view.state + 1, view.masked.sum(axis=1).astype(np.float32)
        while not (count := (left * self._share(number, view.steps)).astype(np.int64)).all():
            number += count == 0
        return number, count

    def _share(self, step: ArrayLike, steps: int) -> NDArray[np.float32]:
        """1 − s/t. A count can turn on its last digit, so it is rounded as in `torch.linspace`, in float32."""
        last, done = np.float32(self.eps), np.array([np.subtract(step, 1), step])
        stride = float((1 - last) / np.float32(steps))
        times = np.where(done < (steps + 1) // 2, 1 - stride * done, float(last) + stride * (steps - done))
        t, s = times.astype(np.float32)
        return np.where(done[1] < steps, 1 - s / t, np.float32(1))

    def _scores(self, view: View) -> Floats:
        rows = _as_sampled(view)
        if self.alg == "entropy":
            return -rows.entropy()
        if self.alg == "maskgit_plus":
            return np.exp(rows.log_prob(view.drawn))
        top = rows.top_probabilities(2)
        return top[:, :, 0] - top[:, :, 1]


class FastDllm(Decoder):
    """Every slot whose drawn token is likely enough, or else the best one. Spec: `fastdllm`.

    From `get_transfer_index` in github.com/NVlabs/Fast-dLLM. It keeps the likely ones among its draws, so when
    sampling it is further from the target than `Threshold`, which decides before it draws.

    Attributes
    ----------
    theta
        The untempered probability that the drawn token must reach.
    """

    synonyms: ClassVar[dict[str, str]] = {"threshold": "theta"}

    theta: float = Field(default=0.9, ge=0, le=1)

    def looks_at_draws(self) -> bool:
        return self._steps_like(FastDllm)

    def step(self, view: View) -> Step:
        confidence = drawn_confidence(view)
        return Step(reveal=(settle(confidence) >= self.theta) | view.best(confidence))


class Llada2(Decoder):
    """LLaDA2's `generate`: every slot whose drawn token is likely enough, and at least the best few. Spec: `llada2`.

    A block-causal model is decoded in its own blocks, which count from the prompt's first slot.

    Attributes
    ----------
    theta
        The probability that the drawn token must exceed, after temperature, top-k and top-p. Greedy has none of those.
    at_least
        The fewest slots a step: the authors' `block_length` over their `steps`.
    """

    synonyms: ClassVar[dict[str, str]] = {"threshold": "theta"}

    theta: float = Field(default=0.95, ge=0, le=1)
    at_least: int = Field(default=1, ge=1, lt=2**31)

    def check(self, denoiser: Denoiser, canvas: Canvases) -> None:
        if self.block is not None and denoiser.attention_blocks_of(canvas) is not None:
            raise InputError(
                "llada2 decodes this model in the blocks that it attends by; leave `block` out, "
                "and for another size load the model with attention_block (--attention-block)"
            )

    def looks_at_draws(self) -> bool:
        return self._steps_like(Llada2)

    def step(self, view: View) -> Step:
        rows = view.prediction if view.sampler.name == "greedy" else _as_sampled(view)
        confidence = np.exp(rows.log_prob(view.drawn))
        return Step(reveal=(settle(confidence) > self.theta) | view.best(confidence, self.at_least))


def _as_sampled(view: View) -> Prediction:
    sampler = view.sampler.model_copy(update={"temperature": 1.0}) if view.sampler.name == "greedy" else view.sampler
    return open_prediction(view).sharpened(sampler)
