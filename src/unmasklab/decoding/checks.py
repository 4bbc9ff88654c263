"""What a decoder hands the loop is checked, so that its mistake is named and never becomes a result."""

from typing import Any

import numpy as np

from unmasklab.core.arrays import SlotFlags, Table
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.view import Step
from unmasklab.decoding.state import Batch

_KINDS = {"booleans": "b", "token ids": "iu", "numbers": "iuf"}


def fault(decoder: Decoder, problem: str) -> InputError:
    return InputError(f"the decoder {type(decoder).__name__} {problem}")


def check_decoder(decoder: object, process: str = "masked") -> None:
    if not isinstance(decoder, Decoder):
        raise InputError(f"decoding needs a Decoder, not {decoder!r:.80}; get one from load_decoder")
    decoder.check_made_for(process)


def check_memory(decoder: Decoder, memory: Any, rows: int) -> Any:
    for entry in memory.values() if isinstance(memory, dict) else [memory]:
        fits = isinstance(entry, np.ndarray) and entry.shape[:1] == (rows,)
        if not (fits or entry is None or isinstance(entry, Prediction)):
            raise fault(
                decoder,
                "must start with None or an array that has one entry for each row, or a prediction, "
                "or a dict of those, and must keep its state so",
            )
    return memory


def checked_step(decoder: Decoder, step: Step, batch: Batch, writable: SlotFlags, denoiser: Denoiser) -> Step:
    """The step, narrowed to the slots that it really changes."""
    if not isinstance(step, Step):
        raise fault(decoder, f"must return Step(reveal=…), not {type(step).__name__}")

    def part(name: str, kind: str, shape: tuple[int, ...]) -> Any:
        if getattr(step, name) is None and name != "reveal":
            return None
        array = np.asarray(getattr(step, name))
        if array.shape != shape or array.dtype.kind not in _KINDS[kind]:
            raise fault(decoder, f"must give `{name}` as {kind} of shape {shape}, not {array.dtype} of {array.shape}")
        return array

    slots, rows = batch.masked.shape, batch.masked.shape[:1]
    reveal, remask, tokens = part("reveal", "booleans", slots), part("remask", "booleans", slots), None
    changing = writable
    if step.tokens is not None:
        tokens = part("tokens", "token ids", slots).astype(np.int64)
        changing = changing | batch.open & (tokens != batch.canvas) & (tokens != denoiser.mask_id)
        written = tokens[reveal & changing]
        if ((written < 0) | (written >= denoiser.vocab_size)).any():
            raise fault(decoder, f"wrote a foreign token; ids run from 0 to {denoiser.vocab_size - 1}")
    if remask is not None:
        remask = remask & batch.open & ~batch.masked
        changing = changing & ~remask
    overwrites = tokens is not None and (reveal & changing & ~batch.masked).any()
    if (remask is not None or overwrites) and not decoder.takes_back:
        raise fault(decoder, "remasks or overwrites tokens, but does not say so; set `takes_back = True` in its class")
    chances = part("chances", "numbers", (*slots, denoiser.vocab_size))
    return Step(
        reveal=reveal & changing,
        remask=remask,
        tokens=tokens,
        chances=None if chances is None else _normalised(decoder, chances, reveal & changing, denoiser.mask_id),
        more=part("more", "booleans", rows),
        number=part("number", "numbers", rows),
        # A schedule's time starts anew in each block, which a denoiser would take for a blank canvas.
        t=None if decoder.block else part("t", "numbers", rows),
    )


def _normalised(decoder: Decoder, chances: Table, used: SlotFlags, mask_id: int) -> Table:
    weights = np.where(used[:, :, None], chances, 1.0)
    weights[:, :, mask_id] = 0
    totals = weights.sum(axis=2, keepdims=True)
    if not ((weights >= 0).all() and (totals > 0).all() and np.isfinite(totals).all()):
        raise fault(decoder, "must give `chances` that are finite and not negative, and not all 0 in a revealed slot")
    return weights / totals
