"""A JSON schema of any draft, read once into the tree that the judge and the shapes both use. For example:

    {"type": "array", "items": {"$ref": "#"}, "title": "Nest", "maxitems": 3}

gives `root = Schema("#", {"type": ["array"], "items": item})` and `item = Schema("#/items", {"$ref": [root]})`. A
reference is an edge like any other, so the tree may lead back into itself. `title` is dropped, and the unknown
`maxitems` is kept for the notice. A keyword that can be neither enforced nor ignored is refused.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema_specifications import REGISTRY
from referencing import jsonschema as specifications
from referencing.exceptions import Unresolvable

from unmasklab.constraints.schemas.ecma import read_ecma
from unmasklab.constraints.schemas.formats import FORMATS
from unmasklab.constraints.schemas.keywords import (
    ANNOTATIONS,
    ASSERTING,
    COUNT,
    NAMED_SCHEMAS,
    ONE_SCHEMA,
    REFERENCES,
    SCHEMA_LIST,
    as_list,
    respelt,
)
from unmasklab.core.errors import InputError

DRAFTS = {
    3: specifications.DRAFT4,
    4: specifications.DRAFT4,
    6: specifications.DRAFT6,
    7: specifications.DRAFT7,
    2019: specifications.DRAFT201909,
    2020: specifications.DRAFT202012,
}
_ONLY_IN_DRAFT_3 = ("extends", "disallow", "divisibleBy")
# The keywords whose schemas speak of the same value, and not of its members.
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
            yield from value.values() if isinstance(value, dict) else as_list(value)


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
        #: None where none is declared.
        self.draft = int(found[1]) if found else None
        self._specification = DRAFTS[self.draft or (4 if "id" in stated and "$id" not in stated else 2020)]
        self._content = content
        self._faults: list[str] = []
        #: Each keyword or format that only annotates here, with its first place.
        self._ignored: dict[tuple[str, str], str] = {}
        #: By the identity of their JSON, so that all references to one lead to one node.
        self._schemas: dict[int, Schema] = {}
        #: Each schema's JSON, its node, and what resolves its references. Reading one adds its parts at the end.
        self._queue: list[tuple[Any, Schema, Any]] = []

        registry = REGISTRY.with_resource("", self._specification.create_resource(content))
        self.root = self._node(content, "#", registry.resolver())
        for waiting in self._queue:
            self._read(*waiting)
        self.schemas = list(self._schemas.values())
        try:
            TopologicalSorter({schema: list(schema.parts(*_IN_PLACE)) for schema in self.schemas}).prepare()
        except CycleError as error:
            self._faults.append(f"{error.args[1][0].where} refers to itself without a property or an item between")
        if self._faults:
            raise InputError(f"the schema cannot be enforced: {'; '.join(self._faults)}")

    def notice(self) -> str | None:
        named = [f"the {what} {word!r} at {where}{_hint(what, word)}" for (what, word), where in self._ignored.items()]
        return f"the schema has annotations, which are not enforced: {', '.join(named)}" if named else None

    def _node(self, content: Any, where: str, resolver: Any, entered: bool = False) -> Schema:
        """A new one has no keywords until its turn in the queue. `entered` says that `resolver` knows its id."""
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
            self._queue.append((content, self._schemas[id(content)], resolver))
        return self._schemas[id(content)]

    def _read(self, content: dict[str, Any], schema: Schema, resolver: Any) -> None:
        """Fill in a node's keywords."""
        keywords, where = schema.keywords, schema.where
        stated, ignored = respelt(content, self.draft)
        for word in ignored:
            if self.draft == 3 and word in _ONLY_IN_DRAFT_3:
                self._faults.append(f"{word!r} at {where} is draft 3's own; write the schema in a later draft")
            self._ignored.setdefault(("keyword", word), where)
        for keyword, value in stated.items():
            expected = ASSERTING[keyword]
            if not expected.holds(value):
                shown = f"{json.dumps(value):.60}"
                self._faults.append(f"{keyword!r} at {where} is {shown}, but must be {expected.description}")
            elif keyword == "format" and value not in FORMATS:
                self._ignored.setdefault(("format", value), where)
            else:
                keywords[keyword] = self._value(keyword, value, f"{where}/{keyword}", resolver)
        if references := [keyword for keyword in REFERENCES if keyword in keywords]:
            keywords["$ref"] = [self._follow(one, keywords.pop(one), where, resolver) for one in references]
        for pattern in [*as_list(keywords.get("pattern", [])), *keywords.get("patternProperties", ())]:
            try:
                read_ecma(pattern)
            except InputError as error:
                self._faults.append(f"at {where}, {error}")

    def _value(self, keyword: str, value: Any, where: str, resolver: Any) -> Any:
        """As the tree holds it."""
        expected = ASSERTING[keyword]
        if expected is ONE_SCHEMA:
            return self._node(value, where, resolver)
        if expected is SCHEMA_LIST:
            return [self._node(one, f"{where}/{index}", resolver) for index, one in enumerate(value)]
        if expected is NAMED_SCHEMAS:
            return {name: self._node(one, f"{where}/{name}", resolver) for name, one in value.items()}
        if expected is COUNT:
            return int(value)
        return as_list(value) if keyword == "type" else value

    def _follow(self, keyword: str, reference: str, where: str, resolver: Any) -> Schema:
        # A dynamic reference is a plain one where the document has only one anchor for it.
        anchor = {
            "$dynamicRef": f'"$dynamicAnchor": "{reference.partition("#")[2]}"',
            "$recursiveRef": '"$recursiveAnchor": true',
        }
        if keyword in anchor and json.dumps(self._content).count(anchor[keyword]) > 1:
            self._faults.append(f"{keyword!r} at {where} has several anchors to choose from; use '$ref'")
        # Many schemas give their parts ids, and still point from the root.
        _, _, from_root = self._queue[0]
        for base in (resolver, from_root):
            try:
                found = base.lookup(reference)
            except (Unresolvable, AttributeError, TypeError, ValueError):
                continue
            return self._node(found.contents, reference, found.resolver, entered=True)
        is_local = reference.startswith("#")
        cause = "points to nothing" if is_local else "leaves the document; copy what it refers to into $defs"
        self._faults.append(f"the reference {reference!r} at {where} {cause}")
        return ALWAYS


def _hint(what: str, word: str) -> str:
    known = list(FORMATS) if what == "format" else [*ASSERTING, *sorted(ANNOTATIONS)]
    if word in known:
        return " (not in its draft)"
    close = get_close_matches(word, known, 1, 0.82)
    return f" (did you mean {close[0]!r}?)" if close else ""
