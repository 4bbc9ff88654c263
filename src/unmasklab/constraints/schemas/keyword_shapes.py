"""The shapes of the values that fit, and of those that fail, a schema's keywords without logic.

`{"type": "string", "minLength": 2}` is fitted by `JsonShape("string", low=2)`. It is failed by the shapes of the six
other kinds, and by `JsonShape("string", high=1)`. Each union may hold too much, but never too little.
"""

import math
from collections.abc import Iterator
from typing import Any

from unmasklab.constraints.schemas.ecma import read_ecma
from unmasklab.constraints.schemas.formats import FORMATS
from unmasklab.constraints.schemas.keywords import KEYWORDS, NUMERAL
from unmasklab.constraints.schemas.numerals import spellings
from unmasklab.constraints.schemas.schema import ALWAYS, Schema
from unmasklab.constraints.schemas.unions import (
    BARRED,
    CONTAINERS,
    EVERY,
    KINDS,
    WORDS,
    Demands,
    JsonShape,
    Meant,
    Members,
    Shapes,
    demand,
)
from unmasklab.constraints.terms.patterns import read_pattern
from unmasklab.constraints.terms.terms import literals, without

_KINDS_OF_TYPE = {"boolean": ("true", "false"), "integer": ("number",)}
_KIND_OF_CLASS: dict[type, str] = {str: "string", list: "array", dict: "object"}


def fitting(schema: Schema) -> Iterator[Shapes]:
    """A value fits if it has a shape in each of these."""
    yield _within_limits(schema.keywords)
    for values in _listed_values(schema.keywords):
        yield _constants(values, schema.where)


def failing(schema: Schema) -> Iterator[Shapes]:
    """A value fails if it has a shape in one of these."""
    stated = schema.keywords
    if "type" in stated:
        yield [shape for shape in EVERY if shape.kind not in _kinds(stated["type"])]
        if "integer" in stated["type"] and "number" not in stated["type"]:
            yield [JsonShape("number", terms=frozenset([read_pattern(r"-?[0-9]+\.0*[1-9][0-9]*").whole()]))]
    for kind in KINDS:
        for keyword in KEYWORDS.get(kind, ()):
            if keyword in stated:
                yield _breaking(kind, keyword, stated)
    for values in _listed_values(stated):
        yield _other_values(values)


def having(key: str) -> JsonShape:
    return JsonShape("object", required=frozenset([key]))


def lacking(key: str) -> JsonShape:
    return JsonShape("object", members=_one_member(key, BARRED))


def _within_limits(stated: dict[str, Any]) -> Shapes:
    """One shape for each kind that `type` allows, with the limits that the keywords set for that kind."""
    types = stated.get("type")
    limited = [kind for kind in _LIMITERS if stated.keys() & KEYWORDS[kind].keys()]
    if types is None and not limited:
        return EVERY
    shapes = []
    for kind in KINDS if types is None else _kinds(types):
        shape = JsonShape(kind, Meant.YES if types or kind in limited else Meant.NO)
        if kind == "number" and types:
            shape = shape._replace(whole="number" not in types)
        if kind in limited:
            shape = _LIMITERS[kind](shape, stated)
        if shape.low <= shape.high:
            shapes.append(shape)
    return shapes


def _limit_number(shape: JsonShape, stated: dict[str, Any]) -> JsonShape:
    return shape._replace(
        low=max(stated.get("minimum", -math.inf), _beyond(stated.get("exclusiveMinimum", -math.inf), 1)),
        high=min(stated.get("maximum", math.inf), _beyond(stated.get("exclusiveMaximum", math.inf), -1)),
        steps=frozenset([stated["multipleOf"]] if "multipleOf" in stated else []),
        terms=frozenset([read_pattern(stated[NUMERAL]).whole()] if NUMERAL in stated else []),
    )


def _limit_string(shape: JsonShape, stated: dict[str, Any]) -> JsonShape:
    terms = []
    if "pattern" in stated:
        terms.append(read_ecma(stated["pattern"]).term)
    if "format" in stated:
        terms.append(read_pattern(FORMATS[stated["format"]]).whole())
    low, high = stated.get("minLength", 0), stated.get("maxLength", math.inf)
    return shape._replace(low=low, high=high, terms=frozenset(terms))


def _limit_array(shape: JsonShape, stated: dict[str, Any]) -> JsonShape:
    named = dict(enumerate(map(demand, stated.get("prefixItems", ()))))
    others = demand(stated["items"]) if "items" in stated else None
    contained = [(demand(stated["contains"]), stated.get("minContains", 1))] if "contains" in stated else []
    return shape._replace(
        low=stated.get("minItems", 0),
        high=stated.get("maxItems", math.inf),
        members=frozenset([Members(named, others=others)]),
        contained=frozenset(contained),
        unique=stated.get("uniqueItems", False),
    )


