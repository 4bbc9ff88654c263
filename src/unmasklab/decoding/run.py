"""What a decode leaves behind."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Canvases, Ints, RowFlags, RowInts, SlotInts
from unmasklab.core.errors import InputError

GIVEN, UNREVEALED, NOISE = 0, -1, -2


@dataclass(frozen=True, eq=False, kw_only=True)
class Run:
    """The samples of one decode, a row each.

    Attributes
    ----------
    tokens
        The final canvases.
    dead_end
        Whether the oracle stopped a sample, with masks left, because it had no completion.
    reveal_step
        The step, from 1, that wrote each slot's token; 0 where it was given and -1 where the slot is masked.
        In the uniform process, -2 stands for the noise that the canvas started from.
    mask_id
        The token that stands for a masked slot.
    nfe
        The canvases that the denoiser was called on for each sample.
    rounds
        The calls of the denoiser that included each sample. The canvases of one call share a round.
    taken_back
        A line for each token that was remasked or overwritten: its sample, its slot, the token, the step that
        wrote it, and the step that took it.
    traced
        None if `taken_back` is whole. A large run of the uniform process has it only for this many samples, the first.
    process
        "masked" or "uniform".
    """

    tokens: Canvases
    dead_end: RowFlags
    reveal_step: SlotInts
    mask_id: int
    nfe: RowInts
    rounds: RowInts
    taken_back: Annotated[Ints, "n 5"] = field(default_factory=lambda: np.empty((0, 5), np.int64))
    traced: int | None = None
    process: str = "masked"

    @property
    def steps_run(self) -> RowInts:
        """Each sample's steps until it last changed, empty ones included."""
        steps = self.reveal_step.max(axis=1, initial=GIVEN)
        np.maximum.at(steps, self.taken_back[:, 0], self.taken_back[:, 4])
        return steps

    @property
    def prompts(self) -> Canvases:
        """The given tokens, with MASK in every other slot."""
        return np.where(self.reveal_step == GIVEN, self.tokens, self.mask_id)

    def traced_part(self) -> "Run":
        """The first samples, whose earlier canvases are all kept. Unless the run is large, that is all of it."""
        by_sample = ("tokens", "dead_end", "reveal_step", "nfe", "rounds")
        return replace(self, traced=None, **{name: getattr(self, name)[: self.traced] for name in by_sample})

    def canvas_after(self, step: ArrayLike) -> Canvases:
        """The canvases as they stood after `step`, or after a step for each sample. 0 gives the starting ones."""
        if self.traced is not None:
            raise InputError(
                f"this run changed so many tokens that it keeps the earlier canvases of only its first {self.traced:,} "
                "samples; ask run.traced_part() for those, or go through the steps with start and step"
            )
        steps = np.broadcast_to(step, len(self.tokens))
        canvas = np.where(self.reveal_step > steps[:, None], self.mask_id, self.tokens)
        sample, slot, token, written, taken = self.taken_back.T
        standing = (written <= steps[sample]) & (steps[sample] < taken)
        canvas[sample[standing], slot[standing]] = token[standing]
        return canvas
