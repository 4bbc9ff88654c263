"""The three parts that users extend, and that the one decoding loop combines.

A `Denoiser` says what each slot may hold, a `Guard` what it must not, and a `Decoder` which slots to reveal.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from unmasklab.core.arrays import Canvas, Canvases, RowFlags, RowFloats, RowInts, SlotFlags, SlotInts
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_STEPS
from unmasklab.core.predictions import Prediction, without_mask
from unmasklab.core.settings import Settings, Ties
from unmasklab.core.view import Step, View

# Up to this vocabulary a whole table is cheap, so MASK is taken out of it. Past it, a drawn MASK is drawn again.
SMALL_VOCABULARY = 4_096

#: Predicts canvases while one block is open. It is also told, for each, which row of the opening canvases it is from.
BlockCall = Callable[[Canvases, RowInts], Prediction]


class Denoiser(ABC):
    """The oracle, or a model in its place. `as_denoiser` makes one of any function that gives logits.

    Attributes
    ----------
    mask_id
        The token that stands for a masked slot. It is never drawn, whatever probability it gets.
    vocab_size
        The number of token ids.
    blank
        The canvas that decoding starts from. None where canvases may have any width.
    end_ids
        The tokens that end a text, after which nothing is read. A grammar has none: its PAD must be right too.
    canvases_per_row
        How many canvases its network reads for each one that it is given. `nfe` counts them all.
    """

    mask_id: int
    vocab_size: int
    blank: Canvas | None = None
    end_ids: tuple[int, ...] = ()
    canvases_per_row: int = 1

    @abstractmethod
    def __call__(self, canvas: Canvases, t: RowFloats) -> Prediction:
        """Predict the masked slots of `canvas`. `t` is each row's time, from 1 (all masked) to 0."""

    def predict_given(self, canvas: Canvases, t: RowFloats, given: SlotFlags) -> Prediction:
        """For the few denoisers that need to know the prompt, whose slots `given` marks."""
        return self(canvas, t)

    def predict_for_loop(self, canvas: Canvases, t: RowFloats | None, given: SlotFlags) -> Prediction:
        """The call that the loop makes. It hands `predict_given` copies, and checks what comes back."""
        masked = canvas == self.mask_id
        prediction = self.predict_given(canvas.copy(), masked.mean(axis=1) if t is None else t.copy(), given & ~masked)
        if not isinstance(prediction, Prediction):
            raise InputError(
                f"the denoiser returned a {type(prediction).__name__}, not a Prediction; "
                "as_denoiser makes a denoiser of a function that gives logits"
            )
        return without_mask(prediction, masked, self.mask_id) if self.vocab_size <= SMALL_VOCABULARY else prediction

    def open_block(self, canvas: Canvases, block: SlotFlags, given: SlotFlags) -> BlockCall | None:
        """The loop is about to decode the slots `block` of `canvas`. A denoiser that can use that gives its call.

        Copies of a `State` share that call, so its answers must not depend on what it was asked before.
        """
        return None

    def stores_opening_pass(self) -> bool:
        """Whether the call from `open_block` first runs a row's opening canvas, whichever canvas it is asked about."""
        return False

    def checked_canvases(self, canvas: ArrayLike) -> Canvases:
        """One canvas or several from a user, as (row, slot)."""
        return check_canvas(canvas, None if self.blank is None else len(self.blank), self.vocab_size, or_single=True)

    def gives_exact_rows(self) -> bool:
        """Whether its rows are the target's own marginals, whatever the time. Decoders see this as `View.exact`."""
        return False

    @property
    def reads_time(self) -> bool:
        """Whether `t` may change its rows. A subclass that ignores `t` can say `reads_time = False`."""
        return not self.gives_exact_rows()

    def attention_blocks_of(self, canvas: Canvases) -> SlotInts | None:
        """For a block-causal model, each slot's block. A decoder without a `block` of its own takes them in turn."""
        return None


def check_denoiser(denoiser: object) -> None:
    """Refuse what cannot serve as a denoiser."""
    if not (isinstance(denoiser, Denoiser) and hasattr(denoiser, "mask_id") and hasattr(denoiser, "vocab_size")):
        raise InputError(
            f"a {type(denoiser).__name__} is no denoiser; give an Oracle, what load_checkpoint or load_model returns, "
            "as_denoiser(function, mask_id=…, vocab_size=…) for a function or torch module that gives logits, "
            "or an instance of a subclass of Denoiser that sets mask_id and vocab_size"
        )


