"""The options of a spec, `name:key=value,key=value`, for targets and prompts; and weights as text."""

import re
from math import inf
from pathlib import Path
from typing import ClassVar, Self

from unmasklab.core.errors import InputError
from unmasklab.core.settings import Settings


class Options(Settings):
    """A subclass's fields are the options of one kind of spec."""

    key_kind: ClassVar[str] = "option"
    #: The option that a first value without a key sets.
    first: ClassVar[str] = ""
    #: The options that the standard spelling names even at their default.
    spelt: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def parse(cls, listed: str) -> Self:
        """A comma starts another option only where a key follows, so a file's name may hold one."""
        values: dict[str, str] = {}
        for option in filter(str.strip, re.split(r",(?=\s*\w+\s*=)", listed.rstrip(", "))):
            keyed = re.fullmatch(r"\s*(\w+)\s*=(.*)", option, re.DOTALL)
            key, value = keyed.groups() if keyed else (cls.first, option)
            if not key:
                raise InputError(f"write the option {option!r} as key=value")
            if key in values:
                raise InputError(f"the option {key!r} is given twice; keep one")
            values[key] = value.strip()
        return cls(**values)

    def spec(self, name: str) -> str:
        """The one standard spelling: options in their order, without those at their default."""
        shown = {*self.model_dump(exclude_defaults=True), *self.spelt}
        listed = ",".join(f"{key}={_spell(value)}" for key, value in self if key in shown)
        return f"{name}:{listed}" if listed else name


class OfFile(Options):
    first: ClassVar[str] = "file"
    file: Path


def _spell(value: object) -> str:
    return str(value).lower().removesuffix(".0") if isinstance(value, bool | float) else str(value)


def read_weight(text: object, where: str) -> float:
    try:
        weight = float(str(text))
    except ValueError:
        weight = -1.0
    if not 0 <= weight < inf:
        raise InputError(f"{where}: the weight is {text!r}, but must be a finite number that is not negative")
    if weight == 0 and re.search("[1-9]", str(text).lower().partition("e")[0]):
        raise InputError(f"{where}: the weight {text} is too small for a float; scale the weights up")
    return weight
