"""Five of the study's results that need a caveat, each measured."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from unmasklab.oracle.oracle import Oracle
from unmasklab.study.claims import best_few_step_greedy
from unmasklab.study.evidence import MissingCells, Study, cells, listing, most_accurate, saving
from unmasklab.study.grid import LENGTHS, TIE_RULES
from unmasklab.targets.built_in.library import BY_LABEL
from unmasklab.targets.vocabulary import EOS, PAD


@dataclass(frozen=True)
class Caveat:
    title: str
    reason: str
    measure: Callable[[Study], str]

    def measured(self, study: Study) -> str:
        try:
            return self.measure(study)
        except MissingCells:
            return "The results lack the cells."


def _ties(study: Study) -> str:
    rows = {rule: cells(study["L3"], decoder=spec)[0] for rule, spec in TIE_RULES.items()}
    return f"Accuracy at γ = 0.1, by tie rule: {listing({rule: row['accuracy'] for rule, row in rows.items()})}."


def _collapse(study: Study) -> str:
    return " ".join(
        f"{label}: {row['distinct']} distinct among {row['valid'] / row['seeds']:.0f} valid samples, "
        f"where an exact sampler gives {row['distinct_exact']}."
        for label, row in best_few_step_greedy(study).items()
    )


def _selection(study: Study) -> str:
    inflation = {}
    for label, panel in study.items():
        curve = panel.curve("gaussian")
        if not curve or not any(row["series"] == "gaussian" for row in panel.choosers):
            raise MissingCells
        inflation[label] = fmean(
            most_accurate(cells(panel, series="gaussian", steps=row["steps"]))["accuracy"] - row["accuracy"]
            for row in curve
        )
    ceilings = {label: panel.best(cells(panel, series="gaussian"))["accuracy"] for label, panel in study.items()}
    return (
        f"Choosing σ on the reported seed adds, on average over T: {listing(inflation, '{:+.3f}'.format)}. "
        f"The best categorical accuracy, chosen on another seed: {listing(ceilings)}."
    )


def one_step_accuracy_on_l1(length: int) -> float:
    """The chance that independent draws from the blank canvas's marginals make a valid L1 canvas."""
    oracle = Oracle(BY_LABEL["L1"], length)
    table = oracle.marginals(oracle.blank[None])[0]
    a, b = table[1:-1, 0], table[1:-1, 1]
    # ∏(b + a) sums over all contents; ∏(b − a) counts those with an odd number of a negatively.
    even = (np.cumprod(b + a) + np.cumprod(b - a)) / 2
    padding = np.append(np.cumprod(table[:2:-1, PAD])[::-1], 1)
    return float((even * table[2:, EOS] * padding).sum())


def _format(study: Study) -> str:
    row = cells(study["L1"], decoder="uniform", steps=1)[0]
    return (
        f"L1, uniform, categorical, T = 1: {one_step_accuracy_on_l1(LENGTHS['L1']):.3f} in closed form, "
        f"{row['accuracy']:.3f} measured ({row['accuracy_low']:.3f} to {row['accuracy_high']:.3f}), 0.216 published."
    )


def _empty_steps(study: Study) -> str:
    in_steps, in_passes = (
        listing({label: saving(panel, passes) for label, panel in study.items()}, "{:.1f}×".format)
        for passes in (False, True)
    )
    return f"The Gaussian's saving at 90% accuracy, in steps: {in_steps}. In passes: {in_passes}."


CAVEATS = (
    Caveat(
        "EB's stall on L3 is a matter of ties",
        "Many slots have the same entropy, and the order in which they are taken decides the result.",
        _ties,
    ),
    Caveat(
        "Greedy's few-step wins are collapse",
        "The samples are valid because they are nearly all the same string.",
        _collapse,
    ),
    Caveat(
        "“Best over σ” flatters the Gaussian",
        "It picks among eight times more cells than uniform has. Here one seed chooses σ and another reports.",
        _selection,
    ),
    Caveat(
        "Some published cells lie above what the format allows",
        "A valid canvas has one EOS, with only content before it and only PAD after it.",
        _format,
    ),
    Caveat(
        "Steps overstate the cost",
        "A step that reveals nothing needs no pass, and at large T most steps are empty.",
        _empty_steps,
    ),
)
