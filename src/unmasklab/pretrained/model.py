"""A Hugging Face network as a denoiser."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.protocols import Denoiser
from unmasklab.pretrained.blocks import passes_for
from unmasklab.pretrained.families import Facts, Family
from unmasklab.pretrained.passes import Places
from unmasklab.pretrained.text import PADDING, Codec
from unmasklab.runtime.files import digest


class PretrainedModel(Denoiser):
    """Canvases may have any width. A shorter row starts with `PADDING`, which the network never attends to."""

    def __init__(self, name: str, network: Any, codec: Codec, family: Family, facts: Facts) -> None:
        # In training mode, CoDA adds noise to its input.
        self.name, self.network, self.codec, self.family, self.facts = name, network.eval(), codec, family, facts
        self.mask_id, self.end_ids = codec.mask_id, codec.end_ids
        stated = getattr(getattr(network, "config", None), "vocab_size", None)
        self.vocab_size = stated or max(codec.size, codec.mask_id + 1)
        self._passes = passes_for(network, family)

    @property
    def device(self) -> torch.device:
        return self._passes.weight.device

    def __call__(self, canvas: Annotated[Ints, "row slot"], t: Annotated[Floats, "row"]) -> LogitsPrediction:
        lengths = (canvas != PADDING).sum(axis=1)
        self.codec.check_fits(int(lengths.max()))
        # Without an attention mask, only neighbours of one length can share a pass.
        cuts = np.flatnonzero((np.diff(lengths) != 0) & (self.family.attention is None)) + 1
        with torch.inference_mode(), _evaluating(self.network):
            parts, later = zip(*map(self._pass, np.split(canvas, cuts)), strict=True)
            logits = self._drawable(list(parts))
            if not logits.amax(dim=1).isfinite().all():
                raise InputError(f"{self.name} gave logits that are not finite; try --dtype float32")

        @torch.inference_mode()
        def revealed() -> Tensor:
            return self._drawable([part() for part in later])

        return LogitsPrediction(logits, canvas == self.mask_id, self.mask_id, revealed)

    def attention_blocks_of(self, canvas: Annotated[Ints, "row slot"]) -> Annotated[Ints, "row slot"] | None:
        return ((canvas != PADDING).cumsum(axis=1) - 1) // self.family.block if self.family.block else None

    def fingerprint(self) -> str:
        """Changes with any weight, with the dtype, with the facts that were stated, and with a mask that it needs."""
        weights = hashlib.sha256()
        for parameter in self.network.parameters():
            weights.update(parameter.detach().cpu().flatten().view(torch.uint8).numpy())
        if self.family.was_causal:
            weights.update(b"two-way mask")
        if self.facts != Facts():
            weights.update(self.facts.model_dump_json().encode())
        return digest(weights.digest())

    def _pass(self, canvas: Ints) -> tuple[Tensor, Callable[[], Tensor]]:
        """The logits of the masked slots, in row order, and a function for those of the others."""
        given, masked = canvas != PADDING, canvas == self.mask_id
        # Padding moves to the right, where it shifts no position.
        real = np.arange(given.sum(axis=1).max()) < given.sum(axis=1, keepdims=True)
        ids = np.full(real.shape, self.codec.tokenizer.pad_token_id or 0)
        ids[real] = canvas[given]
        outputs = np.maximum(given.cumsum(axis=1) - 1 - self.family.shifted, 0)

        def places(where: Bools) -> Places:
            return np.nonzero(where)[0], outputs[where]

        logits, elsewhere = self._passes.run(ids, real, places(masked))
        return logits, lambda: elsewhere(places(~masked))

    def _drawable(self, parts: list[Tensor]) -> Tensor:
        logits = (parts[0] if len(parts) == 1 else torch.cat(parts))[:, : self.vocab_size]
        if lacking := self.vocab_size - logits.shape[1]:
            logits = torch.nn.functional.pad(logits, (0, lacking), value=-torch.inf)
        # The output layer is often wider than the tokenizer.
        logits[:, self.codec.size :] = logits[:, self.mask_id : self.mask_id + 1] = -torch.inf
        return logits


@contextmanager
def _evaluating(network: Any) -> Iterator[None]:
    """Its owner may have gone back to training it."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