class Guard(ABC):
    """Stands between the denoiser and the decoder, and says which tokens may be drawn. A subclass needs `restrict`.

    The built-in guards keep a valid completion at every step, by drawing the slots of a step together.
    """

    @abstractmethod
    def restrict(self, prediction: Prediction, canvas: Canvases, samples: RowInts) -> Prediction:
        """The prediction as decoders see it under the guard. Its `draw` gives the tokens of a step.

        `samples` is each row's index in the run. A decoder's further calls may bring canvases without a completion.
        """

    def check(self, denoiser: Denoiser, canvas: Canvases) -> None:  # noqa: B027
        """Raise an `InputError` for canvases that have no valid completion. Called before any pass."""

    def copy(self) -> "Guard":
        """The guard for one `State`. One that remembers anything returns a new guard with a copy of its memory."""
        return self

    def can_complete(self, denoiser: Denoiser, canvas: Canvases, samples: RowInts) -> RowFlags:
        """Which of the rows `samples` of a run would still have a completion, with tokens that a decoder wrote."""
        passes = np.ones(len(canvas), bool)
        for row in range(len(canvas)):
            try:
                self.check(denoiser, canvas[row : row + 1])
            except InputError:
                passes[row] = False
        return passes


class Decoder(Settings):
    """Chooses the slots to reveal. A subclass's annotated fields are its options.

    Attributes
    ----------
    takes_steps
        Whether it runs on a budget of `steps`. If not, it must reveal a slot in every row at every step.
    takes_back
        Whether it may remask or overwrite. Then it never stops at a dead end, where it sees uniform rows, and it may
        have idle steps.
    stops_at_end
        Whether a token of the denoiser's `end_ids` also fills the masked slots right after it, at no pass.
    made_for
        The process that it decodes: "masked", or "uniform" in a `UniformStateDecoder`.
    steps
        The step budget.
    ties
        Which of several equally good slots goes first: "left", "right" or "random".
    block
        Decode blocks of this many slots in turn, from left to right, sharing the steps among them.
    """

    key_kind: ClassVar[str] = "option"
    takes_steps: ClassVar[bool] = False
    takes_back: ClassVar[bool] = False
    stops_at_end: ClassVar[bool] = False
    made_for: ClassVar[str] = "masked"

    steps: int | None = Field(default=None, ge=1, le=MAX_STEPS)
    ties: Ties = "left"
    block: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.takes_steps and self.steps is None:
            raise ValueError("it needs a step budget; give `steps`")
        if not self.takes_steps and self.steps is not None:
            raise ValueError("it takes no step budget; leave `steps` out")
        return self

    def check(self, denoiser: Denoiser, canvas: Canvases) -> None:
        """Raise an `InputError` for canvases that this decoder cannot decode. Called before any pass."""

    @classmethod
    def check_made_for(cls, process: str, name: str | None = None) -> None:
        """Refuse another process. The message has `name`, or else the class's."""
        if cls.made_for != process:
            raise InputError(
                f"the decoder {name or cls.__name__} is for the process {cls.made_for}, not {process}. "
                "The process uniform has the decoders ancestral and renoise, and runs on the oracle alone: "
                'in sample, sweep and law with --process uniform, and in Python with process="uniform"'
            )

    def start(self, view: View) -> Any:
        """State to keep between steps: an array with one entry for each row, a `Prediction`, or a dict of those."""
        return None

    @abstractmethod
    def step(self, view: View) -> Step:
        """Choose the slots to reveal now."""

    def fan_out(self, slots: int) -> int:
        """The most canvases that one row asks for in one call. Batches are that many times smaller."""
        return 1

    def looks_at_draws(self) -> bool:
        """Whether it reads `View.drawn`, writes tokens or takes them back. A `couple` then refuses it before any pass.

        One that does so without saying it is refused at that step.
        """
        return self.takes_back

    def serial(self) -> "Decoder":
        """A decoder with the same output law that does not speculate. `law` and the errors in nats follow that."""
        return self

    def stand_in_for_law(self) -> "Decoder":
        """A decoder with the same output law, whose outcomes `law` can list."""
        return self.serial()

    def _steps_like(self, parent: Any, *methods: str) -> bool:
        """Whether a subclass has left alone how `parent` steps, with its `methods`, so that its shortcuts hold."""
        same_flags = (self.takes_steps, self.takes_back) == (parent.takes_steps, parent.takes_back)
        names = ("start", "step", *methods)
        return same_flags and all(getattr(type(self), name) is getattr(parent, name) for name in names)
