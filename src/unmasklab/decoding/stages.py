"""The stretches of a canvas that a decoder is given, one after another: all of it, or each block.

With `block=2` and 3 steps, the canvas `a____` has two stages: slots 1 and 2 in two steps, then slots 3 and 4 in one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder, Denoiser


@dataclass(frozen=True)
class Stage:
    rows: Ints
    masked: Bools
    span: Ints
    steps: int | None
    #: The budgets of the stages before this one.
    steps_before: int = 0


def stages(denoiser: Denoiser, decoder: Decoder, canvas: Ints) -> Iterator[Stage]:
    decoder.check(denoiser, canvas)
    rows = np.flatnonzero((canvas == denoiser.mask_id).any(axis=1))
    if not len(rows):
        return
    masked = canvas[rows] == denoiser.mask_id
    span = _masked_span(masked)
    if (own := denoiser.attention_blocks_of(canvas[rows])) is not None:
        if decoder.block is not None:
            # Like the model's own blocks, these count from a row's first slot that is no padding.
            own = ((own >= 0).cumsum(axis=1) - 1) // decoder.block
        block = own - np.take_along_axis(own, span[:, :1], axis=1)
        counts = np.take_along_axis(block, span[:, 1:] - 1, axis=1) + 1
        # With fewer steps than blocks, neighbouring blocks share a step.
        yield from _blocks(rows, masked, block * np.minimum(counts, decoder.steps or counts) // counts, decoder.steps)
        return
    if decoder.block is not None and decoder.block < (span[:, 1] - span[:, 0]).max():
        # They start at a row's first masked slot.
        block = (np.arange(masked.shape[1]) - span[:, :1]) // decoder.block
        yield from _blocks(rows, masked, block, decoder.steps)
        return
    if denoiser.blank is not None:
        # From a grammar's blank canvas a schedule runs over SOS too.
        span[(canvas[rows] == denoiser.blank).all(axis=1)] = 0, canvas.shape[1]
    yield Stage(rows, masked, span, decoder.steps)


def _blocks(rows: Ints, masked: Bools, block: Ints, steps: int | None) -> Iterator[Stage]:
    """`block` numbers each slot's. One without a masked slot takes no steps."""
    block = np.where(masked, block, -1)
    opens_block = np.diff(np.maximum.accumulate(block, axis=1), axis=1, prepend=-1) > 0
    place, counts = opens_block.cumsum(axis=1) - 1, opens_block.sum(axis=1)
    if steps is not None and steps < counts.max():
        raise InputError(f"{steps} steps are fewer than the {counts.max()} blocks; raise the steps or the block size")
    for count in np.unique(counts).tolist():
        alike = counts == count
        share, spare = divmod(steps or 0, count)
        for number in range(count):
            inside = masked[alike] & (place[alike] == number)
            budget = None if steps is None else share + (number < spare)
            yield Stage(rows[alike], inside, _masked_span(inside), budget, number * share + min(number, spare))


def _masked_span(masked: Bools) -> Ints:
    return np.column_stack([masked.argmax(axis=1), masked.shape[1] - masked[:, ::-1].argmax(axis=1)])
