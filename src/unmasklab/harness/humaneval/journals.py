"""Telling a run's journals from a user's files of the same name."""

import json
from collections.abc import Callable
from pathlib import Path

from unmasklab.core.errors import InputError
from unmasklab.runtime.outputs import FileKind
from unmasklab.runtime.store import Record

LINE_START = b'{"task_id": "'


def journal_kind(name: str, parse: Callable[[Record], object]) -> FileKind:
    """A file is ours if its first line is one that `parse` reads, or the stump of one."""

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            line = file.readline()
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            stump = line.rstrip(b"\0")
            return not line.endswith(b"\n") and LINE_START.startswith(stump[: len(LINE_START)])
        try:
            parse(dict(record))
        except InputError as error:
            raise InputError(f"{path}, line 1: {error}") from None
        except (ValueError, TypeError, KeyError):
            return False
        return True

    return FileKind(name, is_ours)
