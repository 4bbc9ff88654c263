"""What `eval --save` keeps, and names for results that replace no other file."""

import json
import os
from itertools import count
from pathlib import Path

from unmasklab.bench.table import Row
from unmasklab.runtime.files import digest
from unmasklab.runtime.outputs import FileKind
from unmasklab.training.subject import Subject

FORMAT_VERSION = 2


def save_evaluation(subject: Subject, rows: list[Row], folder: Path) -> Path:
    record = {
        "format_version": FORMAT_VERSION,
        "config": subject.config.model_dump(mode="json"),
        "checkpoint": subject.checkpoint and str(subject.checkpoint.path),
        "epoch": subject.checkpoint and subject.checkpoint.header.epoch,
        "trained_with": subject.trained_with and subject.trained_with.model_dump(mode="json"),
        "results": rows,
    }
    content = json.dumps(record, indent=1).encode()
    return write_beside_others("evaluation", folder / f"eval-{digest(content)}.json", content)


def write_beside_others(kind: str, wanted: Path, content: bytes) -> Path:
    """Write to `wanted`, or to the first numbered name that is free or holds this content already."""

    def is_same(path: Path) -> bool:
        return path.is_file() and path.read_bytes() == content

    paths = (wanted.with_stem(f"{wanted.stem}-{number}") if number > 1 else wanted for number in count(1))
    path = next(path for path in paths if not os.path.lexists(path) or is_same(path))
    FileKind(kind, is_same).write(path, content)
    return path
