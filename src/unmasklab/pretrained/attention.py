"""Storing and reusing every layer's keys and values, at the one function that all attention goes through.

A torch function mode sees each call of `scaled_dot_product_attention`, in its own thread alone, and `torch.compile`
traces through it. So it serves transformers' architectures and a checkpoint's own code alike, and changes no module.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

#: The same function under a name that no mode here catches, since a compiled graph may run within its mode again.
_attention = torch.ops.aten.scaled_dot_product_attention


class StoredLayer(NamedTuple):
    #: (row, head, slot, width), with their positions applied.
    keys: Tensor
    values: Tensor
    #: What each slot attends to, with padding and sliding windows: (row or 1, head or 1, slot or 1, slot).
    mask: Tensor | None

    def copy(self) -> "StoredLayer":
        """Views would keep the queries alive too, and a CUDA graph writes over its outputs at its next run."""
        return StoredLayer(self.keys.clone(), self.values.clone(), None if self.mask is None else _copy(self.mask))


class AtAttention(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self.attend if function is scaled_dot_product_attention else function)(*args, **(kwargs or {}))

    def attend(self, *arguments: Any, **options: Any) -> Tensor:
        raise NotImplementedError


class Storing(AtAttention):
    """For a full pass."""

    def __init__(self, layers: list[StoredLayer]) -> None:
        super().__init__()
        layers.clear()
        self.layers = layers

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *rest: Any, **options: Any
    ) -> Tensor:
        self.layers.append(StoredLayer(key, value, attn_mask))
        return _attention(query, key, value, attn_mask, *rest, **options)


class Window(NamedTuple):
    """The slots that a partial pass runs, as places in a full one."""

    #: For each row of this pass, the stored one.
    rows: Tensor
    #: (row, slot), consecutive in each row.
    slots: Tensor
    #: Which of them renew their keys and values. The rest only make the rows equally wide.
    fresh: Tensor


class Reusing(AtAttention):
    """For a pass on a window, which attends to the stored slots around it. What is stored stays as it is."""

    def __init__(self, layers: list[StoredLayer], window: Window, move: Callable[[Tensor], Tensor] | None) -> None:
        super().__init__()
        self.layers, self.window, self.move, self.layers_run = layers, window, move, 0

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, *_: Any, scale: float | None = None, **__: Any
    ) -> Tensor:
        stored = self.layers[self.layers_run]
        self.layers_run += 1
        window = Window(*(part.to(query.device) for part in self.window))
        if self.move is not None:
            query, key = self.move(query), self.move(key)
        keys, values = _renewed(stored.keys, key, window), _renewed(stored.values, value, window)
        mask = None if stored.mask is None else _mask_of(stored.mask, stored.keys, window)
        grouped = keys.shape[1] != query.shape[1]
        return _attention(query, keys, values, mask, scale=scale, enable_gqa=grouped)


def _copy(mask: Tensor) -> Tensor:
    """Without the axes along which it is only a broadcast."""
    return mask[tuple(slice(None if stride else 1) for stride in mask.stride())].clone()


def _renewed(stored: Tensor, new: Tensor, window: Window) -> Tensor:
    # Whether transformers repeats grouped heads depends on the mask, which may differ between the two passes.
    if new.shape[1] > stored.shape[1]:
        new = new[:, :: new.shape[1] // stored.shape[1]]
    elif new.shape[1] < stored.shape[1]:
        new = new.repeat_interleave(stored.shape[1] // new.shape[1], dim=1)
    whole, index = stored.index_select(0, window.rows), window.slots[:, None, :, None].expand_as(new)
    return whole.scatter_(2, index, torch.where(window.fresh[:, None, :, None], new, whole.gather(2, index)))


def _mask_of(mask: Tensor, keys: Tensor, window: Window) -> Tensor:
    """The full pass's mask, for the window's queries."""
    rows, _, slots, _ = keys.shape
    return mask.expand(rows, -1, slots, slots)[window.rows[:, None], :, window.slots].transpose(1, 2)
