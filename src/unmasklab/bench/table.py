"""The format of `results.csv`."""

from collections.abc import Iterable
from dataclasses import fields, replace
from math import inf, isnan
from pathlib import Path
from sys import float_info

from unmasklab.bench.cell import Cell
from unmasklab.bench.objects import PREFIX, split_name
from unmasklab.bench.old_rows import upgrade
from unmasklab.core.errors import InputError
from unmasklab.decoders import specs
from unmasklab.decoding.processes import process_named
from unmasklab.metrics.accuracy import RATES
from unmasklab.metrics.diversity import MEASURES
from unmasklab.metrics.likelihood import SCORES
from unmasklab.runtime.csv_format import CsvFormat
from unmasklab.runtime.csv_format import Row as Row
from unmasklab.runtime.table_store import TableStore, disagreement
from unmasklab.targets.built_in.library import BY_LABEL, BY_NAME

FORMAT_VERSION = 3
RESULTS_FILE = "results.csv"

ERRORS = ("sampling_error", "sampling_error_se", "learning_error", "learning_error_se")
SIDES = ("learning_error_seen", "learning_error_held_out")
_BY_SIDE = (*(side + end for side in SIDES for end in ("", "_se")), "held_out_share")
TIE_RULES = ("left", "right", "random")
_SHARES = [rate + end for rate in RATES for end in ("", "_low", "_high")]
_TIES = [f"{score}_ties_{rule}" for score in ("accuracy", "error") for rule in TIE_RULES]

COLUMNS: dict[str, type] = {
    "grammar": str,
    "length": int,
    "prior": str,
    "prompts": str,
    "process": str,
    "denoiser": str,
    "decoder": str,
    "steps": int,
    "sampler": str,
    "temperature": float,
    "top_p": float,
    "couple": str,
    "guard": bool,
    "samples": int,
    "seed": int,
    "valid": int,
    "dead_ends": int,
    **dict.fromkeys((*_SHARES, "nfe", "rounds", "nfe_all", "rounds_all", "steps_run"), float),
    **{name + kind: int if name == "distinct" else float for name in MEASURES for kind in ("", "_exact")},
    "collapsed": bool,
    **dict.fromkeys(("marginal_tv", "marginal_tv_floor", "tv_at_least"), float),
    **dict.fromkeys((*ERRORS, *_BY_SIDE, *SCORES, *_TIES), float),
    "masking_profile": str,
    "all_valid": bool,
    "outdated": str,
    "inputs": str,
    "format_version": int,
}
CELL_COLUMNS = [field.name for field in fields(Cell) if field.compare]
FORMAT = CsvFormat(
    name="results",
    version=FORMAT_VERSION,
    columns=COLUMNS,
    never_empty={*CELL_COLUMNS, *_SHARES, "valid", "steps_run", "distinct", "distinct_exact", "collapsed"}
    - {"steps", "prompts", "process", "couple"}
    | {"format_version"},
    since=dict.fromkeys(("prompts", "rounds", "nfe_all", "rounds_all", *SCORES, *_TIES, "all_valid", "outdated"), 2)
    | dict.fromkeys((*_BY_SIDE, "masking_profile", "tv_at_least"), 3)
    # A table of any version may lack these, and is then all masked and plain.
    | dict.fromkeys(("process", "couple"), FORMAT_VERSION + 1),
)
_BUILT_IN_NAMES = {key.lower(): grammar.name for key, grammar in (BY_NAME | BY_LABEL).items()}
#: The least and the most that a number can be, where that is not from 0 to any finite size.
_RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("length", "steps", "samples"), (1, inf)),
    **dict.fromkeys((*_SHARES, "tv_at_least"), (0, 1)),
    # A denoiser or a sampler that rules out a valid string has an infinite error.
    **dict.fromkeys((*ERRORS, *SIDES, *SCORES, *_TIES), (-inf, inf)),
}


def cell_of(row: Row) -> Cell:
    return Cell(**{column: row[column] for column in CELL_COLUMNS})


def tie_samples(row: Row) -> int:
    """The samples behind a score under another tie rule. An error in nats needs fewer than a share."""
    return int(min(row["samples"], row.get("seeds", 1) * (40 if row["all_valid"] else 128)))


def read_results(path: Path) -> list[Row]:
    """The rows of a results file of any version, also as a spreadsheet saves it again, and of its journal."""
    return list(TableStore(path, FORMAT, parse_row).done.values())


def merged(rows: Iterable[Row]) -> list[Row]:
    """Each cell of several tables once. Refuses two rows for one cell that disagree."""
    found: dict[Cell, Row] = {}
    inputs: dict[Cell, str | None] = {}
    for row in rows:
        cell = cell_of(row)
        # Seeds are pooled, so they must agree too.
        if not row["outdated"] and inputs.setdefault(replace(cell, seed=0, samples=1), row["inputs"]) != row["inputs"]:
            raise InputError(
                f"the cell ({cell}) was measured with two versions of its files or objects; "
                "report them apart, or give each version a name of its own"
            )
        first = found.setdefault(cell, row)
        if first["outdated"] or row["outdated"]:
            found[cell] = row if first["outdated"] else first
            continue
        if difference := disagreement(first, row):
            raise InputError(f"the cell ({cell}) has two rows with different results: {difference}; keep one")
        found[cell] = max(first, row, key=lambda row: sum(value is not None for value in row.values()))
    return list(found.values())


def parse_row(written: Row) -> tuple[Cell, Row]:
    """A row's cell, and the row in standard spelling. Refuses a row that no run can have written."""
    row = {column: written[column] for column in COLUMNS}
    for column, value in row.items():
        if COLUMNS[column] not in (int, float) or value is None:
            continue
        least, most = _RANGES.get(column, (0, row["samples"] if column == "valid" else float_info.max))
        if isnan(value) and column not in FORMAT.never_empty:
            row[column] = None
        elif not least <= value <= most:
            raise InputError(f"{column} is {value}, which it cannot be")
    if ":" not in row["grammar"]:
        row["grammar"] = _BUILT_IN_NAMES.get(row["grammar"].strip().lower(), row["grammar"].strip())
    row["process"] = process_named(row["process"] or Cell.process).name
    name = split_name(row["decoder"])[0]
    # A user's decoder and a plan have files, which may be gone.
    if name in specs.BY_NAME and name != "plan" and not row["decoder"].startswith(PREFIX):
        specs.load_decoder(row["decoder"], row["steps"], process=row["process"])
    return cell_of(row), upgrade(row) | {"format_version": FORMAT_VERSION}
