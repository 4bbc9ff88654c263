"""Decoders ranked within a budget, with what the noise and the tie rule leave of that order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from unmasklab.bench.scores import (
    ACCURACY,
    Estimate,
    Score,
    differ,
    leading_score,
    telling_ties,
    under_other_ties,
)
from unmasklab.bench.table import Row
from unmasklab.figures.panels import Panel, cost_of
from unmasklab.figures.series import display_name

UNITS = {"nfe": "canvases", "rounds": "rounds", "steps": "steps"}


@dataclass(frozen=True)
class Standing:
    series: str
    #: Its best cell within the budget.
    row: Row
    estimate: Estimate
    rank: int
    #: The other series whose scores differ from its own by no more than the noise.
    level_with: list[str]
    #: Whether it is the first, or level with that.
    leads: bool
    #: Where the tie rule changes its score: by how much, and against whom that changes the order.
    warning: str | None
    #: Whether the samples that it reports also chose its setting.
    is_flattered: bool

    @property
    def is_collapsed(self) -> bool:
        return bool(self.row["collapsed"] and self.row["sampler"] == "categorical")


def standings(
    panel: Panel, score: Score, budget: float, cost: str = "nfe", sampler: str = "categorical"
) -> list[Standing]:
    """Every series that can keep to the budget, best first. In accuracy, a collapsed cell counts as 0."""
    chosen: dict[str, tuple[Row, Estimate]] = {}
    merits: dict[str, Estimate] = {}
    flattered: dict[str, bool] = {}
    collapse_counts = score is ACCURACY and sampler == "categorical"
    for series in panel.series():
        rows = [row for row in panel.select(series=series, sampler=sampler) if cost_of(row, cost) <= budget]
        if rows := sorted(filter(score.estimate, rows), key=lambda row: cost_of(row, cost)):
            sound = [row for row in rows if not (collapse_counts and row["collapsed"])]
            row = panel.best(sound or rows, score)
            flattered[series] = panel.flatters(sound or rows)
            estimate = score.estimate(row)
            assert estimate
            chosen[series] = row, estimate
            merits[series] = estimate if sound else (0, 0, 0)

    first = max(merits.values(), key=lambda merit: score.sign * merit[0], default=(0, 0, 0))
    found = []
    for series, (row, estimate) in chosen.items():
        own = merits[series]
        rank = 1 + sum(score.sign * (merit[0] - own[0]) > 1e-6 for merit in merits.values())
        level_with = [name for name, merit in merits.items() if name != series and not differ(merit, own)]
        warning = _tie_warning(series, chosen) if score is leading_score(row) else None
        leads = not differ(own, first)
        found.append(Standing(series, row, estimate, rank, level_with, leads, warning, flattered[series]))
    return sorted(found, key=lambda standing: (standing.rank, cost_of(standing.row, cost)))


def left_out(
    panel: Panel, score: Score, budget: float, cost: str = "nfe", sampler: str = "categorical"
) -> dict[str, str]:
    """Each series that `standings` does not rank, with the reason."""
    reasons = {}
    for series in panel.series():
        rows = panel.select(series=series, sampler=sampler)
        least = min((cost_of(row, cost) for row in rows if score.estimate(row)), default=None)
        if least is None:
            reasons[series] = f"has no {score.name.replace('_', ' ')}" if rows else f"has no {sampler} cell"
        elif least > budget:
            # Rounded up, so that it never reads as the budget itself.
            reasons[series] = f"needs {ceil(round(100 * least, 6)) / 100:g} {UNITS[cost]}"
    return reasons


def left_out_notice(reasons: Mapping[str, str]) -> str:
    return "Not ranked: " + "; ".join(f"{series} {reason}" for series, reason in reasons.items()) + "."


def _tie_warning(series: str, chosen: Mapping[str, tuple[Row, Estimate]]) -> str | None:
    row, own = chosen[series]
    values = [own[0], *(value for value, _, _ in under_other_ties(row).values())]
    if len(values) == 1:
        return None
    passed = [name for name, (_, other) in chosen.items() if name != series and min(values) <= other[0] <= max(values)]
    effect = f"decides the order of {spelt(row)} against {', '.join(passed)}" if passed else f"matters to {spelt(row)}"
    return f"The tie rule {effect}: {telling_ties(row)}."


def warnings_of(ranked: Sequence[Sequence[Standing]]) -> list[str]:
    """One warning for each cell, however many rankings it stands in; one that changes an order where there is any."""
    by_cell: dict[int, str] = {}
    for standing in (standing for standings in ranked for standing in standings):
        if standing.warning and "decides" not in by_cell.get(id(standing.row), ""):
            by_cell[id(standing.row)] = standing.warning
    return list(by_cell.values())


def spelt(row: Row) -> str:
    return display_name(row) + (f" at T = {row['steps']}" if row["steps"] else "")
