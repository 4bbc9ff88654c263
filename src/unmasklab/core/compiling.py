"""Numba's options, and its cache on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Helpers allocate nothing. Without `_nrt=False`, each call would count references to all its arrays.
helper = njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's own first imports all that it could ever compile, which takes half a second. Loading needs none of it."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(*inlined: ModuleType, **options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function once. Numba's cache watches only its own file, so its name tracks the `inlined` modules."""
    checksum = zlib.crc32(b"".join(Path(str(module.__file__)).read_bytes() for module in inlined))
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        function.__qualname__ += f"_{checksum:08x}"
        dispatcher = njit(**options)(function)
        # Where no folder is writable, each process compiles for itself.
        with suppress(RuntimeError):
            dispatcher._cache = _QuickCache(function)
        return dispatcher

    return decorate
