"""The guard's text is valid and a valid answer stays: on random and public constraints, and where mending is hard."""

import gzip
import itertools
import json
import re
from pathlib import Path
from typing import Annotated

import numpy as np
import pydantic
import pytest
import torch
from conftest import ROOT
from guard_support import accepts, answer, blank, guard_of, ids_of, noise, sure_of, written
from guard_validity import is_valid
from hypothesis import example, given, settings
from hypothesis import strategies as st

from unmasklab.constraints.tokens.lattice import WeighedSlots

CASES = Path(__file__).parent / "cases"
RIGHT = [json.loads(line) for line in (CASES / "right_answers.jsonl").read_text(encoding="utf-8").splitlines()]

values = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 6, 2.5, -3, 1e-7, "", "a", "é\n", "abc"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "zé"]), inner, max_size=3),
    max_leaves=4,
)
types = st.sampled_from(["object", "array", "string", "number", "integer", "boolean", "null"])
keys = st.sampled_from(["a", "b", "c"])


def schemas_over(inner):
    several = st.lists(inner, min_size=1, max_size=2)
    keywords = {
        "type": types | st.lists(types, min_size=1, max_size=3, unique=True),
        "enum": st.lists(values, max_size=4),
        "const": values,
        "multipleOf": st.sampled_from([2, 3, 0.5]),
        "pattern": st.sampled_from(["a", "^[a-c]+(?![^a-c])"]),
        "uniqueItems": st.booleans(),
        "required": st.lists(keys, max_size=2, unique=True),
        "dependentRequired": st.dictionaries(keys, st.lists(keys, max_size=1), max_size=1),
        "patternProperties": st.dictionaries(st.sampled_from(["^a", "b"]), inner, max_size=2),
        **dict.fromkeys(["minimum", "exclusiveMaximum"], st.integers(-12, 12)),
        **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], st.integers(0, 3)),
        **dict.fromkeys(["minProperties", "maxProperties"], st.integers(0, 3)),
        **dict.fromkeys(["items", "contains", "additionalProperties", "propertyNames"], inner),
        **dict.fromkeys(["not", "if", "then", "else"], inner),
        **dict.fromkeys(["properties", "dependentSchemas"], st.dictionaries(keys, inner, max_size=3)),
        **dict.fromkeys(["prefixItems", "anyOf", "allOf", "oneOf"], several),
    }
    chosen = st.lists(st.sampled_from(list(keywords)), min_size=1, max_size=4, unique=True)
    return chosen.flatmap(lambda names: st.fixed_dictionaries({name: keywords[name] for name in names}))


