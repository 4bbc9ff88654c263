"""Where a denoiser departs from the oracle."""

import numpy as np
from scipy.special import rel_entr

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.protocols import Denoiser
from unmasklab.decoding.loop import BATCH_SLOTS, Progress
from unmasklab.metrics.error_split import exact_draws
from unmasklab.metrics.marginal_distance import BATCH_NUMBERS
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK

TIMES = np.arange(16, 0, -1) / 16


def kl_table(
    oracle: Oracle, denoiser: Denoiser, noise: Floats | None, starts: Ints, seed: int, progress: Progress
) -> tuple[Floats, Floats]:
    """The sum of KL(D ‖ Q) over masked slots, and their count, for each of TIMES and each slot.

    Exact draws are masked with the chances in `noise`, by time and slot. Without it they are unmasked from left to
    right, as a causal network needs, and only the next slot counts. Each draw completes one of `starts`, whose given
    slots are never masked.
    """
    rng, slots = np.random.default_rng([seed, 6]), len(oracle.blank)
    slot, sums, counts = np.arange(slots), *np.zeros((2, len(TIMES), slots))
    drawn = exact_draws(oracle, len(starts), seed, starts)
    batches = min(len(starts), max(-(-starts.size // BATCH_SLOTS), starts.size * oracle.vocab_size // BATCH_NUMBERS))
    for rows in np.array_split(np.arange(len(starts)), batches):
        target, free = drawn[rows], starts[rows] == MASK
        for index, t in enumerate(TIMES):
            if noise is None:
                unmasked = (1 - t + rng.random((len(target), 1)) / len(TIMES)) * (slots - 1)
                masked, counted = slot > unmasked, slot == unmasked.astype(int) + 1
            else:
                masked = counted = rng.random(target.shape) < noise[index]
            canvas, counted = np.where(masked & free, MASK, target), counted & free
            table = denoiser(canvas, np.full(len(canvas), t)).probabilities()
            sums[index] += rel_entr(oracle.marginals(canvas), table).sum(axis=2).sum(axis=0, where=counted)
            counts[index] += counted.sum(axis=0)
            progress(len(target))
    return sums, counts
