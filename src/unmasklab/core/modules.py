"""A denoiser in the shape of a Hugging Face model, for a user's own torch loop."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unmasklab.core.protocols import Denoiser


class ModuleOutput(NamedTuple):
    #: Log probabilities in float64, (row, slot, vocab), or in float32 on a device without that.
    logits: Tensor


class DenoiserModule(torch.nn.Module):
    """`module(ids).logits` is −inf for MASK and for impossible tokens, and uniform over the rest at a dead end."""

    anchor: Tensor

    def __init__(self, denoiser: Denoiser) -> None:
        super().__init__()
        self.denoiser = denoiser
        self.config = SimpleNamespace(vocab_size=denoiser.vocab_size, mask_token_id=denoiser.mask_id)
        # Loops ask a model, or its first parameter, for its device.
        self.anchor = torch.nn.Parameter(torch.zeros(()), requires_grad=False)

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    def forward(self, input_ids: Tensor, *_: object, **__: object) -> ModuleOutput:
        """An attention mask and the like mean nothing here, and are ignored."""
        canvas, mask_id = input_ids.detach().cpu().numpy(), self.denoiser.mask_id
        table = self.denoiser(canvas, (canvas == mask_id).mean(axis=-1)).probabilities()
        tokens = np.arange(table.shape[2]) != mask_id
        logits = torch.from_numpy(np.where(table.any(axis=2, keepdims=True), table, tokens / tokens.sum())).log()
        return ModuleOutput(logits.to(input_ids.device, torch.float32 if input_ids.is_mps else torch.float64))
