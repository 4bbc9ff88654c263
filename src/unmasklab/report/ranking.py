"""The ranking tables of one panel on the page."""

from collections.abc import Iterator
from dataclasses import dataclass

from unmasklab.bench.scores import ACCURACY, NATS, PROB, Score
from unmasklab.figures.panels import Panel, costs_of, pass_budgets
from unmasklab.figures.rankings import Standing, standings, warnings_of


@dataclass(frozen=True)
class RankingTable:
    score: Score
    sampler: str
    #: In words.
    cost: str
    by_budget: dict[int, list[Standing]]

    @property
    def series(self) -> list[str]:
        """In their order within the largest budget."""
        return [standing.series for standing in self.by_budget[max(self.by_budget)]]


def ranking_section(panel: Panel) -> dict[str, object]:
    tables = list(_tables(panel))
    return {
        "tables": tables,
        "warnings": warnings_of([found for table in tables for found in table.by_budget.values()]),
    }


def _tables(panel: Panel) -> Iterator[RankingTable]:
    kinds = [(ACCURACY, "categorical"), (NATS, "categorical"), (PROB, "greedy")]
    if not panel.select(sampler="categorical"):
        kinds[0] = (ACCURACY, "greedy")
    for score, sampler in kinds[1:] if panel.all_valid else kinds:
        for cost, label in costs_of([panel]).items():
            ranked = {most: standings(panel, score, most, cost, sampler) for most in pass_budgets([panel], cost)}
            if by_budget := {most: found for most, found in ranked.items() if found}:
                yield RankingTable(score, sampler, label, by_budget)
