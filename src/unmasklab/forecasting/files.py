"""The files that the command `forecast` reads."""

from pathlib import Path
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_PROMPT_FILE_BYTES
from unmasklab.runtime.files import read_text
from unmasklab.runtime.records import parse_json, parse_json_lines, parse_table


def read_answers(path: Path) -> list[Any]:
    """A .json file has one list of prompts, and any other a prompt on each line.

    A prompt is a list of its answers, or an object with that list under `answers`.
    """
    text = read_text(path, MAX_PROMPT_FILE_BYTES)
    prompts = parse_json(text, path) if path.suffix.lower() == ".json" else list(parse_json_lines(text, path).values())
    if not isinstance(prompts, list) or not prompts:
        raise InputError(f'{path} lists no prompts; give a list of right answers for each, as [["a b", "b a"]]')
    return [prompt.get("answers", prompt) if isinstance(prompt, dict) else prompt for prompt in prompts]


def read_measured(path: Path) -> list[dict[str, str]]:
    """The rows of a table, without their empty cells."""
    table = parse_table(read_text(path), path, _is_header)
    rows = [[cell.strip() for cell in cells] for cells in table.rows.values()]
    if len(rows) < 2 or not _is_header(rows[0]):
        raise InputError(f"{path} needs the header decoder,steps,accuracy, and a row for each measurement")
    if any(len(cells) > len(rows[0]) for cells in rows):
        raise InputError(f"{path} has a row that is longer than its header; put quotes around a spec that has a comma")
    return [{name.lower(): cell for name, cell in zip(rows[0], cells, strict=False) if cell} for cells in rows[1:]]


def _is_header(cells: list[str]) -> bool:
    return {"decoder", "accuracy"} <= {cell.strip().lower() for cell in cells}
