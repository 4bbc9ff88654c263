"""Fixed text with holes, each free or held to a constraint."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from numbers import Integral
from typing import Any

from unmasklab.constraints.constraint import KEPT, Constraint, JsonSchema, load_constraint
from unmasklab.constraints.terms.terms import Context, either, literal
from unmasklab.core.errors import InputError, match_name


@dataclass(frozen=True)
class Hole:
    """A stretch of a template for the model to write. It is free, or has one constraint.

    Parameters
    ----------
    slots
        The most tokens that it takes; by default `generate`'s `max_new_tokens`.
    regex
        A pattern that its text matches as a whole.
    json_schema
        A schema that its text fits: a dict, its JSON, a file, a type or a pydantic model.
    grammar
        A Lark file, or a grammar's text.
    choices
        The labels to choose among.
    """

    slots: int | None = None
    regex: str | None = None
    json_schema: JsonSchema | None = None
    grammar: str | os.PathLike[str] | None = None
    choices: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.slots is not None and (not isinstance(self.slots, Integral) or self.slots < 1):
            raise InputError(f"a hole has {self.slots!r:.40} slots, but needs a whole number from 1 up")

    def constraint(self) -> Constraint | None:
        constraint = load_constraint(self.regex, self.json_schema, self.grammar, self.choices)
        if self.choices is None:
            return constraint
        # A word's token carries the space before it.
        return load_constraint(choices=[*self.choices, *(" " + label for label in self.choices)])

    def value(self, text: str) -> str:
        """What the model wrote, but of a label without that space."""
        return text if self.choices is None or text in self.choices else text.removeprefix(" ")


@lru_cache(maxsize=KEPT)
def with_optional_space(constraint: Constraint) -> Constraint:
    """A regex or a grammar, whose text may come after one space."""

    def fault(text: str) -> slice | None:
        return None if text.startswith(" ") and constraint.accepts(text[1:]) else constraint.fault(text)

    starts = [Context(either([start.lexeme, literal(" ", start.lexeme)])) for start in constraint.starts]
    return replace(constraint, starts=starts, fault=fault)


#: Strings and holes, in order. A dict of `Hole`'s arguments stands for one.
Template = Sequence[str | Hole | Mapping[str, Any]]


def split_template(template: Template) -> tuple[list[str], list[Hole]]:
    """The texts before, between and after the holes, and the holes."""
    if isinstance(template, str) or not isinstance(template, Sequence):
        raise InputError(f"a template is a list of strings and holes, not {template!r:.60}")
    texts, holes, names = [""], [], [field.name for field in fields(Hole)]
    for part in template:
        if isinstance(part, str):
            texts[-1] += part
        elif isinstance(part, Hole | Mapping):
            given = vars(part) if isinstance(part, Hole) else part
            holes.append(Hole(**{match_name("key of a hole", key, names): value for key, value in given.items()}))
            texts.append("")
        else:
            raise InputError(f"a template's parts are strings and holes, but one is {part!r:.60}")
    if not holes:
        raise InputError('the template has no hole; add one, such as {"slots": 8}')
    return texts, holes
