"""The options that follow a Lark file's name."""

import re
from typing import Annotated

from unmasklab.core.errors import InputError
from unmasklab.core.settings import one_of
from unmasklab.core.specs import Options

#: Lark's lexers, from the one that splits a text in the most ways.
LEXERS = ("dynamic_complete", "dynamic", "basic")
_SPEC = re.compile(r"(.*\.lark)(?::(.*))?", re.IGNORECASE | re.DOTALL)


class LarkOptions(Options):
    start: str = "start"
    lexer: Annotated[str, one_of("lexer", *LEXERS)] = LEXERS[0]
    weigh: Annotated[str, one_of("weighing", "strings", "parses")] = "strings"
    alphabet: Annotated[str, one_of("alphabet", "named", "ascii")] = "named"

    def spec(self, name: str, **changes: str) -> str:
        return Options.spec(self.model_copy(update=changes), name)


def is_lark(spec: str) -> bool:
    """Whether `spec` is `F.lark` or `F.lark:key=value,…`."""
    return _SPEC.fullmatch(spec) is not None


def split_spec(spec: str) -> tuple[str, LarkOptions]:
    parts = _SPEC.fullmatch(spec)
    file, listed = (parts[1], parts[2] or "") if parts else (spec, "")
    try:
        return file, LarkOptions.parse(listed)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
