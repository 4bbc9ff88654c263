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
    #: Changes when the weights are moved or trained, and when an adapter is switched.
    weights: list[Any]


def passes_for(network: Any, family: Family, compiled: Any = None) -> Passes:
    return (BlockPasses if family.block else Passes)(network, family, compiled)


class BlockPasses(Passes):
    """A block depends on no later one. So the blocks that a row shares with one of the last pass need not run.

    With blocks of 2, after a pass on `ab cd e░ ░░`, one on `ab cd ef ░░` runs only `ef ░░`.
    """

    def __init__(self, network: Any, family: Family, compiled: Any = None) -> None:
        super().__init__(network, family, compiled)
        self._thread = threading.local()

    def forget(self) -> None:
        self._thread.earlier = None

    def _first(self, ids: Ints, real: Bools, wanted: Places, **_: Any) -> PassResult:
        tokens, weights = np.where(real, ids, PADDING), self._weights()
        cache, before, start = self._reused(tokens, weights, wanted)
        network, options = self._call_from(start, real, cache)
        output = self.call(network, ids[:, start:], (wanted[0], wanted[1] - start), options)
        if output.hidden is None:
            self.forget()
            if start:
                raise NeedsEverySlot
            return output
        hidden = torch.cat([*before, output.hidden], dim=1)
        self._thread.earlier = Earlier(tokens, cache.by_layer, hidden, weights) if cache.by_layer else None
        return PassResult(output.logits, hidden)

    def _weights(self) -> list[Any]:
        versions = [(id(one), 0 if one.is_inference() else one._version) for one in self.network.parameters()]
        adapters = [
            (layer.disable_adapters, tuple(layer.active_adapters), tuple(layer.merged_adapters))
            for layer in self.network.modules()
            if "merged_adapters" in vars(layer)
        ]
        return [*versions, *adapters, self.weight.dtype, self.weight.device]

    def _reused(self, tokens: Ints, weights: list[Any], wanted: Places) -> tuple[Recording, list[Tensor], int]:
        """The keys, values and hidden states that this thread's last pass gives, and the slots that they cover."""
        cache, earlier = Recording(), getattr(self._thread, "earlier", None)
        if not (earlier and self.head and earlier.weights == weights):
            return cache, [], 0
        rows, start = self._shared(earlier.ids, tokens, wanted)
        if not start:
            return cache, [], 0
        for layer, (keys, values) in earlier.by_layer.items():
            cache.update(keys[rows.to(keys.device), :, :start], values[rows.to(values.device), :, :start], layer)
        return cache, [earlier.hidden[rows.to(earlier.hidden.device), :start]], start

    def _call_from(self, start: int, real: Bools, cache: Recording) -> tuple[Any, dict[str, Any]]:
        """The network and its arguments, for a pass on the slots from `start` on."""
        mask = self.square_mask(real)[:, :, start:]
        options: dict[str, Any] = {"attention_mask": mask}
        if "use_cache" in self.arguments:
            name = "cache" if "cache" in self.arguments else "past_key_values"
            positions = self.tensor(np.arange(start, real.shape[1])).expand(len(real), -1)
            options |= {name: cache, "use_cache": True, "position_ids": positions}
        if self.family.name == "SDAR" and self._is_own_code:
            options["store_kv"] = True
        if self.family.name == "LLaDA2" and start:
            return _mask_at_layers(self.network, mask), options | {"attention_mask": mask[..., start:]}
        return self.network, options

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
