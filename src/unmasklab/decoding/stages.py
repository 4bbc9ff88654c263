"""The stretches of a canvas that a decoder is given, one after another."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unmasklab.arrays import Bools, Ints
from unmasklab.protocols import Decoder, Denoiser


@dataclass(frozen=True)
class Stage:
    rows: Ints
    masked: Bools
    span: Ints
    steps: int | None


def stages(denoiser: Denoiser, decoder: Decoder, canvas: Ints) -> Iterator[Stage]:
    masked = canvas == denoiser.mask_id
    rows = np.flatnonzero(masked.any(axis=1))
    span = _masked_span(masked[rows])
    if denoiser.blank is not None:
        # From a grammar's blank canvas a schedule runs over SOS too.
        span[(canvas[rows] == denoiser.blank).all(axis=1)] = 0, canvas.shape[1]
    yield Stage(rows, masked[rows], span, decoder.steps)


def _masked_span(masked: Bools) -> Ints:
    return np.column_stack([masked.argmax(axis=1), masked.shape[1] - masked[:, ::-1].argmax(axis=1)])
