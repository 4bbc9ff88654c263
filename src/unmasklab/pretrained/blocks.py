"""Passes of a block-causal network, which reuse the keys and values of finished blocks."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import DynamicCache

from unmasklab.core.arrays import Bools, Ints
from unmasklab.pretrained.families import Family
from unmasklab.pretrained.passes import Around, NeedsEverySlot, Passes, PassResult, Places, replaced
from unmasklab.pretrained.text import PADDING


class Recording(DynamicCache):
    """Gives its keys and values back in one way, whatever the version of transformers."""

    def __init__(self) -> None:
        super().__init__()
        self.by_layer: dict[int, tuple[Tensor, Tensor]] = {}

    def update(self, keys: Tensor, values: Tensor, layer: int, *rest: Any, **options: Any) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        self.by_layer[layer] = super().update(keys, values, layer, *rest, **options)
        return self.by_layer[layer]


@dataclass(frozen=True)
class Earlier:
    """A pass that has run."""

    ids: Ints
    by_layer: dict[int, tuple[Tensor, Tensor]]
    hidden: Tensor
    #: Changes when the weights are moved or trained.
    weights: list[tuple[int, int]]


class BlockPasses(Passes):
    """A block depends on no later one. So the blocks that a row shares with one of the last pass need not run."""

    def __init__(self, network: Any, family: Family) -> None:
        super().__init__(network, family)
        self._thread = threading.local()

    def _first(self, ids: Ints, real: Bools, wanted: Places) -> PassResult:
        tokens, cache, mask = np.where(real, ids, PADDING), Recording(), self.square_mask(real)
        weights = [
            (id(weight), 0 if weight.is_inference() else weight._version) for weight in self.network.parameters()
        ]
        weights.append((hash(self.weight.dtype), hash(self.weight.device)))
        earlier: Earlier | None = getattr(self._thread, "earlier", None)
        start, before = 0, []
        if earlier and self.head and earlier.weights == weights:
            rows, start = self._shared(earlier.ids, tokens, wanted)
        if earlier and start:
            before = [earlier.hidden[rows, :start]]
            for layer, (keys, values) in earlier.by_layer.items():
                cache.update(keys[rows, :, :start], values[rows, :, :start], layer)
        positions = self.tensor(np.arange(start, ids.shape[1])).expand(len(ids), -1)
        network, options = self.network, dict[str, object](attention_mask=mask[:, :, start:])
        if "use_cache" in self._arguments:
            name = "cache" if "cache" in self._arguments else "past_key_values"
            options |= {name: cache, "use_cache": True, "position_ids": positions}
        if self.family.name == "SDAR" and self._is_own_code:
            options["store_kv"] = True
        if self.family.name == "LLaDA2" and start:
            network, options["attention_mask"] = (
                _mask_at_layers(network, mask[:, :, start:]),
                mask[:, :, start:, start:],
            )
        output = self.call(network, ids[:, start:], (wanted[0], wanted[1] - start), options)
        if output.hidden is None:
            self._thread.earlier = None
            if start:
                raise NeedsEverySlot
            return output
        hidden = torch.cat([*before, output.hidden], dim=1)
        self._thread.earlier = Earlier(tokens, cache.by_layer, hidden, weights) if cache.by_layer else None
        return PassResult(output.logits, hidden)

    def _shared(self, earlier: Ints, tokens: Ints, wanted: Places) -> tuple[Tensor, int]:
        """For each row the earlier one that starts most like it, and the slots in whole blocks that all so share."""
        width = min(earlier.shape[1], int(wanted[1].min(initial=tokens.shape[1] - 1)))
        alike = np.logical_and.accumulate(tokens[:, None, :width] == earlier[None, :, :width], axis=2).sum(axis=2)
        slots = int(alike.max(axis=1).min())
        return self.tensor(alike.argmax(axis=1)), slots - slots % (self.family.block or 1)


def _mask_at_layers(network: Any, mask: Tensor) -> Any:
    """LLaDA2 refuses a mask that is not square, though its layers take one."""

    def call(layer: Any, *arguments: Any, **options: Any) -> Any:
        return layer(*arguments, **options | {"attention_mask": mask})

    layers = torch.nn.ModuleList(Around(layer, partial(call, layer)) for layer in network.model.layers)
    return replaced(network, "model.layers", layers)
