"""A trained network's learning error, on the strings that it was trained on and on the others apart."""

import numpy as np

from unmasklab.bench.table import Row
from unmasklab.core.arrays import Floats
from unmasklab.core.protocols import Denoiser
from unmasklab.metrics.error_split import ErrorSplit
from unmasklab.metrics.intervals import standard_error


def learning_error_by_side(denoiser: Denoiser, split: ErrorSplit | None) -> Row:
    """From the draws of `split`, so the two, weighed by their shares, give its learning error.

    It is empty unless `denoiser` is a checkpoint's network that has held-out strings.
    """
    holdout = denoiser.holdout() if hasattr(denoiser, "holdout") else None
    if holdout is None or split is None:
        return {}
    seen, errors = holdout.seen(split._forced.target), split._forced.learning_errors()
    if seen.all() and not holdout.holds_out:
        return {}
    return {
        **_mean("learning_error_seen", errors[seen]),
        **_mean("learning_error_held_out", errors[~seen]),
        "held_out_share": float(np.mean(~seen)),
    }


def _mean(name: str, errors: Floats) -> Row:
    mean = round(float(errors.mean()), 9) if len(errors) else None
    error = standard_error(errors) if np.isfinite(errors).all() else None
    return {name: mean, f"{name}_se": None if error is None else round(error, 9)}
