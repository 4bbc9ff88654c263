"""JSON Schema's keywords, and how each draft's spellings become those of 2020-12.

Draft 4's `{"minimum": 0, "exclusiveMinimum": true, "title": "Size"}` becomes `{"exclusiveMinimum": 0}`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
ANNOTATIONS = frozenset(
    """$anchor $comment $defs $dynamicAnchor $id $recursiveAnchor $schema $vocabulary components contentEncoding
    contentMediaType contentSchema default definitions deprecated description discriminator examples id readOnly title
    writeOnly""".split()  # noqa: SIM905
)
#: Our own keyword, for the digits of pydantic's `Decimal`: a pattern for a number as it is printed.
NUMERAL = "x-unmasklab-numeral"
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
#: Those of earlier drafts that 2020-12 has under other names.
RENAMED = frozenset({"additionalItems", "dependencies"})


class Expected(NamedTuple):
    """What a keyword's value must be."""

    description: str
    holds: Callable[[Any], bool]


_NUMBER = Expected("a number", lambda value: type(value) in (int, float) and abs(value) < 1e309)
_STEP = Expected("a number above 0", lambda value: _NUMBER.holds(value) and value > 0)
COUNT = Expected("a whole number from 0 up", lambda value: _NUMBER.holds(value) and value >= 0 and value % 1 == 0)
_TEXT = Expected("a string", lambda value: isinstance(value, str))
_NAMES = Expected("a list of names", lambda value: isinstance(value, list) and all(map(_TEXT.holds, value)))
_NAMED_LISTS = Expected(
    "an object of lists", lambda value: isinstance(value, dict) and all(map(_NAMES.holds, value.values()))
)
ONE_SCHEMA = Expected("one schema", lambda value: isinstance(value, dict | bool))
SCHEMA_LIST = Expected("a list of schemas", lambda value: isinstance(value, list))
NAMED_SCHEMAS = Expected("an object of schemas", lambda value: isinstance(value, dict))

#: The keywords that assert, under the type that they speak of.
KEYWORDS: dict[str | None, dict[str, Expected]] = {
    "object": {
        **dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], NAMED_SCHEMAS),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties", "propertyNames"], ONE_SCHEMA),
        **dict.fromkeys(["minProperties", "maxProperties"], COUNT),
        "required": _NAMES,
        "dependentRequired": _NAMED_LISTS,
    },
    "array": {
        **dict.fromkeys(["items", "unevaluatedItems", "contains"], ONE_SCHEMA),
        **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], COUNT),
        "prefixItems": SCHEMA_LIST,
        "uniqueItems": Expected("true or false", lambda value: isinstance(value, bool)),
    },
    "string": {"pattern": _TEXT, "format": _TEXT, "minLength": COUNT, "maxLength": COUNT},
    "number": {
        **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], _NUMBER),
        "multipleOf": _STEP,
        NUMERAL: _TEXT,
    },
    None: {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], SCHEMA_LIST),
        **dict.fromkeys(["not", "if", "then", "else"], ONE_SCHEMA),
        **dict.fromkeys(REFERENCES, _TEXT),
        "type": Expected(f"one or a list of {', '.join(TYPES)}", lambda value: all(n in TYPES for n in as_list(value))),
        "const": Expected("any value", lambda value: True),
        "enum": Expected("a list", SCHEMA_LIST.holds),
    },
}
ASSERTING = {keyword: expected for group in KEYWORDS.values() for keyword, expected in group.items()}
# The draft that brought each keyword. In a schema that declares an earlier one, it annotates.
_SINCE = {
    **dict.fromkeys(["const", "contains", "propertyNames"], 6),
    **dict.fromkeys(["if", "then", "else"], 7),
    **dict.fromkeys(["dependentRequired", "dependentSchemas", "minContains", "maxContains"], 2019),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties", "$recursiveRef"], 2019),
    **dict.fromkeys(["prefixItems", "$dynamicRef"], 2020),
}


def respelt(content: dict[str, Any], draft: int | None) -> tuple[dict[str, Any], list[str]]:
    """The keywords that assert, as 2020-12 spells them, and the words that have no effect though they may seem to.

    Without a draft, the spellings of all drafts hold, and OpenAPI's. Malformed values are left for the caller to name.
    """
    version = draft or 2020
    if "$ref" in content and version <= 7:
        siblings = [keyword for keyword in content if keyword in ASSERTING and keyword != "$ref"]
        return {"$ref": content["$ref"]}, [f"{keyword} beside $ref" for keyword in siblings]
    stated = {key: value for key, value in content.items() if key in ASSERTING and _SINCE.get(key, 0) <= version}
    ignored = [key for key in content if key not in stated and key not in ANNOTATIONS and key not in RENAMED]
    if isinstance(stated.get("items"), list):
        stated |= {"prefixItems": stated["items"], "items": content.get("additionalItems", True)}
    if isinstance(content.get("dependencies"), dict):
        _split_dependencies(stated, content["dependencies"])
    _merge_exclusive_flags(stated)
    _gather_required_flags(stated)
    if draft is None and "nullable" in content:
        ignored.remove("nullable")
        if content["nullable"] is True and "type" in stated:
            stated["type"] = [*as_list(stated["type"]), "null"]
    return stated, ignored


def _split_dependencies(stated: dict[str, Any], dependencies: dict[str, Any]) -> None:
    """Up to draft 7, one keyword says what a key needs: a schema, or other keys."""
    if not all(isinstance(stated.get(keyword, {}), dict) for keyword in ("dependentSchemas", "dependentRequired")):
        return
    for name, needed in dependencies.items():
        if ONE_SCHEMA.holds(needed):
            stated["dependentSchemas"] = stated.get("dependentSchemas", {}) | {name: needed}
        else:
            stated["dependentRequired"] = stated.get("dependentRequired", {}) | {name: as_list(needed)}


def _merge_exclusive_flags(stated: dict[str, Any]) -> None:
    """Up to draft 4, a flag beside a bound makes it exclusive."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(stated.get(exclusive), bool):
            is_exclusive = stated.pop(exclusive)
            if is_exclusive and bound in stated:
                stated[exclusive] = stated.pop(bound)


def _gather_required_flags(stated: dict[str, Any]) -> None:
    """In draft 3, a property says of itself that it is required."""
    if isinstance(stated.get("required"), bool):
        del stated["required"]
    properties, required = stated.get("properties"), stated.get("required", [])
    if isinstance(properties, dict) and _NAMES.holds(required):
        flagged = [name for name, one in properties.items() if isinstance(one, dict) and one.get("required") is True]
        if flagged:
            stated["required"] = required + flagged


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
