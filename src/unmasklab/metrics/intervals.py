"""Uncertainty of a share, and of a mean."""

from collections.abc import Iterable
from math import log, sqrt
from statistics import NormalDist

import numpy as np

from unmasklab.core.arrays import Floats

Z_95 = NormalDist().inv_cdf(0.975)
# What a sample expects three times, it misses in 5% of runs. So many more draws of it widen the interval by three.
_UNSEEN = (log(0.05) / Z_95) ** 2
# A value this many standard deviations from the mean is in the tail.
_TAIL = 2


def wilson(successes: float, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    half = Z_95 * sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == trials else centre + half


def standard_error(
    values: Floats, rare: Iterable[tuple[Floats, Floats]] = (), ends: Iterable[float] = ()
) -> float | None:
    """Of the mean of finite `values`, such that `Z_95` of them make a 95% interval also where a few values decide it.

    A sample that drew too few far values has both a wrong mean and a small spread. So its farthest value counts a few
    times more, or the farther of the `ends` of their range. And where importance samples, which `rare` holds as values
    and weights, find a heavier tail than the sample's own, that takes its place.
    """
    count = len(values)
    if count < 2:
        return None
    mean = values.mean()
    farthest = np.abs(np.append(values, list(ends)) - mean).max()
    tails = [(others - mean, weights) for others, weights in rare]
    # The square of a tiny probability would underflow.
    scale = max([farthest, *(np.abs(gaps).max(initial=0) for gaps, _ in tails)]) or 1
    squares = ((values - mean) / scale) ** 2
    edge = _TAIL**2 * squares.mean()
    tail = squares[squares > edge].sum() + _UNSEEN * (farthest / scale) ** 2
    for gaps, weights in tails:
        far = (gaps / scale) ** 2
        tail = max(tail, count * weights[far > edge] @ far[far > edge])
    total = squares[squares <= edge].sum() + tail
    return float(scale * sqrt(total / (count - 1) / count))
