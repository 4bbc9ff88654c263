"""Files of prompts, templates and choices."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from unmasklab.cli.printing import notice
from unmasklab.cli.prompt_keys import KEYS, names_constraint, read_entry, snake_case
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_PROMPT_FILE_BYTES
from unmasklab.runtime.files import read_text
from unmasklab.runtime.records import SEPARATORS, TITLE_ROWS, parse_json, parse_json_lines, parse_lines, parse_table

JSON_LINES, TABLES = (".jsonl", ".ndjson"), {".csv": ",", ".tsv": "\t"}
NOT_READ = (".yaml", ".yml", ".toml", ".xml", ".json5", ".jsonc")
PROMPT_COLUMNS, CHOICE_COLUMNS = {"prompt", "messages", "template"}, {"label", "labels", "choice", "choices"}
# A line of JSON that has one of an entry's keys.
_ENTRY_LINE = re.compile(rf"""^[^\S\n]*(?:(?:\[\s*)?{{.*)?["'](?:{"|".join(KEYS)})["'][^\S\n]*:""", re.MULTILINE)


def read_prompts(path: Path, **flags: object) -> list[dict[str, Any]]:
    """A plain file has a prompt on each line. JSON and tables have entries, which may also say how to answer."""
    text, suffix = _read(path)
    if suffix in TABLES:
        entries = _table_entries(text, path)
    elif suffix in (".json", *JSON_LINES) or _ENTRY_LINE.search(text) or _is_json_document(text):
        entries = _json_entries(text, path)
    else:
        lines = parse_lines(text, path)
        _refuse_header(lines, path)
        return [{"prompt": line} for line in lines.values()]
    requests, ignored = [], set[str]()
    for place, given in entries.items():
        request, unread = read_entry(given, place, flags)
        requests.append(request)
        ignored |= unread
    if ignored:
        notice(f"{path}: these keys are ignored: {', '.join(sorted(ignored))}")
    return requests


def read_template(path: Path) -> Any:
    return parse_json(read_text(path), path)


def read_choices(given: list[str]) -> list[str]:
    """One word is no choice, so it is a file, a JSON list, or labels between commas."""
    if len(given) > 1:
        if all(len(word) > 1 and word.endswith(",") for word in given[:-1]):
            raise InputError(f"--choices got the labels {given!r:.80}; leave out the commas, or quote the whole list")
        return given
    (word,) = given
    is_listed = word.lstrip().startswith("[") or ("," in word and not _names_file(word))
    # Path.exists raises for a word that is too long to be a name.
    is_file = not is_listed or os.path.exists(word)  # noqa: PTH110
    return _labels_in(Path(word)) if is_file else _listed_labels(word, "--choices")


def _read(path: Path) -> tuple[str, str]:
    if (suffix := path.suffix.lower()) in NOT_READ:
        raise InputError(f"{path} is a {suffix} file, which is not read here; give plain lines, JSON, JSONL or CSV")
    return read_text(path, MAX_PROMPT_FILE_BYTES), suffix


def _is_json_document(text: str) -> bool:
    """Whether the whole text is a list of texts or objects, or an object over several lines."""
    with suppress(InputError):
        value = parse_json(text, "")
        if isinstance(value, list):
            return any(isinstance(entry, str | dict) for entry in value)
        return isinstance(value, dict) and "\n" in text.strip()
    return False


def _json_entries(text: str, path: Path) -> dict[str, Any]:
    """Users give JSON and JSON Lines each other's names, but only the first starts a list, or an object on lines."""
    first = text.lstrip().partition("\n")[0].strip()
    is_document = first.startswith("[") or first == "{" or (path.suffix.lower() == ".json" and first[-1:] != "}")
    try:
        if not is_document:
            return {f"{path}, line {number}": given for number, given in parse_json_lines(text, path).items()}
        value = parse_json(text, path)
    except InputError as error:
        raise InputError(f"{error}; give one JSON list, or an entry on each line with nothing above them") from None
    return {f"{path}, entry {n}": given for n, given in enumerate(value if isinstance(value, list) else [value], 1)}


def _rows(text: str, path: Path, begins: Callable[[list[str]], bool]) -> dict[int, list[str]]:
    table = parse_table(text, path, begins, TABLES[path.suffix.lower()])
    table.refuse_joined_rows(path)
    return table.rows


def _table_entries(text: str, path: Path) -> dict[str, Any]:
    def is_header(cells: list[str]) -> bool:
        return bool(PROMPT_COLUMNS.intersection(map(snake_case, cells)))

    rows = _rows(text, path, is_header)
    start = next((line for line in list(rows)[:TITLE_ROWS] if is_header(rows[line])), None)
    if start is None:
        raise InputError(f"{path} has no column named prompt; add a header, or name a file of plain lines .txt")
    names = [snake_case(cell) if snake_case(cell) in KEYS else cell.strip() for cell in rows[start]]
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}; keep one")
    entries = {}
    for line, cells in rows.items():
        # Where files were joined, the header comes again.
        if line <= start or cells == rows[start]:
            continue
        place = f"{path}, line {line}"
        if len(cells) > len(names):
            raise InputError(f"{place} has more cells than the header; put quotes around a cell that has a separator")
        filled = (
            (name, cell)
            for name, cell in zip(names, cells, strict=False)
            if name and (cell if name == "stop" else cell.strip())
        )
        entries[place] = {name: _value_of_cell(name, cell, f"{place}: the {name} cell") for name, cell in filled}
    return entries


def _value_of_cell(column: str, cell: str, place: str) -> Any:
    if column in ("messages", "template", "response_format", "tools") or (
        column == "stop" and re.match(r'\s*\[\s*"', cell)
    ):
        return parse_json(cell, place)
    return _listed_labels(cell, place) if KEYS.get(column) == "choices" else cell


def _refuse_header(lines: dict[int, str], path: Path) -> None:
    for place, (number, line) in enumerate(list(lines.items())[:TITLE_ROWS]):
        cells = [cell.strip(' "') for cell in re.split(f"[{SEPARATORS}|]", line)]
        # Below a title, or without a column of prompts, only several cells make a header.
        names_prompts = "prompt" in map(snake_case, cells) and (place == 0 or len(cells) > 1)
        names_other = place == 0 and len(cells) > 1 and any(snake_case(cell) in KEYS for cell in cells)
        if (names_prompts or names_other) and all(re.fullmatch(r"\w*", c) or names_constraint(c) for c in cells):
            raise InputError(
                f"{path}, line {number} is a header, {line!r:.60}, and would be taken for a prompt; "
                "name the file .csv or .tsv, with a column named prompt, or delete that line"
            )


def _names_file(word: str) -> bool:
    """Whether a word with a comma is one file's name, and not several labels that each are one."""
    suffixes = [Path(part).suffix.lower() for part in word.split(",")]
    return suffixes[-1] in (".txt", ".json", *JSON_LINES, *TABLES) and not all(suffixes)


def _listed_labels(text: str, place: str) -> list[str]:
    if not text.lstrip().startswith("["):
        return [label.strip() for label in text.split(",") if label.strip()]
    try:
        return _checked_labels(parse_json(text, place, parse_float=str), place)
    except InputError as error:
        raise InputError(f'{error}; write a list as ["yes", "no"]') from None


def _labels_in(path: Path) -> list[str]:
    text, suffix = _read(path)
    if suffix in JSON_LINES:
        return _checked_labels(list(parse_json_lines(text, path, parse_float=str).values()), path)
    if suffix == ".json" or re.match(r"""\s*\[\s*(["'{\n]|[\d.]+\s*,)""", text) or _is_json_document(text):
        return _checked_labels(parse_json(text, path, parse_float=str), path)
    if suffix not in TABLES:
        return [label.strip() for label in parse_lines(text, path).values()]
    rows = _rows(text, path, lambda cells: len(cells) > 1)
    if wide := [line for line, cells in rows.items() if len(cells) > 1]:
        raise InputError(f"{path}, line {wide[0]} has several cells; give one label on each line")
    labels = [cell.strip() for (cell,) in rows.values()]
    if labels[:1] == ["0"] and not all(map(str.isdecimal, labels)):
        raise InputError(
            f"{path} starts with 0, which may be a label or pandas' header; put the header `label` above it"
        )
    return labels[1:] if labels and labels[0].lower() in CHOICE_COLUMNS else labels


def _checked_labels(labels: Any, place: object) -> list[str]:
    if not isinstance(labels, list) or not all(type(label) in (str, int) for label in labels):
        raise InputError(f"{place} must be a list of strings or numbers, not {labels!r:.60}")
    return list(map(str, labels))
