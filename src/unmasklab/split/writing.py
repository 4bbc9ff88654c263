"""The scores of what a decoder writes into a span, which any decoder has."""

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.protocols import Denoiser
from unmasklab.split.spans import Span


def left_to_right_nll(model: Denoiser, tokens: Ints, span: Span, batch_size: int) -> float:
    """Of the span's slots of `tokens`, each with those to its right masked; inf if they are impossible."""
    if (tokens == model.mask_id).any():
        return np.inf
    slot, nll = np.arange(len(tokens)), 0.0
    for top in range(span.first, span.last, batch_size):
        turns = np.arange(top, min(top + batch_size, span.last))[:, None]
        masked, asked = (turns <= slot) & (slot < span.last), slot == turns
        prediction = model(np.where(masked, model.mask_id, tokens), masked.mean(axis=1))
        log_q = prediction.log_prob(np.where(asked, tokens, model.mask_id))[asked]
        if not np.isfinite(log_q).all():
            return np.inf
        nll -= float(log_q.sum())
    return nll


def token_entropy(tokens: Ints) -> float:
    """Of the tokens' own frequencies: 0 for one token repeated, and ln n for n different ones."""
    shares = np.unique(tokens, return_counts=True)[1] / len(tokens)
    return float(shares @ np.log(1 / shares))
