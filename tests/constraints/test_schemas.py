"""Each keyword, format and Python type, against `jsonschema`, pydantic and the calendar; and what is refused."""

import datetime
import enum
import ipaddress
import itertools
import json
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from constraint_cases import Cat, Dog
from guard_support import accepts, answer, guard_of, tokenizer, written
from guard_validity import is_valid
from hypothesis import example, given, settings
from hypothesis import strategies as st

import unmasklab as ul
from unmasklab.constraints.constraint import load_constraint
from unmasklab.constraints.schemas.formats import FORMATS

limits = st.integers(-120, 120) | st.integers(-1200, 1200).map(lambda tenths: tenths / 10)
bounds = st.dictionaries(st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]), limits)


@given(st.sampled_from(["integer", "number"]), bounds)
@example("number", {"exclusiveMinimum": 0, "maximum": 1})
@settings(max_examples=20)
def test_the_search_knows_just_the_numbers_between_bounds(kind, stated):
    schema = {"type": [kind, "null"], **stated}
    searched, fits = (
        load_constraint(json_schema=schema).starts[0].lexeme,
        jsonschema.Draft202012Validator(schema).is_valid,
    )
    near = [str(Decimal(str(bound)) + Decimal(off)) for bound in stated.values() for off in ("-0.001", "0.0", "0.001")]
    for text in [*map(str, range(-130, 131)), "9223372036854775807", *(near if kind == "number" else [])]:
        assert searched.matches(text) == fits(json.loads(text)), text
    assert not any(map(searched.matches, ["", "-", "01", "1.", ".5", "+1"]))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "number", "exclusiveMinimum": 1e15, "exclusiveMaximum": 1e15 + 1},
        {"type": "number", "minimum": 2**53 + 1, "maximum": 2**53 + 3},
        {"type": "number", "exclusiveMinimum": -1e-12, "exclusiveMaximum": 0},
        {"type": "number", "minimum": 1e30},
        {"type": "number", "multipleOf": 0.01, "minimum": 3},
        {"type": "integer", "multipleOf": 7, "not": {"multipleOf": 2}},
        {"oneOf": [{"type": "integer", "multipleOf": 2}, {"type": "integer", "multipleOf": 3}]},
        {"type": "array", "items": {"enum": [1, 2, 3, 4]}, "minItems": 4, "uniqueItems": True},
        {"type": "array", "items": {"enum": [*range(9, 13), 1, 2, "a", None]}, "minItems": 8, "uniqueItems": True},
        {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 9}, "minItems": 9, "uniqueItems": True},
        {"type": "array", "items": {"type": "integer"}, "minItems": 12, "uniqueItems": True},
        {"type": "array", "contains": {"const": 1}, "minContains": 2, "maxContains": 2},
        {
            "type": "object",
            "required": ["list"],
            "oneOf": [
                {
                    "properties": {
                        "head": {"type": "object", "required": ["kind"], "properties": {"kind": {"const": kind}}},
                        "list": {
                            "type": "array",
                            "items": {"type": "object", "required": ["name", "version", "release", "vendor", "arch"]},
                        },
                    }
                }
                for kind in ("rpm", "dpkg")
            ],
        },
        {"type": "array", "items": {"type": "object", "required": ["name", "city"]}, "contains": {"required": ["id"]}},
        {"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^x[0-9]$"}},
        {"type": "object", "required": ["a"], "dependentRequired": {"a": ["b"]}, "maxProperties": 2},
        {
            "required": ["a"],
            "if": {"properties": {"a": {"type": "string"}}},
            "then": False,
            "else": {"required": ["b"]},
        },
        {"allOf": [{"properties": {"a": {"const": 1}}}], "minProperties": 1, "unevaluatedProperties": False},
        {"type": "object", "required": ["kids"], "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}},
        {"type": "string", "minLength": 3, "maxLength": 10**9},
        {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True, "maximum": 2},
        {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"const": 1}], "additionalItems": False},
    ],
    ids=lambda schema: json.dumps(schema)[:60],
)
def test_a_hard_schema_is_written_validly(schema):
    for text in written(guard_of(json_schema=schema), spare=10):
        assert is_valid(text, json_schema=schema), text


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_asserts(name):
    schema = {"type": "string", "format": name}
    assert name in jsonschema.Draft202012Validator.FORMAT_CHECKER.checkers
    guard = guard_of(json_schema=schema)
    assert not accepts(guard, json.dumps("{(~ \\"))
    for text in written(guard, spare=10):
        assert is_valid(text, json_schema=schema), text


