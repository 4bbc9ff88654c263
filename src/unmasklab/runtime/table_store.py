"""A store whose journal is folded into a CSV table when the run ends."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import isclose
from pathlib import Path

from unmasklab.core.errors import InputError, check_version
from unmasklab.runtime.csv_format import CsvFormat, Row
from unmasklab.runtime.outputs import locked_folder
from unmasklab.runtime.store import Key, Store

#: Checks a row as it was stored, and gives its key, which messages print, and the row in today's format.
Parse = Callable[[Row], tuple[Key, Row]]


class TableStore(Store[Key, Row]):
    """`done` holds the table's rows and the journal's, so a run that was killed has lost nothing."""

    def __init__(self, table: Path, layout: CsvFormat, parse: Parse[Key], *, to_rewrite: bool = False) -> None:
        def parse_line(row: Row) -> tuple[Key, Row]:
            check_version("the row", row.get("format_version"), layout.version)
            return parse(dict.fromkeys(layout.since) | row)

        # The journal comes first: a run that ends meanwhile moves its rows into the table.
        super().__init__(journal_of(table), parse_line)
        self.table, self._layout = table, layout
        is_missing = not table.exists() and (to_rewrite or self.path.exists())
        written = [] if is_missing else layout.read(table, to_rewrite=to_rewrite)
        stored = _keyed(table, written, parse)
        for key in stored.keys() & self.done.keys():
            if difference := disagreement(stored[key], self.done[key]):
                raise InputError(f"{table} and {self.path} both have ({key}), but {difference}; delete one")
        self.done = stored | self.done
        is_current = all(row["format_version"] == layout.version for row in written)
        self._in_table = stored if is_current else None

    def fold(self, order: Iterable[Key]) -> None:
        """Write the table, if `done` differs from it, and delete the journal."""
        if self.done != self._in_table:
            self._layout.write(self.table, (self.done[key] for key in order if key in self.done))
            self._in_table = dict(self.done)
        self.clear()


def journal_of(table: Path) -> Path:
    return table.with_suffix(".journal")


@contextmanager
def open_table(
    path: Path, layout: CsvFormat, wanted: Sequence[Key], parse: Parse[Key], changed: Callable[[Key, Row], bool]
) -> Iterator[TableStore[Key]]:
    """The store of a run of the `wanted` keys, in a locked folder. The table may hold some of them, but no others.

    `changed` says whether a file behind a stored row has changed. The table is written in the order of `wanted`,
    however the run ends.
    """

    def clash(key: Key, row: Row) -> str | None:
        if key not in keys:
            return f"this run leaves out ({key})"
        return f"a file or object behind ({key}) has changed" if changed(key, row) else None

    with locked_folder(path.parent):
        keys, store = set(wanted), TableStore(path, layout, parse, to_rewrite=True)
        store.resume(clash)
        try:
            yield store
        finally:
            store.fold(wanted)


def _keyed(path: Path, written: Iterable[Row], parse: Parse[Key]) -> dict[Key, Row]:
    """A table's rows by their keys. A row that is repeated counts once, unless its results differ."""
    rows: dict[Key, Row] = {}
    numbers: dict[Key, int] = {}
    for number, stored in enumerate(written, start=1):
        try:
            key, row = parse(stored)
        except InputError as error:
            raise InputError(f"{path}, row {number} below the header: {error}") from None
        if difference := disagreement(rows.setdefault(key, row), row):
            raise InputError(
                f"{path}, rows {numbers[key]} and {number} below the header: both are ({key}), but {difference}; "
                "delete one"
            )
        numbers.setdefault(key, number)
    return rows


def disagreement(one: Row, other: Row) -> str | None:
    """In words, the first number that differs. An older format lacks some, and a spreadsheet drops digits."""
    for column, value in one.items():
        both = all(isinstance(row[column], int | float) for row in (one, other)) and column != "format_version"
        if both and not isclose(value, other[column], rel_tol=1e-6, abs_tol=1e-8):
            return f"{column} is {value} in one and {other[column]} in the other"
    return None
