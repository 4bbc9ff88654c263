"""What `eval --save` keeps, and names for results that replace no other file."""

import json
import os
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from unmasklab.bench.table import Row
from unmasklab.core.errors import InputError, check_version
from unmasklab.core.settings import Settings
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.outputs import FileKind
from unmasklab.training.config import Config
from unmasklab.training.subject import Subject

FORMAT_VERSION = 2


class _Scores(Settings):
    """What a comparison reads of a row."""

    prompts: str
    length: int
    decoder: str
    steps: int | None
    samples: int = Field(ge=1)
    accuracy: float = Field(ge=0, le=1)
    rule1: float = Field(ge=0, le=1)


class SavedEvaluation(Settings):
    format_version: int
    config: Config
    checkpoint: str | None
    epoch: int | None
    trained_with: Config | None
    results: list[Row] = Field(min_length=1)

    @field_validator("results")
    @classmethod
    def _check_rows(cls, rows: list[Row]) -> list[Row]:
        return [row | dict(_Scores(**{key: row[key] for key in _Scores.model_fields if key in row})) for row in rows]

    @property
    def run(self) -> int | str:
        """What tells its network from others that were trained alike."""
        return self.trained_with.seed if self.trained_with else self.checkpoint or self.config.seed


def evaluations_in(source: Path) -> list[Path]:
    """A JSON file itself, or the saved evaluations anywhere below a folder."""
    if source.is_file():
        return [source] if source.suffix.lower() == ".json" else []
    return sorted(path for path in source.rglob("eval-*.json") if path.is_file())


def read_evaluation(path: Path) -> SavedEvaluation:
    """It loads nothing that the file names."""
    try:
        record = dict(json.loads(read_text(path, most_bytes=None)))
        version = record["format_version"]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not an evaluation that `eval --save` wrote; move it away") from None
    check_version(path, version, FORMAT_VERSION)
    try:
        return SavedEvaluation(**upgrade(record))
    except InputError as error:
        raise InputError(f"the evaluation {path} is damaged: {error}") from None


def upgrade(record: dict[str, Any]) -> dict[str, Any]:
    """Version 1 names a checkpoint only if it is not the config's own, and does not say how that was trained."""
    if record["format_version"] > 1:
        return record
    own = None if record.get("checkpoint") else record.get("config")
    return record | {"trained_with": own, "epoch": None}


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
