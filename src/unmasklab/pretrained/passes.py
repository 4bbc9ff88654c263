"""One pass of a network. Threads may share it, so a pass changes only a shallow copy."""

import copy
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
    # A `device_map` puts a `forward` on the module that is bound to the original.
    for key, value in vars(network).items():
        if isinstance(value, MethodType) and value.__self__ is network:
            vars(twin)[key] = MethodType(value.__func__, twin)
        elif isinstance(value, partial) and value.args and value.args[0] is network:
            vars(twin)[key] = partial(value.func, twin, *value.args[1:], **value.keywords)
    return twin


class Sparing(TorchFunctionMode):
    """Runs the output layer on the wanted slots alone.

    `narrow` stands for that layer in a copy of the network. A copy is not compiled, so a compiled network runs
    as it is, within this mode.
    """

    def __init__(self, head: Any, shape: tuple[int, ...], wanted: tuple[Tensor, Tensor]) -> None:
        super().__init__()
        self.head, self.shape, self.wanted = head, shape, wanted
        #: If the layer was spared: its input, its logits, and an excerpt that shows any later change to them.
        self.seen: list[Tensor] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is nn.functional.linear and not kwargs and args[1] is self.head.weight:
            # Under its other name, the call is not caught again when the compiled graph runs.
            return self.narrow(lambda hidden: torch.ops.aten.linear(hidden, *args[1:]), args[0])
        return function(*args, **(kwargs or {}))

    def narrow(self, layer: Any, hidden: Tensor, *rest: Any) -> Tensor:
        if rest or self.seen or hidden.shape[:-1] != self.shape:
            return layer(hidden, *rest)
        logits = layer(_at(hidden, self.wanted)[None])
        self.seen.extend([hidden, logits, _excerpt(logits)])
        return logits


