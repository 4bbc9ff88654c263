"""`mend` on each kind of damage, with the value that a reader of the text would take from it."""

import gzip
import io
import json
import random
import re
import subprocess
import sys
from typing import Annotated

import jsonschema
import pydantic
import pytest
from conftest import ROOT

import unmasklab as ul
from unmasklab.constraints.constraint import load_constraint
from unmasklab.constraints.mending.mender import mend_text
from unmasklab.core.limits import MAX_EARLEY_CHARACTERS, MAX_MEND_CHARACTERS

STRING, INTEGER, NUMBER, BOOLEAN = ({"type": name} for name in ("string", "integer", "number", "boolean"))
NEAR_LABELS = [("XXL", "XL"), ("A-", "A"), ("mm", "m"), ("C++", "C"), ("!=", "="), ("Basic+", "Basic")]
SQL = """
start: "SELECT " cols " FROM " NAME (" WHERE " cond)? ";"
cols: "*" | NAME (", " NAME)*
cond: term ((" AND " | " OR ") term)*
term: NAME " = " INT | "(" cond ")"
NAME: /[a-z_]+/
INT: /[0-9]+/
"""


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def list_of(items, **more):
    return {"type": "array", "items": items, **more}


CITIES = list_of(record(id=INTEGER, city=STRING))
OPEN_CITY = CITIES["items"] | {"additionalProperties": True}
TWO = [{"id": 1, "city": "Oslo"}, {"id": 2, "city": "Lima"}]
TEXT = json.dumps(TWO)
UNIT = record(unit={"enum": ["celsius", "fahrenheit", "safe"]})


def mended(text, **constraint):
    """Its repairs, applied to the text, must give the result."""
    result = ul.mend(text, **constraint)
    for repair in reversed(result.repairs):
        assert text[repair.start :].startswith(repair.before)
        text = text[: repair.start] + repair.after + text[repair.start + len(repair.before) :]
    assert text == result.text
    return result


