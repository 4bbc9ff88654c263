"""What users define in their own Python files, named as `file.py:name`."""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from unmasklab.core.errors import InputError, unknown_name
from unmasklab.runtime.data_files import DataFiles, data_files_of
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.helpers import Helper, builtins_for, helpers_of, make_importable


def plugin_file(spec: str) -> Path | None:
    """The file of a spec that is `file.py:name`; None for any other spec."""
    match = re.fullmatch(r"(.+?\.py):\w*", spec.strip(), re.DOTALL)
    return Path(match[1]) if match else None


def plugin_fingerprint(spec: str) -> str | None:
    """Of the file's text; and after a plus, of its helper modules and the data that they read, if any."""
    file = plugin_file(spec)
    if file is None:
        return None
    source = read_text(file)
    helpers = helpers_of(file, source)
    texts = [(name, helper.source.splitlines(), *helper.data) for name, helper in helpers.items()]
    used = [*texts, *data_files_of(file, source)]
    return digest(source.encode()) + (f"+{digest(repr(used).encode())}" if used else "")


def without_helpers(fingerprints: str) -> str:
    return re.sub(r"\+x[0-9a-f]{16}", "", fingerprints)


def load_named(spec: str, kind: str, fits: Callable[[Any], bool]) -> Any:
    """The value that `file.py:name` names, which `fits` must accept. `kind` says in words what it accepts.

    The file runs once for each text that it and its helper modules have had, so the same texts give the same object.
    """
    file = plugin_file(spec)
    if file is None:
        raise InputError(f"{spec!r} must name a {kind} too, as file.py:name")
    source = read_text(file)
    helpers = helpers_of(file, source)
    make_importable(helpers)
    module = _run_file(file, source, tuple(helpers.items()), data_files_of(file, source))
    name, values = spec.strip().rpartition(":")[2], vars(module)
    if name in values:
        if not fits(values[name]):
            raise InputError(f"{spec} is {values[name]!r:.80}, which is no {kind}")
        return values[name]
    if fitting := [key for key, value in values.items() if not key.startswith("__") and fits(value)]:
        raise unknown_name(f"name in {file}:", name, fitting)
    raise InputError(f"{file} defines no {kind}")


@contextmanager
def explain_errors_in(*files: Path | None) -> Iterator[None]:
    """Turn an error or an exit that passed through one of a user's files into a message that names the line.

    What the files print goes to standard error, so that it spoils no --json.
    """
    names = {str(file) for file in files if file}
    try:
        with redirect_stdout(sys.stderr) if names else nullcontext():
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, SyntaxError) and error.filename in names:
            raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from error
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in names]
        if not frames:
            raise
        raise InputError(f"{frames[-1].filename}, line {frames[-1].lineno}: {described(error)}") from error


def described(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"it calls sys.exit({error.code!r}), which would end the whole run"
    return f"{type(error).__name__}: {error}"


@lru_cache(maxsize=32)
def _run_file(file: Path, source: str, helpers: tuple[tuple[str, Helper], ...], data: DataFiles) -> ModuleType:
    # From the text, not by import: a cached .pyc can outlive an edit made within the same second.
    module = ModuleType(f"unmasklab_plugin_{digest(repr((source, helpers, *data)).encode())}")
    vars(module).update(__file__=str(file), __builtins__=builtins_for(dict(helpers)))
    sys.modules[module.__name__] = module
    with explain_errors_in(file):
        exec(compile(source, file, "exec"), vars(module))
    return module
