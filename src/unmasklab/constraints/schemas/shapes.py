"""A schema as a union of shapes, each of one JSON type and free of logic.

Where that would be too large, or a keyword has no shape, the union holds too much, and the judge has the last word.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

from unmasklab.constraints.schemas.ecma import read_ecma
from unmasklab.constraints.schemas.formats import FORMATS
from unmasklab.constraints.schemas.numerals import spellings
from unmasklab.constraints.schemas.schema import ALWAYS, KEYWORDS, NUMERAL, Schema
from unmasklab.constraints.terms.patterns import read_pattern
from unmasklab.constraints.terms.terms import Term, either, literal, without

# A conjunct that would multiply a union past this many shapes is left to the judge.
MOST_SHAPES = 200
# In a longer `oneOf`, so is the overlap of its branches.
MOST_RIVALS = 24

#: What one value must do: fit each schema that is paired with True, and none that is paired with False.
Demands = frozenset[tuple[Schema, bool]]
FREE: Demands = frozenset()
BARRED: Demands = frozenset([(ALWAYS, False)])
KINDS = ("null", "true", "false", "number", "string", "array", "object")
_KINDS_OF = {"boolean": ("true", "false"), "integer": ("number",)}
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


class Meant(IntEnum):
    """Whether the schema's author had a type in mind: `properties` without a `type` lets a number pass, unmeant."""

    UNSAID, NO, YES = range(3)


@dataclass(frozen=True, eq=False)
class Members:
    """The demands on an object's values by their keys, or on an array's by their indices."""

    named: Mapping[Any, Demands]
    patterns: Sequence[tuple[Term, Demands]] = ()
    #: For all others. None where nothing is said.
    others: Demands | None = None


class Shape(NamedTuple):
    kind: str
    meant: Meant = Meant.UNSAID
    #: The bounds, both included, of a number, or of the size of anything else.
    low: float = -math.inf
    high: float = math.inf
    #: The only numbers or strings allowed.
    values: frozenset[Any] | None = None
    #: What a string's characters or a number's digits must match.
    terms: frozenset[Term] = frozenset()
    whole: bool = False
    steps: frozenset[float] = frozenset()
    members: frozenset[Members] = frozenset()
    required: frozenset[str] = frozenset()
    #: Pairs of a key and another that it requires.
    implied: frozenset[tuple[str, str]] = frozenset()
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
                own += [demands] * (pattern.matches(str(key)) if matched is None else pattern in matched)
            found += own or [members.others or FREE]
        return FREE.union(*found)


Shapes = list[Shape]
EVERY: Shapes = [Shape(kind) for kind in KINDS]