def _limit_object(shape: JsonShape, stated: dict[str, Any]) -> JsonShape:
    named = {name: demand(one) for name, one in stated.get("properties", {}).items()}
    patterns = [(read_ecma(pattern).term, demand(one)) for pattern, one in stated.get("patternProperties", {}).items()]
    others = demand(stated["additionalProperties"]) if "additionalProperties" in stated else None
    return shape._replace(
        low=stated.get("minProperties", 0),
        high=stated.get("maxProperties", math.inf),
        members=frozenset([Members(named, patterns, others)] if named or patterns or others is not None else []),
        required=frozenset(stated.get("required", ())),
        implied=frozenset(_pairs(stated.get("dependentRequired", {}))),
        keys=demand(stated.get("propertyNames", ALWAYS)),
    )


_LIMITERS = {"number": _limit_number, "string": _limit_string, "array": _limit_array, "object": _limit_object}


def _breaking(kind: str, keyword: str, stated: dict[str, Any]) -> Shapes:
    """The values of `kind` that break one keyword. Where no shape says which they are, it is all of them."""
    value = stated[keyword]
    match keyword:
        case "minimum" | "exclusiveMinimum":
            return [JsonShape(kind, high=_beyond(value, -1) if keyword == "minimum" else value)]
        case "maximum" | "exclusiveMaximum":
            return [JsonShape(kind, low=_beyond(value, 1) if keyword == "maximum" else value)]
        case "minLength" | "minItems" | "minProperties":
            return [JsonShape(kind, high=value - 1)] if value else []
        case "maxLength" | "maxItems" | "maxProperties":
            return [JsonShape(kind, low=value + 1)]
        case "pattern" if read_ecma(value).exact:
            return [JsonShape(kind, terms=frozenset([without(read_ecma(value).term)]))]
        case "required":
            return [lacking(key) for key in value]
        case "dependentRequired":
            return [lacking(needed)._replace(required=frozenset([key])) for key, needed in _pairs(value)]
        case "properties":
            return [
                having(key)._replace(members=_one_member(key, demand(schema, False)))
                for key, schema in value.items()
                if schema.keywords
            ]
        case "prefixItems":
            return [
                JsonShape(kind, low=index + 1, members=_one_member(index, demand(schema, False)))
                for index, schema in enumerate(value)
            ]
        case "items":
            return [JsonShape(kind, contained=frozenset([(demand(value, False), 1)]))]
        case "contains" if not stated.keys() & {"minContains", "maxContains"}:
            return [JsonShape(kind, members=frozenset([Members({}, others=demand(value, False))]))]
        case "uniqueItems":
            return [JsonShape(kind, low=2)] if value else []
        case "additionalProperties" | "patternProperties" | "propertyNames" | "unevaluatedProperties":
            return [JsonShape(kind, low=1)] if value is not ALWAYS else []
    return [JsonShape(kind)]


def _listed_values(stated: dict[str, Any]) -> Iterator[list[Any]]:
    if "enum" in stated:
        yield stated["enum"]
    if "const" in stated:
        yield [stated["const"]]


def _constants(values: list[Any], where: str) -> Shapes:
    """Scalars of one kind share a shape. An array or object gets its own, whose members are constants in turn."""
    shapes = []
    for kind in KINDS:
        own = _of_kind(values, kind)
        if kind in CONTAINERS:
            for value in own:
                pairs = value.items() if kind == "object" else enumerate(value)
                named = {key: demand(Schema(where, {"const": member})) for key, member in pairs}
                required = frozenset(value if kind == "object" else ())
                members = frozenset([Members(named, others=BARRED)])
                shapes.append(JsonShape(kind, Meant.YES, len(named), len(named), members=members, required=required))
        elif own:
            shapes.append(JsonShape(kind, Meant.YES, values=frozenset(own)))
    return shapes


def _other_values(values: list[Any]) -> Shapes:
    return [
        *(JsonShape(word) for word in WORDS if not _of_kind(values, word)),
        JsonShape("number", terms=frozenset([without(spellings(_of_kind(values, "number"), whole=False))])),
        JsonShape("string", terms=frozenset([without(literals(_of_kind(values, "string")))])),
        *map(JsonShape, CONTAINERS),
    ]


def _one_member(key: str | int, demands: Demands) -> frozenset[Members]:
    return frozenset([Members({key: demands})])


def _pairs(needed_by_key: dict[str, list[str]]) -> list[tuple[str, str]]:
    return [(key, needed) for key, others in needed_by_key.items() for needed in others]


def _beyond(bound: float, direction: int) -> float:
    """The nearest number past an exclusive bound."""
    if math.isinf(bound):
        return bound
    return int(bound) + direction if abs(bound) >= 2**53 else math.nextafter(bound, direction * math.inf)


def _kinds(types: list[str]) -> list[str]:
    return list(dict.fromkeys(kind for name in types for kind in _KINDS_OF_TYPE.get(name, (name,))))


def _of_kind(values: list[Any], kind: str) -> list[Any]:
    return [value for value in values if _kind(value) == kind]


def _kind(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return _KIND_OF_CLASS.get(type(value), "number")
