"""A function's result as JSON. Only plain data leaves a solution's process, so it cannot bring its own `==`."""

import json
from decimal import Decimal
from numbers import Integral, Rational, Real
from typing import Any

# Decimal digits take quadratic time, so larger whole numbers travel in hexadecimal.
LARGE = 2**256
_READERS: dict[str, Any] = {"tuple": tuple, "set": set, "dict": dict, "int": lambda digits: int(digits, 16)}


def encode(value: object) -> bytes:
    """Raises a TypeError for what is not plain data."""
    return json.dumps(_plain(value), separators=(",", ":")).encode()


def decode(line: bytes) -> object:
    return json.loads(line, object_hook=_read_tagged)


def _read_tagged(tagged: dict[str, Any]) -> object:
    ((tag, content),) = tagged.items()
    return _READERS[tag](content)


def _plain(value: Any) -> object:
    if value is None or isinstance(value, bool | float | str):
        return value
    if isinstance(value, int | Integral):
        return int(value) if abs(int(value)) < LARGE else {"int": hex(value)}
    if isinstance(value, list):
        return _items(value)
    if isinstance(value, tuple):
        return {"tuple": _items(value)}
    if isinstance(value, set | frozenset):
        return {"set": _items(value)}
    if isinstance(value, dict):
        return {"dict": [_items(pair) for pair in value.items()]}
    if isinstance(value, Rational | Decimal) and value == (whole := int(value)):  # type: ignore[arg-type]
        return _plain(whole)
    if isinstance(value, Real | Decimal):
        return float(value)
    if type(value).__module__ == "numpy" and value.shape == ():
        return _plain(value.item())
    raise TypeError(f"{type(value).__name__} is not plain data")


def _items(values: Any) -> list[object]:
    # Some answers hold a million numbers.
    if set(map(type, values)) <= {int, float} and max(map(abs, values), default=0) < LARGE:
        return list(values)
    return list(map(_plain, values))