class Shaper:
    """Finds the shapes of one document's schemas. A `rough` one reads `oneOf` as `anyOf`."""

    def __init__(self, rough: bool = False) -> None:
        self._rough = None if rough else Shaper(rough=True)
        self._known: dict[tuple[Schema, bool], Shapes] = {}

    def shapes(self, demands: Demands) -> Shapes:
        ordered = sorted(demands, key=lambda demand: (not demand[1], demand[0].where))
        return _all_of(self._of(*demand) for demand in ordered)

    def _of(self, schema: Schema, fits: bool = True) -> Shapes:
        if (schema, fits) not in self._known:
            shapes = _evaluated(schema, _all_of(self._fitting(schema))) if fits else _any_of(self._failing(schema))
            self._known[schema, fits] = shapes
        return self._known[schema, fits]

    def _fitting(self, schema: Schema) -> Iterator[Shapes]:
        """A value fits if it has a shape in each of these."""
        stated = schema.keywords
        yield _own_shapes(stated)
        for values in _listed_values(stated):
            yield _constants(values, schema.where)
        yield from map(self._of, schema.parts("$ref", "allOf"))
        if "anyOf" in stated:
            yield _any_of(map(self._of, stated["anyOf"]))
        if "oneOf" in stated:
            yield _any_of(self._alone(branch, stated["oneOf"]) for branch in range(len(stated["oneOf"])))
        if "not" in stated:
            yield self._of(stated["not"], False)
        if "if" in stated:
            yield self._by_condition(stated, True)
        for key, needed in stated.get("dependentSchemas", {}).items():
            present = _all_of([[Shape("object", required=frozenset([key]))], self._of(needed)])
            yield [*EVERY[:-1], _with_member("object", key, BARRED), *present]

    def _failing(self, schema: Schema) -> Iterator[Shapes]:
        """A value fails if it has a shape in one of these."""
        stated = schema.keywords
        yield list(_own_failures(stated))
        for values in _listed_values(stated):
            yield _other_values(values)
        yield from (self._of(part, False) for part in schema.parts("$ref", "allOf"))
        for keyword in ("anyOf", "oneOf"):
            if keyword in stated:
                yield _all_of(self._of(branch, False) for branch in stated[keyword])
        if len(stated.get("oneOf", ())) > 1:
            # Two branches at once are among these.
            yield _any_of(map(self._of, stated["oneOf"]))
        if "not" in stated:
            yield self._of(stated["not"])
        if "if" in stated:
            yield self._by_condition(stated, False)
        for key, needed in stated.get("dependentSchemas", {}).items():
            yield _all_of([[Shape("object", required=frozenset([key]))], self._of(needed, False)])

    def _by_condition(self, stated: dict[str, Any], fits: bool) -> Shapes:
        return _any_of(
            _all_of([self._of(stated["if"], holds), self._of(stated.get(keyword, ALWAYS), fits)])
            for holds, keyword in ((True, "then"), (False, "else"))
        )

    def _alone(self, place: int, branches: list[Schema]) -> Shapes:
        """One branch of a `oneOf`, less the others. Most are plainly apart from it, by a type or a tag."""
        own, rough = self._of(branches[place]), self._rough
        if rough is None or len(branches) > MOST_RIVALS:
            return own

        def overlaps(other: Schema) -> bool:
            shared = _all_of([own, self._of(other)])
            return any(all(rough.shapes(shape.demands(key)) for key in shape.required) for shape in shared)

        rivals = [other for other in branches[:place] + branches[place + 1 :] if overlaps(other)]
        return _all_of([own, *(self._of(other, False) for other in rivals)], MOST_SHAPES // len(branches))


def _own_shapes(stated: dict[str, Any]) -> Shapes:
    types = stated.get("type")
    spoken = [kind for kind in KINDS if stated.keys() & KEYWORDS.get(kind, {}).keys()]
    if types is None and not spoken:
        return EVERY
    shapes = []
    for kind in KINDS if types is None else _kinds(types):
        shape = Shape(kind, Meant.YES if types or kind in spoken else Meant.NO)
        if kind == "number":
            low = max(stated.get("minimum", -math.inf), _beyond(stated.get("exclusiveMinimum", -math.inf), 1))
            high = min(stated.get("maximum", math.inf), _beyond(stated.get("exclusiveMaximum", math.inf), -1))
            steps = frozenset([stated["multipleOf"]] if "multipleOf" in stated else [])
            shape = shape._replace(low=low, high=high, steps=steps, whole="number" not in (types or ["number"]))
            if NUMERAL in stated:
                shape = shape._replace(terms=frozenset([read_pattern(stated[NUMERAL]).whole()]))
        elif kind in _SIZES and kind in spoken:
            low, high = stated.get(f"min{_SIZES[kind]}", 0), stated.get(f"max{_SIZES[kind]}", math.inf)
            shape = shape._replace(low=low, high=high, **_CONTENTS[kind](stated))
        shapes += [shape] * (shape.low <= shape.high)
    return shapes


def _string_contents(stated: dict[str, Any]) -> dict[str, Any]:
    terms = [read_ecma(stated["pattern"]).term] if "pattern" in stated else []
    terms += [read_pattern(FORMATS[stated["format"]]).whole()] if "format" in stated else []
    return {"terms": frozenset(terms)}


def _array_contents(stated: dict[str, Any]) -> dict[str, Any]:
    named = dict(enumerate(map(_fit, stated.get("prefixItems", ()))))
    contained = [(_fit(stated["contains"]), stated.get("minContains", 1))] if "contains" in stated else []
    members = Members(named, (), _fit(stated["items"]) if "items" in stated else None)
    return {
        "members": frozenset([members]),
        "contained": frozenset(contained),
        "unique": stated.get("uniqueItems", False),
    }


def _object_contents(stated: dict[str, Any]) -> dict[str, Any]:
    members = Members(
        {name: _fit(schema) for name, schema in stated.get("properties", {}).items()},
        [(read_ecma(pattern).term, _fit(schema)) for pattern, schema in stated.get("patternProperties", {}).items()],
        _fit(stated["additionalProperties"]) if "additionalProperties" in stated else None,
    )
    return {
        "members": frozenset([members] if members.named or members.patterns or members.others is not None else []),
        "required": frozenset(stated.get("required", ())),
        "implied": frozenset(
            (key, other) for key, others in stated.get("dependentRequired", {}).items() for other in others
        ),
        "keys": _fit(stated.get("propertyNames", ALWAYS)),
    }


_CONTENTS = {"string": _string_contents, "array": _array_contents, "object": _object_contents}


def _evaluated(schema: Schema, shapes: Shapes) -> Shapes:
    """`unevaluatedProperties` and `unevaluatedItems` hold for what nothing else in a shape speaks of."""

    def closed(shape: Shape) -> Shape:
        rest = schema.keywords.get(f"unevaluated{_SIZES.get(shape.kind)}")
        if rest is None or shape.contained or any(members.others is not None for members in shape.members):
            return shape
        named = {key: FREE for members in shape.members for key in members.named}
        patterns = [(pattern, FREE) for members in shape.members for pattern, _ in members.patterns]
        return shape._replace(members=shape.members | {Members(named, patterns, _fit(rest))})

    return (
        list(map(closed, shapes)) if schema.keywords.keys() & {"unevaluatedProperties", "unevaluatedItems"} else shapes
    )


def _own_failures(stated: dict[str, Any]) -> Iterator[Shape]:
    if "type" in stated:
        yield from (shape for shape in EVERY if shape.kind not in _kinds(stated["type"]))
        if "integer" in stated["type"] and "number" not in stated["type"]:
            yield Shape("number", terms=frozenset([read_pattern(r"-?[0-9]+\.0*[1-9][0-9]*").whole()]))
    for kind in ("number", *_SIZES):
        for keyword in KEYWORDS[kind]:
            if keyword in stated:
                yield from _keyword_failures(kind, keyword, stated[keyword], stated)


def _keyword_failures(kind: str, keyword: str, value: Any, stated: dict[str, Any]) -> Shapes:
    match keyword:
        case "minimum" | "exclusiveMinimum":
            return [Shape(kind, high=_beyond(value, -1) if keyword == "minimum" else value)]
        case "maximum" | "exclusiveMaximum":
            return [Shape(kind, low=_beyond(value, 1) if keyword == "maximum" else value)]
        case "minLength" | "minItems" | "minProperties":
            return [Shape(kind, high=value - 1)] if value else []
        case "maxLength" | "maxItems" | "maxProperties":
            return [Shape(kind, low=value + 1)]
        case "pattern" if read_ecma(value).exact:
            return [Shape(kind, terms=frozenset([without(read_ecma(value).term)]))]
        case "required":
            return [_with_member(kind, key, BARRED) for key in value]
        case "dependentRequired":
            return [
                _with_member(kind, other, BARRED, required=frozenset([key])) for key in value for other in value[key]
            ]
        case "properties":
            failing = {key: _fit(schema, False) for key, schema in value.items() if schema.keywords}
            return [_with_member(kind, key, failing[key], required=frozenset([key])) for key in failing]
        case "prefixItems":
            return [_with_member(kind, index, _fit(schema, False), low=index + 1) for index, schema in enumerate(value)]
        case "items":
            return [Shape(kind, contained=frozenset([(_fit(value, False), 1)]))]
        case "contains" if not stated.keys() & {"minContains", "maxContains"}:
            return [Shape(kind, members=frozenset([Members({}, (), _fit(value, False))]))]
        case "uniqueItems":
            return [Shape(kind, low=2)] if value else []
        case "additionalProperties" | "patternProperties" | "propertyNames" | "unevaluatedProperties":
            return [Shape(kind, low=1)] if value is not ALWAYS else []
    return [Shape(kind)]


def _listed_values(stated: dict[str, Any]) -> list[list[Any]]:
    return ([stated["enum"]] if "enum" in stated else []) + ([[stated["const"]]] if "const" in stated else [])


def _constants(values: list[Any], where: str) -> Shapes:
    shapes = []
    for kind in KINDS:
        own = [value for value in values if _kind(value) == kind]
        if kind not in ("array", "object"):
            shapes += [Shape(kind, Meant.YES, values=frozenset(own))] * bool(own)
            continue
        for value in own:
            pairs = value.items() if kind == "object" else enumerate(value)
            named = {key: _fit(Schema(where, {"const": member})) for key, member in pairs}
            required = frozenset(value if kind == "object" else ())
            members = frozenset([Members(named, (), BARRED)])
            shapes.append(Shape(kind, Meant.YES, len(named), len(named), members=members, required=required))
    return shapes


def _other_values(values: list[Any]) -> Shapes:
    strings, numbers = ([value for value in values if _kind(value) == kind] for kind in ("string", "number"))
    return [
        *(shape for shape in EVERY[:3] if shape.kind not in map(_kind, values)),
        Shape("number", terms=frozenset([without(spellings(numbers, whole=False))])),
        Shape("string", terms=frozenset([without(either(map(literal, strings)))])),
        *EVERY[-2:],
    ]


def _any_of(unions: Iterable[Shapes]) -> Shapes:
    return list(dict.fromkeys(shape for shapes in unions for shape in shapes))


def _all_of(unions: Iterable[Shapes], most: int = MOST_SHAPES) -> Shapes:
    def narrowed(left: Shapes, right: Shapes) -> Shapes:
        if left is EVERY or right is EVERY:
            return right if left is EVERY else left
        if len(left) * len(right) > most**2 + len(KINDS) * (len(left) + len(right)):
            return left
        met = (_meet(one, other) for one in left for other in right if one.kind == other.kind)
        shapes = list(dict.fromkeys(filter(None, met)))
        return shapes if len(shapes) <= max(most, len(left) + len(right)) else left

    return reduce(narrowed, unions, EVERY)


def _meet(one: Shape, other: Shape) -> Shape | None:
    """The values that have both shapes; None where it is plain that none do."""
    values = other.values if one.values is None else one.values if other.values is None else one.values & other.values
    shape = Shape(
        one.kind,
        max(one.meant, other.meant),
        max(one.low, other.low),
        min(one.high, other.high),
        values,
        *(mine | theirs for mine, theirs in zip(one[5:], other[5:], strict=True)),  # type: ignore[operator]
    )
    if shape.low > shape.high or values == frozenset() or any(shape.demands(key) >= BARRED for key in shape.required):
        return None
    return shape


def _fit(schema: Schema, fits: bool = True) -> Demands:
    if schema.keywords == {"type": []}:
        return BARRED if fits else FREE
    return frozenset([(schema, fits)]) if schema.keywords else FREE if fits else BARRED


def _with_member(kind: str, key: str | int, demands: Demands, **more: Any) -> Shape:
    return Shape(kind, members=frozenset([Members({key: demands})]), **more)


def _beyond(bound: float, direction: int) -> float:
    """The nearest number past an exclusive bound."""
    if math.isinf(bound):
        return bound
    return int(bound) + direction if abs(bound) >= 2**53 else math.nextafter(bound, direction * math.inf)


def _kinds(types: list[str]) -> list[str]:
    return list(dict.fromkeys(kind for name in types for kind in _KINDS_OF.get(name, (name,))))


def _kind(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    kinds: dict[type, str] = {str: "string", list: "array", dict: "object"}
    return kinds.get(type(value), "number")
