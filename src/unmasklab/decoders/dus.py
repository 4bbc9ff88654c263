"""Dilated unmasking."""

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import Ints
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.orders import turns


class Dus(Decoder):
    """Evenly spaced slots, with a stride that shrinks by `base` at each pass. Spec: `dus`.

    Eight slots go as {0, 4}, {2, 6}, {1, 3, 5, 7}. A last level that is smaller than the one before joins it. From
    `generate_scheduled` in github.com/omerlux/DUS, without its optional remasking. The authors use it with `block`.

    Attributes
    ----------
    base
        What the stride is divided by.
    skip
        The first stride is the number of masked slots over `base` to this power.
    """

    base: int = Field(default=2, ge=2)
    skip: int = Field(default=1, ge=1, le=64)

    def start(self, view: View) -> Ints:
        return turns(view, self._levels)

    def step(self, view: View) -> Step:
        return Step(reveal=view.state == view.step - 1)

    def _levels(self, slots: int) -> Ints:
        strides = [slots // self.base**power for power in range(self.skip, slots.bit_length())]
        on_stride = np.arange(slots)[:, None] % [*filter(None, strides), 1] == 0
        _, level, sizes = np.unique(on_stride.argmax(axis=1), return_inverse=True, return_counts=True)
        return level.clip(max=len(sizes) - 2) if len(sizes) > 1 and sizes[-1] < sizes[-2] else level
