"""Stored rows that can't be trusted. A resume sets them aside and measures their cells again."""

from collections.abc import Iterable
from pathlib import Path

from unmasklab.bench.cell import Cell
from unmasklab.bench.profiles import profile_column
from unmasklab.bench.table import FORMAT, RESULTS_FILE, Row, cell_of, read_results
from unmasklab.core.errors import InputError
from unmasklab.languages.lark.options import is_lark
from unmasklab.runtime.plugins import without_helpers

ASIDE_FILE = "set_aside.csv"
#: What the column `outdated` may say.
REASONS = {
    "language": "their grammar may have been read as another language",
    "decoder": "their decoder's passes may not all have been counted",
    "nfe": "their decoder's passes were not all counted",
    "accuracy": "their decoder now gives other samples",
    "subclass": "their decoder or denoiser may have been measured as the built-in class that it changes",
}


def has_changed(cell: Cell, row: Row) -> bool:
    """Whether a file or object that a row names has changed, which makes the run another one."""
    return not _is_retired(row) and without_helpers(row["inputs"] or "") != without_helpers(cell.inputs() or "")


def must_run_again(cell: Cell, row: Row) -> bool:
    if _is_retired(row):
        return False
    has_other_helpers = row["inputs"] != cell.inputs()
    # Rows from before `nfe_all` have no errors in nats under temperature or top-p, so a ranking would leave them out.
    is_tempered = cell.sampler == "categorical" and (cell.temperature, cell.top_p) != (1, 1)
    lacks_errors = is_tempered and row["nfe_all"] is None and row["sampling_error"] is None
    doubts = row["outdated"], has_other_helpers, lacks_errors
    return any(doubts) or _lacks_sides(cell, row) or _lacks_profile(cell, row)


def _lacks_profile(cell: Cell, row: Row) -> bool:
    """Before that column, a user's schedule was drawn by an inverse that it may have inherited past a changed p."""
    return bool(row["inputs"]) and not row["masking_profile"] and profile_column(cell) is not None


def _lacks_sides(cell: Cell, row: Row) -> bool:
    """Whether its learning error mixes seen and held-out strings, without giving them apart."""
    if row["learning_error"] is None or row["held_out_share"] is not None or cell.denoiser == Cell.denoiser:
        return False
    lessons = getattr(cell.load_denoiser(), "lessons", None)
    return bool(lessons and lessons.train_split < 1)


def set_aside(rows: Iterable[Row], path: Path) -> None:
    """Add rows to the table at `path`, marked so that nothing draws them."""
    earlier = FORMAT.read(path, to_rewrite=True) if path.exists() else []
    marked = (row | {"outdated": row["outdated"] or "replaced"} for row in rows)
    FORMAT.write(path, [*earlier, *(row for row in marked if row not in earlier)])


def retired_cells(folder: Path | None) -> list[Cell]:
    """Those of a folder's stored rows whose grammar, since it was corrected, is refused. They can't run again."""
    if folder is None or not (folder / RESULTS_FILE).exists():
        return []
    return [cell_of(row) for row in read_results(folder / RESULTS_FILE) if _is_retired(row)]


def _is_retired(row: Row) -> bool:
    if row["outdated"] != "language" or not _is_readable(row["grammar"]):
        return False
    try:
        cell_of(row).oracle()
    except InputError:
        return True
    return False


def _is_readable(grammar: str) -> bool:
    """A file that is missing or has a syntax error is the user's to mend, and retires no row."""
    if grammar.startswith("regex:"):
        return True
    from unmasklab.languages.lark.file import read_lark

    try:
        return is_lark(grammar) and bool(read_lark(grammar))
    except InputError:
        return False


def outdated_notices(rows: Iterable[Row]) -> list[str]:
    """For each reason, a notice that names its rows."""
    cells: dict[str, list[str]] = {}
    for row in rows:
        if row["outdated"]:
            cells.setdefault(row["outdated"], []).append(f"  {cell_of(row)}")
    return [
        f"These rows are outdated, since {REASONS.get(reason, 'they were marked so')}, and no figure or ranking has "
        "them. Their sweep measures them anew when it resumes, unless their grammar is now refused:\n"
        + "\n".join(lines)
        for reason, lines in cells.items()
    ]
