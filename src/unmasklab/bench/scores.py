"""The scores that rows are ranked by, with their noise."""

from collections.abc import Callable
from dataclasses import dataclass
from math import hypot, inf, isfinite, sqrt

from unmasklab.bench.table import TIE_RULES, Row, tie_samples
from unmasklab.metrics.intervals import Z_95, wilson

#: A value, and the ends of its 95% interval.
Estimate = tuple[float, float, float]
# A table tries the tie rule in many rows, so a difference must pass the 95% margin this many times (99.9%).
_TIE_MARGIN = 1.68


@dataclass(frozen=True)
class Score:
    name: str
    label: str
    #: 1 where more is better, -1 where less is.
    sign: int
    #: None where a row lacks the score.
    estimate: Callable[[Row], Estimate | None]

    def value(self, row: Row) -> float | None:
        estimate = self.estimate(row)
        return None if estimate is None else estimate[0]

    def __reduce__(self) -> tuple[Callable[[str], "Score"], tuple[str]]:
        """A worker process gets its own score of this name, since figures tell scores apart by identity."""
        return _named, (self.name,)


def _around(value: float | None, error: float | None) -> Estimate | None:
    """One sample has no standard error, and rules nothing out. An infinite value is certain."""
    if value is None:
        return None
    half = 0 if not isfinite(value) else inf if error is None else Z_95 * error
    return value, value - half, value + half


def _nats(row: Row) -> Estimate | None:
    if row["sampling_error"] is None or row["learning_error"] is None:
        return None
    # The two are measured on the same draws. Their standard errors add at worst.
    errors = row["sampling_error_se"], row["learning_error_se"]
    return _around(row["sampling_error"] + row["learning_error"], None if None in errors else sum(errors))


def _log_prob(row: Row) -> Estimate | None:
    """None where invalid samples took their prompts out of the mean, which leaves the easy ones."""
    return None if row["prompts"] and row["valid"] < row["samples"] else _around(row["log_prob"], row["log_prob_se"])


ACCURACY = Score("accuracy", "accuracy", 1, lambda row: (row["accuracy"], row["accuracy_low"], row["accuracy_high"]))
NATS = Score("nats", "error, nats", -1, _nats)
SAMPLING = Score(
    "sampling_error", "sampling error, nats", -1, lambda row: _around(row["sampling_error"], row["sampling_error_se"])
)
LEARNING = Score(
    "learning_error", "learning error, nats", -1, lambda row: _around(row["learning_error"], row["learning_error_se"])
)
LOG_PROB = Score("log_prob", "mean ln p(output | prompt)", 1, _log_prob)
PROB = Score("prob", "mean p(output | prompt)", 1, lambda row: _around(row["prob"], row["prob_se"]))
BY_NAME = {score.name: score for score in (ACCURACY, NATS, SAMPLING, LEARNING, LOG_PROB, PROB)}


def _named(name: str) -> Score:
    return BY_NAME[name]


def leading_score(row: Row) -> Score:
    """Where every string is valid, accuracy says nothing."""
    if not row["all_valid"]:
        return ACCURACY
    return PROB if row["sampler"] == "greedy" and row["prob"] is not None else NATS


def differ(one: Estimate, other: Estimate, margins: float = 1) -> bool:
    """Newcombe's test at 95%. Cells of one seed share random numbers, so it errs towards "within the noise"."""
    (lower, _, lower_top), (upper, upper_bottom, _) = sorted((one, other))
    if not (isfinite(lower) and isfinite(upper)):
        return lower != upper
    return upper - lower > margins * hypot(lower_top - lower, upper - upper_bottom) + 1e-6


def under_other_ties(row: Row) -> dict[str, Estimate]:
    """The leading score under those other tie rules that change it beyond doubt."""
    own, samples, found = leading_score(row).estimate(row), tie_samples(row), {}
    for rule in TIE_RULES if own else ():
        if (share := row[f"accuracy_ties_{rule}"]) is not None:
            found[rule] = (share, *wilson(round(share * samples), samples))
        elif own and (nats := row[f"error_ties_{rule}"]) is not None:
            half = (own[2] - own[0]) * sqrt(row["samples"] / samples)
            found[rule] = (nats, nats - half, nats + half)
    return {rule: other for rule, other in found.items() if own and differ(own, other, _TIE_MARGIN)}


def telling_ties(row: Row) -> str | None:
    others = " and ".join(
        f"about {value:.2f} with ties={rule}" for rule, (value, _, _) in under_other_ties(row).items()
    )
    score = leading_score(row)
    return f"its {score.label.partition(',')[0]} is {score.value(row):.2f}, but {others}" if others else None
