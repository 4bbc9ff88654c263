"""One step of one batch: the decoder's choice, and the counted calls of the denoiser that it takes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Bools, Canvases, Ints, RowFlags, RowFloats, SlotFlags, SlotFloats, SlotInts
from unmasklab.core.canvases import check_canvas
from unmasklab.core.matrices import places_of
from unmasklab.core.predictions import Prediction
from unmasklab.core.view import Step, View
from unmasklab.coupling.samplers import cannot_couple
from unmasklab.decoding.checks import check_memory, checked_step, fault
from unmasklab.decoding.predictions import Shown, uniform_at_dead_ends
from unmasklab.decoding.state import Batch, Pass, Setup

ALL = slice(None)


class Writes(NamedTuple):
    """The slots that a step changes, flat. MASK stands for a token taken back."""

    row: Ints
    slot: Ints
    token: Ints

    def applied_to(self, canvas: Canvases) -> Canvases:
        after = canvas.copy()
        after[self.row, self.slot] = self.token
        return after

    def with_masks_at(self, where: SlotFlags, mask_id: int) -> "Writes":
        row, slot = np.nonzero(where)
        masks = np.full_like(row, mask_id)
        return Writes(np.append(self.row, row), np.append(self.slot, slot), np.append(self.token, masks))


class Turn:
    """`choose` asks the decoder, and `writes` gets the tokens. Neither changes the canvas."""

    def __init__(self, setup: Setup, batch: Batch, ready: Pass | None = None) -> None:
        self.setup, self.batch, self.mask_id = setup, batch, setup.denoiser.mask_id
        self.takes_back, self.chance = setup.decoder.takes_back, setup.chance.of_rows(batch.samples)
        self.nfe, self.rounds = np.zeros((2, len(batch.samples)), np.int64)
        #: The rows whose own canvas turned out to have no completion.
        self.dead_end = np.zeros(len(batch.samples), bool)
        #: A call of the denoiser that was made and counted before this step, until it is used or passed over.
        self.ready = ready
        #: For a reviser: the last call, if that was on one canvas.
        self.latest: Pass | None = None
        self._prediction: Prediction | None = None
        self._shown: Prediction | None = None
        self._time: RowFloats | None = None
        self._drawn: Canvases | None = None

    @property
    def writable(self) -> SlotFlags:
        """The slots whose tokens this step may draw."""
        return self.batch.masked

    def choose(self) -> Step:
        decoder, batch = self.setup.decoder, self.batch
        if self.takes_back and batch.out_of_steps().all():
            return Step(reveal=batch.masked.copy())
        if batch.steps is not None and batch.number > batch.steps + 1:
            remedy = "reveal all that are left in the last step, or do without a budget"
            raise fault(decoder, f"left slots masked after its {batch.steps} steps and one more; {remedy}")
        view = View(
            masked=self.writable.copy(),
            step=batch.number,
            steps=batch.steps,
            state=batch.memory,
            sampler=self.chance.sampler,
            mask_id=self.mask_id,
            exact=self.setup.denoiser.gives_exact_rows(),
            guarded=self.setup.guard is not None,
            _ties=decoder.ties,
            _loop=self,
        )
        if batch.number == 1:
            view.state = check_memory(decoder, decoder.start(view), len(batch.samples))
        step = checked_step(decoder, decoder.step(view), batch, self.writable, self.setup.denoiser)
        batch.memory = check_memory(decoder, view.state, len(batch.samples))
        if step.t is None and view.t is not None:
            step = replace(step, t=np.broadcast_to(view.t, len(batch.samples)).astype(np.float64))
        if step.t is not None and self._prediction is not None:
            self._check_time_was_used(step.t)
        if step.tokens is not None or step.remask is not None:
            self._refuse_coupling()
            self.chance.allow_own_tokens()
        return step

    def writes(self, step: Step) -> Writes:
        """Where a decoder's own tokens leave the guard no completion, they are dropped, and the sampler draws."""
        if step.chances is not None:
            raise fault(self.setup.decoder, "gives `chances`, which only a UniformStateDecoder may; give `tokens`")
        writes, guard, batch = self._unchecked_writes(step), self.setup.guard, self.batch
        if guard is None or step.tokens is None:
            return writes
        after = writes.applied_to(batch.canvas)
        refused = ~guard.can_complete(self.setup.denoiser, after, batch.samples)[:, None]
        if not refused.any():
            return writes
        reveal, tokens = step.reveal & (batch.masked | ~refused), np.where(refused, self.mask_id, after)
        return self._unchecked_writes(replace(step, reveal=reveal, tokens=tokens))

    def _unchecked_writes(self, step: Step) -> Writes:
        row, slot = places_of(step.reveal)
        if step.tokens is None:
            tokens = self._draw(step.reveal, row, slot, step.t)
        else:
            tokens = step.tokens[row, slot]
            left = tokens == self.mask_id
            tokens[left] = self._draw(step.reveal & (step.tokens == self.mask_id), row[left], slot[left], step.t)
        writes = Writes(row, slot, tokens)
        if self.takes_back:
            return writes if step.remask is None else writes.with_masks_at(step.remask, self.mask_id)
        if self.batch.steps is None and not (np.bincount(row, minlength=len(self.nfe)) + self.dead_end).all():
            raise fault(self.setup.decoder, "has no step budget, so each step must reveal a masked slot in every row")
        return Writes(*(part[~self.dead_end[row]] for part in writes)) if self.dead_end.any() else writes

    def going(self, step: Step) -> RowFlags:
        """The rows that get another step, once this one is written."""
        going = self.batch.going(self.batch.masked, step.more, self.takes_back)
        return going if self.takes_back else going & ~self.dead_end

    def _draw(self, where: SlotFlags, row: Ints, slot: Ints, t: RowFloats | None) -> Ints:
        if self._drawn is not None:
            return self._drawn[row, slot]
        if self._prediction is None and not len(row):
            return row.copy()
        # Unless the decoder has paid for a pass already, rows that reveal nothing take no part in it.
        busy = np.bincount(row, minlength=len(where)) > 0
        rows = ALL if self._prediction is not None or busy.all() else busy
        canvas = self.batch.canvas[rows]
        prediction = self._prediction or self._call(canvas, rows, None if t is None else t[rows])
        tokens = self.chance.tokens(prediction, canvas, self.batch.samples[rows], where[rows])
        self._note_dead_ends(prediction, rows)
        return tokens

    def _call(self, canvas: Canvases, rows: Ints | Bools | slice, t: RowFloats | None) -> Prediction:
        """The one place where a decode calls its denoiser."""
        ready, self.ready = self.ready, None
        if ready and np.array_equal(ready.canvas, canvas):
            prediction = ready.prediction
        else:
            canvases = np.bincount(np.arange(len(self.nfe))[rows], minlength=len(self.nfe))
            stored = self.batch.stores_apart(canvas, rows, self.mask_id)
            self.nfe += (canvases + stored) * self.setup.denoiser.canvases_per_row
            self.rounds += np.minimum(canvases, 1) + stored
            prediction = self.batch.predict(self.setup.denoiser, canvas, rows, t)
        self.latest = Pass(canvas.copy(), prediction) if len(canvas) == 1 else None
        if self.setup.guard is not None:
            return self.setup.guard.restrict(prediction, canvas.copy(), self.batch.samples[rows])
        return uniform_at_dead_ends(prediction, self.mask_id) if self.takes_back else prediction

    def _check_time_was_used(self, t: RowFloats) -> None:
        if self.setup.denoiser.reads_time and not np.all(t == self._time):
            raise fault(
                self.setup.decoder,
                "read view.prediction or view.drawn before it gave the time, so the denoiser did not get that time; "
                "set view.t first",
            )

    def _refuse_coupling(self) -> None:
        if self.chance.sampler.couple is not None:
            raise cannot_couple(self.setup.decoder)

    def _note_dead_ends(self, prediction: Prediction, rows: Bools | slice) -> None:
        if (dead_end := prediction.dead_end()) is not None:
            self.dead_end[rows] = dead_end

    def _own_prediction(self, t: RowFloats | None) -> Prediction:
        if self._prediction is None:
            self._time = None if t is None else np.broadcast_to(t, len(self.nfe)).astype(np.float64)
            self._prediction = self._call(self.batch.canvas.copy(), ALL, self._time)
        return self._prediction

    # What a `View` asks for.

    def copy_of(self, name: str) -> Any:
        return getattr(self.batch, name).copy()

    def shown_prediction(self, t: RowFloats | None) -> Prediction:
        if self._shown is None:
            prediction = self._own_prediction(t)
            self._note_dead_ends(prediction, ALL)
            self._shown = Shown(prediction, self.mask_id)
        return self._shown

    def shown_draws(self, t: RowFloats | None) -> Canvases:
        self._refuse_coupling()
        if self._drawn is None:
            prediction, self._drawn = self._own_prediction(t), self.batch.canvas.copy()
            self._drawn[self.writable] = self.chance.proposals(prediction, self.writable)
            self._note_dead_ends(prediction, ALL)
        return self._drawn.copy()

    def further_call(self, canvases: ArrayLike, rows: ArrayLike | None, t: ArrayLike | None) -> Prediction:
        decoder, every = self.setup.decoder, np.arange(len(self.nfe))
        asked = np.array(canvases)
        owners = every if rows is None else np.asarray(rows)
        owners = np.flatnonzero(owners) if owners.dtype == bool else owners
        if asked.shape != (*owners.shape, self.batch.canvas.shape[1]) or not np.isin(owners, every).all():
            raise fault(
                decoder, "must give view.predict whole canvases, and for each the number of its row in the view"
            )
        owners = owners.astype(np.int64)
        # A model's padding is no token id, and stays as it is.
        check_canvas(np.where(asked == self.batch.canvas[owners], 0, asked), None, self.setup.denoiser.vocab_size)
        times = None if t is None else np.broadcast_to(t, len(owners)).astype(np.float64)
        return Shown(self._call(asked.astype(np.int64), owners, times), self.mask_id)

    def generator(self) -> np.random.Generator:
        return self.chance.generator()

    def uniform(self) -> SlotFloats:
        return self.chance.uniform(self.batch.masked.shape)

    def shuffled_slots(self) -> SlotInts:
        return self.chance.shuffled_slots(self.batch.masked.shape)

    def coins(self, probabilities: ArrayLike) -> SlotFlags:
        return self.chance.coins(np.broadcast_to(np.asarray(probabilities, np.float64), self.batch.masked.shape))

    def subset(self, view: View, count: ArrayLike, log_weights: ArrayLike | None) -> SlotFlags:
        return self.chance.subset(view, count, log_weights)

    def noise(self, stream: int) -> SlotInts:
        return self.chance.noise(self.batch.samples, self.batch.canvas.shape[1], stream)
