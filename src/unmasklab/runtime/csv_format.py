"""Typed, versioned CSV tables that survive a trip through a spreadsheet."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unmasklab.core.errors import InputError, check_version
from unmasklab.runtime.files import read_text
from unmasklab.runtime.outputs import FileKind
from unmasklab.runtime.records import parse_table

# Polars is imported where it is used: it is slow to load, and most commands read no table.
if TYPE_CHECKING:
    import polars as pl

Row = dict[str, Any]

# A spreadsheet would run text that starts so as a formula. A leading apostrophe keeps it text.
_FORMULA = r"^('*[=+\-@\t\r])"
_NOUNS = {int: "a whole number", float: "a number", bool: "true or false"}


@dataclass(frozen=True, kw_only=True)
class CsvFormat:
    name: str
    version: int
    #: The last is `format_version`, so that a line which is cut short lacks it.
    columns: Mapping[str, type]
    never_empty: Collection[str]
    #: The version that brought in each later column. In an older table it is read as empty.
    since: Mapping[str, int] = field(default_factory=dict)

    def frame(self, rows: Iterable[Row]) -> "pl.DataFrame":
        import polars as pl

        return pl.DataFrame(list(rows), schema=self.columns)

    def check(self, path: Path) -> None:
        """Refuse a path that `write` would refuse: another kind of file, or a table with a user's own column."""
        self._kind().check(path)

    def write(self, path: Path, rows: Iterable[Row]) -> None:
        import polars as pl

        table = self.frame(rows).with_columns(pl.col(pl.String).str.replace(_FORMULA, "'$1"))
        self._kind().write(path, table.write_csv().encode())

    def _kind(self) -> FileKind:
        def is_ours(path: Path) -> bool:
            try:
                self.read(path, to_rewrite=True)
            except InputError as error:
                raise InputError(f"{error}. The file is left as it is") from None
            return True

        return FileKind(f"{self.name} table", is_ours)

    def read(self, path: Path, *, to_rewrite: bool = False) -> list[Row]:
        import polars as pl

        raw, separator = self._cells(path, to_rewrite)
        if "format_version" in raw.columns:
            versions = list(self._typed(path, raw, "format_version", separator).unique())
            for version in versions:
                check_version(path, version, self.version)
            later = [column for column, since in self.since.items() if since > max(versions, default=1)]
            raw = raw.with_columns(pl.lit(None, pl.String).alias(name) for name in later if name not in raw.columns)
        if missing := [column for column in self.columns if column not in raw.columns]:
            raise InputError(f"{path} is not a {self.name} table: its first line lacks {', '.join(missing[:5])}")
        if to_rewrite and (added := [column for column in raw.columns if column not in (*self.columns, "_line")]):
            raise InputError(f"{path} has the added column {added[0]!r}, which this run would lose; move it to a copy")
        return pl.DataFrame([self._typed(path, raw, column, separator) for column in self.columns]).to_dicts()

    def _cells(self, path: Path, to_rewrite: bool) -> tuple["pl.DataFrame", str]:
        """The rows below the header as text, each with its `_line`; and their separator."""
        import polars as pl

        def is_header(cells: list[str]) -> bool:
            return len(self.columns.keys() & _names(cells)) > 1

        separator, rows = parse_table(read_text(path, most_bytes=None), path, is_header)
        # A title is short. A longer row above the header may be a result, which must not be dropped.
        top = next((line for line, cells in rows.items() if is_header(cells) or len(cells) > 2), 0)
        if not top or not is_header(rows[top]):
            lacking = ", ".join(list(self.columns)[:5])
            raise InputError(f"{path} is not a {self.name} table: its first line lacks {lacking}")
        if to_rewrite and min(rows) < top:
            raise InputError(f"{path}, line {min(rows)} is a title, which this run would lose; move it to a copy")
        header = [name or f"#{place}" for place, name in enumerate(_names(rows[top]), start=1)]
        if twice := [name for name in header if ["_line", *header].count(name) > 1]:
            raise InputError(f"{path}, line {top}: two columns are named {twice[0]!r}; keep one")
        # Tables that were joined repeat their header.
        body = {line: cells for line, cells in rows.items() if line > top and cells != rows[top]}
        for line, cells in body.items():
            if len(cells) > len(header):
                raise InputError(f"{path}, line {line} has {len(cells)} cells, but the header names {len(header)}")
            cells += [""] * (len(header) - len(cells))
        raw = pl.DataFrame(list(body.values()), schema=dict.fromkeys(header, pl.String), orient="row")
        raw = raw.with_columns(pl.all().str.strip_chars_start(" ").replace("", None))
        return raw.with_columns(_line=pl.Series(list(body), dtype=pl.Int64)), separator

    def _typed(self, path: Path, raw: "pl.DataFrame", column: str, separator: str) -> "pl.Series":
        import polars as pl

        kind, text = self.columns[column], raw[column]
        if kind is str:
            values = text.str.replace("^'" + _FORMULA[1:], "$1")
        elif kind is bool:
            truths = {"true": True, "false": False}
            values = text.str.strip_chars().str.to_lowercase().replace_strict(truths, default=None)
        else:
            if separator != ",":
                _check_marks(path, raw, column)
            # Where commas do not part the fields, they are decimal commas.
            number = text.str.strip_chars().str.replace(",", "," if separator == "," else ".")
            if kind is int:
                values = number.str.replace(r"\.0{1,2}$", "").cast(pl.Int64, strict=False)
            else:
                values = number.cast(pl.Float64, strict=False)
        wrong = values.is_null() & (text.is_not_null() | (column in self.never_empty))
        if wrong.any():
            line, value = raw.filter(wrong).select("_line", column).row(0)
            problem = (
                "is empty; is the file cut short? Then delete that line"
                if value is None
                else f"is {value!r}, not {_NOUNS[kind]}"
            )
            raise InputError(f"{path}, line {line}: {column} {problem}")
        return values


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _check_marks(path: Path, raw: "pl.DataFrame", column: str) -> None:
    """In a column of decimal commas, 1.234 may be a thousand and more; and so may 1,234 among decimal points."""
    for mark, other in (".,", ",."):
        doubtful = raw[column].str.contains(rf"^-?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$")
        if doubtful.any() and raw[column].str.contains(rf"^-?\d+[{other}]\d+\s*$").any():
            line, value = raw.filter(doubtful).select("_line", column).row(0)
            raise InputError(
                f"{path}, line {line}: {column} is {value!r}, which can be read in two ways; "
                "save the table with one decimal mark, and none for thousands"
            )