def test_a_date_is_one_that_the_calendar_has():
    guard = guard_of(json_schema={"format": "date"})
    for year, month, day in itertools.product([1900, 2000, 2023], range(14), [0, 1, *range(28, 33)]):
        try:
            exists = bool(datetime.date(year, month, day))
        except ValueError:
            exists = False
        assert accepts(guard, f'"{year}-{month:02}-{day:02}"') == exists


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\w+$", "m2", "m²"),
        (r"^\d$", "3", "٣"),
        (r"^\p{L}+$", "Zoë", "Z0e"),
        ("^a$", "a", "a\n"),
        ("^.$", "🦜", "\u2028"),
        (r"^\s$", "\ufeff", "\x85"),
        (r"^(?<twice>[ab])\k<twice>$", "bb", "ab"),
        (r"\bcat\b", "écat", "scat"),
        (r"^[\p{L} \'-]+$", "O'Neil", "{}"),
        (r"\A[a-z]{3}\Z", "mat", "AmatZ"),
        (r"(?i)^abc$", "aBc", "abd"),
        (r"^(?P<year>[0-9]{4})$", "1999", "199"),
        (r"^[\w-.]+$", "a-b.c", "a,b"),
    ],
)
def test_patterns_are_ecma_262(pattern, good, bad):
    guard = guard_of(json_schema={"type": "string", "pattern": pattern})
    assert (accepts(guard, json.dumps(good)), accepts(guard, json.dumps(bad))) == (True, False)


def test_openapi_may_make_a_value_nullable():
    schema = {
        "$ref": "#/components/schemas/Id",
        "components": {"schemas": {"Id": {"type": "integer", "nullable": True}}},
    }
    assert [accepts(guard_of(json_schema=schema), text) for text in ("7", "null", '"7"')] == [True, True, False]


class Colour(enum.Enum):
    RED, GREEN = "red", "green"


class Size(enum.IntEnum):
    SMALL, LARGE = 1, 2


class Tree(pydantic.BaseModel):
    children: list["Tree"]


TYPES = [
    *(int, float, bool, str, bytes, Decimal, Path, uuid.UUID, Colour, Tree, Literal[1, "a"], int | None),
    *(list[int], set[Colour], tuple[int, str], dict[int, float], dict[Colour, bool]),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, ipaddress.IPv4Address),
    *(pydantic.HttpUrl, pydantic.AnyUrl, pydantic.PositiveInt, pydantic.UUID4, pydantic.IPvAnyAddress),
    *(pydantic.NaiveDatetime, pydantic.AwareDatetime, pydantic.SecretStr, pydantic.Base64Bytes),
    *(pydantic.condecimal(max_digits=digits, decimal_places=2) for digits in (None, 2, 5)),
    *(pydantic.condecimal(max_digits=3, ge=0), dict[pydantic.PositiveInt, int], dict[Size, int]),
    pydantic.constr(pattern=r"^\w+$", max_length=8),
    Annotated[Cat | Dog, pydantic.Field(discriminator="kind")],
]


