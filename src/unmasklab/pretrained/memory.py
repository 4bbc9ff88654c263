"""Running out of memory, in plain words."""

from collections.abc import Iterator
from contextlib import contextmanager

from unmasklab.errors import InputError


@contextmanager
def explain_memory(mend: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Torch gives the error a type of its own only on CUDA.
        if isinstance(error, MemoryError) or "out of memory" in str(error) or "allocate memory" in str(error):
            raise InputError(f"out of memory; {mend}") from None
        raise
