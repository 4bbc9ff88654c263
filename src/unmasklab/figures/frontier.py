"""The frontier that the decoders make, and the few of them that a crowded figure names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import log

from unmasklab.bench.scores import ACCURACY, Score
from unmasklab.bench.table import Row
from unmasklab.figures.panels import cost_of
from unmasklab.figures.series import is_users

#: So many lines can be told apart in one panel.
MOST_NAMED = 7
BASELINES = ("uniform", "gaussian")
_LEADERS, _LEAST_SHARE = 3, 0.01


def frontier(curves: Mapping[str, Sequence[Row]], score: Score, cost: str) -> list[Row]:
    """By rising cost, each cell that beats all cheaper ones. Collapsed cells take no part."""

    def merit(row: Row) -> float:
        return score.sign * (score.value(row) or 0)

    found: list[Row] = []
    sound = (row for curve in curves.values() for row in curve if not row["collapsed"])
    for row in sorted(sound, key=lambda row: (cost_of(row, cost), -merit(row))):
        if not found or merit(row) > merit(found[-1]):
            found.append(row)
    return found


def worth_naming(curves: Mapping[str, Sequence[Row]], score: Score, cost: str) -> set[str]:
    """All of a few. Of many: the user's own, the study's schedules, and those that hold the frontier longest."""
    if len(curves) <= MOST_NAMED:
        return set(curves)
    best, held = frontier(curves, score, cost), Counter[str]()
    ends = [cost_of(row, cost) for row in best[1:]] + [max(cost_of(curve[-1], cost) for curve in curves.values())]
    for row, end in zip(best, ends, strict=False):
        weight = row["accuracy"] if score is ACCURACY else 1
        held[row["series"]] += round(1000 * weight * log((1 + end) / (1 + cost_of(row, cost))))
    lasting = [series for series, span in held.most_common() if span >= _LEAST_SHARE * held.total()]
    leaders = [series for series in lasting if series not in BASELINES][:_LEADERS]
    return {series for series, curve in curves.items() if is_users(curve[0]) or series in (*BASELINES, *leaders)}
