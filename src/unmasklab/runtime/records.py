"""One reader for each kind of file that holds records: plain lines, JSON, JSON Lines, and CSV or TSV.

Each takes the text that `files.read_text` gives, and the `place` that its errors name.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from unmasklab.core.errors import InputError
from unmasklab.runtime.files import BYTE_ORDER_MARK

#: A table begins within this many rows. Those above are its title.
TITLE_ROWS = 10
#: In the order of preference, so that the comma in `ab;0,5` is a decimal one.
SEPARATORS = "\t;,"
_EXCELS_LINE = re.compile(r'\s*"?sep=([^\s"]|\t)"?[,;\t ]*\n', re.IGNORECASE)


class CsvRows(NamedTuple):
    separator: str
    #: The rows that hold anything, by the line on which each starts, without empty cells at their ends.
    rows: dict[int, list[str]]

    def refuse_joined_rows(self, place: object) -> None:
        """Many programs write TSV without quoting, so two stray quotes there would join the rows between them."""
        for line, cells in self.rows.items():
            if self.separator == "\t" and any("\n" in cell for cell in cells):
                raise InputError(
                    f"{place}, line {line}: a quote opens here and closes on a later line; "
                    'put a cell that holds a quote in quotes, with its own doubled, as """a"'
                )


def parse_lines(text: str, place: object) -> dict[int, str]:
    """The lines that are not blank, by their numbers."""
    lines = _numbered(text)
    for number, line in lines.items():
        if BYTE_ORDER_MARK in line:
            raise InputError(
                f"{place}, line {number} has a byte-order mark (U+FEFF) inside it; "
                "if two files were joined there, put a line break in its place, and otherwise delete it"
            )
    return lines


def opens_as_json(text: str) -> bool:
    """Whether it starts as an object does, or a list of strings or objects. Plain lines hardly ever do."""
    return bool(re.match(r'\s*(\[\s*)?\{\s*"|\s*\[\s*"', text))


def parse_json(text: str, place: object, *, parse_float: Callable[[str], Any] = float, line: int = 1) -> Any:
    """One value, which starts on `line` of its file. A key that stands twice is refused, since one would be lost."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats, parse_float=parse_float)
    except InputError:
        raise
    except json.JSONDecodeError as error:
        where = f"{place}, line {line + error.lineno - 1}"
        raise InputError(
            f"{where} is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        ) from None
    except (ValueError, RecursionError) as error:
        where = f"{place}" if "\n" in text.rstrip() else f"{place}, line {line}"
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InputError(f"{where} is not valid JSON: {cause}") from None


def parse_json_lines(text: str, place: object, *, parse_float: Callable[[str], Any] = float) -> dict[int, Any]:
    """The value on each line that is not blank, by the line's number."""
    return {n: parse_json(line, place, parse_float=parse_float, line=n) for n, line in _numbered(text).items()}


def parse_table(
    text: str, place: object, begins: Callable[[list[str]], bool], default: str = ",", *, keep_spaces: bool = False
) -> CsvRows:
    """`begins` knows the cells of a table's first row, and the separator is the one that gives such a row soonest.

    Excel's `sep=` line overrules that, and `default` serves where none does. Spaces before a cell are padding,
    unless `keep_spaces` is set.
    """
    if declared := _EXCELS_LINE.match(text):
        separator, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    else:
        starts = {mark: line for mark in SEPARATORS if (line := _start(text, mark, begins))}
        separator = min(starts, key=starts.__getitem__, default=default)
    return CsvRows(separator, dict(_rows(text, place, separator, keep_spaces)))


def _numbered(text: str) -> dict[int, str]:
    return {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return found


def _start(text: str, separator: str, begins: Callable[[list[str]], bool]) -> int | None:
    with suppress(InputError):
        return next((line for line, cells in islice(_rows(text, "", separator), TITLE_ROWS) if begins(cells)), None)
    return None


def _rows(text: str, place: object, separator: str, keep_spaces: bool = False) -> Iterator[tuple[int, list[str]]]:
    # The text is in memory already, so the library's limit on a cell would guard nothing.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=not keep_spaces, strict=True)
    line = 1
    try:
        for cells in reader:
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{place}, line {line} is not CSV: {error}. Is the file cut short? "
            "A cell that holds a quote must stand in quotes, with its own doubled"
        ) from None
