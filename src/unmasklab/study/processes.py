"""Masked against uniform-state diffusion on the study's grammars: the cells, and what they say."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import nan

from unmasklab.bench.cell import Cell
from unmasklab.bench.grid import Grid, cells_of
from unmasklab.bench.scores import ACCURACY, differ
from unmasklab.bench.table import Row
from unmasklab.figures.panels import cost_of, with_fair_costs
from unmasklab.study.evidence import TARGET_ACCURACY
from unmasklab.study.grid import CHOOSING_SEED, LENGTHS, SAMPLES, SEED
from unmasklab.targets.built_in.library import BY_LABEL

#: In passes.
BUDGETS = (2, 4, 8, 16, 32, 64)
#: `uniform` pays nothing for an empty step, so it needs more steps than passes to use up a budget.
PLAIN_STEPS = (*BUDGETS, 18, 78, 256, 1024)
MASKED_FIELD = (
    *("random", "halton", "dus", "gaussian:sigma=10", "eb:gamma=0.1", "ar"),
    *("bisect", "bisect:gamma=0.5", "bisect:gamma=2", "bisect:gamma=8"),
)
RENOISE_STEPS = (2, 4, 8, 16, 32, 48)
#: It shows how much `renoise` owes to its low temperature.
UNCOOLED = "renoise:hot=1,cold=1"
PLAIN, BEST = "masked uniform", "best masked"
CONTENDERS = (PLAIN, BEST, "ancestral", "renoise")
#: Valid samples are skewed if their token frequencies are this many times as far off as an exact sampler's.
SKEW = 3


def process_cells(samples: int = SAMPLES) -> list[Cell]:
    """The masked field also runs on a second seed, which chooses its best."""
    parts = [
        ("masked", ["uniform"], PLAIN_STEPS, [SEED, CHOOSING_SEED]),
        ("masked", MASKED_FIELD, BUDGETS, [SEED, CHOOSING_SEED]),
        ("uniform", ["ancestral"], BUDGETS, [SEED]),
        ("uniform", ["renoise"], RENOISE_STEPS, [SEED]),
        ("uniform", [UNCOOLED], RENOISE_STEPS[-1:], [SEED]),
    ]
    return cells_of(
        Grid(
            grammars=[label],
            lengths=[length],
            processes=[process],
            decoders=list(decoders),
            steps=list(steps),
            samples=samples,
            seeds=seeds,
        )
        for label, length in LENGTHS.items()
        for process, decoders, steps, seeds in parts
    )


@dataclass(frozen=True)
class Contest:
    """The rows of one grammar."""

    label: str
    rows: list[Row]

    def runs_of(self, decoder: str) -> list[Row]:
        """Its reported rows, by rising steps."""
        spec = "uniform" if decoder == PLAIN else decoder
        rows = [row for row in self.rows if row["decoder"] == spec and row["seed"] == SEED]
        return sorted(rows, key=lambda row: row["steps"] or 0)

    def within(self, contender: str, budget: float) -> Row:
        """A decoder runs with the most steps that keep to the budget. Only the best masked one is chosen by score."""
        if contender != BEST:
            return [row for row in self.runs_of(contender) if cost_of(row) <= budget][-1]
        reported = {(row["decoder"], row["steps"]): row for row in self.rows if row["seed"] == SEED}
        pairs = [(row, reported[row["decoder"], row["steps"]]) for row in self.rows if row["seed"] == CHOOSING_SEED]
        fitting = [(judge, row) for judge, row in pairs if cost_of(row) <= budget]
        return max(fitting, key=lambda pair: (not pair[0]["collapsed"], pair[0]["accuracy"], -cost_of(pair[0])))[1]

    @property
    def renoise(self) -> Row:
        """As DiffusionGemma runs it."""
        return self.runs_of("renoise")[-1]

    @property
    def uncooled(self) -> Row:
        return self.runs_of(UNCOOLED)[-1]

    @property
    def renoise_finding(self) -> str:
        row = self.renoise
        if row["accuracy"] < TARGET_ACCURACY:
            return "often invalid"
        if row["collapsed"]:
            return "valid, but collapsed"
        if skew(row) > SKEW:
            return "valid and not collapsed, but its token frequencies are skewed"
        return "valid, with no collapse or skew found"


def skew(row: Row) -> float:
    """NaN where the valid samples are too few to tell."""
    return row["marginal_tv"] / row["marginal_tv_floor"] if row["marginal_tv_floor"] else nan


def contests(rows: Sequence[Row]) -> list[Contest]:
    """From the rows of `process_cells`."""
    rows = list(map(with_fair_costs, rows))
    return [Contest(label, [row for row in rows if row["grammar"] == BY_LABEL[label].name]) for label in LENGTHS]


def tally(found: Sequence[Contest], ours: str, theirs: str) -> dict[str, list[str]]:
    """A grammar's label for each budget at which `ours` wins or loses in accuracy, by more than the noise."""
    cases: dict[str, list[str]] = {"wins": [], "losses": []}
    for contest in found:
        for budget in BUDGETS:
            one, other = (ACCURACY.estimate(contest.within(name, budget)) for name in (ours, theirs))
            assert one
            assert other
            if differ(one, other):
                cases["wins" if one[0] > other[0] else "losses"].append(contest.label)
    return cases


def verdicts(found: Sequence[Contest]) -> list[str]:
    """The answers, in sentences."""
    lines = []
    for ours in CONTENDERS[2:]:
        for theirs in CONTENDERS[:2]:
            cases = tally(found, ours, theirs)
            lines.append(
                f"Against {theirs}, {ours} breaks syntax less in {len(cases['wins'])} of {len(found) * len(BUDGETS)} "
                f"cases{_where(cases['wins'])}, and more in {len(cases['losses'])}{_where(cases['losses'])}."
            )
    for finding in dict.fromkeys(contest.renoise_finding for contest in found):
        labels = ", ".join(contest.label for contest in found if contest.renoise_finding == finding)
        lines.append(f"On {labels}, renoise is {finding}.")
    return lines


def _where(labels: Sequence[str]) -> str:
    return f" (on {', '.join(dict.fromkeys(labels))})" if labels else ""
