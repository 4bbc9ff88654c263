"""All that a decode has to remember between two steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, NamedTuple

import numpy as np

from unmasklab.core.arrays import Canvas, Canvases, Ints, RowFlags, RowFloats, RowInts, SlotFlags, SlotInts
from unmasklab.core.limits import MAX_STEPS_PER_SLOT
from unmasklab.core.matrices import any_in_row
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import BlockCall, Decoder, Denoiser, Guard
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.run import Run
from unmasklab.decoding.stages import Stage


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The parts that a decode combines. `chance` and `guard` change as it goes, so each `State` has its own."""

    denoiser: Denoiser
    decoder: Decoder
    chance: Chance
    guard: Guard | None = None
    #: The name of a `Process`.
    process: str = "masked"
    #: For each sample, the slots at which a new text begins. An end token before them does not fill them.
    text_starts: SlotFlags | None = None
    #: Given a sample and its canvas, gives that canvas filled up if no further step can change its text.
    ending: Callable[[int, Canvas], Canvas | None] | None = None

    def __post_init__(self) -> None:
        self.decoder.check_made_for(self.process)

    def copy(self) -> "Setup":
        return replace(self, chance=deepcopy(self.chance), guard=None if self.guard is None else self.guard.copy())


class Pass(NamedTuple):
    """A call of the denoiser, before any guard."""

    canvas: Canvases
    prediction: Prediction


class Restart(NamedTuple):
    """A canvas, of any width, on which the decoder begins anew. The record of the steps so far goes on."""

    setup: Setup
    canvas: Canvases
    reveal_step: SlotInts
    steps_before: int


class Revision(NamedTuple):
    """What a `Reviser` spent, and what came of it."""

    nfe: int
    rounds: int
    #: A pass that it made. If the next step asks for that very canvas, it is not made again.
    ready: Pass | None
    restart: Restart | None


class Reviser(ABC):
    """A stage between two steps of one sample's decode, which may change the canvas: its length, for instance."""

    @abstractmethod
    def revise(self, setup: Setup, run: Run, latest: Pass | None) -> Revision | None:
        """Called after each step but the last, with the run so far and that step's last pass."""

    @abstractmethod
    def copy(self) -> "Reviser":
        """The reviser for one `State`, with a copy of its memory."""


@dataclass(kw_only=True)
class Batch:
    """The rows of one stage that are still being decoded."""

    samples: RowInts
    canvas: Canvases
    given: SlotFlags
    open: SlotFlags
    masked: SlotFlags
    masked_at_start: RowInts
    span: Annotated[Ints, "row 2"]
    steps_before: RowInts
    #: The denoiser's call for this stage, if it has one, and each row's number in it.
    call: BlockCall | None = None
    opening_rows: RowInts | None = None
    #: The rows for which that call has yet to run its opening canvas.
    unstored: RowFlags | None = None
    #: The decoder's state.
    memory: Any = None
    steps: int | None
    #: Of the next step.
    number: int = 1

    @classmethod
    def of(cls, stage: Stage, canvas: Canvases, given: SlotFlags, steps_before: RowInts, mask_id: int) -> "Batch":
        # An end token in an earlier block may have filled this one.
        masked = stage.masked & (canvas == mask_id)
        return cls(
            samples=stage.rows,
            canvas=canvas,
            given=given,
            open=masked.copy(),
            masked=masked,
            masked_at_start=masked.sum(axis=1),
            span=stage.span,
            steps_before=steps_before,
            steps=stage.steps,
        )

    def opened(self, denoiser: Denoiser) -> "Batch":
        call = denoiser.open_block(self.canvas.copy(), self.open.copy(), self.given.copy())
        if call is None:
            return self
        unstored = np.ones(len(self.samples), bool) if denoiser.stores_opening_pass() else None
        return replace(self, call=call, opening_rows=np.arange(len(self.samples)), unstored=unstored)

    def stores_apart(self, canvas: Canvases, rows: Ints | RowFlags | slice, mask_id: int) -> RowFlags:
        """The rows for which a call on `canvas` takes one more pass, to fill a cache. Each row's is filled once."""
        apart = np.zeros(len(self.samples), bool)
        if self.unstored is not None:
            owners = np.arange(len(apart))[rows]
            is_opening = (canvas == np.where(self.open, mask_id, self.canvas)[owners]).all(axis=1)
            apart[owners] = self.unstored[owners]
            apart[owners[is_opening]] = self.unstored[owners] = False
        return apart

    def predict(
        self, denoiser: Denoiser, canvas: Canvases, rows: Ints | RowFlags | slice, t: RowFloats | None
    ) -> Prediction:
        """`canvas` has a row for each of `rows`."""
        if self.call is None or self.opening_rows is None:
            return denoiser.predict_for_loop(canvas, t, self.given[rows])
        return self.call(canvas.copy(), self.opening_rows[rows])

    def out_of_steps(self) -> RowFlags:
        """The rows in which a decoder may take no more tokens back. Padding, whose id is negative, earns no steps."""
        if self.steps is not None:
            return np.full(len(self.samples), self.number > self.steps)
        return self.number > MAX_STEPS_PER_SLOT * np.count_nonzero(self.canvas >= 0, axis=1)

    def going(self, masked: SlotFlags, more: RowFlags | None, takes_back: bool) -> RowFlags:
        """The rows that get another step, where this one leaves `masked`, and the decoder asked for `more`."""
        unfinished: RowFlags = any_in_row(masked)
        budget_is_spent = self.steps is not None and self.number >= self.steps
        if not takes_back or budget_is_spent:
            return unfinished
        if more is not None:
            return unfinished | more
        return unfinished if self.steps is None else np.ones_like(unfinished)

    def take(self, rows: Ints) -> "Batch":
        """A copy of these rows."""
        return Batch(**take_rows(vars(self), rows))


