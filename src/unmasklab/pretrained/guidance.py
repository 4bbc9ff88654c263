"""LLaDA's classifier-free guidance, which moves logits away from those of a canvas whose prompt is masked too."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from unmasklab.core.arrays import Canvases, Floats, RowInts, SlotFlags
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import BlockCall
from unmasklab.core.settings import Settings
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.rows import BlockLogits
from unmasklab.pretrained.text import PADDING
from unmasklab.runtime.files import digest


class _Strength(Settings):
    guidance: float | None = Field(ge=0, le=1000)


def guided(model: PretrainedModel, guidance: float | None) -> PretrainedModel:
    """The model with `guidance`, which is LLaDA's `cfg_scale`. None and 0 give the model itself."""
    strength = _Strength(guidance=guidance).guidance
    return GuidedModel(model, strength) if strength else model


class GuidedModel(PretrainedModel):
    """With logits L, and U where every given slot is masked too, it predicts U + (1 + w)(L − U).

    It shares the network with the model that it is made from. Each canvas goes through it beside its twin.
    """

    canvases_per_row = 2

    def __init__(self, model: PretrainedModel, strength: float) -> None:
        vars(self).update(vars(model))
        self.strength = strength

    def __call__(self, canvas: Canvases, t: Annotated[Floats, "row"]) -> LogitsPrediction:
        """Outside a decode, every token of the canvas is part of the prompt."""
        return self.predict_given(canvas, t, canvas != self.mask_id)

    def predict_given(self, canvas: Canvases, t: Annotated[Floats, "row"], given: SlotFlags) -> LogitsPrediction:
        masked = canvas == self.mask_id
        return self._combined(self._predict(self._pairs(canvas, given), _twice(masked)), masked, masked)

    def open_block(self, canvas: Canvases, block: SlotFlags, given: SlotFlags) -> BlockCall | None:
        on_pairs = super().open_block(self._pairs(canvas, given), _twice(block), _twice(given))
        if on_pairs is None:
            return None

        def call(asked: Canvases, rows: RowInts) -> LogitsPrediction:
            both = on_pairs(self._pairs(asked, given[rows]), np.column_stack([2 * rows, 2 * rows + 1]).ravel())
            masked = asked == self.mask_id
            return self._combined(both, masked, masked & block[rows])

        return call

    def fingerprint(self) -> str:
        return digest(f"{super().fingerprint()} with guidance {self.strength}".encode())

    def _pairs(self, canvas: Canvases, given: SlotFlags) -> Canvases:
        """Each row, followed by its twin without the prompt."""
        pairs = np.where(self._padding(canvas, given), PADDING, canvas).repeat(2, axis=0)
        pairs[1::2][given & (pairs[1::2] != PADDING)] = self.mask_id
        return pairs

    def _combined(self, both: Prediction, masked: SlotFlags, wanted: SlotFlags) -> LogitsPrediction:
        assert isinstance(both, LogitsPrediction)
        is_twin = np.arange(len(both.masked))[:, None] % 2 == 1

        def logits_at(where: SlotFlags) -> Tensor:
            own, twin = (_logits_at(both, _twice(where) & rows) for rows in (~is_twin, is_twin))
            # A banned token's -inf less -inf is NaN.
            return own.sub_(twin).mul_(1 + self.strength).add_(twin).nan_to_num_(-torch.inf, neginf=-torch.inf)

        return BlockLogits(LogitsPrediction(logits_at(wanted), wanted, self.mask_id), masked, logits_at)


def _twice(flags: SlotFlags) -> SlotFlags:
    return flags.repeat(2, axis=0)


def _logits_at(prediction: LogitsPrediction, where: SlotFlags) -> Tensor:
    """A float32 copy of the rows at any slots, masked or not."""
    at_masks = prediction.only_at(where).logits
    logits = at_masks.new_empty(int(where.sum()), at_masks.shape[1], dtype=torch.float32)
    is_masked = torch.as_tensor(prediction.masked[where], device=logits.device)
    logits[is_masked] = at_masks.float()
    if len(at_masks) < len(logits):
        logits[~is_masked] = prediction.at_revealed().only_at(where).logits.float()
    return logits
