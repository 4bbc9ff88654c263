"""The options that follow a Lark file's name."""

import re
from typing import Annotated

from unmasklab.core.errors import InputError
from unmasklab.core.settings import Settings, one_of

#: Lark's lexers, from the one that splits a text in the most ways.
LEXERS = ("dynamic_complete", "dynamic", "basic")
_SPEC = re.compile(r"(.*\.lark)(?::(.*))?", re.IGNORECASE | re.DOTALL)


class LarkOptions(Settings):
    key_kind = "option"

    start: str = "start"
    lexer: Annotated[str, one_of("lexer", *LEXERS)] = LEXERS[0]
    weigh: Annotated[str, one_of("weighing", "strings", "parses")] = "strings"
    alphabet: Annotated[str, one_of("alphabet", "named", "ascii")] = "named"

    def spec(self, file: str, **changes: str) -> str:
        """One spelling of the file with these options, which leaves out the defaults."""
        values = self.model_copy(update=changes).model_dump(exclude_defaults=True)
        return f"{file}:{','.join(f'{key}={value}' for key, value in values.items())}" if values else file


def is_lark(spec: str) -> bool:
    """Whether `spec` is `F.lark` or `F.lark:key=value,…`."""
    return _SPEC.fullmatch(spec) is not None


def split_spec(spec: str) -> tuple[str, LarkOptions]:
    parts = _SPEC.fullmatch(spec)
    file, listed = (parts[1], parts[2] or "") if parts else (spec, "")
    options: dict[str, str] = {}
    try:
        for option in filter(str.strip, listed.split(",")):
            key, equals, value = (part.strip() for part in option.partition("="))
            if not equals:
                raise InputError(f"write the option {option!r} as key=value, as in start={option}")
            if key in options:
                raise InputError(f"the option {key!r} is given twice; keep one")
            options[key] = value
        return file, LarkOptions(**options)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
