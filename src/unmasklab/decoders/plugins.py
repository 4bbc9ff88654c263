"""Users' decoders, named as `file.py:Class`."""

import inspect

from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder
from unmasklab.runtime.plugins import load_named


def is_decoder_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Decoder) and value is not Decoder


def load_plugin(name: str) -> type[Decoder]:
    kind = load_named(name, "subclass of unmasklab.Decoder", is_decoder_class)
    if inspect.isabstract(kind):
        raise InputError(f"{name} lacks the method {', '.join(kind.__abstractmethods__)}")
    return kind
