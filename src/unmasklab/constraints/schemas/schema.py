"""Reading a JSON schema of any draft into the keywords of 2020-12. Each keyword asserts, annotates or is refused."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema_specifications import REGISTRY
from referencing import jsonschema as specifications
from referencing.exceptions import Unresolvable

from unmasklab.constraints.schemas.ecma import read_ecma
from unmasklab.constraints.schemas.formats import FORMATS
from unmasklab.core.errors import InputError

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
ANNOTATIONS = frozenset(
    """$anchor $comment $defs $dynamicAnchor $id $recursiveAnchor $schema $vocabulary components contentEncoding
    contentMediaType contentSchema default definitions deprecated description discriminator examples id readOnly title
    writeOnly""".split()  # noqa: SIM905
)
DRAFTS = {
    3: specifications.DRAFT4,
    4: specifications.DRAFT4,
    6: specifications.DRAFT6,
    7: specifications.DRAFT7,
    2019: specifications.DRAFT201909,
    2020: specifications.DRAFT202012,
}
#: Our own keyword, for the digits of pydantic's `Decimal`: a pattern for a number as it is printed.
NUMERAL = "x-unmasklab-numeral"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")

Kind = tuple[str, Callable[[Any], bool]]
_NUMBER: Kind = "a number", lambda value: type(value) in (int, float) and abs(value) < 1e309
_COUNT: Kind = "a whole number from 0 up", lambda value: _NUMBER[1](value) and value >= 0 and value % 1 == 0
_BOUND: Kind = "a number", lambda value: _NUMBER[1](value) or isinstance(value, bool)
_FLAG: Kind = "true or false", lambda value: isinstance(value, bool)
_TEXT: Kind = "a string", lambda value: isinstance(value, str)
_NAMES: Kind = "a list of names", lambda value: isinstance(value, list) and all(map(_TEXT[1], value))
_ONE: Kind = "one schema", lambda value: isinstance(value, dict | bool)
_SEVERAL: Kind = "a list of schemas", lambda value: isinstance(value, list)
_NAMED: Kind = "an object of schemas", lambda value: isinstance(value, dict)
#: The keywords that assert, under the type that they speak of, each with the kind of its value.
KEYWORDS: dict[str | None, dict[str, Kind]] = {
    "object": {
        **dict.fromkeys(["properties", "patternProperties", "dependentSchemas"], _NAMED),
        **dict.fromkeys(["additionalProperties", "unevaluatedProperties", "propertyNames"], _ONE),
        **dict.fromkeys(["minProperties", "maxProperties"], _COUNT),
        "required": _NAMES,
        "dependentRequired": (
            "an object of lists",
            lambda value: _NAMED[1](value) and all(map(_NAMES[1], value.values())),
        ),
    },
    "array": {
        **dict.fromkeys(["items", "unevaluatedItems", "contains"], _ONE),
        **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], _COUNT),
        "prefixItems": _SEVERAL,
        "uniqueItems": _FLAG,
    },
    "string": {"pattern": _TEXT, "format": _TEXT, "minLength": _COUNT, "maxLength": _COUNT},
    "number": {
        **dict.fromkeys(["minimum", "maximum"], _NUMBER),
        **dict.fromkeys(["exclusiveMinimum", "exclusiveMaximum"], _BOUND),
        "multipleOf": ("a number above 0", lambda value: _NUMBER[1](value) and value > 0),
        NUMERAL: _TEXT,
    },
    None: {
        **dict.fromkeys(["allOf", "anyOf", "oneOf"], _SEVERAL),
        **dict.fromkeys(["not", "if", "then", "else"], _ONE),
        **dict.fromkeys(_REFERENCES, _TEXT),
        "type": (f"one or a list of {', '.join(TYPES)}", lambda value: all(name in TYPES for name in _listed(value))),
        "const": ("any value", lambda value: True),
        "enum": ("a list", _SEVERAL[1]),
    },
}
_KINDS = {keyword: kind for group in KEYWORDS.values() for keyword, kind in group.items()}
# The draft that brought each keyword. In a schema that declares an earlier one, it annotates.
_SINCE = {
    **dict.fromkeys(["const", "contains", "propertyNames"], 6),
    **dict.fromkeys(["if", "then", "else"], 7),
    **dict.fromkeys(["dependentRequired", "dependentSchemas", "minContains", "maxContains"], 2019),
    **dict.fromkeys(["unevaluatedItems", "unevaluatedProperties", "$recursiveRef"], 2019),
    **dict.fromkeys(["prefixItems", "$dynamicRef"], 2020),
}
_IN_PLACE = ("$ref", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas")


@dataclass(eq=False)
class Schema:
    #: Its place in the document, for messages.
    where: str
    #: Those that assert, checked, with schemas in place of their JSON. `type` and `$ref` are lists.
    keywords: dict[str, Any] = field(default_factory=dict)

    def parts(self, *keywords: str) -> Iterator["Schema"]:
        for keyword in keywords:
            value = self.keywords.get(keyword, [])
            yield from value.values() if isinstance(value, dict) else _listed(value)


ALWAYS = Schema("#")


def parse_json(text: str) -> Any:
    """Strictly: a ValueError for a key that is given twice, and for a number that is not finite."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} is given twice")
            found[key] = value
        return found

    def finite(number: str) -> float:
        if not math.isfinite(float(number)):
            raise ValueError(f"{number:.80} is no finite number")
        return float(number)

    try:
        return json.loads(text, object_pairs_hook=unique, parse_constant=finite, parse_float=finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class Document:
    """The schemas that the root reaches. All that cannot be enforced is refused at once, each with its place."""

    def __init__(self, content: Any) -> None:
        stated = content if isinstance(content, dict) else {}
        found = re.search(r"json-schema\.org/draft[-/]0?(3|4|6|7|2019|2020)\b", str(stated.get("$schema")))
        #: None where none is declared: then the spellings of all drafts hold, and OpenAPI's.
        self.draft = int(found[1]) if found else None
        self._specification = DRAFTS[self.draft or (4 if "id" in stated and "$id" not in stated else 2020)]
        self._content = content
        self._schemas: dict[int, Schema] = {}
        self._faults: list[str] = []
        #: Each word that only annotates here, with its first place.
        self._ignored: dict[tuple[str, str], str] = {}
        self._resolver = REGISTRY.with_resource("", self._specification.create_resource(content)).resolver()
        self._unread: list[tuple[Any, Schema, Any]] = []
        self.root = self._schema(content, "#", self._resolver)
        self._resolver = self._unread[0][2] if self._unread else self._resolver
        for unread in self._unread:
            self._read(*unread)
        self.schemas = [schema for _, schema, _ in self._unread]
        try:
            TopologicalSorter({schema: list(schema.parts(*_IN_PLACE)) for schema in self.schemas}).prepare()
        except CycleError as error:
            self._faults.append(f"{error.args[1][0].where} refers to itself without a property or an item between")
        if self._faults:
            raise InputError(f"the schema cannot be enforced: {'; '.join(self._faults)}")

    def notice(self) -> str | None:
        named = []
        for (kind, word), where in self._ignored.items():
            known = list(FORMATS) if kind == "format" else [*_KINDS, *sorted(ANNOTATIONS)]
            close = get_close_matches(word, known, 1, 0.82)
            remark = "not in its draft" if word in known else f"did you mean {close[0]!r}?" if close else ""
            named.append(f"the {kind} {word!r} at {where}" + f" ({remark})" * bool(remark))
        return f"the schema has annotations, which are not enforced: {', '.join(named)}" if named else None

    def _schema(self, content: Any, where: str, resolver: Any, entered: bool = False) -> Schema:
        if not isinstance(content, dict):
            if not isinstance(content, bool):
                self._faults.append(f"{where} must be an object, true or false")
            return ALWAYS if content else Schema(where, {"type": []})
        if id(content) not in self._schemas:
            if not entered and isinstance(content.get("id" if self._specification is DRAFTS[4] else "$id"), str):
                try:
                    resolver = resolver.in_subresource(self._specification.create_resource(content))
                except ValueError as error:
                    self._faults.append(f"the id at {where}, or one around it, is no URI: {error}")
            self._schemas[id(content)] = Schema(where)
            self._unread.append((content, self._schemas[id(content)], resolver))
        return self._schemas[id(content)]

    def _read(self, content: dict[str, Any], schema: Schema, resolver: Any) -> None:
        keywords = schema.keywords
        for keyword, value in self._respelt(content, schema.where).items():
            kind, where = _KINDS[keyword], f"{schema.where}/{keyword}"
            if not kind[1](value):
                self._faults.append(f"{keyword!r} at {schema.where} is {json.dumps(value):.60}, but must be {kind[0]}")
            elif kind is _ONE:
                keywords[keyword] = self._schema(value, where, resolver)
            elif kind is _SEVERAL:
                keywords[keyword] = [self._schema(one, f"{where}/{n}", resolver) for n, one in enumerate(value)]
            elif kind is _NAMED:
                keywords[keyword] = {
                    name: self._schema(one, f"{where}/{name}", resolver) for name, one in value.items()
                }
            elif keyword == "format" and value not in FORMATS:
                self._ignored.setdefault(("format", value), schema.where)
            else:
                keywords[keyword] = int(value) if kind is _COUNT else _listed(value) if keyword == "type" else value
        if references := [keyword for keyword in _REFERENCES if keyword in keywords]:
            keywords["$ref"] = [self._follow(one, keywords.pop(one), schema.where, resolver) for one in references]
        for pattern in [*_listed(keywords.get("pattern", [])), *keywords.get("patternProperties", ())]:
            try:
                read_ecma(pattern)
            except InputError as error:
                self._faults.append(f"at {schema.where}, {error}")

    def _respelt(self, content: dict[str, Any], where: str) -> dict[str, Any]:
        """The keywords that assert, as 2020-12 spells them."""
        draft = self.draft or 2020
        if "$ref" in content and draft <= 7:
            for keyword in content.keys() & _KINDS.keys() - {"$ref"}:
                self._ignored.setdefault(("keyword", f"{keyword} beside $ref"), where)
            return {"$ref": content["$ref"]}
        stated = {key: value for key, value in content.items() if key in _KINDS and _SINCE.get(key, 0) <= draft}
        older = {"additionalItems", "dependencies"}
        if isinstance(stated.get("items"), list):
            stated |= {"prefixItems": stated["items"], "items": content.get("additionalItems", True)}
        is_sound = all(_NAMED[1](stated.get(keyword, {})) for keyword in ("dependentSchemas", "dependentRequired"))
        if isinstance(content.get("dependencies"), dict) and is_sound:
            for name, needed in content["dependencies"].items():
                keyword = "dependentSchemas" if _ONE[1](needed) else "dependentRequired"
                stated[keyword] = {**stated.get(keyword, {}), name: needed if _ONE[1](needed) else _listed(needed)}
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if isinstance(stated.get(exclusive), bool) and stated.pop(exclusive) and bound in stated:
                stated[exclusive] = stated.pop(bound)
        # In draft 3, a property says of itself that it is required.
        if isinstance(stated.get("required"), bool):
            del stated["required"]
        if _NAMED[1](stated.get("properties")) and _NAMES[1](stated.get("required", [])):
            own = [name for name, one in stated["properties"].items() if _NAMED[1](one) and one.get("required") is True]
            stated |= {"required": stated.get("required", []) + own} if own else {}
        if self.draft is None:
            older.add("nullable")
            if content.get("nullable") is True and "type" in stated:
                stated["type"] = [*_listed(stated["type"]), "null"]
        for keyword in content:
            if draft == 3 and keyword in ("extends", "disallow", "divisibleBy"):
                self._faults.append(f"{keyword!r} at {where} is draft 3's own; write the schema in a later draft")
            elif keyword not in ANNOTATIONS | older and (keyword not in _KINDS or _SINCE.get(keyword, 0) > draft):
                self._ignored.setdefault(("keyword", keyword), where)
        return stated

    def _follow(self, keyword: str, reference: str, where: str, resolver: Any) -> Schema:
        anchor = {
            "$dynamicRef": f'"$dynamicAnchor": "{reference.partition("#")[2]}"',
            "$recursiveRef": '"$recursiveAnchor": true',
        }
        if keyword in anchor and json.dumps(self._content).count(anchor[keyword]) > 1:
            self._faults.append(f"{keyword!r} at {where} has several anchors to choose from; use '$ref'")
        # Many schemas give their parts ids, and still point from the root.
        for base in (resolver, self._resolver):
            try:
                found = base.lookup(reference)
            except (Unresolvable, AttributeError, TypeError, ValueError):
                continue
            return self._schema(found.contents, reference, found.resolver, entered=True)
        cause = (
            "points to nothing"
            if reference.startswith("#")
            else "leaves the document; copy what it refers to into $defs"
        )
        self._faults.append(f"the reference {reference!r} at {where} {cause}")
        return ALWAYS


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
