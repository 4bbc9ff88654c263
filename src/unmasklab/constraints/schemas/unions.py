"""Shapes, which are sets of JSON values without logic, and how unions of them combine.

A shape has one kind and some limits: `JsonShape("number", low=1, high=9, whole=True)` is the integers from 1 to 9. A
list of shapes is their union. A shape only names the demands on its members, so a schema may hold itself.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from unmasklab.constraints.schemas.schema import ALWAYS, Schema
from unmasklab.constraints.terms.terms import Term

# A conjunct that would multiply a union past this many shapes is left to the judge.
MOST_SHAPES = 200

WORDS, CONTAINERS = ("null", "true", "false"), ("array", "object")
KINDS = (*WORDS, "number", "string", *CONTAINERS)

#: What one value must do: fit each schema that is paired with True, and none that is paired with False.
Demands = frozenset[tuple[Schema, bool]]
#: Every value meets the first, and none the second.
FREE: Demands = frozenset()
BARRED: Demands = frozenset([(ALWAYS, False)])


def demand(schema: Schema, fits: bool = True) -> Demands:
    if not schema.keywords:
        return FREE if fits else BARRED
    if schema.keywords == {"type": []}:
        return BARRED if fits else FREE
    return frozenset([(schema, fits)])


class Meant(IntEnum):
    """Whether the schema's author had a kind in mind: `properties` without a `type` lets a number pass, unmeant.

    Where two shapes meet, the later of these wins.
    """

    UNSAID, NO, YES = range(3)


@dataclass(frozen=True, eq=False)
class Members:
    """One schema's demands on an object's values by their keys, or on an array's by their indices."""

    named: Mapping[Any, Demands]
    patterns: Sequence[tuple[Term, Demands]] = ()
    #: For all others. None where nothing is said.
    others: Demands | None = None


class JsonShape(NamedTuple):
    kind: str
    meant: Meant = Meant.UNSAID
    #: The bounds, both included, of a number, or of the size of anything else.
    low: float = -math.inf
    high: float = math.inf
    #: The only numbers or strings allowed.
    values: frozenset[Any] | None = None
    #: What a string's characters or a number's digits must match.
    terms: frozenset[Term] = frozenset()
    #: Whether a number is an integer, and what it is a multiple of.
    whole: bool = False
    steps: frozenset[float] = frozenset()
    #: All of these hold. They stay apart, since each has its own "others".
    members: frozenset[Members] = frozenset()
    required: frozenset[str] = frozenset()
    #: Pairs of a key and another that it requires.
    implied: frozenset[tuple[str, str]] = frozenset()
    #: The demands on an object's keys themselves.
    keys: Demands = FREE
    #: Demands that some items of an array must meet, and how many.
    contained: frozenset[tuple[Demands, int]] = frozenset()
    unique: bool = False

    def demands(self, key: str | int | None, matched: Iterable[Term] | None = None) -> Demands:
        """On the member at `key`; or, for None, at a key that is not named and matches just the patterns `matched`."""
        found: list[Demands] = []
        for members in self.members:
            own = [members.named[key]] if key in members.named else []
            for pattern, demands in members.patterns:
                applies = pattern.matches(str(key)) if matched is None else pattern in matched
                if applies:
                    own.append(demands)
            found += own or [members.others or FREE]
        return FREE.union(*found)


Shapes = list[JsonShape]
EVERY: Shapes = [JsonShape(kind) for kind in KINDS]


def any_of(unions: Iterable[Shapes]) -> Shapes:
    """Shapes that differ only in their listed values become one, so that a union of constants is one enum."""
    alike: dict[JsonShape, set[Any]] = {}
    for shapes in unions:
        for shape in shapes:
            common = shape._replace(values=frozenset()) if shape.values else shape
            alike.setdefault(common, set()).update(shape.values or ())
    return [shape._replace(values=frozenset(values)) if values else shape for shape, values in alike.items()]


def all_of(unions: Iterable[Shapes], most: int = MOST_SHAPES) -> Shapes:
    """Their intersection. A union that would multiply it past `most` shapes is skipped, so it may hold too much."""
    found = EVERY
    for union in unions:
        if found is EVERY:
            found = union
            continue
        added, pairs = len(found) + len(union), len(found) * len(union)
        # So many pairs would take long to try, and would hardly leave few enough shapes.
        if union is EVERY or pairs > most**2 + len(KINDS) * added:
            continue
        met = (_meet(one, other) for one in found for other in union if one.kind == other.kind)
        shapes = list(dict.fromkeys(filter(None, met)))
        if len(shapes) <= max(most, added):
            found = shapes
    return found


def _meet(one: JsonShape, other: JsonShape) -> JsonShape | None:
    """The values that have both shapes; None where it is plain that none do."""
    listed = [shape.values for shape in (one, other) if shape.values is not None]
    met = JsonShape(
        kind=one.kind,
        meant=max(one.meant, other.meant),
        low=max(one.low, other.low),
        high=min(one.high, other.high),
        values=frozenset.intersection(*listed) if listed else None,
        terms=one.terms | other.terms,
        whole=one.whole or other.whole,
        steps=one.steps | other.steps,
        members=one.members | other.members,
        required=one.required | other.required,
        implied=one.implied | other.implied,
        keys=one.keys | other.keys,
        contained=one.contained | other.contained,
        unique=one.unique or other.unique,
    )
    if met.low > met.high or met.values == frozenset():
        return None
    return None if any(met.demands(key) >= BARRED for key in met.required) else met