@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: str(kind)[:40])
def test_pydantic_reads_what_is_written_for_a_type(kind):
    for text in written(guard_of(json_schema=kind)):
        pydantic.TypeAdapter(kind).validate_json(text)


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        (pydantic.condecimal(max_digits=8, decimal_places=2, ge=0), ["19.99", "0.07", "19.999", "-1", "1234567"]),
        (pydantic.condecimal(max_digits=3), ["1.5", '"0.125"', "12.25", "1000"]),
        (pydantic.HttpUrl, ['"https://xn--bcher-kva.de/a"', '"HTTP://my_site.com./a"', '"ftp://a.org"']),
        (datetime.timedelta, ['"PT1.5S"', '"PT1H30S"', '"P2W"', '"P"']),
        (datetime.date, ['"0001-01-01"', '"0000-01-01"']),
        (datetime.time, ['"23:59:59Z"', '"23:59:60Z"']),
        (dict[Size, int], ['{"1": 1}', '{"3": 1}']),
    ],
)
def test_a_type_accepts_just_what_pydantic_does(kind, texts):
    for text in texts:
        try:
            expected = pydantic.TypeAdapter(kind).validate_json(text) is not None
        except pydantic.ValidationError:
            expected = False
        assert accepts(guard_of(json_schema=kind), text) == expected, text


def test_a_schema_may_come_in_any_form(tmp_path):
    schema = {"type": "array", "items": {"type": "integer"}}
    (tmp_path / "s.json").write_bytes(b"\xef\xbb\xbf" + json.dumps(schema, indent=1).replace("\n", "\r\n").encode())
    for form in (schema, json.dumps(schema), tmp_path / "s.json", list[int], pydantic.TypeAdapter(list[int])):
        guard = guard_of(json_schema=form)
        assert (answer(guard, "[1, 2]"), accepts(guard, '["1"]')) == ("[1, 2]", False)


def test_one_notice_names_every_annotation_and_a_likely_typo():
    schema = {"properties": {"a": {"format": "iban", "maxlength": 3}}, "x-order": 1, "title": "t"}
    with pytest.warns(ul.ConstraintNotice) as notices:
        ul.TokenGuard(tokenizer(), json_schema=schema)
    (notice,) = [str(one.message) for one in notices]
    assert all(part in notice for part in ("'iban' at #/properties/a", "'x-order'", "did you mean 'maxLength'"))
    assert "title" not in notice


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "str"}, "'type' .* one or a list of object"),
        ({"minLength": -1}, "'minLength' .* whole number"),
        ({"dependentRequired": 3, "dependencies": {"a": ["b"]}}, "'dependentRequired' at # is 3"),
        ({"$id": "http://[", "items": {"$id": "a"}}, "no URI"),
        ({"anyOf": [3]}, "#/anyOf/0 must be an object"),
        ({"pattern": "^[[:alpha:]]+$"}, "at #, the pattern .* not ECMA-262"),
        (
            {"items": {"$ref": "other.json"}, "not": {"$ref": "#/gone"}},
            "at #/items leaves .* at #/not points to nothing",
        ),
        ({"allOf": [{"$ref": "#"}]}, "refers to itself"),
        ({"minimum": float("nan")}, "no finite number"),
        ({"enum": []}, "nothing satisfies"),
        ({"type": "string", "const": 1}, "nothing satisfies"),
        ({"type": "array", "minItems": 2, "maxItems": 1}, "nothing satisfies .* minItems 2"),
        ({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}, "requires itself without end"),
        (
            {
                "type": "object",
                "properties": {"n": {"type": "integer", "minimum": 1.2, "maximum": 1.8}},
                "required": ["n"],
            },
            "at #/properties/n, no value has .* minimum 1.2 and maximum 1.8",
        ),
        ({"type": "string", "minLength": 10**6}, "limit of 8,192 tokens"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, message):
    with pytest.raises(ul.InputError, match=message):
        guard_of(json_schema=schema).check_fits(10)


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "not valid JSON"), ('{"type": 1, "type": 2}', "twice"), ("[" * 10**5, "not valid JSON"), ("[]", "object")],
    ids=["empty", "twice", "deep", "list"],
)
def test_a_bad_schema_file_is_refused(tmp_path, content, message):
    (tmp_path / "s.json").write_text(content)
    with pytest.raises(ul.InputError, match=message):
        guard_of(json_schema=tmp_path / "s.json")
