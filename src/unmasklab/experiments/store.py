"""A results folder, which keeps every finished cell through any interruption."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from unmasklab.errors import InputError, check_version
from unmasklab.experiments.cell import Cell
from unmasklab.experiments.table import FORMAT_VERSION, RESULTS_FILE, Row, cell_of, read_results, write_results

JOURNAL_FILE = "results.journal"


class Store:
    """Each row goes to a journal as it finishes. The journal is folded into the table when the run ends."""

    def __init__(self, folder: Path, cells: Sequence[Cell]) -> None:
        self._table, self._journal, self._cells = folder / RESULTS_FILE, folder / JOURNAL_FILE, cells
        stored = read_results(self._table) if self._table.exists() else []
        self.rows = {cell_of(row): row for row in stored + self._read_journal()}
        wanted = set(cells)
        if foreign := [cell for cell in self.rows if cell not in wanted]:
            raise InputError(
                f"{folder} holds results of a different run, such as the cell ({foreign[0]}); "
                "choose another folder, or keep its cells in this run"
            )
        if stale := [cell for cell, row in self.rows.items() if row["inputs"] != cell.inputs()]:
            raise InputError(
                f"a file behind the cell ({stale[0]}) has changed since {folder} was written; "
                "choose another folder, or restore the file"
            )
        self.fold()

    def add(self, row: Row) -> None:
        with self._journal.open("a", encoding="utf-8") as journal:
            journal.write(json.dumps(row) + "\n")
        self.rows[cell_of(row)] = row

    def fold(self) -> None:
        if self._journal.exists():
            write_results(self._table, (self.rows[cell] for cell in self._cells if cell in self.rows))
            self._journal.unlink()

    def _read_journal(self) -> list[Row]:
        # What follows the last line break is a row that a crash cut short.
        lines = self._journal.read_bytes().split(b"\n")[:-1] if self._journal.exists() else []
        try:
            rows = [json.loads(line) for line in lines]
        except ValueError:
            raise InputError(f"{self._journal} is damaged; delete it, and its cells will run again") from None
        for row in rows:
            check_version(self._journal, row["format_version"], FORMAT_VERSION)
        return rows


@contextmanager
def open_store(folder: Path, cells: Sequence[Cell]) -> Iterator[Store]:
    """The store of a run of `cells`. The folder may hold some of them already, but no others."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or choose another folder") from None
    with lock:
        store = Store(folder, cells)
        try:
            yield store
        finally:
            store.fold()
