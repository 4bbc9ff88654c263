"""The ranking tables of one panel on the page."""

from collections.abc import Iterator
from dataclasses import dataclass

from unmasklab.bench.scores import ACCURACY, NATS, PROB, Score
from unmasklab.figures.panels import STEPS, Panel, cost_of, costs_of, flattery_notice, pass_budgets, step_budgets
from unmasklab.figures.rankings import Standing, left_out, left_out_notice, standings, warnings_of


@dataclass(frozen=True)
class RankingTable:
    score: Score
    sampler: str
    #: In words.
    cost: str
    by_budget: dict[int, list[Standing]]
    #: Names the series that it lacks, if there are any.
    notice: str | None

    @property
    def series(self) -> list[str]:
        """In their order within the largest budget."""
        return [standing.series for standing in self.by_budget[max(self.by_budget)]]


def ranking_section(panel: Panel) -> dict[str, object]:
    tables = list(_tables(panel))
    ranked = [found for table in tables for found in table.by_budget.values()]
    flattered = [standing.series for found in ranked for standing in found if standing.is_flattered]
    return {
        "tables": tables,
        "warnings": warnings_of(ranked),
        "flattery": flattered and flattery_notice(flattered),
    }


def _tables(panel: Panel) -> Iterator[RankingTable]:
    kinds = [(ACCURACY, "categorical"), (NATS, "categorical"), (PROB, "greedy")]
    if not panel.select(sampler="categorical"):
        kinds[0] = (ACCURACY, "greedy")
    for score, sampler in kinds[1:] if panel.all_valid else kinds:
        for cost, label in (costs_of([panel]) | (STEPS if step_budgets([panel]) else {})).items():
            budgets = pass_budgets([panel], cost)
            if cost == "steps":
                own = step_budgets([panel])
                all_fit = all(cost_of(row, cost) <= own[-1] for row in panel.rows)
                budgets = own if all_fit else [*own, budgets[-1]]
            ranked = {most: standings(panel, score, most, cost, sampler) for most in budgets}
            if by_budget := {most: found for most, found in ranked.items() if found}:
                reasons = left_out(panel, score, budgets[-1], cost, sampler)
                yield RankingTable(score, sampler, label, by_budget, left_out_notice(reasons) if reasons else None)
