"""Results, arranged as the figures need them: a panel for each setting, a curve for each series."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from math import ceil, inf, log2
from textwrap import fill
from typing import Any

from unmasklab.bench.cell import Cell
from unmasklab.bench.objects import PREFIX
from unmasklab.bench.pooling import pooled
from unmasklab.bench.scores import LEARNING, SAMPLING, Score, leading_score
from unmasklab.bench.table import Row
from unmasklab.decoding.processes import process_named
from unmasklab.figures.series import series_columns, series_order, without_plugin_paths
from unmasklab.targets.built_in.library import BY_NAME

SAMPLERS = ("categorical", "greedy")
TITLE_WIDTH, LONGEST_NAME = 32, 110
_UNBROKEN = "\u00a0=\u00a0"
#: The two costs of a sample: work, and waiting.
COSTS = {"nfe": "canvases (nfe)", "rounds": "rounds"}
#: The study's cost.
STEPS = {"steps": "steps T"}


@dataclass(frozen=True)
class Setting:
    """What the cells of one panel share."""

    grammar: str
    length: int
    prior: str = Cell.prior
    prompts: str | None = Cell.prompts
    process: str = Cell.process
    denoiser: str = Cell.denoiser
    temperature: float = Cell.temperature
    top_p: float = Cell.top_p
    couple: str | None = Cell.couple
    guard: bool = Cell.guard


@dataclass(frozen=True)
class Panel:
    setting: Setting
    #: The rows to report: for each decoder, budget and sampler, one that pools its seeds.
    rows: list[Row]
    #: The same for the seeds that are held out, which only choose among a series' options.
    choosers: list[Row]

    @property
    def label(self) -> str | None:
        grammar = BY_NAME.get(self.setting.grammar)
        return grammar.label if grammar else None

    @property
    def title(self) -> str:
        return self.wrapped_title(TITLE_WIDTH)

    def wrapped_title(self, width: int) -> str:
        name = self.setting.grammar.removeprefix(PREFIX)
        if len(name) > LONGEST_NAME:
            name = f"{name[: LONGEST_NAME // 3]}…{name[-2 * LONGEST_NAME // 3 :]}"
        name = f"{self.label} {name.replace('_', ' ')}" if self.label else name
        text = f"{name}, {self.conditions.replace(' = ', _UNBROKEN)}"
        # A plug-in goes by its name, and a line may end between two options.
        text = re.sub(r",(?=\w+=)", ", ", without_plugin_paths(text))
        return fill(text, width).replace(_UNBROKEN, " = ")

    @property
    def conditions(self) -> str:
        unusual = [
            "guarded" if field.name == "guard" else f"{field.name} {getattr(self.setting, field.name)}"
            for field in fields(Setting)[2:]
            if getattr(self.setting, field.name) != field.default
        ]
        return ", ".join([f"l = {self.setting.length}", *unusual])

    @property
    def name(self) -> str:
        return f"{self.label or ''} {self.setting.grammar}, {self.conditions}".strip()

    @property
    def caveat(self) -> str:
        """What must stand beside a verdict on this panel, if anything."""
        return process_named(self.setting.process).caveat

    @property
    def all_valid(self) -> bool:
        return any(row["all_valid"] for row in self.rows)

    @property
    def errors(self) -> list[Score]:
        """The errors in nats that there are to show. The exact oracle has nothing to learn."""
        return [SAMPLING, LEARNING] if any(row["learning_error"] for row in self.rows) else [SAMPLING]

    def series(self, sampler: str | None = None) -> list[str]:
        """In one fixed order."""
        rows = (row for row in self.rows if sampler in (None, row["sampler"]))
        return list(dict.fromkeys(row["series"] for row in sorted(rows, key=series_order)))

    def select(self, **wanted: Any) -> list[Row]:
        return [row for row in self.rows if all(row[key] == value for key, value in wanted.items())]

    def curve(self, series: str, sampler: str = "categorical", score: Score | None = None) -> list[Row]:
        """A series by rising cost. With a step budget, the best option at each; without, every option."""
        rows = self.select(series=series, sampler=sampler)
        if all(row["steps"] is None for row in rows):
            return sorted(rows, key=lambda row: row["nfe"] or row["steps_run"])
        budgets = sorted({row["steps"] for row in rows if row["steps"]})
        return [self.best([row for row in rows if row["steps"] == steps], score) for steps in budgets]

    def best(self, rows: Sequence[Row], score: Score | None = None) -> Row:
        """The best of `rows`, by default by their leading score, as other seeds judge it where they ran all of them."""
        score = score or leading_score(rows[0])

        def merit(pair: tuple[Row, Row]) -> float:
            value = score.value(pair[1])
            return -inf if value is None else score.sign * value

        return max(zip(rows, self.judges(rows), strict=True), key=merit)[0]

    def judges(self, rows: Sequence[Row]) -> Sequence[Row]:
        """What a choice among `rows` goes by: their held-out seeds if all have some, and else themselves."""
        choosers = {_cell(row): row for row in self.choosers}
        return [choosers[_cell(row)] for row in rows] if all(_cell(row) in choosers for row in rows) else rows

    def flatters(self, rows: Sequence[Row]) -> bool:
        """Whether a choice among the settings in `rows` falls to the very samples that report it."""
        return len({row["decoder"] for row in rows}) > 1 and self.judges(rows) is rows

    def flattered_curves(self, sampler: str | None = None) -> list[str]:
        """The series of which `curve` makes such a choice."""
        rivals: dict[tuple[str, str, int], list[Row]] = defaultdict(list)
        for row in self.rows:
            if row["steps"] and sampler in (None, row["sampler"]):
                rivals[row["series"], row["sampler"], row["steps"]].append(row)
        return list(dict.fromkeys(series for (series, _, _), rows in rivals.items() if self.flatters(rows)))


def caveat_of(panels: Iterable[Panel]) -> str:
    return max((panel.caveat for panel in panels), default="")


def flattery_notice(series: Iterable[str]) -> str:
    return (
        f"No seed is held out for {', '.join(dict.fromkeys(series))}: the samples that are reported also chose the "
        "best setting, which flatters it. Sweep every setting on two seeds, such as seeds: [0, 1]."
    )


def arrange(rows: Iterable[Row]) -> list[Panel]:
    """Outdated rows are left out."""
    by_setting: dict[Setting, list[Row]] = defaultdict(list)
    current = [row for row in rows if not row["outdated"]]
    names = series_columns(row["decoder"] for row in current)
    for row in current:
        setting = Setting(**{field.name: row[field.name] for field in fields(Setting)})
        by_setting[setting].append(row | names[row["decoder"]] | {"all_valid": bool(row["all_valid"])})
    return [_panel(setting, rows) for setting, rows in by_setting.items()]


def _panel(setting: Setting, rows: Sequence[Row]) -> Panel:
    by_cell: dict[tuple[Any, ...], dict[int, Row]] = defaultdict(dict)
    for row in rows:
        # Two runs of one seed share their draws, so only the larger counts.
        seeds = by_cell[_cell(row)]
        seeds[row["seed"]] = max(seeds.get(row["seed"], row), row, key=lambda run: run["samples"])
    panel, choosing_seeds = Panel(setting, [], []), _choosing_seeds(rows)
    for seeds in by_cell.values():
        runs = [seeds[seed] for seed in sorted(seeds)]
        held_out = choosing_seeds[runs[0]["series"], runs[0]["sampler"]]
        choosing = [run for run in runs if run["seed"] in held_out]
        reporting = [run for run in runs if run["seed"] not in held_out]
        panel.rows.append(with_fair_costs(pooled(reporting or choosing)))
        if reporting and choosing:
            panel.choosers.append(pooled(choosing))
    return panel


def _choosing_seeds(rows: Sequence[Row]) -> dict[tuple[str, str], set[int]]:
    """For each series and sampler that has several options: the upper half of the seeds that they all ran on."""
    seeds: dict[tuple[str, str], dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for row in rows:
        seeds[row["series"], row["sampler"]][row["decoder"]].add(row["seed"])
    held_out = {}
    for series, by_option in seeds.items():
        shared = sorted(set.intersection(*by_option.values())) if len(by_option) > 1 else []
        held_out[series] = set(shared[ceil(len(shared) / 2) :])
    return held_out


def with_fair_costs(row: Row) -> Row:
    """Where no dead end cuts a sample short, the invalid ones run longest. So they count too."""
    if process_named(row["process"]).charges_invalid_samples:
        return row | {"nfe": row["nfe_all"], "rounds": row["rounds_all"]}
    return row


def step_cost(row: Row) -> float:
    """The study's cost: the budget T, or the steps run by a decoder without one."""
    return float(row["steps"] or row["steps_run"])


