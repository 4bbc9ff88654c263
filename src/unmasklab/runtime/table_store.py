"""A store whose journal is folded into a CSV table when the run ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import isclose
from pathlib import Path

from unmasklab.core.errors import InputError, check_version
from unmasklab.runtime.csv_format import CsvFormat, Row
from unmasklab.runtime.outputs import locked_folder
from unmasklab.runtime.store import Key, Store


@contextmanager
def open_table(
    path: Path,
    layout: CsvFormat,
    wanted: Sequence[Key],
    parse: Callable[[Row], tuple[Key, Row]],
    changed: Callable[[Key, Row], bool],
) -> Iterator[Store[Key, Row]]:
    """The store of a run of the `wanted` keys, in a locked folder. The table may hold some of them, but no others.

    `parse` checks a row and gives its key, which messages print. `changed` says whether a file behind a stored row
    has changed. The table is written in the order of `wanted`, however the run ends, if `done` has changed.
    """

    def parse_line(row: Row) -> tuple[Key, Row]:
        check_version("the row", row.get("format_version"), layout.version)
        return parse(dict.fromkeys(layout.since) | row)

    def clash(key: Key, row: Row) -> str | None:
        if key not in keys:
            return f"this run leaves out ({key})"
        return f"a file or object behind ({key}) has changed" if changed(key, row) else None

    with locked_folder(path.parent):
        keys, store = set(wanted), Store(path.with_suffix(".journal"), parse_line)
        stored = read_keyed(path, layout, parse, to_rewrite=True) if path.exists() else {}
        for key in stored.keys() & store.done.keys():
            if difference := disagreement(stored[key], store.done[key]):
                raise InputError(f"{path} and {store.path} both have ({key}), but {difference}; delete one")
        store.done = stored | store.done
        store.resume(clash)
        try:
            yield store
        finally:
            if store.done != stored:
                layout.write(path, (store.done[key] for key in wanted if key in store.done))
            store.clear()


def read_keyed(
    path: Path, layout: CsvFormat, parse: Callable[[Row], tuple[Key, Row]], *, to_rewrite: bool = False
) -> dict[Key, Row]:
    """A table's rows by their keys. A row that is repeated counts once, unless its results differ."""
    rows: dict[Key, Row] = {}
    numbers: dict[Key, int] = {}
    for number, written in enumerate(layout.read(path, to_rewrite=to_rewrite), start=1):
        try:
            key, row = parse(written)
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
