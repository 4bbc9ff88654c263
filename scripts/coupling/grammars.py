"""The coupled draw against the plain one under the oracle, on the study's grammars. From the repository's root:

    python scripts/coupling/grammars.py

Each seed measures all counts on the same draws from the target, so differences are paired by seed. A run resumes.
"""

from itertools import product
from pathlib import Path

import polars as pl

import unmasklab as ul
from unmasklab.runtime.progress import progress_bar

RESULTS = Path("results/coupling")
#: Each grammar's length, and another grammar over its symbols that gives the wrong counts.
GRAMMARS = {
    "L1": (128, "L3"),
    "L2": (128, "L3"),
    "L3": (128, "L2"),
    "L4": (32, "L6"),
    "L5": (128, "L3"),
    "L6": (32, "L4"),
}
DECODERS, BUDGETS = ("uniform", "left", "confidence"), (2, 8, 32)
SEEDS, SAMPLES, COUNTED = 10, 50, 8000


def rows_of(label):
    length, other = GRAMMARS[label]
    oracle, stranger = (ul.Oracle(ul.load_grammar(each), length) for each in (label, other))
    strings = stranger.grammar.vocabulary.contents(stranger.sample(COUNTED))
    couples = {"none": None, "own": "target", "other": ul.count_pairs(oracle, strings, RESULTS / f"{label}.npz")}
    cells = list(product(couples, DECODERS, BUDGETS, range(SEEDS)))
    with progress_bar(label, len(cells)) as advance:
        for counts, spec, steps, seed in cells:
            sampler = ul.Sampler(couple=couples[counts])
            row = ul.measure(oracle, spec, steps=steps, samples=SAMPLES, seed=seed, sampler=sampler)
            setting = {"grammar": label, "decoder": spec, "steps": steps, "seed": seed, "counts": counts}
            yield setting | {score: row[score] for score in ("accuracy", "sampling_error")}
            advance(1)


if __name__ == "__main__":
    for label in GRAMMARS:
        if not (file := RESULTS / f"{label}.csv").exists():
            pl.DataFrame(rows_of(label)).write_csv(file)
