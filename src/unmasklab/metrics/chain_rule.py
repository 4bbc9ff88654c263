"""Whose fault without an oracle: a text's cost as a decoder reveals it, against its cost one token at a time."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from unmasklab.core.arrays import Canvases, Floats
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler
from unmasklab.decoding.forced import Forced, LooksAtDraws
from unmasklab.decoding.run import Run


@dataclass(frozen=True, eq=False)
class TokenCosts:
    """Each token's −ln Q, in nats; 0 where it was given."""

    #: At the step that reveals it.
    parallel: Annotated[Floats, "row slot"]
    #: What a coupled draw has taken off `parallel`.
    gains: Annotated[Floats, "row slot"]
    #: With the tokens to its left in that step known too.
    serial: Annotated[Floats, "row slot"]
    run: Run


def token_costs(
    denoiser: Denoiser,
    decoder: Decoder,
    canvas: Canvases,
    target: Canvases,
    seed: int,
    batch_size: int,
    sampler: Sampler | None = None,
) -> TokenCosts:
    """Let `decoder` fill `canvas` with the tokens of `target`. At most `batch_size` canvases share a pass.

    A `sampler` from `coupled` makes `parallel` the cost under its coupled draw.
    """
    forced = Forced(denoiser, decoder, target, seed, sampler)
    if forced.decoder is not decoder:
        raise LooksAtDraws(
            f"the decoder {type(decoder).__name__} looks at drawn tokens, so its cost is not defined; "
            "its output is that of one token a pass, which has no sampling cost"
        )
    run = forced.follow(canvas.copy(), batch_size=batch_size)
    order = np.argsort(run.reveal_step, axis=1, kind="stable")
    turn, steps = np.argsort(order, axis=1), np.take_along_axis(run.reveal_step, order, axis=1)
    # The leftmost slot of a step sees the same canvas either way, and needs no second pass.
    later_rows, before = np.nonzero((steps[:, 1:] == steps[:, :-1]) & (steps[:, 1:] > 0))
    later_slots = order[later_rows, before + 1]
    log_q = forced.log_q.copy()
    for top in range(0, len(later_rows), batch_size):
        rows, slots = later_rows[top : top + batch_size], later_slots[top : top + batch_size]
        known = turn[rows] < turn[rows, slots][:, None]
        canvases, asked = np.where(known, target[rows], denoiser.mask_id), np.arange(target.shape[1]) == slots[:, None]
        prediction = denoiser(canvases, (~known).mean(axis=1))
        log_q[rows, slots] = prediction.log_prob(np.where(asked, target[rows], denoiser.mask_id))[asked]
    return TokenCosts(-forced.log_q - forced.gains, forced.gains, -log_q, run)