# The spare value keeps each schema satisfiable.
schemas = st.recursive(st.booleans() | st.fixed_dictionaries({"type": types}), schemas_over, max_leaves=5).map(
    lambda schema: {"anyOf": [schema, {"const": "spare"}]}
)
spellings = st.fixed_dictionaries({"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, "\t"])})


@given(schemas)
@settings(max_examples=50)
def test_what_is_written_for_a_random_schema_is_valid(schema):
    for text in written(guard_of(json_schema=schema), seeds=1):
        assert is_valid(text, json_schema=schema), text


@given(schemas, st.lists(values, min_size=3, max_size=3), spellings)
@settings(max_examples=50)
def test_a_valid_answer_stays_and_another_is_mended(schema, candidates, spelling):
    guard = guard_of(json_schema=schema)
    for text in (json.dumps(value, **spelling) for value in candidates):
        found = answer(guard, text, spare=guard.fewest_tokens)
        assert is_valid(found, json_schema=schema)
        assert (found == text) == accepts(guard, text) == is_valid(text, json_schema=schema), text


LETTERS = 'ab1 \n"\\éÉ٣K🦜'
ATOMS = ["a", "b", "é", "🦜", ".", r"\w", r"\W", r"\d", r"\s", "[^a]", "[^🦜]", "[a-é]", "(?i:k)", r"(?a:\w)", '"', ""]
patterns = st.recursive(
    st.sampled_from([*ATOMS, r"\\", "(?!a)", r"\b"]),
    lambda inner: (
        st.builds("{}{}".format, inner, inner)
        | st.builds("(?:{}|{})".format, inner, inner)
        | st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{1,2}", "+?"]))
    ),
    max_leaves=4,
).map("{}|spare".format)


@given(patterns)
@example("(ab)+")
@settings(max_examples=25)
def test_a_regex_means_what_it_does_to_re(pattern):
    guard = guard_of(regex=pattern)
    assert all(re.fullmatch(pattern, text) for text in written(guard, spare=6, seeds=1))
    for text in ["abab", *map("".join, itertools.product(["", *LETTERS], repeat=2))]:
        assert accepts(guard, text) == bool(re.fullmatch(pattern, text)), text


@pytest.mark.parametrize("pattern", [r"^\w+$", r"^[^\W\d_]+$", r"^[\w-]+\s\d$", r"\bé", re.compile(r"^\w+\W?$")])
def test_a_pydantic_pattern_means_what_it_does_to_pydantic(pattern):
    adapter = pydantic.TypeAdapter(Annotated[str, pydantic.Field(pattern=pattern)])
    guard = guard_of(json_schema=adapter)
    for text in "José", "Jose\u0301s", "é", "a_1", "a²b", "é-ß\u2003٣", "a b", "中文!":
        assert accepts(guard, json.dumps(text)) == adapter.validator.isinstance_python(text), text


def test_a_plain_schemas_word_is_ascii():
    guard = guard_of(json_schema={"type": "string", "pattern": r"^\w+$"})
    assert (accepts(guard, '"Jose"'), accepts(guard, '"José"')) == (True, False)


@pytest.mark.parametrize("case", RIGHT, ids=lambda case: case["kind"])
def test_a_right_answer_comes_back_unchanged(case):
    guard = guard_of(json_schema=case["schema"])
    assert answer(guard, case["text"]) == answer(guard, case["text"], spare=9) == case["text"]


def test_mending_one_value_leaves_the_others_as_they_were():
    text = '{"start": 5, "city": "Z\\u00fcrich", "more": [{"a": [1e-05]}], "end": 2x}'
    schema = {"properties": {"end": {"type": "integer"}, "start": {"type": "integer"}}, "required": ["end", "start"]}
    assert re.fullmatch(re.escape(text[:-2]) + r"[\d\s]\}", answer(guard_of(json_schema=schema), text))


@pytest.mark.parametrize(
    "wrong", ['"x": 1, "x": 1', '"01": {"n": 6}', '"": {"n": 6}', '"+1": {"n": 6}', '"ids": [1, 2, 2]']
)
def test_a_fault_that_only_the_judge_sees_is_mended_where_it_stands(wrong):
    inner = {
        "uniqueItems": True,
        "properties": {"n": {"not": {"multipleOf": 3}}},
        "type": ["object", "array", "integer"],
    }
    schema, right = (
        {"properties": {"name": {}, "age": {}}, "additionalProperties": inner},
        '{"name": "Ada", "age": 36, ',
    )
    found = answer(guard_of(json_schema=schema), f"{right}{wrong}}}")
    assert found.startswith(right)
    assert is_valid(found, json_schema=schema)


def test_a_text_just_past_a_large_bound_is_cut_and_not_spoilt():
    text = json.dumps("0123456789" * 11)
    found = json.loads(answer(guard_of(json_schema={"type": "string", "maxLength": 105}), text))
    assert 100 <= len(found) <= 105
    assert sum(map(str.isdigit, found)) >= 100


def test_a_grammar_keeps_a_right_answer_at_any_depth_and_mends_a_wrong_one():
    guard = guard_of(grammar=CASES / "sql.lark")
    text = f"SELECT a, b FROM t WHERE {'(' * 12}a = 1 OR b = 22{')' * 12};"
    assert answer(guard, text) == text
    assert answer(guard, text.replace(");", "];")) == text


def test_a_small_closed_schema_is_searched_whole():
    guard, logs = guard_of(json_schema=ROOT / "examples/person.json"), noise(80)[0].log_softmax(dim=1).numpy()
    assert guard.writer.lattice(WeighedSlots(blank(80)[0].numpy(), np.ones(80, bool), logs), False, []).complete


@pytest.mark.parametrize(("name", "every", "share"), [("real_schemas", 10, 0.96), ("schema_suite", 2, 0.96)])
def test_public_schemas_pass_and_let_nothing_invalid_in(name, every, share):
    file = ROOT.parent / "shared" / "data" / f"{name}.jsonl.gz"
    if not file.exists():
        pytest.skip(f"{file.name} is not here")
    passed = []
    for case in map(json.loads, gzip.decompress(file.read_bytes()).splitlines()[::every]):
        truths = [test["valid"] for test in case["tests"]]
        try:
            guard = guard_of(json_schema=case["schema"])
        except ValueError:
            passed.append(not any(truths))
            continue
        found = [accepts(guard, json.dumps(test["data"], ensure_ascii=False)) for test in case["tests"]]
        assert not any(ours > truth for ours, truth in zip(found, truths, strict=True)), case["name"]
        passed.append(found == truths)
    assert np.mean(passed) >= share


def test_the_slots_after_an_end_stay_the_models_own():
    ids = torch.cat([ids_of("12"), ids_of("the cat")], dim=1)
    assert torch.equal(guard_of(json_schema=int).draw(sure_of(ids), blank(ids.shape[1])), ids)
