"""Results, arranged as the figures need them: a panel for each setting, a curve for each series."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from math import ceil, inf, log2
from textwrap import fill
from typing import Any

from unmasklab.bench.cell import Cell
from unmasklab.bench.objects import PREFIX, split_name
from unmasklab.bench.pooling import pooled
from unmasklab.bench.scores import Score, leading_score
from unmasklab.bench.table import Row
from unmasklab.targets.built_in.library import BY_NAME

SAMPLERS = ("categorical", "greedy")
#: Options that tune a decoder. Specs that differ only in these make one series. `auto` is a rule of its own.
TUNED = ("sigma", "gamma", "theta", "file")
TITLE_WIDTH, LONGEST_NAME = 38, 110
#: The two costs of a sample: work, and waiting.
COSTS = {"nfe": "canvases (nfe)", "rounds": "rounds"}


@dataclass(frozen=True)
class Setting:
    """What the cells of one panel share."""

    grammar: str
    length: int
    prior: str = Cell.prior
    prompts: str | None = Cell.prompts
    denoiser: str = Cell.denoiser
    temperature: float = Cell.temperature
    top_p: float = Cell.top_p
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
        name = self.setting.grammar.removeprefix(PREFIX)
        if len(name) > LONGEST_NAME:
            name = f"{name[: LONGEST_NAME // 3]}…{name[-2 * LONGEST_NAME // 3 :]}"
        return f"{self.label or ''} {fill(name, TITLE_WIDTH)}".strip() + "\n" + fill(self.conditions, TITLE_WIDTH)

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
    def all_valid(self) -> bool:
        return any(row["all_valid"] for row in self.rows)

    def series(self) -> list[str]:
        return list(dict.fromkeys(row["series"] for row in self.rows))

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
        choosers = {_cell(row): row for row in self.choosers}
        is_held_out = all(_cell(row) in choosers for row in rows)

        def merit(row: Row) -> float:
            value = score.value(choosers[_cell(row)] if is_held_out else row)
            return -inf if value is None else score.sign * value

        return max(rows, key=merit)


def arrange(rows: Iterable[Row]) -> list[Panel]:
    """Outdated rows are left out."""
    by_setting: dict[Setting, list[Row]] = defaultdict(list)
    for row in rows:
        if not row["outdated"]:
            setting = Setting(**{field.name: row[field.name] for field in fields(Setting)})
            by_setting[setting].append(row | _spec_columns(row["decoder"]) | {"all_valid": bool(row["all_valid"])})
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
        panel.rows.append(pooled(reporting or choosing))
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


def step_cost(row: Row) -> float:
    """The study's cost: the budget T, or the steps run by a decoder without one."""
    return float(row["steps"] or row["steps_run"])


def passes(row: Row, cost: str = "nfe") -> float:
    """A cell's canvases or rounds. Without a valid sample, those of all samples stand in, but at least its budget."""
    return max(step_cost(row), row[f"{cost}_all"] or 0) if row[cost] is None else row[cost]


def costs_of(panels: Sequence[Panel]) -> dict[str, str]:
    """The costs to show, with their labels: both, or one for both where no cell tells them apart."""
    if any(row["nfe"] != row["rounds"] for panel in panels for row in panel.rows):
        return COSTS
    return {"nfe": "canvases (nfe) = rounds"}


def pass_budgets(panels: Sequence[Panel], cost: str = "nfe") -> list[int]:
    """Powers of two, up to the first that every cell fits."""
    most = max((row[cost] or 1 for panel in panels for row in panel.rows), default=1)
    return [2**power for power in range(ceil(log2(max(most, 1))) + 1)]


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


def _spec_columns(spec: str) -> Row:
    name, options = split_name(spec)
    tuned = {key: value for key, value in options.items() if key in TUNED and value != "auto"}
    fixed = ",".join(f"{key}={value}" for key, value in options.items() if key not in tuned)
    # An object's name is kept whole where it could pass for a built-in decoder's.
    name = PREFIX + name if spec.startswith(PREFIX) and name.islower() else name
    return {"family": name, "series": f"{name}:{fixed}" if fixed else name, "tuned": tuned}
