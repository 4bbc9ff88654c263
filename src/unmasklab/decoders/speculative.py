"""The output of one slot a pass, in fewer rounds: guess the next canvases, and predict them all in one call."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from unmasklab.core.arrays import Canvas, Canvases, Floats, Ints, SlotFlags, SlotInts, settle
from unmasklab.core.limits import MAX_WIDTH
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import one_of
from unmasklab.core.view import Step, View
from unmasklab.decoders.drafts import Draft, chain, tree
from unmasklab.decoders.options import or_auto
from unmasklab.decoders.orders import first_visits, turns

#: The streams of `View.noise`.
TOKEN_NOISE, ORDER_NOISE = 0, 1
#: A row starts out as if it had seen one wrong draft in this much doubt.
PRIOR_DOUBT = 8.0
#: What `sure=true` stands for.
SURE = 0.99

Order = Annotated[str, one_of("order", "halton", "left", "random", "confidence")]
Width = Annotated[
    Annotated[int, Field(ge=1, le=MAX_WIDTH)] | Literal["auto"], or_auto(f"a whole number from 1 to {MAX_WIDTH:,}")
]


class Serial(Decoder):
    """One slot a pass, in the given order."""

    order: Order = "halton"

    def start(self, view: View) -> Any:
        return None if self.order == "random" else self._turns(view)

    def step(self, view: View) -> Step:
        if self.order == "random":
            return Step(reveal=view.random_subset(1))
        prediction = view.prediction if self.order == "confidence" else None
        return Step(reveal=_next_slot(view.masked, view.state, self._confidence(prediction)))

    def _turns(self, view: View) -> SlotInts:
        """Lower is sooner. Where slots go by confidence, this breaks the ties."""
        rule = self.ties if self.order == "confidence" else self.order
        if rule == "halton":
            return turns(view, first_visits)
        if rule == "random":
            return view.noise(ORDER_NOISE).argsort(axis=1).argsort(axis=1)
        return view.masked.cumsum(axis=1) * (1 if rule == "left" else -1)

    def _confidence(self, prediction: Prediction | None) -> Floats:
        """A fixed order is one in which all slots tie."""
        if prediction is None or self.order != "confidence":
            return np.ones((1, 1))
        return settle(prediction.top_probabilities()[:, :, 0])


class Speculative(Serial):
    """Gives what one slot a pass would give, in fewer rounds but no fewer canvases. Spec: `speculative`.

    Each slot has its own Gumbel noise, so its token is a fixed function of the canvas before it. A round guesses the
    canvases that come next, predicts them all in one call, and follows the serial path for as long as it stays among
    them. It builds on any-subset speculative decoding and on self-speculative decoding (arXiv 2510.04147).

    Attributes
    ----------
    order
        The serial order: `halton`, `left`, `random` or `confidence`.
    width
        A number W predicts a chain of W canvases a round, each with one more guess than the last. `auto` predicts
        a tree of the likeliest canvases, which grows and shrinks with how well the guesses have held.
    max_width
        The most canvases a round under `auto`.
    sure
        Also reveal every slot whose token has at least this probability; `true` means 0.99. That is approximate.
        Under the exact oracle, slots that are certain are always revealed, which changes nothing.
    """

    width: Width = "auto"
    max_width: int = Field(default=64, ge=1, le=MAX_WIDTH)
    sure: float | None = Field(default=None, gt=0, le=1)

    @field_validator("sure", mode="before")
    @classmethod
    def _read_switch(cls, value: object) -> object:
        return {"true": SURE, "false": None, "none": None}.get(str(value).lower(), value)

    def fan_out(self, slots: int) -> int:
        return self.max_width if self.width == "auto" else min(self.width, slots)

    def looks_at_draws(self) -> bool:
        return self._steps_like(Speculative)

    def serial(self) -> Decoder:
        if self.sure is not None or not self._steps_like(Speculative, "_turns", "_confidence", "_is_sure"):
            return self
        return Serial(order=self.order, ties=self.ties, block=self.block)

    def start(self, view: View) -> dict[str, Any]:
        shape = view.masked.shape
        return {
            "turns": self._turns(view),
            "tokens": np.zeros((*shape, 2), np.int64),
            "doubt": np.zeros(shape),
            "confidence": np.zeros(shape),
            "wrong_drafts": np.ones(shape[0]),
            "doubt_met": np.full(shape[0], PRIOR_DOUBT),
        }

    def step(self, view: View) -> Step:
        # The first round reads the row's own canvas, so that the loop sees if that is a dead end.
        guesses = [[canvas] for canvas in view.canvas] if view.step == 1 else self._guess(view)
        owners = np.repeat(np.arange(len(guesses)), [len(own) for own in guesses])
        canvases = np.array([canvas for own in guesses for canvas in own])
        prediction = view.prediction if view.step == 1 else view.predict(canvases, owners)

        masked, keys = view.masked[owners] & (canvases == view.mask_id), view.noise(TOKEN_NOISE)
        chosen = _next_slot(masked, view.state["turns"][owners], self._confidence(prediction))
        successors = canvases.copy()
        successors[chosen] = prediction.best_by_noise(chosen, view.sampler, keys[owners])[0][:, 0]
        last = _follow(owners, canvases, successors)

        tokens, newest = successors[last], prediction.take(last)
        left = view.masked & (tokens == view.mask_id)
        self._note_hits(view, tokens, view.masked & ~left)
        self._redraft(view, newest, left, keys)
        sure = left & self._is_sure(view, newest)
        return Step(reveal=view.masked & ~left | sure, tokens=np.where(sure, view.state["tokens"][:, :, 0], tokens))

    def _guess(self, view: View) -> list[list[Canvas]]:
        state, guesses = view.state, []
        risk = (state["doubt"] * (state["wrong_drafts"] / state["doubt_met"])[:, None]).clip(max=0.5)
        order = np.lexsort((state["turns"], -state["confidence"], ~view.masked))
        columns = state["tokens"][:, :, 0], state["tokens"][:, :, 1], risk, state["confidence"]
        for row, count in enumerate(view.masked.sum(axis=1).clip(max=self.fan_out(order.shape[1]) + 1)):
            slots = order[row, :count]
            drafts = list(map(Draft, slots.tolist(), *(column[row, slots].tolist() for column in columns)))
            if self.width == "auto":
                guesses.append(tree(view.canvas[row], drafts, self.max_width, self.order != "confidence"))
            else:
                guesses.append(chain(view.canvas[row], drafts, self.width))
        return guesses

    def _note_hits(self, view: View, tokens: Canvases, verified: SlotFlags) -> None:
        if view.step > 1:
            view.state["wrong_drafts"] += (verified & (tokens != view.state["tokens"][:, :, 0])).sum(axis=1)
            view.state["doubt_met"] += (verified * view.state["doubt"]).sum(axis=1)

    def _redraft(self, view: View, prediction: Prediction, left: SlotFlags, keys: SlotInts) -> None:
        """A draft's doubt falls from 2 to 0 with its lead over the second token."""
        view.state["tokens"][left], scores = prediction.best_by_noise(left, view.sampler, keys, k=2)
        lead = scores[:, 0].clip(min=-1e3) - scores[:, -1]
        view.state["doubt"][left] = 2 - 2 * np.tanh(lead / 4)
        view.state["confidence"][:] = self._confidence(prediction)

    def _is_sure(self, view: View, prediction: Prediction) -> SlotFlags:
        if self.sure is None and not view.exact:
            return np.zeros_like(view.masked)
        top = prediction.top_probabilities(2)
        # Under a guard, tokens that are only likely could together leave no completion.
        if self.sure is None or view.guarded:
            return top[:, :, 1] == 0
        return settle(top[:, :, 0]) >= self.sure


def _next_slot(masked: SlotFlags, turn: SlotInts, confidence: Floats) -> SlotFlags:
    """Of each row's most confident masked slots, the one whose turn comes first."""
    confidence = np.where(masked, np.nan_to_num(confidence), -1)
    best = confidence == confidence.max(axis=1, keepdims=True)
    first = np.where(best, turn, np.iinfo(np.int64).max).argmin(axis=1)
    return np.arange(masked.shape[1]) == first[:, None]


def _follow(owners: Ints, canvases: Canvases, successors: Canvases) -> Ints:
    """For each row, the last of its canvases that the serial decoder passes through, starting from its first."""
    index_of = {(owner, canvas.tobytes()): i for i, (owner, canvas) in enumerate(zip(owners, canvases, strict=True))}
    last = np.flatnonzero(np.diff(owners, prepend=-1))
    for row in range(len(last)):
        while (following := index_of.get((row, successors[last[row]].tobytes()))) is not None:
            last[row] = following
    return last
