"""Trains the networks of configs/networks/ on three seeds, measures them, and prints their tables of docs/results.md.

Run it from the repository's root. It takes about half an hour on one core, and resumes.
"""

import contextlib
import sys
from pathlib import Path

import polars as pl

from unmasklab.bench.table import COLUMNS, read_results
from unmasklab.cli import main as unmasklab
from unmasklab.training.config import load_config
from unmasklab.training.evaluation import examine
from unmasklab.training.subject import subject_of

SEEDS = (0, 1, 2)
CONFIGS = sorted(Path("configs/networks").glob("L*.yaml"))
RESULTS = Path("results/networks")


def run():
    with contextlib.redirect_stdout(sys.stderr):
        for config in CONFIGS:
            for seed in SEEDS:
                unmasklab(["train", "--config", str(config), "--seed", str(seed)])
        unmasklab(["sweep", "--config", "configs/networks/sweep.yaml", "--out-dir", str(RESULTS)])


def over_seeds(table, keys, columns):
    """Each column's mean, and half its range, over the seeds."""

    def summary(name):
        column = pl.col(name).cast(float)
        return pl.format("{} ± {}", column.mean().round(3), ((column.max() - column.min()) / 2).round(3)).alias(name)

    return table.group_by(keys, maintain_order=True).agg(map(summary, columns))


def main():
    run()
    pl.Config(tbl_rows=-1, tbl_cols=-1, tbl_width_chars=250, fmt_str_lengths=80, tbl_formatting="ASCII_MARKDOWN")
    columns = ["nfe", "accuracy", "sampling_error", "learning_error", "distinct", "distinct_exact", "marginal_tv"]
    cells = pl.DataFrame(read_results(RESULTS / "results.csv"), schema=COLUMNS)
    print(over_seeds(cells, ["grammar", "guard", "decoder", "steps"], [*columns, "marginal_tv_floor"]))
    exams = pl.DataFrame(
        {"network": config.stem, **row}
        for config in CONFIGS
        for seed in SEEDS
        for row in examine(subject_of(load_config(config).reseeded(seed), Path("outputs")))
    )
    print(over_seeds(exams, ["network", "prompts", "length"], ["rule1", "format", "accuracy"]))


if __name__ == "__main__":
    main()
