"""The format of `results.csv`."""

import io
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import Any

import polars as pl

from unmasklab.errors import InputError, check_version
from unmasklab.experiments.cell import Cell
from unmasklab.files import read_text, write_atomically
from unmasklab.metrics.accuracy import RATES
from unmasklab.metrics.diversity import MEASURES

FORMAT_VERSION = 1
RESULTS_FILE = "results.csv"

ERRORS = ("sampling_error", "sampling_error_se", "learning_error", "learning_error_se")

Row = dict[str, Any]

COLUMNS: dict[str, type] = {
    "grammar": str,
    "length": int,
    "prior": str,
    "denoiser": str,
    "decoder": str,
    "steps": int,
    "sampler": str,
    "temperature": float,
    "top_p": float,
    "guard": bool,
    "samples": int,
    "seed": int,
    "valid": int,
    "dead_ends": int,
    **{rate + end: float for rate in RATES for end in ("", "_low", "_high")},
    "nfe": float,
    "steps_run": float,
    **{name + kind: int if name == "distinct" else float for name in MEASURES for kind in ("", "_exact")},
    "collapsed": bool,
    **dict.fromkeys(("marginal_tv", "marginal_tv_floor", *ERRORS), float),
    "inputs": str,
    "format_version": int,
}
CELL_COLUMNS = [field.name for field in fields(Cell)]
_NEVER_EMPTY = {*CELL_COLUMNS, "valid", "accuracy", "accuracy_low", "accuracy_high", "format_version"} - {"steps"}

# A spreadsheet would run text that starts so as a formula. A leading apostrophe keeps it text.
_FORMULA = r"^('*[=+\-@\t\r])"


def cell_of(row: Row) -> Cell:
    return Cell(**{column: row[column] for column in CELL_COLUMNS})


def to_frame(rows: Iterable[Row]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), schema=COLUMNS)


def write_results(path: Path, rows: Iterable[Row]) -> None:
    table = to_frame(rows).with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
    write_atomically(path, table.write_csv().encode())


def read_results(path: Path) -> list[Row]:
    """The rows of a results file, also as a spreadsheet saves it again."""
    text = read_text(path, most_bytes=None).strip()
    header = text.partition("\n")[0]
    separator = max(",;\t", key=header.count)
    try:
        raw = pl.read_csv(io.StringIO(text), separator=separator, infer_schema=False)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} is not a readable CSV file: {str(error).splitlines()[0]}") from None
    raw = raw.rename(lambda name: name.strip().lower())
    raw = raw.with_columns(pl.all().replace("", None)).with_row_index("_line", offset=2)
    raw = raw.filter(pl.any_horizontal(pl.exclude("_line").is_not_null()))
    if "format_version" in raw.columns:
        for version in _typed(path, raw, "format_version", separator).unique():
            check_version(path, version, FORMAT_VERSION)
    if missing := [column for column in COLUMNS if column not in raw.columns]:
        raise InputError(f"{path} is not a results table: its first line lacks {', '.join(missing[:5])}")
    return pl.DataFrame([_typed(path, raw, column, separator) for column in COLUMNS]).to_dicts()


def _typed(path: Path, raw: pl.DataFrame, column: str, separator: str) -> pl.Series:
    kind, text = COLUMNS[column], raw[column]
    if kind is str:
        values = text.str.replace("^'" + _FORMULA[1:], "$1")
    elif kind is bool:
        truths = {"true": True, "false": False}
        values = text.str.strip_chars().str.to_lowercase().replace_strict(truths, default=None)
    else:
        # Where commas do not part the fields, they are decimal commas.
        number = text.str.strip_chars().str.replace(",", "," if separator == "," else ".")
        if kind is int:
            values = number.str.replace(r"\.0{1,2}$", "").cast(pl.Int64, strict=False)
        else:
            values = number.cast(pl.Float64, strict=False)
    wrong = values.is_null() & (text.is_not_null() | (column in _NEVER_EMPTY))
    if wrong.any():
        line, value = raw.filter(wrong).select("_line", column).row(0)
        problem = "is empty; is the file cut short?" if value is None else f"is {value!r}, not {_NOUNS[kind]}"
        raise InputError(f"{path}, line {line}: {column} {problem}")
    return values


_NOUNS = {int: "a whole number", float: "a number", bool: "true or false"}
