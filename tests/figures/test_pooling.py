"""Rankings pool every seed that did not choose a setting."""

import numpy as np
import polars as pl
import pytest

import unmasklab as ul
from unmasklab.bench.pooling import pooled
from unmasklab.figures.panels import arrange
from unmasklab.metrics.intervals import wilson

GRID = {"grammar": "L4", "length": 8, "steps": 2, "samples": 5}


def test_a_ranking_is_that_of_the_whole_table():
    results = ul.sweep(GRID | {"decoders": ["halton", "uniform"], "seeds": range(12)})
    for row in ul.figures.ranking(results).to_dicts():
        valid = results.filter(pl.col("decoder") == row["decoder"])["valid"].sum()
        assert (row["samples"], row["seeds"], row["value"]) == (60, 12, valid / 60)
        assert (row["low"], row["high"]) == pytest.approx(wilson(valid, 60))


def test_the_seeds_that_choose_a_setting_are_not_reported():
    results = ul.sweep(GRID | {"decoders": ["gaussian:sigma=1", "gaussian:sigma=9"], "seeds": range(4)})
    # The second setting wins on the seeds 2 and 3 alone, and the first over all.
    valid = pl.Series([5, 5, 1, 1, 1, 2, 2, 2])
    results = results.with_columns(valid=valid, accuracy=valid / 5, distinct=pl.col("distinct_exact"))
    (row,) = ul.figures.ranking(results).to_dicts()
    assert (row["decoder"], row["value"], row["seeds"]) == ("gaussian:sigma=9", 0.3, 2)


@pytest.mark.parametrize("sizes", [(5, 9, 30), (1, 2, 1, 1)])
def test_a_pooled_mean_and_its_error_are_those_of_all_samples(sizes):
    row = ul.measure(ul.Oracle(ul.load_grammar("L4"), 8), "ar", samples=1)
    parts = [np.random.default_rng(seed).exponential(size=size) for seed, size in enumerate(sizes)]

    def columns(values):
        error = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else None
        return {"samples": len(values), "valid": len(values), "prob": values.mean(), "prob_se": error}

    whole, expected = pooled([row | columns(part) for part in parts]), columns(np.concatenate(parts))
    assert {column: whole[column] for column in expected} == pytest.approx(expected)


def test_only_seeds_that_every_setting_ran_on_choose():
    grids = [GRID | {"decoder": f"gaussian:sigma={sigma}", "seeds": range(seeds)} for sigma, seeds in ((2, 6), (3, 2))]
    (panel,) = arrange(ul.sweep(grids).to_dicts())
    assert [row["seeds"] for row in panel.rows] == [5, 1]
    assert [(row["seed"], row["seeds"]) for row in panel.choosers] == [(1, 1), (1, 1)]


def test_seeds_of_two_versions_of_a_file_are_not_pooled():
    results = ul.sweep(GRID | {"decoder": "uniform", "seeds": [0, 1]}).with_columns(inputs=pl.Series(["x1", "x2"]))
    with pytest.raises(ul.InputError, match="two versions"):
        ul.figures.ranking(results)
