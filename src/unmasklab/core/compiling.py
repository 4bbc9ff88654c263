"""Numba's options, and its cache on disk."""

import zlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import njit

# Helpers allocate nothing. Without `_nrt=False`, each call would count references to all its arrays.
helper = njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def compiled(*inlined: ModuleType, **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function once. Numba's cache watches only its own file, so its name tracks the `inlined` modules."""
    checksum = zlib.crc32(b"".join(Path(str(module.__file__)).read_bytes() for module in inlined))
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

    def decorate(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{checksum:08x}"
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:
            # No folder is writable, so each process compiles for itself.
            return njit(**options)(function)

    return decorate
