"""The claims of "The Sampler's Fault", each with its published figure and a test on our results."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, sqrt
from statistics import NormalDist, fmean

from scipy.stats import fisher_exact

from unmasklab.bench.table import Row
from unmasklab.figures.panels import SAMPLERS
from unmasklab.metrics.intervals import Z_95
from unmasklab.study.evidence import (
    TARGET_ACCURACY,
    MissingCells,
    Study,
    cells,
    listing,
    mean_gain,
    most_accurate,
    saving,
    variance,
)
from unmasklab.study.grid import SAMPLES, TIE_RULES

LEAST_P = 1e-4
COUNTING = ("L3", "L5")
#: What was measured, and the outcome of each part of the test.
Finding = tuple[str, Iterable[bool]]


@dataclass(frozen=True)
class Claim:
    text: str
    published: str
    test: str
    measure: Callable[[Study], Finding]

    def judge(self, study: Study) -> tuple[str, str]:
        """What was measured, and the verdict."""
        try:
            measured, outcomes = self.measure(study)
        except MissingCells:
            return "The results lack the cells.", "not measured"
        parts = list(outcomes)
        return measured, "holds" if all(parts) else "holds in part" if any(parts) else "does not hold"


def _agrees(row: Row, published: float) -> bool:
    theirs = round(published * SAMPLES)
    counts = [[row["valid"], row["samples"] - row["valid"]], [theirs, SAMPLES - theirs]]
    return bool(fisher_exact(counts).pvalue >= LEAST_P)


def _ar_is_perfect(study: Study) -> Finding:
    worst = {
        label: min(cells(panel, sampler, series="ar")[0]["accuracy"] for sampler in SAMPLERS)
        for label, panel in study.items()
    }
    return listing(worst), (accuracy == 1 for accuracy in worst.values())


def _uniform_needs_steps(study: Study) -> Finding:
    needed = {
        label: min(
            (row["steps"] for row in cells(panel, series="uniform") if row["accuracy"] >= TARGET_ACCURACY), default=inf
        )
        for label, panel in study.items()
    }
    return listing(needed, "T\u00a0=\u00a0{:g}".format), (steps >= 128 for steps in needed.values())


def _ceilings(series: str, published: Sequence[float], study: Study) -> Finding:
    best = {label: most_accurate(cells(panel, series=series)) for label, panel in study.items()}
    return listing({label: row["accuracy"] for label, row in best.items()}), map(_agrees, best.values(), published)


def _ceiling_claim(text: str, series: str, *published: float) -> Claim:
    figures = listing({f"L{number}": accuracy for number, accuracy in enumerate(published, 1)})
    return Claim(
        text, figures, "Each agrees, by Fisher's exact test at p ≥ 0.0001.", partial(_ceilings, series, published)
    )


def _few_step_gain(study: Study) -> Finding:
    (uniform3, gaussian3), (uniform5, gaussian5) = (
        [most_accurate(cells(study[label], series=series, steps=16)) for series in ("uniform", "gaussian")]
        for label in COUNTING
    )
    gain = gaussian5["accuracy"] - uniform5["accuracy"]
    # The published gain is taken to be as noisy as ours.
    margin = NormalDist().inv_cdf(1 - LEAST_P / 2) * sqrt(2 * (variance(uniform5) + variance(gaussian5)))
    measured = f"L3 {uniform3['accuracy']:.3f} → {gaussian3['accuracy']:.3f}; L5 {gain:+.3f}"
    return measured, (_agrees(uniform3, 0.092), _agrees(gaussian3, 0.470), abs(gain - 0.374) <= margin)


def _fewer_steps(study: Study) -> Finding:
    savings = {label: saving(panel) for label, panel in study.items()}
    return listing(savings, "{:.1f}×".format), (round(ratio, 1) >= 2 for ratio in savings.values())


def _beats_uniform(study: Study) -> Finding:
    gains = {sampler: {label: mean_gain(panel, sampler) for label, panel in study.items()} for sampler in SAMPLERS}
    measured = "; ".join(
        f"{sampler}: " + listing({label: gain for label, (gain, _) in by_label.items()}, "{:+.3f}".format)
        for sampler, by_label in gains.items()
    )
    wins = (any(gains[sampler][label][0] > Z_95 * gains[sampler][label][1] for sampler in SAMPLERS) for label in study)
    return measured, wins


def _keeps_diversity(study: Study) -> Finding:
    shares = {}
    for label, panel in study.items():
        rows = [row for row in cells(panel, series="gaussian") if row["accuracy"] >= 0.5]
        if not rows:
            raise MissingCells
        shares[label] = fmean(row["diversity"] / row["diversity_exact"] for row in rows)
    return listing(shares, "{:.0%}".format), (share >= 0.95 for share in shares.values())


def _follows_structure(study: Study) -> Finding:
    gains = {label: mean_gain(panel)[0] for label, panel in study.items()}
    leads = min(gains[label] for label in ("L1", *COUNTING)) > max(gains["L4"], gains["L6"])
    return listing(gains, "{:+.3f}".format), (leads, abs(gains["L4"]) < 0.03)


def best_few_step_greedy(study: Study) -> dict[str, Row]:
    """For each counting grammar, its most accurate greedy Gaussian cell of 2 to 4 steps."""
    best = {}
    for label in COUNTING:
        rows = [row for row in cells(study[label], "greedy", series="gaussian") if 2 <= row["steps"] <= 4]
        if not rows:
            raise MissingCells
        best[label] = most_accurate(rows)
    return best


def _greedy_solves(study: Study) -> Finding:
    best = best_few_step_greedy(study)
    measured = "; ".join(
        f"{label} {row['accuracy']:.3f} at T = {row['steps']}, σ = {row['tuned']['sigma']}"
        for label, row in best.items()
    )
    collapse = ", but collapsed (caveat 2)" if all(row["collapsed"] for row in best.values()) else ""
    return measured + collapse, (row["accuracy"] >= TARGET_ACCURACY for row in best.values())


def _eb_is_efficient(study: Study) -> Finding:
    matched = []
    for label, panel in study.items():
        ceiling = most_accurate(cells(panel, series="gaussian"))
        if any(
            row["accuracy"] >= ceiling["accuracy_low"] and row["steps_run"] < ceiling["steps_run"]
            for row in cells(panel, series="eb")
        ):
            matched.append(label)
    return f"on {len(matched)} of six: {', '.join(matched)}", [len(matched) >= 4]


def _eb_stalls(study: Study) -> Finding:
    row = cells(study["L3"], decoder=TIE_RULES["left"])[0]
    return f"{row['accuracy']:.3f} with ties to the left (caveat 1)", [_agrees(row, 0.620)]


CLAIMS = (
    Claim("Left-to-right decoding is perfect", "1.000 on all six", "Accuracy 1 under both samplers.", _ar_is_perfect),
    Claim(
        "Uniform with categorical sampling needs T ≥ 128 for 90%",
        "T = 512 on L1, L3, L5",
        "The first budget that reaches 90% is 128 or more.",
        _uniform_needs_steps,
    ),
    _ceiling_claim("Uniform's best categorical accuracy", "uniform", 0.972, 0.976, 0.978, 0.970, 0.974, 0.988),
    _ceiling_claim("The Gaussian's best categorical accuracy", "gaussian", 0.996, 0.992, 0.992, 0.980, 0.994, 0.990),
    Claim(
        "The Gaussian gains much at T = 16",
        "L3 0.092 → 0.470; L5 +0.374",
        "Each agrees at p ≥ 0.0001, with the best σ taken as the study does.",
        _few_step_gain,
    ),
    Claim(
        "The Gaussian reaches a given accuracy in fewer steps",
        "2–4×, judged on T",
        "Uniform's T for 90% is at least twice the Gaussian's, with categorical sampling.",
        _fewer_steps,
    ),
    Claim(
        "The Gaussian beats uniform on every grammar",
        "under at least one sampler",
        "Its gain in accuracy, averaged over T, is above zero at 95% confidence.",
        _beats_uniform,
    ),
    Claim(
        "The Gaussian costs no diversity",
        "under categorical sampling",
        "Its cells with accuracy ≥ 0.5 keep, on average, 95% of an exact sampler's diversity.",
        _keeps_diversity,
    ),
    Claim(
        "The gain follows structure",
        "largest for parity and counting, negligible on L4",
        "The mean categorical gain is larger on L1, L3 and L5 than on L4 and L6, and under 0.03 on L4.",
        _follows_structure,
    ),
    Claim(
        "Greedy with a sharp front solves the counting grammars",
        "in 2–4 steps",
        "Some σ reaches 90% on L3, and some on L5.",
        _greedy_solves,
    ),
    Claim(
        "EB is the most efficient",
        "matches the Gaussian's ceiling on four of six",
        "Some γ reaches the interval of the Gaussian's best categorical cell in fewer steps, on four or more.",
        _eb_is_efficient,
    ),
    Claim("EB stalls on L3", "0.620", "γ = 0.1 agrees, by Fisher's exact test at p ≥ 0.0001.", _eb_stalls),
)