class Passes:
    def __init__(self, network: Any, family: Family, compiled: Any = None) -> None:
        #: `compiled` is the wrapper that `torch.compile` gave for the network.
        self.network, self.family, self.compiled = network, family, compiled
        #: The output layer's path, for as long as it may run on the wanted slots alone.
        self.head = _head_of(network)
        self.arguments = inspect.signature(network.forward).parameters
        self._is_own_code = not type(network).__module__.startswith("transformers.")

    @property
    def weight(self) -> Tensor:
        """One that tells the network's device and dtype."""
        return next((weight for weight in self.network.parameters() if weight.is_floating_point()), torch.empty(0))

    @property
    def device(self) -> torch.device:
        """Where inputs go. Weights that a `device_map` offloads are on no device between passes."""
        device = self.weight.device
        return torch.device("cpu") if device.type == "meta" else device

    def run(
        self,
        ids: Ints,
        real: Bools,
        wanted: Places,
        within: Callable[[], AbstractContextManager[Any]] = nullcontext,
        **options: Any,
    ) -> tuple[Tensor, Callable[[Places], Tensor]]:
        """The logits at `wanted`, and a function for those elsewhere. `real` is false at the padding on the right."""
        path = self.head
        try:
            with within():
                output = self._first(ids, real, wanted, **options)
        except NeedsEverySlot:
            # This pass is repeated, but no later one.
            self.head = None
            with within():
                output = self._first(ids, real, wanted, **options)

        def elsewhere(places: Places) -> Tensor:
            if output.whole is not None:
                return _at(output.whole, self.index(places))
            assert output.hidden is not None
            head = self.network.get_submodule(path)
            return head(_at(output.hidden, self.index(places))[None])[0].to(output.logits)

        return output.logits, elsewhere

    def forget(self) -> None:
        """Drop what earlier passes left for later ones."""

    def _first(self, ids: Ints, real: Bools, wanted: Places, **options: Any) -> PassResult:
        if "use_cache" in self.arguments:
            options["use_cache"] = False
        if self.family.takes_time:
            options["timesteps"] = torch.zeros(len(ids), device=self.device)
        if self.family.attention == "flat":
            options["attention_mask"] = self.tensor(real).long()
        elif self.family.attention == "additive" or self.family.equals or (self.family.attention and not real.all()):
            options["attention_mask"] = self.square_mask(real)
        return self.call(self.network, ids, wanted, options)

    def call(self, network: Any, ids: Ints, wanted: Places, options: dict[str, Any]) -> PassResult:
        """Spares the output layer the slots that nobody asks about."""
        path, given = self.head, self.tensor(ids)
        sparing = Sparing(path and network.get_submodule(path), ids.shape, self.index(wanted))
        seen, is_compiled = sparing.seen, network is self.network and self._is_compiled(path or "")
        mode: AbstractContextManager[Any] = nullcontext()
        if is_compiled:
            network = network if self.compiled is None else self.compiled
            mode = sparing if type(sparing.head) is nn.Linear else mode
        elif path:
            network = replaced(network, path, Around(sparing.head, partial(sparing.narrow, sparing.head)))
        try:
            with mode:
                by_name = "input_ids" in self.arguments
                result = network(input_ids=given, **options) if by_name else network(given, **options)
        except (IndexError, RuntimeError, ValueError):
            if seen:
                raise NeedsEverySlot from None
            raise
        logits = result[0] if isinstance(result, tuple) else getattr(result, "logits", result)
        if not isinstance(logits, Tensor) or logits.ndim != 3:
            name = type(self.network).__name__
            raise InputError(f"{name} gives no logits of shape (row, slot, vocab); load it with its output layer")
        # A CUDA graph writes over its outputs at its next run.
        kept = torch.clone if is_compiled else lambda tensor: tensor
        if not seen:
            return PassResult(_at(logits, self.index(wanted)), whole=kept(logits))
        hidden, made, excerpt = seen
        # Only a change of dtype or of device is allowed for.
        moved = (logits.dtype, logits.device) != (made.dtype, made.device)
        untouched = logits is made or (moved and logits.shape == made.shape)
        if not (untouched and torch.equal(excerpt.to(logits), _excerpt(logits))):
            raise NeedsEverySlot
        return PassResult(kept(logits[0]), kept(hidden))

    def square_mask(self, real: Bools) -> Tensor:
        """What each slot may attend to: (row, 1, slot, slot)."""
        rows, slots = real.shape
        block = self.tensor(np.arange(slots) // (self.family.block or slots))
        allowed = self.tensor(real)[:, None, None, :] & (block[None, :] <= block[:, None])
        if self.family.attention == "boolean" and self._is_own_code:
            return allowed
        mask = torch.zeros(rows, 1, slots, slots, dtype=self.weight.dtype, device=self.device)
        return mask.masked_fill_(~allowed, torch.finfo(mask.dtype).min)

    def index(self, places: Places) -> tuple[Tensor, Tensor]:
        return self.tensor(places[0]), self.tensor(places[1])

    def tensor(self, array: Ints | Bools) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def _is_compiled(self, path: str) -> bool:
        """Whether a module that holds the output layer is."""
        names = path.split(".")
        holders = (self.network.get_submodule(".".join(names[:depth])) for depth in range(len(names)))
        return self.compiled is not None or any(map(_runs_compiled, holders))


def _runs_compiled(module: nn.Module) -> bool:
    forward = vars(module).get("forward")
    return module._compiled_call_impl is not None or hasattr(forward, "_torchdynamo_orig_callable")


def _at(tensor: Tensor, places: tuple[Tensor, Tensor]) -> Tensor:
    return tensor[places[0].to(tensor.device), places[1].to(tensor.device)]


def _excerpt(logits: Tensor) -> Tensor:
    """One slot's logits, and a few of every slot's. A copy of all would double the memory."""
    return torch.cat([logits[0, :1].flatten(), logits[0, :, :: max(1, logits.shape[-1] // 8)].flatten()])


def _head_of(network: Any) -> str | None:
    """The output layer's path. With tied weights, LLaDA names its input embedding, which is no such layer."""
    head = getattr(network, "lm_head", None) or getattr(network, "get_output_embeddings", lambda: None)()
    paths = (path for path, module in network.named_modules() if module is head)
    return None if isinstance(head, nn.Embedding) else next(paths, None)
