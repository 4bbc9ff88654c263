"""Measure ModernBERT-base on four small tasks, and forecast each from a profile that is fitted to the other three.

    python scripts/forecast/modernbert.py

The errors are in points, and every forecast is scaled by the task's accuracy at one token a step.
"""

import numpy as np
import polars as pl
from modernbert_tasks import DECODERS, MODEL, SLOTS, measure, prompts_of

import unmasklab as ul


def main():
    table = pl.DataFrame(list(measure())).with_columns(speed=pl.col("task").replace_strict(SLOTS) / pl.col("steps"))
    rows = {task: table.filter(task=task) for task in SLOTS}
    serial = {task: rows[task].filter(speed=1)["accuracy"].mean() for task in SLOTS}
    answers = {task: [right for _, right in prompts_of(task)] for task in SLOTS}

    def error(task, accuracy):
        return 100 * np.abs(serial[task] * np.array(accuracy) - rows[task]["accuracy"].to_numpy()).mean()

    def forecast(task, like):
        steps = rows[task]["steps"].unique(maintain_order=True)
        return ul.forecast(answers[task], MODEL, DECODERS, slots=SLOTS[task], steps=steps, like=like)["accuracy"]

    def guess(task, other):
        curve = rows[other].group_by("speed").agg(pl.mean("accuracy")).sort("speed")
        return np.interp(rows[task]["speed"].log(), curve["speed"].log(), curve["accuracy"] / serial[other])

    print("task (accuracy at one token a step): left out of the fit, exact oracle, guess from speed")
    lines = []
    for task in SLOTS:
        others = [other for other in SLOTS if other != task]
        tasks = [{"answers": answers[other], "slots": SLOTS[other], "measured": rows[other]} for other in others]
        profile = ul.fit_profile(tasks, MODEL)
        guessed = np.mean([guess(task, other) for other in others], axis=0)
        lines.append([error(task, one) for one in (forecast(task, profile), forecast(task, ul.Profile()), guessed)])
        print(f"{task} ({serial[task]:.2f}): {np.round(lines[-1], 1)} with {profile}")
    print(f"mean: {np.mean(lines, axis=0).round(1)}")


if __name__ == "__main__":
    main()
