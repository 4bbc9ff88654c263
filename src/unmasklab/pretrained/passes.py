"""One pass of a network. Threads may share it, so a pass changes only a shallow copy."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.errors import InputError
from unmasklab.pretrained.families import Family

#: Rows and slots, which index a pass's output.
Places = tuple[Ints, Ints]


@dataclass(frozen=True)
class PassResult:
    #: At the places asked for: (place, vocab).
    logits: Tensor
    #: What the output layer was given, (row, slot, width), if it was spared the other slots.
    hidden: Tensor | None = None
    #: Or else the logits at every slot.
    whole: Tensor | None = None


class NeedsEverySlot(Exception):
    """The network, or a hook on it, works on after its output layer, and may move logits between slots."""


class Around(nn.Module):
    """Stands for a module in a copy of its network, and has `call` run in its place."""

    def __init__(self, inner: nn.Module, call: Callable[..., Any]) -> None:
        super().__init__()
        vars(self).update(inner=inner, forward=call)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["inner"], name)


def replaced(network: Any, path: str, module: nn.Module) -> Any:
    """A copy of `network` with `module` at the dotted `path`. It shares all else."""
    name, _, rest = path.partition(".")
    twin = copy.copy(network)
    child = replaced(network._modules[name], rest, module) if rest else module
    # A compiled module would pass a plain assignment on to the original.
    vars(twin)["_modules"] = network._modules | {name: child}
    return twin


class Passes:
    def __init__(self, network: Any, family: Family) -> None:
        self.network, self.family = network, family
        #: The output layer's path, for as long as it may run on the wanted slots alone.
        self.head = _head_of(network)
        self._arguments = inspect.signature(network.forward).parameters
        self._is_own_code = not type(network).__module__.startswith("transformers.")

    @property
    def weight(self) -> Tensor:
        """One that tells the network's device and dtype."""
        return next((weight for weight in self.network.parameters() if weight.is_floating_point()), torch.empty(0))

    def run(self, ids: Ints, real: Bools, wanted: Places) -> tuple[Tensor, Callable[[Places], Tensor]]:
        """The logits at `wanted`, and a function for those elsewhere. `real` is false at the padding on the right."""
        path = self.head
        try:
            output = self._first(ids, real, wanted)
        except NeedsEverySlot:
            # This pass is repeated, but no later one.
            self.head = None
            output = self._first(ids, real, wanted)

        def elsewhere(places: Places) -> Tensor:
            if output.whole is not None:
                return output.whole[self.index(places)]
            assert output.hidden is not None
            head = self.network.get_submodule(path)
            return head(output.hidden[self.index(places)][None])[0].to(output.logits)

        return output.logits, elsewhere

    def _first(self, ids: Ints, real: Bools, wanted: Places) -> PassResult:
        options: dict[str, Any] = {"use_cache": False} if "use_cache" in self._arguments else {}
        if self.family.attention == "flat":
            options["attention_mask"] = self.tensor(real).long()
        elif self.family.attention == "additive" or self.family.equals or (self.family.attention and not real.all()):
            options["attention_mask"] = self.square_mask(real)
        return self.call(self.network, ids, wanted, options)

    def call(self, network: Any, ids: Ints, wanted: Places, options: dict[str, Any]) -> PassResult:
        """Spares the output layer the slots that nobody asks about."""
        # If the output layer was spared: its input, its logits, and an excerpt that shows any later change to them.
        seen: list[Tensor] = []
        if path := self.head:
            head = network.get_submodule(path)

            def narrow(hidden: Tensor, *rest: Any) -> Tensor:
                if rest or seen or hidden.shape[:-1] != ids.shape:
                    return head(hidden, *rest)
                logits = head(hidden[self.index(wanted)][None])
                seen.extend([hidden, logits, _excerpt(logits)])
                return logits

            network = replaced(network, path, Around(head, narrow))
        given = self.tensor(ids)
        try:
            if "input_ids" in self._arguments:
                result = network(input_ids=given, **options)
            else:
                result = network(given, **options)
        except (IndexError, RuntimeError, ValueError):
            if seen:
                raise NeedsEverySlot from None
            raise
        logits = result[0] if isinstance(result, tuple) else getattr(result, "logits", result)
        if not isinstance(logits, Tensor) or logits.ndim != 3:
            raise InputError(
                f"{type(network).__name__} gives no logits of shape (row, slot, vocab); load it with its output layer"
            )
        if not seen:
            return PassResult(logits[self.index(wanted)], whole=logits)
        hidden, made, excerpt = seen
        # Only a change of dtype is allowed for.
        untouched = logits is made or (logits.dtype != made.dtype and logits.shape == made.shape)
        if not (untouched and torch.equal(excerpt.to(logits), _excerpt(logits))):
            raise NeedsEverySlot
        return PassResult(logits[0], hidden)

    def square_mask(self, real: Bools) -> Tensor:
        """What each slot may attend to: (row, 1, slot, slot)."""
        rows, slots = real.shape
        block = self.tensor(np.arange(slots) // (self.family.block or slots))
        allowed = self.tensor(real)[:, None, None, :] & (block[None, :] <= block[:, None])
        if self.family.attention == "boolean" and self._is_own_code:
            return allowed
        return self.weight.new_zeros(rows, 1, slots, slots).masked_fill_(~allowed, torch.finfo(self.weight.dtype).min)

    def index(self, places: Places) -> tuple[Tensor, Tensor]:
        return self.tensor(places[0]), self.tensor(places[1])

    def tensor(self, array: Ints | Bools) -> Tensor:
        return torch.as_tensor(array, device=self.weight.device)


def _excerpt(logits: Tensor) -> Tensor:
    """One slot's logits, and a few of every slot's. A copy of all would double the memory."""
    return torch.cat([logits[0, :1].flatten(), logits[0, :, :: max(1, logits.shape[-1] // 8)].flatten()])


def _head_of(network: Any) -> str | None:
    """The output layer's path. With tied weights, LLaDA names its input embedding, which is no such layer."""
    head = getattr(network, "lm_head", None) or getattr(network, "get_output_embeddings", lambda: None)()
    paths = (path for path, module in network.named_modules() if module is head)
    return None if isinstance(head, nn.Embedding) else next(paths, None)
