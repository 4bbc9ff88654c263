"""Whether a whole text fits a schema, and if not, where it goes wrong. jsonschema-rs decides."""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

import jsonschema_rs

from unmasklab.constraints.schemas.ecma import read_ecma
from unmasklab.constraints.schemas.keywords import NUMERAL
from unmasklab.constraints.schemas.schema import Document, Schema, parse_json
from unmasklab.constraints.schemas.shapes import MOST_RIVALS, Clash
from unmasklab.core.errors import InputError

# Bytes for a pattern's automaton in the judge. The default is too few for a long repeat of a Unicode property.
PATTERN_BYTES = 200_000_000
_BETWEEN = re.compile(r"[ \t\n\r,:]*")
_STRUCTURE = re.compile(r'(?P<string>"(?:[^"\\]|\\.)*+"?)(?P<colon>\s*:)?|[{}]', re.DOTALL)
# The validator's own addresses may have a name before them, and a domain such as `localhost`, which no mail reaches.
_ADDRESS = {"pattern": r'^(?:"(?:[^"\\]|\\.)+"|[^"@<> ]+)@(?:\[[^\]]+\]|[^@<> ]+\.[^@<> .]*\p{L}\p{M}*)$'}


def _without(pattern: str) -> dict[str, Any]:
    return {"not": {"type": "string", "pattern": pattern}}


#: What a format asks beyond the validator's own test.
_STRICTER = {
    # RFC 3339 has a year 0 and leap seconds, but Python's dates and times do not.
    **dict.fromkeys(["date", "time", "date-time"], _without("^0000|:60")),
    **dict.fromkeys(["email", "idn-email"], _ADDRESS),
    # IDNA 2008 has no capitals in a label that goes beyond ASCII.
    "idn-hostname": _without(r"\p{Lu}[^.]*[^\x00-\x7f]|[^\x00-\x7f][^.]*\p{Lu}"),
    # RFC 6570 only reserves these operators.
    "uri-template": _without(r"\{[=,!@|]"),
}
_read = json.JSONDecoder().raw_decode


class Judge:
    def __init__(self, document: Document) -> None:
        self._draft, self._numbers = document.draft, {document.root: 0}
        self._targets = [document.root]
        #: Each list of schemas, by the id of its written form.
        self._branches: dict[int, list[Schema]] = {}
        try:
            # Writing one target adds those that it refers to.
            definitions = {str(number): self._written(schema) for number, schema in enumerate(self._targets)}
            self._whole = {"$ref": "#/$defs/0", "$defs": definitions}
            self._validator = jsonschema_rs.Draft202012Validator(
                self._whole,
                validate_formats=True,
                keywords={name: partial(_Keyword, holds) for name, holds in _OWN_KEYWORDS.items()},  # type: ignore[misc]
                pattern_options=jsonschema_rs.FancyRegexOptions(size_limit=PATTERN_BYTES),
                offline=True,
            )
        except (ValueError, RecursionError) as error:
            raise InputError(f"the schema cannot be enforced: {str(error).splitlines()[0]:.300}") from None

    def fault(self, text: str) -> slice | None:
        """The characters of a value that does not fit, or None for a valid text."""
        try:
            self._validator.validate(parse_json(text))
        except jsonschema_rs.ValidationError as error:
            path = list(error.instance_path)
            if error.schema_path[-1:] == ["uniqueItems"] and isinstance(items := error.instance, list):
                path += [place for place, item in enumerate(items) if item in items[:place]][:1]
            return find_value(text, path)
        except ValueError:
            return _repeated_key(text) or slice(0, len(text))
        return None

    def clashes(self, text: str) -> set[Clash]:
        """For each value in this JSON that fits a few branches of a `oneOf` at once, those branches."""
        try:
            found, errors = set(), list(self._validator.iter_errors(parse_json(text)))
        except ValueError:
            return set()
        for error in errors:
            by_branch = getattr(error.kind, "context", ())
            errors += [inner for of_branch in by_branch for inner in of_branch]
            if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.OneOfMultipleValid):
                branches = self._branches.get(id(_part_at(self._whole, error.schema_path)), ())
                found.add(tuple(branch for branch, faults in zip(branches, by_branch, strict=False) if not faults))
        return {clash for clash in found if 1 < len(clash) <= MOST_RIVALS}

    def _referred(self, schema: Schema) -> dict[str, str]:
        if schema not in self._numbers:
            self._numbers[schema] = len(self._targets)
            self._targets.append(schema)
        return {"$ref": f"#/$defs/{self._numbers[schema]}"}

    def _written(self, value: Any) -> Any:
        """As JSON again, in 2020-12, with every reference local and every pattern respelt."""
        if not isinstance(value, Schema):
            return value
        written: dict[str, Any] = {}
        for keyword, stated in value.keywords.items():
            if keyword in ("$ref", "allOf"):
                write = self._referred if keyword == "$ref" else self._written
                for one in stated:
                    written.setdefault("allOf", []).append(write(one))
            elif keyword in ("type", "anyOf", "oneOf") and not stated:
                return False
            elif keyword in ("type", "required"):
                written[keyword] = list(dict.fromkeys(stated))
            elif keyword in ("anyOf", "oneOf", "prefixItems"):
                if stated:
                    written[keyword] = [self._written(one) for one in stated]
                    self._branches[id(written[keyword])] = stated
            elif keyword in ("properties", "dependentSchemas"):
                written[keyword] = {name: self._written(one) for name, one in stated.items()}
            elif keyword == "patternProperties":
                # Two patterns may be respelt alike, so each gets its own count of empty groups.
                written[keyword] = {
                    read_ecma(pattern).source + f"(?:a{{0}}){{{number}}}": self._written(one)
                    for number, (pattern, one) in enumerate(stated.items())
                }
            elif keyword == "pattern":
                written[keyword] = read_ecma(stated).source
            else:
                written["step" if keyword == "multipleOf" else keyword] = self._written(stated)
        if written.get("format") in _STRICTER:
            written.setdefault("allOf", []).append(_STRICTER[written["format"]])
        types = written.get("type", ())
        if self._draft in (3, 4) and "integer" in types and "number" not in types:
            written["noFraction"] = True
        return written


