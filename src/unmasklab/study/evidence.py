"""The study's six panels, and the measurements on them that claims and caveats share."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import sqrt
from statistics import fmean

from unmasklab.bench.table import Row
from unmasklab.figures.panels import SAMPLERS, Panel, Setting, cost_to_reach
from unmasklab.study.grid import LENGTHS
from unmasklab.targets.built_in.library import BY_LABEL

#: Panels by label, L1 to L6.
Study = Mapping[str, Panel]
TARGET_ACCURACY = 0.9
LARGE_BUDGET = 512


class MissingCells(Exception):
    """The results lack what a measurement needs."""


def study_panels(panels: Sequence[Panel]) -> Study | None:
    """None unless the results run the study's schedules and samplers up to its large budgets, on all its settings."""

    def is_covered(panel: Panel) -> bool:
        large = {(row["series"], row["sampler"]) for row in panel.rows if (row["steps"] or 0) >= LARGE_BUDGET}
        return large >= set(product(("uniform", "gaussian"), SAMPLERS))

    by_setting = {panel.setting: panel for panel in panels if is_covered(panel)}
    settings = {label: Setting(BY_LABEL[label].name, length) for label, length in LENGTHS.items()}
    if not all(setting in by_setting for setting in settings.values()):
        return None
    return {label: by_setting[setting] for label, setting in settings.items()}


def cells(panel: Panel, sampler: str = "categorical", **wanted: object) -> list[Row]:
    if rows := panel.select(sampler=sampler, **wanted):
        return rows
    raise MissingCells


def most_accurate(rows: Sequence[Row]) -> Row:
    """The maximum on the reported seed itself, as the study takes it."""
    return max(rows, key=lambda row: (row["accuracy"], -row["steps_run"]))


def mean_gain(panel: Panel, sampler: str = "categorical") -> tuple[float, float]:
    """The Gaussian's accuracy minus uniform's, averaged over the budgets; and its standard error."""
    uniform = {row["steps"]: row for row in panel.curve("uniform", sampler)}
    pairs = [(row, uniform[row["steps"]]) for row in panel.curve("gaussian", sampler) if row["steps"] in uniform]
    if not pairs:
        raise MissingCells
    # Cells of one seed share their random numbers, so averaging over T earns no credit.
    error = fmean(sqrt(variance(ours) + variance(theirs)) for ours, theirs in pairs)
    return fmean(ours["accuracy"] - theirs["accuracy"] for ours, theirs in pairs), error


def variance(row: Row) -> float:
    return float(row["accuracy"] * (1 - row["accuracy"]) / row["samples"])


def saving(panel: Panel, in_passes: bool = False) -> float:
    """Uniform's cost of the target accuracy over the Gaussian's, with categorical sampling."""
    uniform, gaussian = (
        cost_to_reach(panel.curve(name), TARGET_ACCURACY, "nfe" if in_passes else "steps")
        for name in ("uniform", "gaussian")
    )
    if uniform is None or gaussian is None:
        raise MissingCells
    return uniform / gaussian


def listing(values: Mapping[str, float], spell: Callable[[float], str] = "{:.3f}".format) -> str:
    # A no-break space keeps each label with its value.
    return ", ".join(f"{label}\u00a0{spell(value)}" for label, value in values.items())
