"""Strings and their weights, from a CSV or TSV file."""

import re
from math import fsum, isclose
from pathlib import Path

from unmasklab.core.errors import InputError
from unmasklab.runtime.records import TITLE_ROWS, parse_table
from unmasklab.targets.weights import read_weight

STRING_HEADERS = ("string", "strings", "text", "sentence", "sequence", "word", "name")
WEIGHT_HEADERS = ("weight", "weights", "count", "frequency", "freq", "probability", "prob", "p")
#: Above a single column, only these are surely its header. The others may as well be its first string.
SURE_HEADERS = ("string", "strings", "text", "sentence", "sequence")
DOUBTFUL_HEADERS = ("word", "words", "name", "names", "sentences", "texts", "phrase", "column1", "column_0", "weight")
TOTALS = ("total", "total:", "sum", "grand total")

#: The cells of each row, by its line.
Rows = dict[int, list[str]]
#: Where the string and the weight stand.
Columns = tuple[int, int | None]


def weighted_strings(text: str, path: Path) -> list[tuple[str, float]]:
    """A header may name the columns, below any title. Without one, a row is a string and perhaps its weight."""
    table = parse_table(text, path, _begins, "\t" if path.suffix.lower() == ".tsv" else ",")
    table.refuse_joined_rows(path)
    rows = _below_title({line: [cell.strip() for cell in cells] for line, cells in table.rows.items()})
    if not rows:
        return []
    top, first = next(iter(rows.items()))
    columns = _named_columns(first) or _numbered_columns(top, first, list(rows.values())[1:])
    if columns:
        # Files that were joined repeat their header.
        rows = {line: cells for line, cells in rows.items() if line > top and (cells != first or len(first) == 1)}
    else:
        _check_headless(rows, table.separator)
    string, weight = columns or (0, 1 if len(first) == 2 else None)
    decimal_commas = table.separator == ";" or (
        weight is not None and any("," in cells[weight] for cells in rows.values() if cells[weight:])
    )
    listed = []
    for line, cells in rows.items():
        if len(cells) > len(first):
            raise InputError(
                f"line {line} has more columns than line {top}; put a string with {table.separator!r} in quotes, "
                "and the header `string,weight` above strings with weights"
            )
        padded = cells + [""] * (len(first) - len(cells))
        if not padded[string]:
            raise InputError(f"line {line}: the string is empty")
        if weight is not None and not padded[weight]:
            raise InputError(
                f"line {line}: the weight is ''; give one, or if {table.separator!r} does not part the columns, "
                "name the separator in a first line such as `sep=,`"
            )
        listed.append((padded[string], 1.0 if weight is None else _weight(padded[weight], line, decimal_commas)))
    if len(listed) > 2 and listed[-1][0].lower() in TOTALS and isclose(listed[-1][1], fsum(w for _, w in listed[:-1])):
        raise InputError(f"line {max(rows)} seems to be the total; delete it, or move it up if it is a string")
    return listed


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\.?\d[\d.,]*(e[-+]?\d+)?", cell.strip().lower()))


def _begins(cells: list[str]) -> bool:
    named = any(cell.strip().lower() in STRING_HEADERS + WEIGHT_HEADERS for cell in cells)
    return len(cells) > 1 and (named or any(map(_is_number, cells[1:])))


def _below_title(rows: Rows) -> Rows:
    opening = list(rows)[:TITLE_ROWS]
    header = next((line for line in opening if len(rows[line]) > 1 and _named_columns(rows[line])), 0)
    for line in opening:
        if line < header and len(rows[line]) == len(rows[header]) and any(map(_is_number, rows[line][1:])):
            raise InputError(f"line {line} stands above the header on line {header}; move it below, or delete it")
    return {line: cells for line, cells in rows.items() if line >= header}


def _named_columns(cells: list[str]) -> Columns | None:
    names = [cell.lower() for cell in cells]
    # An index, as pandas and R write it, has no name.
    if names[-1] in SURE_HEADERS and names[:-1] in ([], [""]):
        return len(names) - 1, None
    string, weight = (
        next((names.index(name) for name in known if name in names), None) for known in (STRING_HEADERS, WEIGHT_HEADERS)
    )
    if weight is None or any(map(_is_number, names)):
        return None
    if twice := [names[place] for place in (string, weight) if place is not None and names.count(names[place]) > 1]:
        raise InputError(f"two columns are named {twice[0]!r}; keep one")
    if string is None and len(names) == 2:
        return 1 - weight, weight
    return None if string is None else (string, weight)


def _numbered_columns(line: int, first: list[str], below: list[list[str]]) -> Columns | None:
    """Columns without names are 0 and 1 to pandas, which may write its index before them."""
    if first == ["", "0", "1"]:
        return 1, 2
    if first == ["", "0"]:
        if not all(cells[0] == str(number) for number, cells in enumerate(below)):
            return 0, 1
        if not all(_is_number(cells[-1]) for cells in below):
            return 1, None
        raise InputError(f"line {line}: either column may hold the strings; name the right one `string`")
    if first not in (["0"], ["0", "1"]):
        return None
    if not below or any(re.search(r"\d", cells[0]) for cells in below):
        raise InputError(
            f"line {line} may be pandas' header or the string '0'; "
            f"put the header `{'string,weight' if first[1:] else 'string'}` in its place, or above it"
        )
    return 0, 1 if first[1:] else None


def _check_headless(rows: Rows, separator: str) -> None:
    top, first = next(iter(rows.items()))
    if len(first) > 2 or (len(first) == 2 and first[1][0].isalpha()):
        raise InputError(
            f"line {top}: {separator.join(first)[:60]!r} is no string and weight; "
            "if it is a header, name two columns `string` and `weight`"
        )
    if len(first) == 2:
        return
    if first[0].lower() in DOUBTFUL_HEADERS:
        raise InputError(
            f"line {top}: {first[0]!r} may be a header or a string; put `string` in its place, or above it"
        )
    for line in list(rows)[:TITLE_ROWS]:
        if [cell.lower() for cell in rows[line]] in (["string"], ["text"]):
            raise InputError(f"line {line} seems to be the header; delete what stands above it, or put `string` first")
    if all(re.search(r"[|;\t ][\d.]+$|[;\t].", cells[0]) for cells in list(rows.values())[1:] or [first]):
        raise InputError(
            "its rows seem to have several columns; make them a string and a weight, with a comma between. "
            "If each row is one string, put the header `string` above them"
        )


def _weight(text: str, line: int, decimal_commas: bool) -> float:
    # Among decimal commas, a point may stand for thousands just as a comma may.
    doubtful = "[,.]" if decimal_commas else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}{doubtful}\d{{3}}", text):
        raise InputError(f"line {line}: the weight {text!r} can be read in two ways; write it as 1234, or as 1.2340")
    return read_weight(text if "." in text else text.replace(",", "."), f"line {line}")
