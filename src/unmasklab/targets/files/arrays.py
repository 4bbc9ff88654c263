"""A Markov chain, an HMM or a weighted automaton from a .npz or .json file, whose keys are its function's arguments."""

import io
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from inspect import signature
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile
from zlib import error as ZlibError

import numpy as np

from unmasklab.core.errors import InputError, unknown_name
from unmasklab.core.limits import MAX_ARRAY_BYTES
from unmasklab.runtime.files import as_text, read_bytes
from unmasklab.runtime.records import parse_json
from unmasklab.targets.builders import hmm, markov_chain, weighted_automaton
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.weights import read_weight


def load_arrays(name: str) -> Grammar:
    return _parse(name, read_bytes(Path(name), MAX_ARRAY_BYTES))


@lru_cache(maxsize=2)
def _parse(name: str, content: bytes) -> Grammar:
    arrays = _from_npz(content) if name.lower().endswith(".npz") else _from_json(content, name)
    build: Callable[..., Grammar] = weighted_automaton if "arcs" in arrays else markov_chain
    if "emissions" in arrays:
        build = hmm
    parameters = signature(build).parameters
    if unknown := [key for key in arrays if key not in parameters]:
        raise unknown_name("array", unknown[0], dict.fromkeys([*parameters, "emissions", "arcs"]))
    if missing := [key for key, value in parameters.items() if value.default is value.empty and key not in arrays]:
        raise InputError(f"the array {missing[0]!r} is missing")
    for key in ("symbols", "arcs"):
        if not isinstance(arrays.get(key, []), list | str | bytes | np.ndarray):
            raise InputError(f"{key} must be a list")
    return replace(build(**arrays), name=name)


def _from_npz(content: bytes) -> dict[str, Any]:
    try:
        unpacked = sum(entry.file_size for entry in ZipFile(io.BytesIO(content)).infolist())
        arrays = dict(np.load(io.BytesIO(content))) if unpacked <= MAX_ARRAY_BYTES else None
    except (BadZipFile, ZlibError, EOFError, OSError, ValueError) as error:
        raise InputError(f"it is no file of plain arrays, as numpy.savez writes: {error}") from None
    if arrays is None:
        raise InputError(f"it unpacks to more than the limit of {MAX_ARRAY_BYTES:,} bytes")
    for key in arrays.keys() & {"symbols", "arcs"}:
        array = np.asarray(arrays[key])
        # Arcs of text stay an array, which tells that their numbers have become text too.
        arrays[key] = array if key == "arcs" and array.ndim and array.dtype.kind in "SUV" else array.tolist()
    return arrays


def _without_underflow(number: str) -> float:
    return float(number) or read_weight(number, "among its numbers")


def _from_json(content: bytes, name: str) -> dict[str, Any]:
    arrays = parse_json(as_text(content, name), name, parse_float=_without_underflow)
    if not isinstance(arrays, dict):
        raise InputError('it must hold one object, such as {"initial": […], "transitions": […]}')
    return {key: value for key, value in arrays.items() if value is not None}
