"""A fingerprint of a Python object's code and data, the same in every process, so that a resume notices an edit.

It walks from the object to all that it holds, and hashes what it meets. For `def f(x): return x * SCALE` that is the
function's name, its bytecode, its defaults, and the value of the global `SCALE`.

The names of classes and attributes count, ours too, and tables store the result. So renaming one that a grammar,
decoder or denoiser holds stops those tables from resuming.
"""

import dis
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from unmasklab.decoders.schedules import Schedule
from unmasklab.oracle.oracle import Oracle
from unmasklab.runtime.files import digest
from unmasklab.runtime.helpers import is_installed

_NOT_THE_USERS = {"unmasklab", *sys.stdlib_module_names}
#: What Python and pydantic put into a class.
_BOOKKEEPING = (
    *("__pydantic", "__firstlineno__", "__module__", "__doc__", "__slotnames__", "__signature__", "_abc"),
    # From Python 3.14, a function that makes the annotations. Its closure holds all of the above again.
    "__annotate",
)


def fingerprint(value: object) -> str:
    """Installed libraries count by name. The user's functions count with the globals and closures that they read."""
    hasher, seen, pending = sha256(), {}, [value]
    while pending:
        item = pending.pop()
        if item is None or isinstance(item, bool | int | float | complex | str):
            hasher.update(ascii(item).encode() + b"\0")
        elif isinstance(item, bytes):
            hasher.update(item)
        elif isinstance(item, tuple):
            pending += [len(item), *item]
        elif id(item) not in seen:
            seen[id(item)] = item
            pending += [type(item).__name__, *_parts(item)]
    return digest(hasher.digest())


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, list):
        yield tuple(value)
    elif isinstance(value, dict):
        yield tuple(value.items())
    elif isinstance(value, set | frozenset):
        yield tuple(sorted(map(repr, value)))
    elif isinstance(value, np.ndarray | np.generic):
        yield value.shape, str(value.dtype), value.tolist() if value.dtype == object else value.tobytes()
    elif isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        yield value.detach().cpu().double().numpy()  # type: ignore[union-attr]
    elif isinstance(value, Oracle):
        yield type(value), value.grammar, value.length, value.prior
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_consts, value.co_names
    elif isinstance(value, MethodType):
        yield value.__func__, value.__self__
    elif isinstance(value, FunctionType | type):
        yield value.__qualname__
        yield from _function_parts(value) if isinstance(value, FunctionType) else _class_parts(value)
    else:
        yield type(value), *_instance_parts(value)


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield tuple(cell.cell_contents for cell in function.__closure__ or () if cell != CellType())
    if _is_the_users(function):
        names = [name for name in _names(function.__code__) if name in function.__globals__]
        yield function.__code__, function.__defaults__, function.__kwdefaults__
        read = [function.__globals__[name] for name in names]
        read += _own_modules_imported_in(function.__code__)
        # Of the user's own modules, what the function may take from them.
        modules = [one for one in read if isinstance(one, ModuleType) and _is_the_users_module(one.__name__)]
        yield tuple(read), tuple(vars(one).get(name) for one in modules for name in _names(function.__code__))


def _own_modules_imported_in(code: CodeType) -> Iterator[ModuleType]:
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _own_modules_imported_in(instruction.argval)
        elif instruction.opname == "IMPORT_NAME" and instruction.argval.partition(".")[0] not in _NOT_THE_USERS:
            with suppress(ImportError, ValueError):
                spec = find_spec(instruction.argval.partition(".")[0])
                if spec and not is_installed(spec.origin or ""):
                    yield import_module(instruction.argval)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()


def _class_parts(kind: type) -> Iterator[object]:
    if _is_the_users(kind):
        own = {name: part for name, part in vars(kind).items() if not name.startswith(_BOOKKEEPING)}
        # `Schedule` puts these into its subclasses, in an order that differs between processes.
        lent = Schedule.masking_speed, Schedule.time_at
        yield kind.__bases__, {name: part for name, part in own.items() if not any(part is one for one in lent)}
        if issubclass(kind, BaseModel):
            yield {name: field.default for name, field in kind.model_fields.items()}


def _instance_parts(value: object) -> Iterator[object]:
    if type(value).__module__.startswith("numba"):
        yield getattr(value, "py_func", None)
        return
    if type(value).__module__.startswith("unmasklab.oracle"):
        # Engines keep scratch memory, so only what such an object shows of itself counts.
        yield {name: part for name, part in getattr(value, "__dict__", {}).items() if not name.startswith("_")}
        return
    # Wrappers written in C: partial, property, and static and class methods.
    yield tuple(getattr(value, name, None) for name in ("func", "args", "keywords", "fget", "__wrapped__"))
    names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
    if type(value).__module__ == "unmasklab.networks.denoiser":
        # They change no prediction, and the fingerprints that 0.2.0 stored lack them.
        names = [name for name in names if name != "lessons"]
    if isinstance(value, BaseModel):
        names.append("__pydantic_private__")
    if isinstance(value, getattr(sys.modules.get("torch.jit"), "ScriptModule", ())):
        yield value.state_dict(), getattr(value, "code", None)  # type: ignore[attr-defined]
        return
    if not names and " at 0x" not in repr(value):
        yield repr(value)
    elif not names:
        # State that lives in C, such as a random generator's.
        with suppress(Exception):
            yield value.__reduce_ex__(2)
    for name in names:
        if not isinstance(getattr(type(value), name, None), cached_property):
            yield name, getattr(value, name, None)


def _is_the_users(definition: FunctionType | type) -> bool:
    return _is_the_users_module(definition.__module__ or "")


def _is_the_users_module(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return not (name.partition(".")[0] in _NOT_THE_USERS or is_installed(file))