def _part_at(written: Any, path: Sequence[str | int]) -> Any:
    """None where the path loses its way, as it does at an empty key."""
    try:
        for step in path:
            written = written[step if isinstance(written, list) else str(step)]
    except (LookupError, TypeError):
        return None
    return written


def is_multiple(value: Any, step: float) -> bool:
    """In decimal, with a float as it is printed: 19.99 is a multiple of 0.01."""
    return type(value) not in (int, float) or _as_printed(value) % _as_printed(step) == 0


def _as_printed(number: float) -> Fraction:
    return Fraction(repr(number) if isinstance(number, float) else number)


def _is_no_float(value: Any, _: bool) -> bool:
    """Up to draft 4, 1.0 is no integer."""
    return not isinstance(value, float)


def _is_numeral(value: Any, pattern: str) -> bool:
    return type(value) not in (int, float) or re.fullmatch(pattern, f"{Decimal(repr(value)):f}") is not None


_OWN_KEYWORDS = {"step": is_multiple, "noFraction": _is_no_float, NUMERAL: _is_numeral}


class _Keyword:
    def __init__(self, holds: Any, _schema: Any, stated: Any, _path: Any) -> None:
        self._holds, self._stated = holds, stated

    def validate(self, instance: Any) -> None:
        if not self._holds(instance, self._stated):
            raise ValueError


def _repeated_key(text: str) -> slice | None:
    objects: list[set[str]] = [set()]
    for token in _STRUCTURE.finditer(text):
        if token[0] == "{":
            objects.append(set())
        elif token[0] == "}" and len(objects) > 1:
            objects.pop()
        elif token["colon"]:
            if token["string"] in objects[-1]:
                return slice(*token.span("string"))
            objects[-1].add(token["string"])
    return None


def find_value(text: str, path: Sequence[str | int]) -> slice:
    """The characters of the value at `path`, or of the last one on the way that could be found."""
    start = len(text) - len(text.lstrip())
    steps = list(path)
    while steps:
        members = dict(_members(text, start))
        name = next((name for name in members if _is_step(name, steps[0])), None)
        if name is None and "" not in members:
            break
        # The validator's paths leave out an empty key.
        start = members[name or ""]
        if name is not None:
            del steps[0]
    return slice(start, _read(text, start)[1])


def _members(text: str, start: int) -> Iterator[tuple[str, int]]:
    """The key or index of each member of the value at `start`, and where the member begins."""

    def skip(place: int) -> int:
        return _BETWEEN.match(text, place).end()  # type: ignore[union-attr]

    place, index = skip(start + 1), 0
    while text[start] in "{[" and text[place] not in "}]":
        name = str(index)
        if text[start] == "{":
            name, end = _read(text, place)
            place = skip(end)
        yield name, place
        place, index = skip(_read(text, place)[1]), index + 1


def _is_step(name: str, step: str | int) -> bool:
    """The validator's paths have a number for any key that looks like one."""
    return name == step or (isinstance(step, int) and re.fullmatch(rf"\+?0*{step}", name) is not None)
