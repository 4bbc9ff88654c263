"""The files that `train` writes, and how each is told from a user's."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from unmasklab.bench.table import Row
from unmasklab.core.errors import InputError
from unmasklab.figures.learning import LOGGED
from unmasklab.runtime.files import read_text
from unmasklab.runtime.outputs import FileKind
from unmasklab.runtime.yaml_files import read_yaml
from unmasklab.training.config import Config, config_of

SNAPSHOT, LOG, PLOT = "config_snapshot.yaml", "loss_log.txt", "plot.png"


def epoch_name(epoch: int) -> str:
    return f"epoch_{epoch:06}.safetensors"


def snapshot_text(config: Config) -> str:
    unused = {"training": {"ema_decay"}} if config.training.ema_decay is None else None
    return yaml.safe_dump(config.model_dump(mode="json", exclude=unused), sort_keys=False)


def read_snapshot(path: Path) -> Config:
    """Unlike `load_config`, it loads nothing that the file names."""
    content = read_yaml(path)
    try:
        return config_of(content, path)
    except InputError as error:
        raise InputError(
            f"{path} is not a snapshot that unmasklab can read ({error}), so it is left as it is; move it away"
        ) from None


def snapshot_file(known_notes: Sequence[object] | None) -> FileKind:
    """Ours is spelt just as we would spell it, so it has no comment. Notes that no run was given are the user's."""

    def is_ours(path: Path) -> bool:
        read_snapshot(path)
        text = read_text(path)
        try:
            stored = Config(**yaml.safe_load(text))
        except (yaml.YAMLError, AttributeError, TypeError, ValueError):
            return False
        return text == snapshot_text(stored) and (known_notes is None or stored.notes in (None, *known_notes))

    return FileKind("snapshot", is_ours)


def log_text(history: Sequence[Row]) -> str:
    lines = [LOGGED, *([f"{row[name]:.6g}" for name in LOGGED] for row in history)]
    return "".join("\t".join(line) + "\n" for line in lines)


def log_file(history: Sequence[Row]) -> FileKind:
    """Ours has only our columns, and agrees with `history` as far as both go. A kill may leave it a row behind."""

    def is_ours(path: Path) -> bool:
        text = read_text(path, most_bytes=None)
        try:
            rows = [dict(zip(LOGGED, map(float, line.split("\t")), strict=True)) for line in text.splitlines()[1:]]
        except ValueError:
            return False
        return text == log_text([*history[: len(rows)], *rows[len(history) :]])

    return FileKind("log", is_ours)