def touches_content(result):
    return any(repair.content for repair in result.repairs)


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        (f" {TEXT}\n", {"json_schema": CITIES}),
        ('{"price": 19.99}', {"json_schema": record(price={"type": "number", "multipleOf": 0.01})}),
        ("<tool_call>12</tool_call>", {"regex": "<tool_call>[0-9]+</tool_call>"}),
        ("SELECT * FROM a;", {"grammar": SQL}),
        ("red", {"choices": ["red", "blue"]}),
    ],
)
def test_a_valid_text_comes_back_as_it_is(text, constraint):
    assert ul.mend(text, **constraint, max_cost=0) == ul.Mended(text, 0, ())


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{TEXT}\n```",
        f"Here are the records: {TEXT}",
        f"As in [1], and not []: {TEXT} (see [2])",
        f"<think>Perhaps {json.dumps(TWO * 2)}?</think>\n{TEXT}",
        f"```json\n{TEXT[:-2]}\n```\nSee {{this}} and [that].",
        repr(TWO),
        TEXT[:-2],
        TEXT[1:-1],
        TEXT.replace("}", ",}"),
        TEXT.replace(",", ""),
        TEXT.replace('"', ""),
        TEXT.replace('"', '\\"'),
        TEXT.replace("}, {", ", "),
        TEXT.replace("}, {", "}], {"),
        TEXT.replace("1,", '"1", // one\n').replace("2", "2.0 /* two */"),
        TEXT.replace('"city"', "“City”"),
        TEXT.replace('"city": ', '"city":": '),
        TEXT.replace('"city"', '"citycity"'),
        TEXT.replace('"city": "', '"city'),
        TEXT.replace('1, "', "1"),
        TEXT.replace('Oslo"', "Oslo"),
    ],
)
def test_damage_to_the_form_loses_nothing(text):
    result = mended(text, json_schema=CITIES)
    assert json.loads(result.text) == TWO
    assert result.cost > 0
    assert not touches_content(result)


@pytest.mark.parametrize(
    ("body", "meant"),
    [
        ("a = 1\nb = 2", None),
        ('she said "stop" twice', None),
        ('a 5" disk', None),
        ('print("a", x.split(","))\n' * 30, None),
        ('{"a": "b", "c": 1}', None),
        (r"C:\Users\me", None),
        (r"C:\Users\new\table", None),
        (r"\frac{a}{b} \cdot c", None),
        ("\\u00e9\n\\ud83d\\ude00", "é\n😀"),
        (r"one\ntwo \d it\'s", "one\ntwo \\d it's"),
    ],
)
def test_raw_characters_stay_in_their_string(body, meant):
    result = mended(f'{{"note": "{body}", "n": 1}}', json_schema=record(note=STRING, n=INTEGER))
    assert json.loads(result.text) == {"note": meant or body, "n": 1}


@pytest.mark.parametrize(
    ("text", "schema", "value", "content"),
    [
        ("[1 2]", list_of(INTEGER), [1, 2], False),
        ("[1 2]", {}, [1, 2], False),
        ("[[1,2],[3,4]", {}, [[1, 2], [3, 4]], False),
        ("[[1,2", {}, [[1, 2]], False),
        ("{'a': True, 'b': None, c: (1, 2)}", {}, {"a": True, "b": None, "c": [1, 2]}, False),
        ('["a "b"]', list_of(STRING), ["a", "b"], False),
        ('{"a" 1, "b": 2}', {}, {"a": 1, "b": 2}, False),
        ('{"a": "", "b: ""}', {}, {"a": "", "b": ""}, False),
        ('"Hello, World!', STRING, "Hello, World!", True),
        ('word"', STRING, "word", False),
        ("The answer is 42.", INTEGER, 42, False),
        ("hello, world", STRING, "hello, world", False),
        ('{"citty": "Oslo"}', record(city=STRING) | {"additionalProperties": True}, {"city": "Oslo"}, False),
        ('{"on": "2024/01/05"}', record(on=STRING | {"format": "date"}), {"on": "2024-01-05"}, False),
        ('{"unit": CELSIUS}', UNIT, {"unit": "celsius"}, False),
        ('{"unit": "celcius"}', UNIT, {"unit": "celsius"}, False),
        ('{"unit": "unsafe"}', UNIT, {"unit": "safe"}, True),
        ('{"a": "x", "b": "y"}', record(a=STRING), {"a": "x"}, True),
        ('{"a": ["x"], "b": "y"}', record(a=list_of(STRING)), {"a": ["x"]}, True),
        ('{a: "x", b: 1}', {"properties": {"a": INTEGER}}, {"b": 1}, True),
        ('{"a": null}', record(a=STRING), {"a": ""}, True),
        ('{"a": "cut sho', record(a=STRING), {"a": "cut sho"}, True),
        ('{"a": 1, "a": 2}', {}, {"a": 1}, True),
        ("[1, 2, 1]", list_of(INTEGER, uniqueItems=True), [1, 2], True),
        ("[1, 2, 3]", list_of(INTEGER, maxItems=2), [1, 2], True),
        ("[1, 2.9, ...]", list_of(INTEGER), [1, 3], True),
        (json.dumps("ab" * 90), STRING | {"maxLength": 150}, "ab" * 75, True),
        (f'{{"records": {TEXT}}}', CITIES, TWO, True),
        # Signs and symbols.
        ("[-.5, -.25]", list_of(NUMBER), [-0.5, -0.25], False),
        ('{"n": - 5}', record(n=INTEGER), {"n": -5}, False),
        ("\u22125", INTEGER, -5, False),
        ("-5", INTEGER | {"minimum": 0}, 5, True),
        ('{"n": 1,000}', record(n=INTEGER), {"n": 1000}, True),
        ('{"n": <5}', record(n=INTEGER), {"n": 5}, True),
        ("!true", BOOLEAN, True, True),
        ("<answer>5</answer>", INTEGER, 5, False),
        ('{"on": "2024-1-5"}', record(on=STRING | {"format": "date"}), {"on": "2024-01-05"}, False),
        *((f'"{word}"', {"enum": [label, "other"]}, label, True) for word, label in NEAR_LABELS),
        # Constants.
        *((word, BOOLEAN, False, False) for word in ("ffalse", "falsefalse", "0", '"no"')),
        ('{"b": fals}', record(b=BOOLEAN), {"b": False}, True),
        ('{"b": fal', record(b=BOOLEAN), {"b": False}, True),
        # Equal items.
        ("[0 0 0 1 1 0 1 0]", list_of(INTEGER), [0, 0, 0, 1, 1, 0, 1, 0], False),
        ("[[0,0] [0,0] [1,1]]", list_of(list_of(INTEGER)), [[0, 0], [0, 0], [1, 1]], False),
        ('{"a":1}\n{"a":1}\n{"a":2}', list_of(record(a=INTEGER)), [{"a": 1}, {"a": 1}, {"a": 2}], False),
        ('[{"a": 1}, {"a": 2, {"a": 2}]', list_of(record(a=INTEGER)), [{"a": 1}, {"a": 2}, {"a": 2}], False),
        ("[1,2,3 3 4]", list_of(INTEGER), [1, 2, 3, 4], True),
        ('{"n": 5 5}', record(n=INTEGER), {"n": 5}, False),
        # Values side by side.
        ("5\n7\n9", list_of(INTEGER), [5, 7, 9], False),
        ("true, false]", list_of(BOOLEAN), [True, False], False),
        ('["a", #fff, "b"]', list_of(STRING), ["a", "#fff", "b"], False),
        ('{"id":1,"city":"Oslo"} {"id":2,"city":"Lima"}', OPEN_CITY, TWO[0], True),
        ('{"id":1} {"id":2,"city":"Lima"}', OPEN_CITY, TWO[1], True),
        # Cut short where more had to come.
        (TEXT[:-1] + ", {", CITIES, TWO, True),
        ("[1, 2,", list_of(INTEGER), [1, 2], True),
        ('["a", "", b"]', list_of(STRING), ["a", "", "b"], False),
        ('[""a b, "c"]', list_of(STRING), ["a b", "c"], False),
        ("1. [2, 3]", list_of(INTEGER), [2, 3], False),
        ('[{"a": "{x}"}, "a": "{y}"}]', list_of(record(a=STRING)), [{"a": "{x}"}, {"a": "{y}"}], False),
    ],
)
def test_json_and_whether_content_was_touched(text, schema, value, content):
    result = mended(text, json_schema=schema)
    assert (json.loads(result.text), touches_content(result)) == (value, content)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('"data": {"y" 274}}', {"data": {"y": 274}}),
        ('"user": "Ada"{ "price": 1}', {"user": "Ada", "price": 1}),
        ("7[ 235]", [7, [235]]),
        ("true, false[ true]", [True, False, [True]]),
        ("[[false]], [true[]", [[False], [True]]),
        ('["low, 36.29, "a"]', ["low", 36.29, "a"]),
        ('["a", {ok}", "b"]', ["a", "{ok}", "b"]),
        ('["", {ok}"]', ["", "{ok}"]),
        ('["a"\n b"]', ["a", "b"]),
    ],
)
def test_a_value_is_restored_or_its_loss_is_reported(text, value):
    result = mended(text, json_schema={"type": "array" if isinstance(value, list) else "object"})
    assert json.loads(result.text) == value or touches_content(result)


@pytest.mark.parametrize(
    ("text", "constraint", "right", "content"),
    [
        ("SELECT name name FROM users;", {"grammar": SQL}, "SELECT name FROM users;", False),
        ("select a b from t", {"grammar": SQL}, "SELECT a, b FROM t;", False),
        ("Here it is:\n```sql\nSELCT a FROM t;\n```\nDone", {"grammar": SQL}, "SELECT a FROM t;", False),
        ("Here it is.\nSELECT a FROM t;\nThat is all.", {"grammar": SQL}, "SELECT a FROM t;", False),
        ("SELECT a FROM t WHERE (b == 1;", {"grammar": SQL}, "SELECT a FROM t WHERE (b = 1);", False),
        ("1,2,,3,4", {"regex": r"\d+(,\d+)*"}, "1,2,3,4", False),
        ("1 2 3", {"regex": r"\d+(,\d+)*"}, "1,2,3", False),
        ("The answer is 42.", {"regex": r"\d+"}, "42", False),
        ("-5", {"regex": r"\d+"}, "5", True),
        ("1,234", {"regex": r"\d+"}, "1234", True),
        ("**Green**.", {"choices": ["red", "green"]}, "green", False),
        ("dark red", {"choices": ["red", "green"]}, "red", True),
        ("I am not sure but it is red", {"choices": ["red", "green"]}, "red", True),
        ("Not red", {"choices": ["not red", "red"]}, "not red", False),
        ("SELECT a FROM t WHERE x != 1;", {"grammar": SQL}, "SELECT a FROM t WHERE x = 1;", True),
        ("SELECT a FROM t WHERE x > 1;", {"grammar": SQL}, "SELECT a FROM t WHERE x = 1;", True),
        *((word, {"choices": [label, "other"]}, label, True) for word, label in NEAR_LABELS),
        ("\u22125", {"regex": r"-?\d+"}, "-5", False),
        ("2024/1/5", {"regex": r"\d{4}-\d\d-\d\d"}, "2024-01-05", False),
        ("5 5 7", {"regex": r"\d+(,\d+)*"}, "5,5,7", False),
        ("1,2,3 3 4", {"regex": r"\d+(,\d+)*"}, "1,2,3,4", True),
        ("café, tea", {"regex": "[a-z]*(, [a-z]+)*"}, "caf, tea", True),
        ("atypical", {"choices": ["typical", "green"]}, "typical", True),
    ],
)
def test_other_notations_and_whether_content_was_touched(text, constraint, right, content):
    result = mended(text, **constraint)
    assert (result.text, touches_content(result)) == (right, content)


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        ("I cannot say", {"choices": ["guilty", "innocent"]}),
        (" good.", {"choices": ["red", "green"]}),
        ("Maybe", {"choices": ["yes", "no"]}),
        ("Sorry, I cannot help", {"regex": r"\d+"}),
        ("I cannot answer.", {"regex": r"\d*"}),
        ("I cannot answer.", {"regex": r"\d{4}-\d\d-\d\d"}),
        ("I cannot answer.", {"grammar": 'start: "[" /[0-9]+/? "]"'}),
    ],
)
def test_prose_never_becomes_an_answer(text, constraint):
    with pytest.raises(ul.InputError, match="nothing of the text can be kept") as caught:
        ul.mend(text, **constraint)
    assert caught.value.text == text


@pytest.mark.parametrize(
    ("text", "constraint"),
    [
        ("not red", {"choices": ["red", "green"]}),
        ("The review isn't very positive.", {"choices": ["positive", "negative"]}),
        ("not true", {"json_schema": BOOLEAN}),
        ("It is never 42", {"regex": r"\d+"}),
    ],
)
def test_a_denial_is_not_trimmed_away(text, constraint):
    with pytest.raises(ul.InputError, match="the text denies"):
        ul.mend(text, **constraint)


def test_keep_content_refuses_a_guess_and_nothing_else(refusal):
    schema = record(city=STRING, days=INTEGER)
    assert (
        ul.mend("{city: 'Oslo', days: 3", json_schema=schema, keep_content=True).text == '{"city": "Oslo", "days": 3}'
    )
    with pytest.raises(ul.InputError, match="would change the content") as caught:
        ul.mend('{"city": "Oslo"}', json_schema=schema, keep_content=True)
    assert caught.value.text == '{"city": "Oslo"}'
    assert "the repair of" in refusal("mend", "--text", "1,234", "--regex", r"\d+", "--keep-content")


def test_a_numbered_list_is_not_cut_down_in_silence():
    assert touches_content(mended("1. 5\n2. 7\n3. 9", json_schema=list_of(INTEGER)))


def test_one_damaged_mark_loses_no_word_in_silence():
    value = [{"n": [1, 1, -0.5], "tags": ["a b", "c"], "on": True}] * 2
    text, schema = json.dumps(value), list_of(record(n=list_of(NUMBER), tags=list_of(STRING), on=BOOLEAN))
    words = re.compile(r"-?\w[\w.]*").findall
    for mark in re.finditer(r'[][{},:"]', text):
        for damage in ("", mark[0] * 2):
            result = mended(text[: mark.start()] + damage + text[mark.end() :], json_schema=schema)
            assert touches_content(result) or words(result.text) == words(text), result


def test_long_texts_under_a_grammar():
    query = f"SELECT a FROM t WHERE {' OR '.join(['a = 1'] * (MAX_EARLEY_CHARACTERS // 8))};"
    assert ul.mend(query[:-1], grammar=SQL).text == query
    # LALR has no parser for the first, and takes every "a" for the first rule's in the second.
    for rules in ('start: (x | y)+\nx: "a"\ny: "a"\n', 'start: x "a"\nx: "a"+\n'):
        assert ul.mend("a" * 210, grammar=rules).cost == 0
        with pytest.raises(ul.InputError, match="only by Lark's LALR parser") as caught:
            ul.mend(text := "a" * (MAX_EARLEY_CHARACTERS + 1), grammar=rules)
        assert caught.value.text == text


def test_a_tie_is_ambiguous():
    schema = {"type": "object", "properties": {"side1": INTEGER, "side2": INTEGER}, "additionalProperties": False}
    assert [repair.ambiguous for repair in mended('{"side": 1}', json_schema=schema).repairs] == [True]
    assert mended('{"side": 1, "side1": 2}', json_schema=schema).repairs == (ul.Repair(1, '"side"', '"side2"'),)


@pytest.mark.parametrize("text", ["", "I can't help, sorry.", '"oops"', "[null]"])
def test_nothing_is_made_up_whole(text):
    for schema in (CITIES, {"name": "weather", "input_schema": record(city=STRING)}):
        with pytest.raises(ul.InputError, match="holds no value") as caught:
            ul.mend(text, json_schema=schema)
        assert caught.value.text == text


@pytest.mark.parametrize("extra", [{}, {"city": None}, {"city": "a", "more": {"b": [1, 2]}}])
def test_a_fault_in_every_record_does_not_empty_the_list(extra):
    result = mended(json.dumps([{"id": number} | extra for number in range(12)]), json_schema=CITIES)
    assert [one["id"] for one in json.loads(result.text)] == list(range(12))


def test_a_long_text_with_a_few_faults():
    value = [{"id": number, "city": f"Town {number}"} for number in range(3000)]
    text = json.dumps(value).replace('"id": 7,', '"id": 7').replace('Town 1500"', "Town 1500")[:-1]
    result = mended(text, json_schema=CITIES)
    assert (json.loads(result.text), len(result.repairs)) == (value, 3)


def test_limits():
    with pytest.raises(ul.InputError, match=r"too far from valid.*steps"):
        ul.mend("".join(random.Random(0).choices('{}[],:"ab1 ', k=20_000)), json_schema=CITIES)
    with pytest.raises(ul.InputError, match="at most 200,000 characters"):
        ul.mend("1" * MAX_MEND_CHARACTERS + ",", regex=r"\d+")


def test_max_cost():
    assert ul.mend("[1 2]", json_schema={}, max_cost=1).cost == 1
    with pytest.raises(ul.InputError, match=r"costs 1, and max_cost is 0\.5.*line 1, column 3") as caught:
        ul.mend("[1 2]", json_schema={}, max_cost=0.5)
    assert caught.value.text == "[1 2]"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("a", {}, "give one of"),
        ("a", {"regex": "a", "tools": [{"name": "a"}]}, "give one of"),
        (b"a", {"regex": "a"}, "must be a string"),
        ("a", {"regex": "a", "max_cost": float("nan")}, "max_cost must be"),
    ],
)
def test_bad_arguments(text, arguments, message):
    with pytest.raises(ul.InputError, match=message):
        ul.mend(text, **arguments)


class Even(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError("it is odd")
        return n


def test_a_models_validators_have_the_last_word():
    assert ul.mend("{'n': 2}", json_schema=Even).text == '{"n": 2}'
    for text in ('{"n": 3}', "{'n': 3"):
        with pytest.raises(ul.InputError, match=r"n: .*it is odd"):
            ul.mend(text, json_schema=Even)
    assert load_constraint(json_schema=Even).fault('{"n": 3}') == slice(6, 7)


def test_a_validator_that_fails_refuses():
    named = Annotated[str, pydantic.AfterValidator(lambda name: name[0].upper() + name[1:])]
    with pytest.raises(ul.InputError, match="a validator raised IndexError") as caught:
        ul.mend('{"age":3}', json_schema=pydantic.create_model("Person", name=(named, ...), age=(int, ...)))
    assert caught.value.text == '{"age":3}'


def test_a_regex_that_the_terms_only_approach_is_judged():
    assert ul.mend("a--a", regex=r"(.)-\1").text == "a-a"


def test_protected_stretches_stay():
    numbers, cities = load_constraint(json_schema=list_of(INTEGER, maxItems=2)), load_constraint(json_schema=CITIES)
    assert mend_text(numbers, "[1,2,3]", protected=[(5, 6)]).text == "[1,3]"
    assert mend_text(cities, repr(TWO), protected=[(20, 24)]).text == TEXT
    assert mend_text(load_constraint(regex="a,?b+"), "a;b", protected=[(0, 1), (2, 3)]).text == "a,b"
    with pytest.raises(ul.InputError, match="given text at line 2, column 1"):
        mend_text(numbers, "[1,\nx]", protected=[(0, 2), (4, 5)])


def test_random_damage_never_gives_invalid_text():
    rng, results = random.Random(0), 0
    schema = record(a=list_of(INTEGER | {"maximum": 9}, uniqueItems=True), b=UNIT, c=STRING | {"pattern": "^x+$"})
    for _ in range(150):
        text = list('{"a": [1, 2], "b": {"unit": "safe"}, "c": "xx"}')
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(text))
            text[start : start + rng.randint(0, 3)] = rng.choices("{}[],:\"'\\1x- \n\ud800é", k=rng.randint(0, 2))
        try:
            result = mended("".join(text), json_schema=schema)
        except ul.InputError:
            continue
        jsonschema.validate(json.loads(result.text), schema)
        results += 1
    assert results > 140


def test_damaged_tool_calls_are_restored():
    path = ROOT.parent / "shared/data/tool_calls.jsonl.gz"
    if not path.exists():
        pytest.skip(f"{path} is absent")
    with gzip.open(path, "rt", encoding="utf-8") as file:
        cases = [json.loads(line) for line in file][1::4]
    pairs = [
        (json.loads(ul.mend(text, tools=case["tools"]).text), case["call"])
        for case in cases
        for text in case["damaged"].values()
    ]
    assert sum(ours == right for ours, right in pairs) >= 0.98 * len(pairs)
    assert sum(ours["name"] != right["name"] for ours, right in pairs) <= 0.005 * len(pairs)


def test_it_needs_no_torch():
    program = "import sys, unmasklab as ul; ul.mend('[1 2]', json_schema={}); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_the_command(tmp_path, capsys, monkeypatch, refusal):
    from unmasklab.cli import main

    schema, answer = tmp_path / "schema.json", tmp_path / "answer.txt"
    schema.write_text(json.dumps(record(a=STRING)))
    answer.write_text('{"a": "\x1b\u202e",\n "b": 1}\n', encoding="utf-8")
    main(["mend", str(answer), "--json-schema", str(schema)])
    out, err = capsys.readouterr()
    assert out.isascii()
    assert json.loads(out) == {"a": "\x1b\u202e"}
    assert "line 1, column 7" in err
    assert "touches content" in err
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Red\n")))
    main(["mend", "--choices", "red", "blue", "--json"])
    repair = {"start": 0, "before": "R", "after": "r", "ambiguous": False, "content": False}
    assert json.loads(capsys.readouterr().out) == {"text": "red", "cost": 0.05, "repairs": [repair]}
    assert "give one of --json-schema" in refusal("mend", "--text", "a")
