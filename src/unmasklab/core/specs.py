"""Specs, `name:key=value,key=value`, which name decoders, targets, prompts and flaws.

A comma starts another option only where a key follows, so `plan:file=a,b.json` names one file. A value that would still
be misread goes in quotes, inside which a quote is doubled: `ngram:file="a,order=2.txt",order=3`.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Self

from unmasklab.core.errors import InputError
from unmasklab.core.settings import Settings

_END = r"(?:[\s,]*\Z|\s*,[\s,]*(?=\w+\s*=))"
_OPTION = re.compile(
    rf"""[\s,]* (?: (?P<key>\w+) \s*=\s* )? (?: "(?P<quoted>(?:[^"]|"")*)" | (?P<plain>.*?) ) {_END}""",
    re.DOTALL | re.VERBOSE,
)


def parse_options(listed: str, first: str = "") -> dict[str, str]:
    """The options after a spec's name, as text. A value without a key sets the option `first`, if there is one."""
    options: dict[str, str] = {}
    for match in _OPTION.finditer(listed):
        if match["key"] is None and match["plain"] == "":
            continue
        key = match["key"] or first
        value = match["plain"] if match["quoted"] is None else match["quoted"].replace('""', '"')
        if not key:
            raise InputError(f"write the option {value!r} as key=value")
        if key in options:
            raise InputError(f"the option {key!r} is given twice; keep one")
        options[key] = value
    return options


def spell_spec(name: str, options: Mapping[str, object]) -> str:
    """The spec that `parse_options` reads back, with each value in its shortest form."""
    listed = ",".join(f"{key}={_spell(value)}" for key, value in options.items())
    return f"{name}:{listed}" if listed else name


def _spell(value: object) -> str:
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    text = str(value)
    needs_quotes = re.search(r'\A["\s]|[\s,]\Z|,\s*\w+\s*=', text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


class Options(Settings):
    """A subclass's fields are the options of one kind of spec."""

    key_kind: ClassVar[str] = "option"
    #: The option that a first value without a key sets.
    first: ClassVar[str] = ""
    #: The options that the standard spelling names even at their default.
    spelt: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse(cls, listed: str) -> Self:
        return cls(**parse_options(listed, cls.first))

    def spec(self, name: str) -> str:
        """The one standard spelling: options in their order, without those at their default."""
        shown = {*self.model_dump(exclude_defaults=True), *self.spelt}
        return spell_spec(name, {key: value for key, value in self if key in shown})


class OfFile(Options):
    first: ClassVar[str] = "file"
    file: Path
