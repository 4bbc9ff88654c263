"""The files that a user's code reads, such as weights or a table: found from its text, without running anything.

In `torch.load(HERE / NAME)`, where `NAME = "weights.pt"`, the call's name says that it reads, and the strings among
its arguments and their variables say what. A file that the code also writes is a log or a cache, and is left out.
"""

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from unmasklab.runtime.files import digest

#: Each file's name as the code spells it, and a fingerprint of its content.
DataFiles = tuple[tuple[str, str], ...]
_READS = re.compile(r"(safe_)?open|load.*|read.*|(gen)?from(txt|file)|memmap")
_WRITES = re.compile(r"(write|save|dump|to_?(csv|json|file)).*")
_WRITING_MODE = re.compile(r"[rbt]*[wax+][bt+]*")


def data_files_of(file: Path, source: str | bytes) -> DataFiles:
    """Of those that exist, in the current folder or beside `file`."""
    found: dict[str, str] = {}
    for name in _names_read(source):
        for path in dict.fromkeys([Path(name), file.parent / name]):
            with suppress(OSError, ValueError):
                if path.is_file():
                    state = path.stat()
                    found[name] = found.get(name, "") + _content(path.resolve(), state.st_mtime_ns, state.st_size)
    return tuple(found.items())


@lru_cache(maxsize=256)
def _content(path: Path, modified: int, size: int) -> str:
    with path.open("rb") as file:
        return digest(hashlib.file_digest(file, "sha256").digest())


@lru_cache(maxsize=1024)
def _names_read(source: str | bytes) -> list[str]:
    read, written = set[str](), set[str]()
    with suppress(SyntaxError, ValueError, RecursionError):
        nodes = list(ast.walk(ast.parse(source)))
        values = defaultdict(list)
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name) | ast.Attribute(attr=name)], value):
                    values[name].append(value)
                case ast.AnnAssign(ast.Name(name) | ast.Attribute(attr=name), _, ast.expr() as value):
                    values[name].append(value)
        for node in nodes:
            match node:
                case ast.Call(ast.Name(verb) | ast.Attribute(attr=verb)):
                    if _WRITES.fullmatch(verb) or (verb == "open" and _has_writing_mode(node)):
                        written.update(_strings(node, values, set()))
                    elif _READS.fullmatch(verb):
                        read.update(_strings(node, values, set()))
    return sorted(read - written)


def _has_writing_mode(call: ast.Call) -> bool:
    given = [*call.args, *(keyword.value for keyword in call.keywords)]
    return any(isinstance(one, ast.Constant) and _WRITING_MODE.fullmatch(str(one.value)) for one in given)


def _strings(node: ast.AST, values: dict[str, list[ast.expr]], followed: set[str], top: bool = True) -> Iterator[str]:
    """Those that may spell a call's path. What another call reads is content, so it is not followed."""
    match node:
        case ast.Constant(str(text)):
            yield text
        case ast.Call(ast.Name(verb) | ast.Attribute(attr=verb)) if not top and _READS.fullmatch(verb):
            return
        case ast.BinOp(left, ast.Div(), ast.Constant(str(text))):
            yield from (f"{folder}/{text}" for folder in _strings(left, values, {*followed}, top=False))
        case ast.Name(name) | ast.Attribute(attr=name) if name not in followed:
            followed.add(name)
            for value in values.get(name, ()):
                yield from _strings(value, values, followed, top=False)
    for child in ast.iter_child_nodes(node):
        yield from _strings(child, values, followed, top=False)
