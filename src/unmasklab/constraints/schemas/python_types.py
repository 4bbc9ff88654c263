"""The schema of any type that pydantic knows, with what pydantic asks beyond its usual schema."""

import re
from json import dumps
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from unmasklab.constraints.schemas.ecma import PYTHON_WORD, RUST_WORD, with_unicode_classes
from unmasklab.constraints.schemas.formats import DATE, IPV4, IPV6, LOCAL_TIME
from unmasklab.constraints.schemas.keywords import NUMERAL

_LABEL = "[A-Za-z0-9_]+(?:-+[A-Za-z0-9_]+)*"
_SERVER = rf"(?:(?:{_LABEL}\.)*(?=[A-Za-z]){_LABEL}\.?|{IPV4}|\[{IPV6}\])"
_PORT = "(?:[0-5]?[0-9]{1,4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5])"
_AUTHORITY = f"(?:[A-Za-z0-9._~%:-]+@)?{_SERVER}(?::{_PORT})?(?:[/?#]|$)"
_NUMERAL = r"-?(?:0|[1-9][0-9]*)"
_KEYS = {"int": _NUMERAL, "float": rf"{_NUMERAL}(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?", "bool": "(?:true|false)"}
_SOME = "[0-9]{1,6}"
_DURATION = (
    f"P(?:{_SOME}W|(?=.)(?:{_SOME}Y)?(?:{_SOME}M)?(?:{_SOME}D)?"
    rf"(?:T(?=.)(?:{_SOME}H)?(?:{_SOME}M)?(?:{_SOME}(?:\.{_SOME})?S)?)?)"
)
# `EmailStr` takes no quotes, no numeric domain, and none of the names that are kept for special use.
_RESERVED = {"not": {"pattern": r'^"|\]$|\.(?i:arpa|invalid|local|localhost|onion|test)$'}}
# Pydantic's own formats, which a schema would take for annotations.
_FORMATS = {
    "ipvanyaddress": f"(?:{IPV4}|{IPV6})",
    "ipv4interface": f"{IPV4}(?:/(?:[12]?[0-9]|3[0-2]))?",
    "base64": "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)?",
    **{
        f"uuid{n}": f"[0-9a-fA-F]{{8}}-[0-9a-fA-F]{{4}}-{n}[0-9a-fA-F]{{3}}-[89abAB][0-9a-fA-F]{{3}}-[0-9a-fA-F]{{12}}"
        for n in range(1, 9)
    },
}


def schema_of(kind: Any) -> dict[str, Any]:
    return (kind if isinstance(kind, TypeAdapter) else TypeAdapter(kind)).json_schema(schema_generator=_Strict)


def _text(pattern: str) -> JsonSchemaValue:
    return {"type": "string", "pattern": f"^{pattern}$"}


class _Strict(GenerateJsonSchema):
    def generate_inner(self, schema: Any) -> JsonSchemaValue:
        found = super().generate_inner(schema)
        if found.get("format") == "email" and found.get("type") == "string":
            return _RESERVED | found
        if found.get("format") in _FORMATS:
            pattern = _FORMATS[found.pop("format")]
            return found | _text(pattern)
        return found

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        """Pydantic's engines take "é" for a word's character, where a schema's pattern would not."""
        found, pattern = super().str_schema(schema), schema.get("pattern")
        is_compiled = isinstance(pattern, re.Pattern)
        if pattern is None or (is_compiled and pattern.flags & re.ASCII):
            return found
        by_python = is_compiled or schema.get("regex_engine", self._config.regex_engine) == "python-re"
        return found | {"pattern": with_unicode_classes(found["pattern"], PYTHON_WORD if by_python else RUST_WORD)}

    def url_schema(self, schema: Any) -> JsonSchemaValue:
        schemes = "|".join(map(re.escape, schema.get("allowed_schemes", ())))
        start = (
            f"(?i:{schemes})://{_AUTHORITY}" if schemes else f"[A-Za-z][A-Za-z0-9+.-]*:(?://{_AUTHORITY}|///|[^/?#])"
        )
        return super().url_schema(schema) | {"pattern": f"^{start}"}

    def datetime_schema(self, schema: Any) -> JsonSchemaValue:
        """The format asks for a time zone, which a naive one must not have."""
        is_naive = schema.get("tz_constraint") == "naive"
        return _text(f"{DATE}T{LOCAL_TIME}") if is_naive else super().datetime_schema(schema)

    def timedelta_schema(self, schema: Any) -> JsonSchemaValue:
        found = super().timedelta_schema(schema)
        return _text(_DURATION) if found.get("format") == "duration" else found

    def decimal_schema(self, schema: Any) -> JsonSchemaValue:
        """A string can't be held to bounds, so it is allowed only without them."""
        number = super().decimal_schema(schema)["anyOf"][0]
        pattern = _digits(schema.get("max_digits"), schema.get("decimal_places"))
        counted = number | {NUMERAL: pattern} if pattern else number
        return counted if len(number) > 1 else {"anyOf": [counted, _text(pattern or _KEYS["float"])]}

    def dict_schema(self, schema: Any) -> JsonSchemaValue:
        found, keys = super().dict_schema(schema), schema.get("keys_schema", {})
        if "patternProperties" in found:
            found["additionalProperties"] = False
        names = self.generate_inner(keys) if keys else {}
        if "$ref" in names:
            names = self.get_schema_from_definitions(names["$ref"]) or {}
        if "enum" in names:
            spelt = [key if isinstance(key, str) else dumps(key) for key in names["enum"]]
            return found | {"propertyNames": {"enum": spelt}}
        pattern = _KEYS.get(keys.get("type"))
        if keys.get("type") == "int" and (least := max(keys.get("ge", -1), keys.get("gt", -2) + 1)) >= 0:
            pattern = "[1-9][0-9]*" if least else "(?:0|[1-9][0-9]*)"
        return found | {"propertyNames": _text(pattern)} if pattern else found


def _digits(most: int | None, places: int | None) -> str | None:
    """The numerals with at most so many digits in all, and after the point."""

    def fraction(room: int) -> str:
        return rf"(?:\.[0-9]{{1,{room}}})?" if room else ""

    if most is None:
        return None if places is None else _NUMERAL + fraction(places)
    sizes = range(1, most - (places or 0) + 1)
    forms = [f"[1-9][0-9]{{{size - 1}}}{fraction(most - size if places is None else places)}" for size in sizes]
    # A lone 0 counts as a digit, but not one before the point.
    room = most if places is None else places
    if sizes:
        forms.append("0")
    if room:
        forms.append(rf"0\.[0-9]{{1,{room}}}")
    return f"-?(?:{'|'.join(forms)})"
