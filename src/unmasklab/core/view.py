"""What passes between the loop and a decoder: the `View` that it sees, and the `Step` that it answers with."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import (
    Canvases,
    Ints,
    RowFlags,
    RowFloats,
    RowInts,
    SlotFlags,
    SlotFloats,
    SlotInts,
    Table,
    in_order,
    settle,
)
from unmasklab.core.predictions import Prediction
from unmasklab.core.sampling import Sampler


@dataclass(frozen=True, kw_only=True)
class Step:
    """A decoder's choice for one step. Slots outside `View.open` are never changed.

    Attributes
    ----------
    reveal
        The slots that get a token. One that is not masked keeps its token, unless `tokens` has another,
        which needs `Decoder.takes_back`.
    remask
        The slots whose tokens are taken back. This wins over `reveal`, and needs `Decoder.takes_back`.
        In the uniform process they get fresh noise.
    tokens
        What the slots of `reveal` get. Where it holds MASK, or is left out, the sampler draws. Under a guard, a
        row's tokens are left out if they leave no valid completion.
    chances
        In the uniform process, weights that tokens are drawn by in the sampler's place, (row, slot, vocab).
        MASK's is ignored.
    more
        The rows that get another step although they are full. By default, a decoder that takes tokens back gets
        all the steps of its budget, and otherwise a full row is done.
    number
        Each row's step number, from 1, where rows skip their empty steps.
    t
        Each row's time for the denoiser; by default the share of its slots that is masked. A decoder that reads
        `View.prediction` sets `View.t` before that instead. With `block`, the denoiser gets the masked share.
    """

    reveal: SlotFlags
    remask: SlotFlags | None = None
    tokens: Canvases | None = None
    chances: Table | None = None
    more: RowFlags | None = None
    number: RowInts | None = None
    t: RowFloats | None = None


class LoopSide(Protocol):
    """The loop's side of a `View`. Whatever it hands out is the decoder's own to change."""

    def copy_of(self, name: str) -> Any: ...
    def shown_prediction(self, t: RowFloats | None) -> Prediction: ...
    def shown_draws(self, t: RowFloats | None) -> Canvases: ...
    def further_call(self, canvases: ArrayLike, rows: ArrayLike | None, t: ArrayLike | None) -> Prediction: ...
    def generator(self) -> np.random.Generator: ...
    def uniform(self) -> SlotFloats: ...
    def shuffled_slots(self) -> SlotInts: ...
    def coins(self, probabilities: ArrayLike) -> SlotFlags: ...
    def subset(self, view: "View", count: ArrayLike, log_weights: ArrayLike | None) -> SlotFlags: ...
    def noise(self, stream: int) -> SlotInts: ...


@dataclass(kw_only=True)
class View:
    """What a decoder sees of the rows that are still being decoded. Its arrays are copies.

    Attributes
    ----------
    masked
        The slots that may be revealed now. In the uniform process these are all of `open`.
    step
        The number of this step, from 1.
    steps
        The step budget, or None for a decoder without one.
    state
        What `Decoder.start` returned, less the finished rows. Change it in place, or assign to it.
    sampler
        How revealed slots get their tokens.
    mask_id
        The token that stands for a masked slot.
    exact
        Whether the denoiser is the exact oracle.
    guarded
        Whether a guard restricts the predictions.
    t
        Each row's time for `prediction`. Set it before reading that; by default it is the masked share.
    """

    masked: SlotFlags
    step: int
    steps: int | None
    state: Any
    sampler: Sampler
    mask_id: int
    exact: bool
    guarded: bool
    t: RowFloats | None = None
    _ties: str
    _loop: LoopSide

    @cached_property
    def canvas(self) -> Canvases:
        """The tokens so far."""
        return self._loop.copy_of("canvas")

    @cached_property
    def open(self) -> SlotFlags:
        """The slots that may be written or taken back: those of this block that were masked at its start."""
        return self._loop.copy_of("open")

    @cached_property
    def masked_at_start(self) -> RowInts:
        """How many open slots each row has."""
        return self._loop.copy_of("masked_at_start")

    @cached_property
    def span(self) -> Annotated[Ints, "row 2"]:
        """The slots that a schedule runs over: the first, and one past the last."""
        return self._loop.copy_of("span")

    @cached_property
    def samples(self) -> RowInts:
        """Each row's index in the run."""
        return self._loop.copy_of("samples")

    @property
    def prediction(self) -> Prediction:
        """The denoiser's pass over the canvas. Reading it costs every row one pass, which the step then reuses."""
        return self._loop.shown_prediction(self.t)

    @property
    def drawn(self) -> Canvases:
        """The canvas with a token drawn at every masked slot. Slots revealed in this step keep theirs."""
        return self._loop.shown_draws(self.t)

    @property
    def rng(self) -> np.random.Generator:
        """The run's seeded generator. `law` cannot follow it, but can follow `coins` and `random_subset`.

        In `generate`, a decoder that reads it gets one prompt at a time, since each has its own generator.
        """
        return self._loop.generator()

    @property
    def quota(self) -> RowInts:
        """Each row's equal share of its slots for this step; spare ones go to the first steps."""
        if self.steps is None:
            raise TypeError("only a decoder with `takes_steps = True` has a quota")
        share, spare = np.divmod(self.masked_at_start, self.steps)
        return share + (self.step <= spare)

    def predict(self, canvases: ArrayLike, rows: ArrayLike | None = None, t: ArrayLike | None = None) -> Prediction:
        """One more call of the denoiser. Each canvas adds to its row's `nfe`, and the call adds one to its `rounds`.

        Parameters
        ----------
        canvases
            Any canvases, (n, slot). One without a completion stops no sample.
        rows
            For each canvas, the row of this view that it belongs to. By default there is one for each row.
        t
            Each canvas's time; by default its masked share.

        Returns
        -------
        Prediction
            With a row for each canvas.
        """
        return self._loop.further_call(canvases, rows, t)

    def coins(self, probabilities: ArrayLike) -> SlotFlags:
        """Independent booleans, true with `probabilities`, which are broadcast to (row, slot)."""
        return self._loop.coins(probabilities)

    def uniform(self) -> SlotFloats:
        """A number from [0, 1) for each slot. `law` cannot follow it."""
        return self._loop.uniform()

    def random_subset(self, count: ArrayLike = 1, log_weights: ArrayLike | None = None) -> SlotFlags:
        """`count` masked slots of each row at random: the best by `log_weights` plus Gumbel noise, if given."""
        return self._loop.subset(self, count, log_weights)

    def noise(self, stream: int = 0) -> SlotInts:
        """Random 64-bit keys that depend on the seed, the sample, the slot and `stream` alone."""
        return self._loop.noise(stream)

    def order(self, scores: ArrayLike) -> SlotInts:
        """Each row's slots by falling `scores`, masked ones first, with ties by the decoder's tie rule."""
        keys = np.where(self.masked, -settle(np.asarray(scores, dtype=np.float64)), np.nan)
        if self._ties == "left":
            return np.argsort(keys, axis=1, kind="stable")
        slots = np.broadcast_to(np.arange(keys.shape[1]), keys.shape)
        preferred = slots[:, ::-1] if self._ties == "right" else self._loop.shuffled_slots()
        return in_order(preferred, np.argsort(in_order(keys, preferred), axis=1, kind="stable"))

    def first(self, order: SlotInts, count: ArrayLike) -> SlotFlags:
        """The first `count` masked slots of each row's `order`."""
        chosen, slots = np.zeros(self.masked.shape, bool), self.masked.shape[1]
        wanted = np.broadcast_to(np.arange(slots) < np.reshape(count, (-1, 1)), chosen.shape)
        chosen.put((order + slots * np.arange(len(chosen))[:, None])[wanted], True)
        return chosen & self.masked

    def best(self, scores: ArrayLike, count: ArrayLike = 1) -> SlotFlags:
        """The `count` masked slots of each row with the highest scores."""
        if self._ties == "left" and np.all(np.equal(count, 1)):
            # One slot needs no sort. nan_to_num keeps a score of -inf above the slots that are not masked.
            keys = np.where(self.masked, np.nan_to_num(settle(np.asarray(scores, np.float64)), nan=-1e308), -np.inf)
            return self.masked & (np.arange(keys.shape[1]) == keys.argmax(axis=1)[:, None])
        return self.first(self.order(scores), count)
