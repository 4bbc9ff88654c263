"""The formats of `scores.csv` and `differences.csv`, which `code-eval score` writes and `report` draws."""

from collections.abc import Iterable
from pathlib import Path

from unmasklab.core.errors import InputError
from unmasklab.runtime.csv_format import CsvFormat, Row

FORMAT_VERSION = 3
#: Earlier tables came from a sanitiser that broke right solutions, and failed every solution to one task.
FIRST_RIGHT_VERSION, MISJUDGED_TASK = 3, 32
RUN_FILE = "run.json"
SCORES_FILE, DIFFERENCES_FILE = "scores.csv", "differences.csv"
#: HumanEval's own tests, and those with EvalPlus's added.
TESTS = ("base", "plus")
#: The canvases that a sample took, and the calls of the model that they came in.
COSTS = ("nfe", "rounds")
#: Two decoders count as equally dear where one takes at most this many times the other's passes.
EQUAL_PASSES = 1.25

#: What all rows of a table share.
CONDITIONS: dict[str, type] = {
    "benchmark": str,
    "model": str,
    "max_new_tokens": int,
    "temperature": float,
    "top_p": float,
    "couple": str,
    "seed": int,
}
_VARIANT: dict[str, type] = {"decoder": str, "steps": int, "sampler": str, **dict.fromkeys(COSTS, float)}
_RATES: dict[str, type] = {tests + end: float for tests in TESTS for end in ("", "_low", "_high")}


def _format(name: str, columns: dict[str, type]) -> CsvFormat:
    columns = {**CONDITIONS, **columns, "format_version": int}
    since = {column: 2 for column in columns if column.endswith("rounds")} | {"couple": 3}
    never_empty = columns.keys() - {"steps", "other_steps", *since}
    return CsvFormat(name=name, version=FORMAT_VERSION, columns=columns, never_empty=never_empty, since=since)


#: A row for each decoder, budget, sampler and k.
SCORES = _format(
    "code scores",
    {
        **_VARIANT,
        **dict.fromkeys(("tasks", "samples", "k"), int),
        **_RATES,
        "parses": float,
        **{f"{tests}_{count}": int for tests in TESTS for count in ("wrong", "timeouts")},
    },
)
#: A row for each two decoders under one sampler: the first one's pass@1 less the other's.
DIFFERENCES = _format(
    "paired differences",
    {**_VARIANT, "other_decoder": str, "other_steps": int, "other_nfe": float, "other_rounds": float, **_RATES},
)


def read_current_scores(table: Path) -> list[Row]:
    return [upgrade(row, table) for row in SCORES.read(table)]


def upgrade(row: Row, table: Path) -> Row:
    """A row of `scores.csv` as of today. One that rests on verdicts that are known to be wrong is refused."""
    if row["format_version"] < FIRST_RIGHT_VERSION and _may_be_misjudged(row, table.with_name(RUN_FILE)):
        raise InputError(
            f"{table} is outdated: the release that wrote it failed some right solutions; "
            f"test its samples again with: unmasklab code-eval score {table.parent}"
        )
    # Before rounds were counted, each canvas was one.
    return row if row["rounds"] is not None else row | {"rounds": row["nfe"]}


def _may_be_misjudged(row: Row, run: Path) -> bool:
    if row["benchmark"] == "humaneval" or row["tasks"] > MISJUDGED_TASK:
        return True
    return run.is_file() and f'"HumanEval/{MISJUDGED_TASK}"'.encode() in run.read_bytes()


def at_equal_passes(differences: Iterable[Row]) -> list[Row]:
    return [
        row
        for row in differences
        if max(row["nfe"], row["other_nfe"]) <= EQUAL_PASSES * min(row["nfe"], row["other_nfe"])
    ]


def label(row: Row, which: str = "") -> str:
    """A row's decoder and budget; its second one's with `which="other_"`."""
    steps = row[which + "steps"]
    return row[which + "decoder"] + ("" if steps is None else f", T = {steps}")


def with_interval(row: Row, tests: str, sign: str = "") -> str:
    value, low, high = (f"{row[tests + end]:{sign}.3f}" for end in ("", "_low", "_high"))
    return f"{value} [{low}, {high}]"
