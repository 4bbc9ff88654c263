"""Fit the profiles `llada` and `dream` to ParallelBench's accuracies, and test them on tasks left out of the fit.

    python scripts/forecast/published.py parallel_bench.csv

The table has the columns model, task, decoder, tokens_per_step and accuracy. The errors are in points.
"""

import sys

import numpy as np
import polars as pl
from published_tasks import SLOTS, answers_of

import unmasklab as ul
from unmasklab.core.settings import Draws
from unmasklab.forecasting.answers import splitter_of, tokenized
from unmasklab.forecasting.fitting import CANDIDATES
from unmasklab.forecasting.simulation import simulate

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOP_K, SPEEDS = ("left", "random", "confidence", "entropy", "margin"), (1, 2, 4, 8, 16, 32)
THETAS, FACTORS = (1, 0.9, 0.8, 0.7, 0.6, 0.5), (0.4, 0.7, 1, 1.5, 2.2, 3.5)
PROMPTS = 64
EXACT = ul.Profile()


def simulated(task):
    """The outcome of each profile: top-k decoders, then thresholds, then factors."""
    prompts = tokenized(answers_of(task, PROMPTS), splitter_of(TOKENIZER), SLOTS[task])
    decoders = [ul.load_decoder(name, SLOTS[task] // speed) for name in TOP_K for speed in SPEEDS]
    decoders += [ul.load_decoder(f"threshold:theta={theta}") for theta in THETAS]
    decoders += [ul.load_decoder(f"factor:f={factor}") for factor in FACTORS]
    draws = Draws(samples=PROMPTS, seed=0)
    return {profile: simulate(prompts, decoders, profile, draws) for profile in (EXACT, *CANDIDATES)}


def published(table, model, task):
    """In the same order."""
    rows = table.filter(model=model, task=task).sort("tokens_per_step")
    return pl.concat(rows.filter(decoder=name) for name in (*TOP_K, "threshold", "factor"))


def matched(outcome, rows):
    """The settings of `factor` are not published, so its rows are matched by their speed."""
    speeds, accuracy = outcome.tokens_per_step[-len(FACTORS) :], outcome.accuracy[-len(FACTORS) :]
    wanted, order = rows.filter(decoder="factor")["tokens_per_step"].to_numpy(), speeds.argsort()
    return np.r_[outcome.accuracy[: -len(FACTORS)], np.interp(np.log(wanted), np.log(speeds[order]), accuracy[order])]


def guess(rows, others):
    """The mean accuracy of the top-k decoders at that speed on the other tasks, each given with its scale."""
    curves = [
        [
            other.filter(pl.col("decoder").is_in(TOP_K), tokens_per_step=speed)["accuracy"].mean() / scale
            for speed in SPEEDS
        ]
        for other, scale in others
    ]
    return np.interp(np.log(rows["tokens_per_step"].to_numpy()), np.log(SPEEDS), np.mean(curves, axis=0))


def report(table, outcomes, model, scaled):
    rows = {task: published(table, model, task) for task in SLOTS}
    scale = {task: rows[task].filter(tokens_per_step=1)["accuracy"].mean() if scaled else 1 for task in SLOTS}

    def error(task, accuracy):
        return 100 * np.abs(scale[task] * accuracy - rows[task]["accuracy"].to_numpy()).mean()

    errors = {
        task: {profile: error(task, matched(outcome, rows[task])) for profile, outcome in outcomes[task].items()}
        for task in SLOTS
    }

    def fitted(tasks):
        return min(CANDIDATES, key=lambda profile: sum(errors[task][profile] for task in tasks))

    print(f"\n{model}, {'scaled by its accuracy at one token a step' if scaled else 'not scaled'}")
    print("task: left out of the fit, exact oracle, guess from speed, in the fit")
    lines = []
    for task in SLOTS:
        others = [other for other in SLOTS if other != task]
        guessed = error(task, guess(rows[task], [(rows[other], scale[other]) for other in others]))
        lines.append([errors[task][fitted(others)], errors[task][EXACT], guessed, errors[task][fitted(SLOTS)]])
        print(f"{task}: {np.round(lines[-1], 1)} with {fitted(others)}")
    print(f"mean: {np.mean(lines, axis=0).round(1)}; all three give {fitted(SLOTS)}")
    for task in SLOTS if scaled else ():
        speeds = outcomes[task][fitted(SLOTS)].tokens_per_step[: len(rows[task])]
        ratios = speeds / rows[task]["tokens_per_step"].to_numpy()
        below_one = np.flatnonzero(rows[task]["decoder"] == "threshold")[1:]
        print(f"{task}: threshold's speed over the published one, for θ < 1: {np.median(ratios[below_one]):.1f}")


def main(path):
    table = pl.read_csv(path)
    outcomes = {task: simulated(task) for task in SLOTS}
    for model in ("LLaDA 1.5", "Dream"):
        for scaled in (True, False):
            report(table, outcomes, model, scaled)


if __name__ == "__main__":
    main(sys.argv[1])
