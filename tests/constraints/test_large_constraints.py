"""Long lists and wide unions. Work is counted in calls, which do not hang on the machine."""

import json
import random
from itertools import product

import jsonschema_rs
import pytest
from guard_support import answer, guard_of, written
from support import calls_of

import unmasklab as ul
from unmasklab.constraints import constraint as constraints
from unmasklab.constraints.constraint import load_constraint
from unmasklab.constraints.mending.places import first_place
from unmasklab.constraints.schemas.forms import Form
from unmasklab.constraints.terms.terms import LONGEST_LISTED, PIECE, literal, literals

TYPES = {int: "integer", str: "string", bool: "boolean"}


def words(count, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=12)) for _ in range(count)]


def test_literals_hold_their_texts_and_no_others():
    rng, texts = random.Random(0), ["".join(text) for size in range(4) for text in product("abé", repeat=size)]
    for size in (0, 1, 2, 5, 20, 40):
        chosen = rng.choices(texts, k=size)
        term = literals(chosen)
        assert set(filter(term.matches, texts)) == set(chosen)
        assert not chosen or term.least == min(len(text.encode()) for text in chosen)


@pytest.mark.parametrize("size", [PIECE, PIECE + 1, LONGEST_LISTED + 1])
def test_a_long_literal_is_whole(size):
    text = "".join(words(size))[:size]
    for term in (literal(text), literals([text, text[:-2], "?" * size * 2])):
        assert [term.matches(one) for one in (text, text[:-1], text + "a")] == [True, False, False]
    assert literal(text).least == size


def test_a_wide_union_is_held_to_its_judge_and_owes_what_each_form_says(monkeypatch):
    def schema(title):
        rng = random.Random(0)
        branches = [
            {
                "type": "object",
                "properties": {key: {"const": rng.choice([1, 22, "x"])} for key in rng.sample("abcde", 2)},
                "required": rng.sample("abcde", rng.randrange(2)),
                **rng.choice([{"additionalProperties": False}, {"additionalProperties": {"const": 22}}]),
                **rng.choice([{}, {}, {"maxProperties": 1}, {"patternProperties": {"^[ab]": {"const": 1}}}]),
            }
            for _ in range(30)
        ]
        return {"anyOf": branches, "title": title}

    def rests(title):
        first = first_place(load_constraint(json_schema=schema(title)).starts[0])
        places = [first.read(text[:size]) for text in texts for size in range(len(text) + 1)]
        assert [bool((end := first.read(text)) and end.accepts) for text in texts] == valid
        return [place and place.rest for place in places]

    members = list(product("abcdez", [1, 22, "x"]))
    values = [dict(pairs) for size in range(3) for pairs in product(members, repeat=size)]
    texts, valid = list(map(json.dumps, values)), list(map(jsonschema_rs.validator_for(schema("")).is_valid, values))
    assert 0 < sum(valid) < len(valid)
    by_shortcut = rests("one")
    monkeypatch.setattr(Form, "has_plain_keys", False)
    assert rests("two") == by_shortcut


def test_the_work_on_a_union_of_objects_is_linear():
    def work(size):
        branches = [{"properties": {f"k{i}": {"type": "string"}}, "required": [f"k{i}"]} for i in range(size)]
        calls, mended = calls_of(ul.mend, '{"k7": "a", "z": 1', json_schema={"type": "object", "oneOf": branches})
        assert mended.text == '{"k7": "a", "z": 1}'
        return calls

    assert work(200) < 5 * work(50)


def keyed_branches(size):
    return [
        {"type": "object", "properties": {f"k{i}": {"type": "integer"}}, "required": [f"k{i}"]} for i in range(size)
    ]


@pytest.mark.parametrize("size", [24, 25])
def test_a_value_that_fits_two_branches_is_mended_to_fit_one(size):
    schema = {"type": "array", "items": {"anyOf": [{"type": "null"}, {"oneOf": keyed_branches(size)}]}}
    given = [{"k3": 1}, {"k22": 2, "k23": 3}, {"k20": 4, "k21": 5}]
    mended = json.loads(ul.mend(json.dumps(given), json_schema=schema).text)
    assert jsonschema_rs.is_valid(schema, mended)
    assert [{key: int(value) for key, value in item.items()} for item in mended] == given


def test_a_draw_fits_only_one_branch_of_a_long_union():
    schema = {"oneOf": keyed_branches(25)}
    drawn = answer(guard_of(json_schema=schema), '{"k23": 1, "k24": 2}', spare=8)
    assert jsonschema_rs.is_valid(schema, json.loads(drawn))


@pytest.mark.parametrize(("given", "right"), [('"17"', "17"), ("17", '"17"'), ('"true"', "true")])
def test_a_value_before_its_tag_is_respelt_and_not_made_up(given, right):
    branches = [{"properties": {"tag": {"const": kind}, "value": {"type": kind}}} for kind in TYPES.values()]
    text = '{"value": %s, "tag": "%s"}'
    kind = TYPES[type(json.loads(right))]
    mended = ul.mend(text % (given, kind), json_schema={"oneOf": branches})
    assert mended.text == text % (right, kind)


def test_a_value_is_not_quoted_to_get_around_a_condition():
    schema = {"if": {"properties": {"a": {"const": 1}}}, "then": {"required": ["b"]}, "type": "object"}
    assert '"1"' not in ul.mend('{"a": 1}', json_schema=schema).text


@pytest.mark.parametrize("form", ["choices", "enum", "const"])
def test_a_long_list_is_mended_in_few_calls_for_each_text(form):
    listed = words(10_000 if form != "const" else 1_000)
    schema = {"enum": listed} if form == "enum" else {"oneOf": [{"const": word} for word in listed]}
    constraint, right = ({"choices": listed}, listed[7]) if form == "choices" else ({"json_schema": schema}, None)
    right = right or json.dumps(listed[7])
    load_constraint(**constraint)
    calls, mended = calls_of(ul.mend, right[:5] + right[6:], **constraint)
    assert mended.text == right
    assert calls < 500_000


def test_a_list_past_the_exact_limit_is_searched_by_a_beam(monkeypatch):
    monkeypatch.setattr(constraints, "MAX_EXACT_LIST", 1_000)
    monkeypatch.setattr(constraints, "LONG_LIST_WHOLE", 10)
    listed = words(300, seed=1)
    assert not load_constraint(choices=listed).finite
    guard = guard_of(choices=listed)
    assert answer(guard, listed[7][:-1] + "?", spare=40) == listed[7]
    assert set(written(guard, seeds=1)) <= set(listed)


def test_what_would_take_minutes_is_refused():
    with pytest.raises(ul.InputError, match="limit of 200,000 characters; give a long list of texts as choices"):
        ul.mend("a", regex="|".join(words(20_000)))
    chain = "start: r0\n" + "".join(f"r{i}: r{i + 1}\n" for i in range(1_000)) + 'r1000: "a"'
    with pytest.raises(ul.InputError, match="r1000 lies over 1,000 rules below the start"):
        ul.mend("a", grammar=chain)
