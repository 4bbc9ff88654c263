"""The `prefix` and `dual` caches of Fast-dLLM (arXiv 2505.22618), for networks that read both ways.

One full pass, on the canvas as its block opens, stores every layer's keys and values. Later passes run a window:

    canvas   a b c ░ ░ ░ ░ ░ ░     with blocks of 3
    dual           ░ ░ ░           the open block
    prefix         ░ ░ ░ ░ ░ ░     and all after it

So a pass depends on the opening canvas and on its own, and on no pass between them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unmasklab.core.arrays import Canvases, Ints, RowFlags, SlotFlags
from unmasklab.core.errors import InputError
from unmasklab.pretrained.attention import Reusing, StoredLayer, Storing, Window
from unmasklab.pretrained.passes import Passes
from unmasklab.pretrained.probe import MASKED, first_line, mean_move, probe_canvas
from unmasklab.pretrained.rows import LogitsAt, Packed
from unmasklab.pretrained.text import Codec

#: A cached pass is right if it is off by less than this share of what other tokens cause, in 32 bits and in fewer.
ROUNDING, COARSE_ROUNDING = 0.003, 0.25


class StoredPass:
    """The full pass on rows that can share one."""

    def __init__(self, passes: Passes, pack: Callable[[Canvases], Packed], canvas: Canvases, block: SlotFlags) -> None:
        self.passes, self.pack, self.canvas, self.block, self.packed = passes, pack, canvas, block, pack(canvas)
        self.layers: list[StoredLayer] = []
        # Logits are made as they are asked for, but a pass needs one place.
        row, slot = self.packed.places(block)
        storing = partial(Storing, self.layers)
        _, self._elsewhere = passes.run(self.packed.ids, self.packed.real, (row[:1], slot[:1]), storing)
        for number, layer in enumerate(self.layers):
            self.layers[number] = layer.copy()

    def logits_at(self, rows: Ints, where: SlotFlags) -> Tensor:
        row, slot = np.nonzero(where)
        return self._elsewhere((rows[row], self.packed.outputs[rows[row], slot]))

    def covers(self, cache: str, canvas: Canvases, rows: Ints) -> RowFlags:
        """Whether each canvas differs from its stored row only inside the window."""
        first, stop = self._bounds(cache, rows)
        slots = self.packed.inputs[rows]
        return ((canvas == self.canvas[rows]) | ((first <= slots) & (slots < stop))).all(axis=1)

    def again(self, cache: str, canvas: Canvases, rows: Ints, wanted: SlotFlags) -> tuple[Tensor, LogitsAt]:
        """A pass on the windows of `canvas`, for `wanted` slots of the block. Outside them, logits stay as stored."""
        (first, stop), width = self._bounds(cache, rows), self.packed.ids.shape[1]
        # Networks take a single slot for a step of left-to-right decoding, and reshape their attention for it.
        size = min(max(int((stop - first).max()), 2), width)
        start = np.minimum(first, width - size)
        slots, packed = start + np.arange(size), self.pack(canvas)
        ids = self.packed.ids[rows]
        ids[:, : packed.ids.shape[1]] = packed.ids
        window = Window(*map(self.passes.tensor, (rows, slots, (first <= slots) & (slots < stop))))
        options, move = self._positions(ids, slots)
        outputs = packed.outputs - start
        logits, elsewhere = self.passes.run(
            np.take_along_axis(ids, slots, axis=1),
            np.ones(slots.shape, bool),
            (np.nonzero(wanted)[0], outputs[wanted]),
            partial(Reusing, self.layers, window, move),
            **options,
        )

        def logits_at(where: SlotFlags) -> Tensor:
            inside = where & (first <= packed.outputs) & (packed.outputs < stop)
            both = torch.cat(
                [elsewhere((np.nonzero(inside)[0], outputs[inside])), self.logits_at(rows, where & ~inside)]
            )
            order = np.argsort(np.argsort(~inside[where], kind="stable"))
            return both[torch.as_tensor(order, device=both.device)]

        return logits, logits_at

    def _bounds(self, cache: str, rows: Ints) -> tuple[Ints, Ints]:
        """Each row's window, as columns. A shifted network needs the slot before the block too."""
        block, packed = self.block[rows], self.packed
        first = np.where(block, packed.outputs[rows], block.shape[1]).min(axis=1, keepdims=True)
        if cache == "prefix":
            return first, packed.real[rows].sum(axis=1, keepdims=True)
        return first, np.where(block, packed.inputs[rows], 0).max(axis=1, keepdims=True) + 1

    def _positions(self, ids: Ints, slots: Ints) -> tuple[dict[str, Any], Callable[[Tensor], Tensor] | None]:
        """What gives a window the canvas's own positions: an argument, or a further turn of its queries and keys."""
        passes = self.passes
        if "position_ids" in passes.arguments:
            # RoBERTa counts from past its padding token, which takes no position.
            embeddings = getattr(getattr(passes.network, "base_model", None), "embeddings", None)
            if (pad := getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)) is not None:
                slots = np.take_along_axis((ids != pad).cumsum(axis=1) * (ids != pad) + pad, slots, axis=1)
            return {"position_ids": passes.tensor(slots)}, None
        # LLaDA counts from 0 whatever it is given. Rotations add up, so one by the window's start mends that.
        rotary = next((module for module in passes.network.modules() if hasattr(module, "get_rotary_embedding")), None)
        if rotary is None:
            raise InputError("it cannot be told the positions of a part of the canvas")
        tables = rotary.get_rotary_embedding(ids.shape[1], passes.device)
        sin, cos = (table[0, 0, passes.tensor(slots[:, 0]), None, None].float() for table in tables)

        def move(heads: Tensor) -> Tensor:
            turned = rotary.apply_rotary_pos_emb(sin.to(heads.device), cos.to(heads.device), heads.float())
            return turned.to(heads.dtype)

        return {}, move


@torch.inference_mode()
def check_cache(name: str, passes: Passes, pack: Callable[[Canvases], Packed], codec: Codec) -> None:
    """Refuse a network unless a cached pass on an unchanged canvas gives the logits of a full one."""
    canvas, rows = probe_canvas(codec, passes.family)[:2], np.arange(2)
    block = np.broadcast_to(np.isin(np.arange(canvas.shape[1]), MASKED[1]), canvas.shape)
    try:
        stored = StoredPass(passes, pack, canvas, block)
        if not stored.layers:
            raise InputError("its attention does not run through torch's scaled_dot_product_attention ('sdpa')")
        full, cached = stored.logits_at(rows, block).float(), stored.again("dual", canvas, rows, block)[0].float()
        share = ROUNDING if passes.weight.dtype.itemsize >= 4 else COARSE_ROUNDING
        if not (cached.isfinite().any() and mean_move(full, cached) <= share * mean_move(full[:1], full[1:])):
            raise InputError("a pass on a part of the canvas gives other logits than a full one")
    except torch.OutOfMemoryError:
        raise
    # A model's own code can raise anything.
    except Exception as error:
        raise InputError(f"{name} cannot use a cache: {first_line(error)}; leave the cache out") from error
