"""A user's file of texts."""

from pathlib import Path

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_TEXTS_BYTES
from unmasklab.runtime.files import read_text
from unmasklab.runtime.records import opens_as_json, parse_json, parse_json_lines, parse_lines, parse_table


def read_texts(path: Path, field: str = "text") -> list[str]:
    """A text on each line; JSON Lines or a JSON list, of strings or objects with `field`; or a table's column."""
    content, suffix = read_text(path, MAX_TEXTS_BYTES), path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        texts = _column(content, path, field)
    elif suffix in (".jsonl", ".ndjson", ".json") or opens_as_json(content):
        texts = _json_texts(content, path, field)
    else:
        texts = [line.rstrip() for line in parse_lines(content, path).values()]
    if not texts:
        raise InputError(f"{path} holds no text; put one on each line")
    return texts


def _json_texts(content: str, path: Path, field: str) -> list[str]:
    try:
        if content.lstrip().startswith("["):
            unit, records = "entry", dict(enumerate(parse_json(content, path), start=1))
        else:
            unit, records = "line", parse_json_lines(content, path)
    except InputError as error:
        raise InputError(f"{error}; give one JSON list, or a JSON string or object on each line") from None
    texts = []
    for number, record in records.items():
        text = record.get(field) if isinstance(record, dict) else record
        if not isinstance(text, str):
            raise InputError(
                f"{path}, {unit} {number}: expected a JSON string, or an object with a string under {field!r}; "
                f"mend the {unit}, or name another key with --field"
            )
        texts.append(text)
    return texts


def _column(content: str, path: Path, field: str) -> list[str]:
    def names(cells: list[str]) -> list[str]:
        return [cell.strip().lower() for cell in cells]

    wanted, default = field.lower(), "\t" if path.suffix.lower() == ".tsv" else ","
    table = parse_table(
        content, path, lambda cells: len(cells) > 1 and wanted in names(cells), default, keep_spaces=True
    )
    table.refuse_joined_rows(path)
    header = next(iter(table.rows.values()), [field])
    if names(header).count(wanted) != 1:
        raise InputError(
            f"{path}: its first row must name one column {field!r}; "
            "name another with --field, or name the file .txt if each line is a text"
        )
    for line, cells in table.rows.items():
        if len(cells) > len(header):
            raise InputError(f"{path}, line {line} has more columns than the header; put its text in quotes")
    place = names(header).index(wanted)
    texts = ("".join(cells[place : place + 1]).rstrip() for cells in table.rows.values() if cells != header)
    return list(filter(None, texts))
