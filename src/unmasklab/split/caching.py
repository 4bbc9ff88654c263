"""What a text's tokens cost with a cache, over the steps that a decoder took without one."""

import numpy as np

from unmasklab.core.arrays import Floats
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler
from unmasklab.coupling.chains import log_gains
from unmasklab.decoding.run import GIVEN
from unmasklab.decoding.stages import stages
from unmasklab.metrics.chain_rule import TokenCosts


def cached_costs(model: Denoiser, decoder: Decoder, costs: TokenCosts, batch_size: int, sampler: Sampler) -> Floats:
    """Each token's −ln Q under the cached `model`, in the one row of `costs`."""
    run, cached = costs.run, costs.parallel[0].copy()
    target, reveal_step = run.tokens[0], run.reveal_step[0]
    for stage in stages(model, decoder, run.canvas_after(0)):
        steps = np.unique(reveal_step[stage.masked[0]])[:, None]
        canvases = np.where(reveal_step < steps, target, model.mask_id)
        call = model.open_block(canvases[:1], stage.masked, run.reveal_step == GIVEN)
        assert call is not None
        # A block's first pass is a full one, with a cache or without.
        for top in range(1, len(steps), batch_size):
            asked = reveal_step == steps[top : top + batch_size]
            shown, tokens = canvases[top : top + batch_size], np.where(asked, target, model.mask_id)
            prediction = call(shown, np.zeros(len(asked), np.int64))
            log_q = prediction.log_prob(tokens) + log_gains(prediction, shown, asked, sampler, tokens)
            cached[np.nonzero(asked)[1]] = -log_q[asked]
    return cached
