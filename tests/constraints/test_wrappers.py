"""Schemas as model providers wrap them, objects that are no schemas, and what decimals and formats must mean."""

import json
import re
from decimal import Decimal

import pytest
from guard_support import accepts, guard_of, written
from guard_validity import is_valid

import unmasklab as ul
from unmasklab.constraints.constraint import load_constraint

CITY = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}},
    "required": ["city"],
    "$defs": {"city": {"enum": ["Oslo"]}},
}
NAMED = {"name": "weather", "strict": True, "schema": CITY}
FUNCTION = {"name": "weather", "description": "Today's weather.", "parameters": CITY}


def fits(schema, value):
    return load_constraint(json_schema=schema).accepts(json.dumps(value))


@pytest.mark.parametrize(
    "wrapper",
    [
        NAMED,
        {"type": "json_schema", "json_schema": NAMED},
        {"response_format": {"type": "json_schema", "json_schema": NAMED}},
        {"text": {"format": {"type": "json_schema", **NAMED}}},
        {"type": "json_object", "schema": CITY},
        FUNCTION,
        {"type": "function", "function": FUNCTION},
        {"type": "function", **FUNCTION},
        {"name": "weather", "input_schema": CITY, "cache_control": {"type": "ephemeral"}},
        {"name": "weather", "inputSchema": CITY},
    ],
)
def test_a_wrapped_schema_is_enforced(wrapper, tmp_path):
    (tmp_path / "tool.json").write_text(json.dumps(wrapper))
    for given in (wrapper, json.dumps(wrapper), tmp_path / "tool.json"):
        assert [fits(given, value) for value in ({"city": "Oslo"}, {"city": 1}, "oops")] == [True, False, False]


@pytest.mark.parametrize("wrapper", [{"type": "json_object"}, {"name": "now", "parameters": {}}])
def test_some_wrappers_ask_for_any_object(wrapper):
    assert (fits(wrapper, {}), fits(wrapper, "oops")) == (True, False)


@pytest.mark.parametrize(
    "unclear",
    [
        {"name": "string", "age": "integer"},
        {"title": {"type": "string"}},
        {"text": {"type": "string"}},
        {"name": {"type": "string"}, "schema": {"type": "string"}},
        {"type": "object", "age": {"type": "integer"}},
        {"Weather": CITY},
        {"$defs": {"weather": CITY}},
        {"tools": [{"type": "function", "function": FUNCTION}]},
        {"type": "function", "function": {"name": "now"}},
        {"type": "json_schema", "json_schema": {"name": "weather"}},
        {**FUNCTION, "required": ["city"]},
        {**NAMED, "guided_regex": "a+"},
        {"name": "weather", "inputSchema": CITY, "outputSchema": CITY},
    ],
)
def test_what_would_leave_the_model_free_is_refused(unclear):
    with pytest.raises(ul.InputError, match=r'give the schema itself|belong under "properties"'):
        load_constraint(json_schema=unclear)


@pytest.mark.parametrize("schema", [{}, True, {"title": "Anything", "description": "At all."}])
def test_any_json_can_still_be_asked_for(schema):
    assert fits(schema, "oops")


@pytest.mark.parametrize("step", ["0.01", "0.05", "0.1", "2.5", "3"])
def test_a_multiple_is_judged_in_decimal(step):
    constraint = load_constraint(json_schema={"type": "number", "multipleOf": json.loads(step)})
    for number in (Decimal(thousandths) / 1000 for thousandths in range(-100, 20_000, 5)):
        assert constraint.accepts(str(number)) == (number % Decimal(step) == 0), number


def test_the_independent_judge_takes_multiples_in_decimal_too():
    prices = {"$schema": "http://json-schema.org/draft-07/schema#", "multipleOf": 0.01, "items": {"$ref": "#"}}
    texts = ["19.99", "[0.07]", "1e300", '"a"', "19.995", "[0.075]"]
    assert [text for text in texts if is_valid(text, json_schema=prices)] == texts[:4]


def test_a_price_stays_as_it_is():
    guard = guard_of(json_schema={"type": "number", "multipleOf": 0.01})
    assert accepts(guard, "19.99")
    assert all(Decimal(text) * 100 % 1 == 0 for text in written(guard, spare=4))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("email", ["a.b+c@d.org", '"a b"@c.de', "a@[127.0.0.1]"], ["a@localhost", "@localhost", "A <a@b.co>", "a@1.2"]),
        ("idn-email", ["é@bücher.de", "a@例え.テスト"], ["é@localhost", "A <é@b.co>", '""@b.co']),
        ("idn-hostname", ["bücher.de", "Example.org"], ["Bücher.de"]),
        ("uri-template", ["/a{?b,c}"], ["/a{@b}"]),
    ],
)
def test_a_format_lets_through_only_what_it_names(name, right, wrong):
    assert [text for text in right + wrong if fits({"format": name}, text)] == right


@pytest.mark.parametrize("pattern", ["(?i)^[^a-z]+$", r"(?i)^\W+$", "^(?i:[^b])[^b]$", "^(?s:.).$", "(?i)^[^я]+$"])
def test_a_patterns_flags_reach_its_classes(pattern):
    for text in ("ab", "AB", "Ba", "aB", "12", "--", "\na", "a\n", "ks", "Яя"):
        assert fits({"pattern": pattern}, text) == bool(
            re.search(pattern.replace("$", r"\Z"), text, re.ASCII * ("W" in pattern))
        ), text
