"""Canvases as a network takes them, and its logits as decoders ask for them."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from torch import Tensor

from unmasklab.core.arrays import Bools, Canvases, Ints, SlotFlags
from unmasklab.core.logits import LogitsPrediction
from unmasklab.pretrained.passes import Places
from unmasklab.pretrained.text import PADDING

#: A pass that has run. It gives the logits of any slots, in row order.
LogitsAt = Callable[[SlotFlags], Tensor]


class Packed:
    """Canvases with their padding moved to the right, where it shifts no position."""

    def __init__(self, canvas: Canvases, filler: int, shifted: bool) -> None:
        present = canvas != PADDING
        self.real = np.arange(present.sum(axis=1).max()) < present.sum(axis=1, keepdims=True)
        self.ids = np.full(self.real.shape, filler)
        self.ids[self.real] = canvas[present]
        #: For each slot of the canvas, its place in `ids`, and that of the output which predicts it.
        self.inputs = np.maximum(present.cumsum(axis=1) - 1, 0)
        self.outputs = np.maximum(self.inputs - shifted, 0)

    def places(self, where: SlotFlags) -> Places:
        return np.nonzero(where)[0], self.outputs[where]


def runs_of(labels: Ints) -> list[slice]:
    """The stretches of equal neighbours."""
    cuts = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), len(labels)]
    return list(map(slice, cuts, cuts[1:]))


class BlockLogits(LogitsPrediction):
    """Holds the rows of the open block. Those of the other masked slots are made only if they are asked for."""

    def __init__(self, block: LogitsPrediction, masked: SlotFlags, logits_at: LogitsAt) -> None:
        self._block, self.masked, self.mask_id, self._logits_at = block, masked, block.mask_id, logits_at
        self._empty, self._revealed = block._empty, lambda: logits_at(~masked)

    @cached_property
    def logits(self) -> Tensor:  # type: ignore[override]
        return self._logits_at(self.masked)

    def only_at(self, where: Bools) -> LogitsPrediction:
        return self._block.only_at(where) if self._holds(where) else super().only_at(where)

    def _pieces(self, where: Bools, size: int | None = None) -> Iterator[Tensor]:
        if self._holds(where):
            return self._block._pieces(where, size or self._piece_size)
        return super()._pieces(where, size)

    def _holds(self, where: Bools) -> bool:
        return not (where & self.masked & ~self._block.masked).any()
