"""Finished work, kept through any interruption, so that a run resumes where it stopped."""

import json
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Hashable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from unmasklab.core.errors import InputError
from unmasklab.runtime.outputs import FileKind

Record = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def _is_journal(path: Path) -> bool:
    """Each line starts a JSON object. A kill or a power cut may have left little of the last."""
    with path.open("rb") as file:
        return all(
            line.removeprefix(BOM_UTF8).startswith(b'{"') or line.strip(b"\0 \r\n") in (b"", b"{") for line in file
        )


JOURNAL = FileKind("journal", _is_journal)


class Store(Generic[Key, Item]):
    """A journal with a JSON object on each line. What follows the last line break was cut short, and does not count.

    `parse` gives a record's key and item. For a damaged record it raises a ValueError, TypeError or KeyError.
    Hold the folder's lock while using a store.
    """

    def __init__(self, path: Path, parse: Callable[[Record], tuple[Key, Item]]) -> None:
        self.path, self._parse = path, parse
        self.done: dict[Key, Item] = {}
        self._records: dict[Key, Record] = {}
        *lines, last = self._content().split(b"\n")
        if _is_whole(last):
            # It does not count, but must be ours before a resume may cut it off.
            self._read(last, len(lines) + 1)
        for number, line in enumerate(lines, start=1):
            if not line.strip():
                continue
            key, item, record = self._read(line, number)
            if self._records.setdefault(key, record) != record:
                raise InputError(f"{path}, line {number}: an earlier line has another result for this work; delete one")
            self.done[key] = item

    def resume(self, clash: Callable[[Key, Item], str | None]) -> None:
        """Take up a run, unless `clash` says of some finished work why this run would not have written it."""
        JOURNAL.check(self.path)
        for key, item in self.done.items():
            if reason := clash(key, item):
                raise InputError(
                    f"{self.path.parent} holds results of a different run: {reason}; choose another folder"
                )
        if self.is_cut_short():
            os.truncate(self.path, self._content().rfind(b"\n") + 1)

    def add(self, records: Iterable[Record]) -> None:
        """Keep those that are new. Each is parsed first, so that nothing unreadable is written."""
        parsed = [(*self._parse(record), record) for record in records]
        new = [(key, item, record) for key, item, record in parsed if key not in self.done]
        _append(self.path, [record for _, _, record in new])
        for key, item, record in new:
            self.done[key], self._records[key] = item, record

    def set_aside(self, keys: Collection[Key], path: Path) -> None:
        """Move finished work to another journal, so that it runs again and is not lost."""
        if keys:
            JOURNAL.check(path)
            _append(path, [self._records.pop(key) for key in keys])
            JOURNAL.write(self.path, _lines(self._records.values()))
            for key in keys:
                del self.done[key]

    def clear(self) -> None:
        """Delete the journal, once its work is kept elsewhere."""
        self.path.unlink(missing_ok=True)
        self._records.clear()

    def is_cut_short(self) -> bool:
        return self._content()[-1:] not in (b"", b"\n")

    def _read(self, line: bytes, number: int) -> tuple[Key, Item, Record]:
        try:
            record = dict(json.loads(line))
            return *self._parse(record), record
        except InputError as error:
            raise InputError(f"{self.path}, line {number}: {error}") from None
        except (ValueError, TypeError, KeyError, RecursionError):
            raise InputError(
                f"{self.path} is damaged at line {number}; delete that line, and its work will run again"
            ) from None

    def _content(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _append(path: Path, records: Iterable[Record]) -> None:
    try:
        with path.open("ab") as file:
            file.write(_lines(records))
    except OSError as error:
        raise OSError(
            f"cannot write {path}: {error.strerror}; finished work is kept, so mend that and run again"
        ) from None


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()
