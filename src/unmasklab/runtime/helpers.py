"""The user's own modules that a plug-in imports: found without running anything, and imported from their text."""

import ast
import builtins
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name, spec_from_loader
from itertools import accumulate
from pathlib import Path
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.runtime.data_files import DataFiles, data_files_of
from unmasklab.runtime.files import read_bytes

_STARTED = time.time()
_NEVER_HELPERS = {"unmasklab", "__main__", *sys.stdlib_module_names}


@dataclass(frozen=True)
class Helper(SourceLoader):
    """Loads a module from the very text that its fingerprint covers. A cached .pyc can outlive a quick edit."""

    path: Path
    source: bytes
    #: What it reads. Once that has changed, it is imported anew.
    data: DataFiles = ()

    def get_filename(self, fullname: str) -> str:
        return str(self.path)

    def get_data(self, path: str) -> bytes:
        return self.source if path == str(self.path) else Path(path).read_bytes()


class _Finder:
    def __init__(self) -> None:
        self.helpers: dict[str, Helper] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return spec_from_loader(name, self.helpers[name]) if name in self.helpers else None


_FINDER = _Finder()


def is_installed(path: str) -> bool:
    return path.startswith(sysconfig.get_path("stdlib")) or bool(
        {"site-packages", "dist-packages"} & {*Path(path).parts}
    )


def helpers_of(file: Path, source: str) -> dict[str, Helper]:
    """By name, what `file` imports from beside it or from elsewhere on Python's path, and what those import in turn.

    Installed libraries are left out.
    """
    folders = [file.parent, file.resolve().parent, *(Path(entry) for entry in sys.path if not is_installed(entry))]
    helpers: dict[str, Helper] = {}
    pending, tried = list(_imported_names(source, package="")), set()
    while pending:
        name = pending.pop()
        if name in tried or name.partition(".")[0] in _NEVER_HELPERS:
            continue
        tried.add(name)
        helper = _find(name, folders)
        if helper is None or helper.path.resolve() == file.resolve():
            continue
        helpers[name] = helper
        is_package = helper.path.name == "__init__.py"
        pending += _imported_names(helper.source, name if is_package else name.rpartition(".")[0])
        # A folder is a package even without an __init__.py.
        parent, folder = name.rpartition(".")[0], helper.path.parents[1 if is_package else 0]
        while parent:
            helpers.setdefault(parent, Helper(folder / "__init__.py", b""))
            pending.append(parent)
            parent, folder = parent.rpartition(".")[0], folder.parent
    return dict(sorted(helpers.items()))


def make_importable(helpers: Mapping[str, Helper]) -> None:
    """From now on these names import these texts. If one was imported with another text, all are imported anew."""
    if helpers and _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    _FINDER.helpers |= helpers
    if not all(_is_current(name, helper) for name, helper in helpers.items()):
        for name in helpers:
            sys.modules.pop(name, None)


def builtins_for(helpers: Mapping[str, Helper]) -> dict[str, Any]:
    """For a plug-in's globals, so that an import inside its functions never gets another plug-in's helper."""

    def import_own(*arguments: Any, **options: Any) -> Any:
        make_importable(helpers)
        return builtins.__import__(*arguments, **options)

    return vars(builtins) | {"__import__": import_own} if helpers else vars(builtins)


def _is_current(name: str, helper: Helper) -> bool:
    if name not in sys.modules:
        return True
    loader = getattr(sys.modules[name], "__loader__", None)
    if isinstance(loader, Helper):
        return loader == helper
    if helper.data:
        return False
    # The user's program imported it, so only the file's age tells of an edit since.
    file = getattr(sys.modules[name], "__file__", None)
    with suppress(OSError):
        return helper.path.samefile(file) and helper.path.stat().st_mtime < _STARTED if file else not helper.source
    return False


def _find(name: str, folders: list[Path]) -> Helper | None:
    for folder in folders:
        stem = folder.joinpath(*name.split("."))
        for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
            with suppress(InputError):
                source = read_bytes(path)
                return Helper(path, source, data_files_of(path, source))
    return None


@lru_cache(maxsize=1024)
def _imported_names(source: str | bytes, package: str) -> frozenset[str]:
    """Every module that the source may import, also inside a function. Running it will report its errors."""
    names: set[str] = set()
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            for written in _names_in(node):
                with suppress(ImportError):
                    names.update(accumulate(resolve_name(written, package).split("."), "{}.{}".format))
    return frozenset(name for name in names if all(map(str.isidentifier, name.split("."))))


def _names_in(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Import(names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module, names, level):
            # What is taken from a package may be a module too.
            start = "." * level + (f"{module}." if module else "")
            yield from (start + alias.name for alias in names)
        case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name)), *_]):
            yield name
        case ast.Constant(str(text)) if text.endswith(".py"):
            # It may be loaded by its path.
            yield text.removesuffix(".py").lstrip("./").replace("/", ".")
