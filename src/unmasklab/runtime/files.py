"""Reading users' files."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_CONFIG_BYTES

BYTE_ORDER_MARK = "\ufeff"
#: Files' contents, by their paths as given, and what is `recorded`.
Snapshot = dict[str, bytes]
_snapshot: ContextVar[Snapshot | None] = ContextVar("snapshot", default=None)


@contextmanager
def reading_from(snapshot: Snapshot) -> Iterator[None]:
    """Files are read from `snapshot`, which gains those that it lacks.

    So work can go to a machine without them, and does not see an edit made while it runs.
    """
    token = _snapshot.set(snapshot)
    try:
        yield
    finally:
        _snapshot.reset(token)


def recorded(key: str, find: Callable[[], bytes]) -> bytes:
    """Content that another machine would not find by a path, such as a download. A snapshot keeps it under `key`."""
    snapshot = _snapshot.get()
    if snapshot is None:
        return find()
    if key not in snapshot:
        snapshot[key] = find()
    return snapshot[key]


def read_bytes(path: Path, most_bytes: int | None = None) -> bytes:
    snapshot = _snapshot.get()
    if snapshot is not None and str(path) in snapshot:
        return snapshot[str(path)]
    try:
        with path.open("rb") as file:
            content = file.read(-1 if most_bytes is None else most_bytes + 1)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if most_bytes is not None and len(content) > most_bytes:
        raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes")
    if snapshot is not None:
        snapshot[str(path)] = content
    return content


def read_text(path: Path, most_bytes: int | None = MAX_CONFIG_BYTES) -> str:
    return as_text(read_bytes(path, most_bytes), path)


def as_text(content: bytes, place: object) -> str:
    """With plain line ends. A byte-order mark may start any line, as it does where files were joined."""
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{place} is not UTF-8 text; save it as UTF-8 (see line {line})") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{place}, line {line} holds NUL, as UTF-16 and binary files do; save it as UTF-8")
    return re.sub(f"(?m)^{BYTE_ORDER_MARK}+", "", text) if BYTE_ORDER_MARK in text else text


def digest(content: bytes) -> str:
    """A short fingerprint. It starts with a letter, so that no spreadsheet takes it for a number."""
    return "x" + hashlib.sha256(content).hexdigest()[:16]
