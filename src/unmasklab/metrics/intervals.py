"""Uncertainty of a share."""

from math import sqrt
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)


def wilson(successes: float, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    centre = (successes + Z_95**2 / 2) / (trials + Z_95**2)
    half = Z_95 * sqrt(successes * (trials - successes) / trials + Z_95**2 / 4) / (trials + Z_95**2)
    return 0.0 if successes == 0 else centre - half, 1.0 if successes == trials else centre + half
