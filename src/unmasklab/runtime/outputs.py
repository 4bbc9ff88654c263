"""Writing files, by one rule: what is not ours is refused, and ours is replaced whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from unmasklab.core.errors import InputError


@dataclass(frozen=True)
class FileKind:
    """A kind of file that we write. Every write goes through one, so none can forget to ask whose the file is."""

    #: In words, such as "page".
    name: str
    #: Whether a file that exists is one of ours, by its content. It may raise an `InputError` that says why not.
    is_ours: Callable[[Path], bool]

    def check(self, path: Path) -> None:
        """Refuse a path that can't or mustn't be written. Call it before the work that would fill the file."""
        check_writable(path)
        self._check_owner(path)

    def write(self, path: Path, content: bytes) -> None:
        """Missing folders are made. A file that exists keeps its mode, and a link to it stays a link."""
        self._check_owner(path)
        try:
            _replace(Path(os.path.realpath(path)), content)
        except OSError as error:
            raise OSError(f"cannot write {path}: {error.strerror}; what was saved before is kept") from error

    def _check_owner(self, path: Path) -> None:
        if not path.exists():
            return
        # An empty file has nothing to lose. A pipe or a device must not even be read.
        if not path.is_file() or (path.stat().st_size and not self.is_ours(path)):
            raise InputError(
                f"{path} is not a {self.name} that unmasklab wrote, so it is left as it is; "
                "move it away, or write somewhere else"
            )


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Refuse an output that could not be written. Leaves nothing behind."""
    try:
        target = Path(os.path.realpath(path)) if path.is_symlink() else path
        nearest = next(place for place in (target, *target.absolute().parents) if place.exists())
        if nearest == target and not folder:
            if target.is_dir():
                raise InputError(f"cannot write {path}: it is a folder; give a file's name")
            nearest = target.parent
        if not nearest.is_dir():
            raise InputError(f"cannot write {path}: {nearest} is a file, not a folder")
        with tempfile.TemporaryDirectory(dir=nearest) as trial:
            Path(trial, target.absolute().name).touch()
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it."""
    from filelock import FileLock, Timeout

    check_writable(folder, folder=True)
    # Ours is always empty, and taking the lock would empty a user's.
    FileKind("lock", lambda _: False).check(folder / ".lock")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or choose another folder") from None
    with lock:
        yield


def _replace(path: Path, content: bytes) -> None:
    """Through a draft, so that a crash or a full disk leaves the file as it was."""
    draft = path.with_name(f".{path.name[:40]}.{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists() and path.stat().st_nlink > 1:
            # A new file would part it from its other names. The draft stays until the copy is whole.
            kept = draft.replace(draft.with_suffix(".whole"))
            shutil.copyfile(kept, path)
            kept.unlink()
        else:
            draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
