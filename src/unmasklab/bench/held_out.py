"""A trained network's learning error, on the strings that it was trained on and on the others apart."""

from unmasklab.bench.table import Row
from unmasklab.core.protocols import Denoiser
from unmasklab.metrics.error_split import ErrorSplit, learning_error_among


def learning_error_by_side(denoiser: Denoiser, split: ErrorSplit | None) -> Row:
    """From the draws of `split`, so the two, weighed by their shares, give its learning error.

    It is empty unless `denoiser` is a checkpoint's network that has held-out strings.
    """
    holdout = denoiser.holdout() if hasattr(denoiser, "holdout") else None
    if holdout is None or split is None:
        return {}
    seen = learning_error_among(split, holdout.seen)
    held_out = learning_error_among(split, lambda strings: ~holdout.seen(strings))
    if not held_out.share and not holdout.holds_out:
        return {}
    return {
        "learning_error_seen": seen.error,
        "learning_error_seen_se": seen.error_se,
        "learning_error_held_out": held_out.error,
        "learning_error_held_out_se": held_out.error_se,
        "held_out_share": held_out.share,
    }