def cost_of(row: Row, cost: str = "nfe") -> float:
    """A cell's steps, canvases or rounds. Without a valid sample, all samples stand in, but at least its budget."""
    if cost == "steps":
        return step_cost(row)
    return max(step_cost(row), row[f"{cost}_all"] or 0) if row[cost] is None else row[cost]


def costs_of(panels: Sequence[Panel]) -> dict[str, str]:
    """The costs to show, with their labels: both, or one for both where no cell tells them apart."""
    if any(row["nfe"] != row["rounds"] for panel in panels for row in panel.rows):
        return COSTS
    return {"nfe": "canvases (nfe) = rounds"}


def pass_budgets(panels: Sequence[Panel], cost: str = "nfe") -> list[int]:
    """Powers of two, up to the first that every cell fits."""
    most = max((cost_of(row, cost) for panel in panels for row in panel.rows), default=1)
    return [2**power for power in range(ceil(log2(max(most, 1))) + 1)]


def step_budgets(panels: Sequence[Panel]) -> list[int]:
    return sorted({row["steps"] for panel in panels for row in panel.rows if row["steps"]})


def cost_to_reach(curve: Sequence[Row], accuracy: float, column: str = "steps") -> float | None:
    """The least cost at which a curve reaches `accuracy`, interpolated in log cost between two budgets."""

    def cost(row: Row) -> float:
        return step_cost(row) if column == "steps" else float(row[column])

    curve = [row for row in curve if row["valid"] or column == "steps"]
    if not curve or curve[0]["steps"] is None or curve[0]["accuracy"] >= accuracy:
        return min((cost(row) for row in curve if row["accuracy"] >= accuracy), default=None)
    for below, above in pairwise(curve):
        if above["accuracy"] >= accuracy:
            share = (accuracy - below["accuracy"]) / (above["accuracy"] - below["accuracy"])
            return float(cost(below) * (cost(above) / cost(below)) ** share)
    return None


def _cell(row: Row) -> tuple[str, int | None, str]:
    return row["decoder"], row["steps"], row["sampler"]
