"""Fixed text with holes, each free or held to a constraint."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from unmasklab.constraints.constraint import Constraint, JsonSchema, Notation, load_constraint
from unmasklab.core.errors import InputError, match_name
from unmasklab.generation.stops import Stops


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
        if isinstance(self.slots, float) and self.slots.is_integer():
            object.__setattr__(self, "slots", int(self.slots))
        if self.slots is not None and (not isinstance(self.slots, Integral) or self.slots < 1):
            raise InputError(f"a hole has {self.slots!r:.40} slots, but needs a whole number from 1 up")


@dataclass(frozen=True)
class LoadedHole:
    """A hole as the layers below know it: its slots are settled, and its constraint is compiled."""

    slots: int
    constraint: Constraint | None
    stops: Stops | None = None

    @property
    def notation(self) -> Notation | None:
        return self.constraint.notation if self.constraint else None

    @property
    def choices(self) -> Sequence[str]:
        return self.constraint.listed if self.constraint and self.notation == "choices" else ()

    def guarded(self, after_space: bool) -> Constraint | None:
        """What the model may write. A word's token carries the space before it.

        So a label may always start with one, and any text may if it comes `after_space`, which the model is not shown.
        """
        if self.constraint and self.notation != "json_schema" and (after_space or self.choices):
            return self.constraint.with_optional_space
        return self.constraint

    def value(self, text: str, after_space: bool) -> str:
        """What the model wrote, without that space, unless the constraint asks for it."""
        bare = text.removeprefix(" ")
        if after_space:
            return bare if self.constraint is None or self.constraint.accepts(bare) else text
        return bare if self.choices and text not in self.choices else text


#: Strings and holes, in order. A dict of `Hole`'s arguments stands for one.
Template = Sequence[str | Hole | Mapping[str, Any]]


def split_template(template: Template, default_slots: int) -> tuple[list[str], list[LoadedHole]]:
    """The texts before, between and after the holes, and the holes."""
    if isinstance(template, str) or not isinstance(template, Sequence):
        raise InputError(f"a template is a list of strings and holes, not {template!r:.60}")
    texts, holes = [""], []
    for part in template:
        if isinstance(part, str):
            texts[-1] += part
        else:
            hole = _as_hole(part)
            constraint = load_constraint(
                regex=hole.regex, json_schema=hole.json_schema, grammar=hole.grammar, choices=hole.choices
            )
            holes.append(LoadedHole(hole.slots or default_slots, constraint))
            texts.append("")
    if not holes:
        raise InputError('the template has no hole; add one, such as {"slots": 8}')
    return texts, holes


def _as_hole(part: object) -> Hole:
    if isinstance(part, Hole):
        return part
    if not isinstance(part, Mapping):
        raise InputError(f"a template's parts are strings and holes, but one is {part!r:.60}")
    names = [field.name for field in fields(Hole)]
    return Hole(**{match_name("key of a hole", key, names): value for key, value in part.items()})
