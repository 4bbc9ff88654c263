"""One row for the rows that a cell has on several seeds."""

from collections.abc import Sequence
from math import hypot, isfinite, sqrt
from statistics import fmean, median_low

from unmasklab.bench.table import COLUMNS, SIDES, Row, tie_samples
from unmasklab.metrics.accuracy import RATES
from unmasklab.metrics.diversity import MEASURES
from unmasklab.metrics.intervals import wilson

_COUNTS = ("samples", "valid", "dead_ends")
#: Means over the valid samples alone.
_OF_THE_VALID = ("nfe", "rounds", "log_prob", "log_prob_exact", "log_prob_best")
#: These depend on the number of samples, so they stay those of one seed, on average.
_OF_ONE_SEED = (*MEASURES, *(f"{name}_exact" for name in MEASURES), "marginal_tv", "marginal_tv_floor")
_NOT_MEANS = ("length", "steps", "temperature", "top_p", "seed", "format_version", "tv_at_least", *_COUNTS)


def pooled(rows: Sequence[Row]) -> Row:
    """As if all samples had come from one run. The new column `seeds` counts the rows."""
    row = rows[0] | {"seeds": len(rows)}
    if len(rows) == 1:
        return row
    row |= {column: sum(each[column] or 0 for each in rows) for column in _COUNTS}
    for column, kind in COLUMNS.items():
        if kind in (int, float) and column not in _NOT_MEANS and not column.endswith(("_se", "_low", "_high")):
            row |= _pooled_mean(rows, column)
    for rate in RATES:
        successes = round(row[rate] * row["samples"])
        row[rate] = successes / row["samples"]
        row[f"{rate}_low"], row[f"{rate}_high"] = wilson(successes, row["samples"])
    # A mean of 95% bounds need not be one. Their lower median fails only if most of them do.
    bounds = [each["tv_at_least"] for each in rows if each["tv_at_least"] is not None]
    row["tv_at_least"] = median_low(bounds) if bounds else None
    row["collapsed"] = row["distinct"] < row["distinct_exact"] / 2
    return row | {column: round(row[column]) for column in ("distinct", "distinct_exact")}


def _pooled_mean(rows: Sequence[Row], column: str) -> Row:
    """The column's mean, and its standard error if the table has one."""
    measured = [row for row in rows if row[column] is not None and _weight(row, column)]
    weights = [_weight(row, column) for row in measured]
    mean = fmean([row[column] for row in measured], weights) if measured else None
    if f"{column}_se" not in COLUMNS:
        return {column: mean}
    total = sum(weights)
    # Seeds of one sample have not looked for rare branches, so their spread alone would be too small.
    if mean is None or not isfinite(mean) or all(row[f"{column}_se"] is None for row in measured):
        return {column: mean, f"{column}_se": None}
    # The squared deviations of all samples: those within each seed, and those between the seeds.
    within = ((row[f"{column}_se"] or 0) * sqrt(n * (n - 1)) for row, n in zip(measured, weights, strict=True))
    between = ((row[column] - mean) * sqrt(n) for row, n in zip(measured, weights, strict=True))
    return {column: mean, f"{column}_se": hypot(*within, *between) / sqrt(total * (total - 1))}


def _weight(row: Row, column: str) -> int:
    if column in _OF_ONE_SEED:
        return 1
    if column in SIDES:
        held_out = round(row["samples"] * row["held_out_share"])
        return int(held_out if column.endswith("held_out") else row["samples"] - held_out)
    if "_ties_" in column:
        return tie_samples(row)
    return int(row["valid" if column in _OF_THE_VALID else "samples"])