def take_rows(value: Any, rows: Ints) -> Any:
    """Of an array or a prediction, or of each in a dict. Anything else is the same for all rows."""
    if isinstance(value, dict):
        return {key: take_rows(entry, rows) for key, entry in value.items()}
    if isinstance(value, np.ndarray):
        return value.take(rows, axis=0)
    return value.take(rows) if isinstance(value, Prediction) else value


@dataclass(kw_only=True, eq=False, repr=False)
class State:
    """A decode between two steps. `start` makes one, and `step` gives the next."""

    _setup: Setup
    #: Its arrays change in place, and `_taken_back` stands for its own.
    _record: Run
    _taken_back: list[Ints] = field(default_factory=list)
    _lines_kept: int = 0
    _stages: tuple[Stage, ...]
    _stages_begun: int = 0
    _batch: Batch | None = None
    _steps_taken: int = 0
    _reviser: Reviser | None = None
    _ready: Pass | None = None

    @property
    def done(self) -> bool:
        """Whether every sample is finished."""
        return self._batch is None

    @property
    def tokens(self) -> Canvases:
        """A copy of the canvases as they stand."""
        return self._record.tokens.copy()

    @property
    def run(self) -> Run:
        """The run so far, and once `done` the very one that `decode` gives."""
        return replace(deepcopy(self._record), taken_back=np.concatenate([self._record.taken_back, *self._taken_back]))

    def copy(self) -> "State":
        """A state that goes on apart from this one, with the same random numbers and the same memory."""
        return replace(
            self,
            _setup=self._setup.copy(),
            _record=deepcopy(self._record),
            _taken_back=list(self._taken_back),
            _reviser=self._reviser and self._reviser.copy(),
            _batch=self._batch and self._batch.take(np.arange(len(self._batch.samples))),
        )

    def _keep_taken_back(self, lines: Ints, most: float) -> None:
        """Add to `Run.taken_back`. Past `most` lines, the later samples are given up, which frees half of them."""
        if self._record.traced is not None:
            lines = lines[lines[:, 0] < self._record.traced]
        self._taken_back.append(lines)
        self._lines_kept += len(lines)
        if self._lines_kept > most:
            traced = int(np.median(np.concatenate([part[:, 0] for part in self._taken_back])))
            self._record = replace(self._record, traced=traced)
            self._taken_back = [part[part[:, 0] < traced] for part in self._taken_back]
            self._lines_kept = sum(map(len, self._taken_back))

    def __repr__(self) -> str:
        return f"<State of {len(self._record.tokens)} samples after {self._steps_taken} steps, done={self.done}>"
