"""The guard makes up no call, loses none, swaps no tool, and empties no answer."""

import json

import pytest
from scripted import applied, scripted

import unmasklab as ul

CONFIDENCE = ul.load_decoder("confidence", 4)


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


USER, NUMBERS = record(id={"type": "integer"}), {"type": "array", "items": {"type": "integer"}}
SCHEMAS = {"get_user": USER, "set_user": USER, "lock_door": record(), "say": record(note={"type": "string"})}
TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
GET, LOCK = {"name": "get_user", "arguments": {"id": 1}}, {"name": "lock_door", "arguments": {}}
A, B = json.dumps(GET), json.dumps(LOCK)


def tagged(call):
    return f"<tool_call>{call}</tool_call>"


def saying(note):
    return {"name": "say", "arguments": {"note": note}}


def answer(text, later=None, slots=130, **options):
    options |= {"max_new_tokens": slots, "temperature": 0, "early_exit": False}
    result = ul.generate(scripted(text, later), "x", CONFIDENCE, **options)
    assert applied(text, result.repairs) == result.text
    return result


def refusal(text, later=None, **options):
    with pytest.raises(ul.InputError) as caught:
        answer(text, later, **options)
    assert caught.value.text == text
    return str(caught.value)


NOTES = ["a <tool_call> b", "a </tool_call> b", "<think>", "a </think>", "<think>a</think>", str(LOCK), tagged(B)]


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (f"<think>Call {A}.</think>{tagged(A)}", [GET]),
        (f"<think>{tagged(B)}? No.</think>Hi.", []),
        (f"The prompt began this: {B}</think>{tagged(A)}", [GET]),
        (f"<think>Out of slots: {tagged(B)}", []),
        (f"I use no <think> tag. {tagged(A)}", [GET]),
        *((wrap(json.dumps(saying(note))), [saying(note)]) for note in NOTES for wrap in (tagged, str)),
        ("Use the <tool_call> tag to call lock_door.", []),
        (f"Use <tool_call> and </tool_call>: {tagged(A)}", [GET]),
        *((tagged(nothing), []) for nothing in ("", "[]", "{}", "...")),
        (tagged(A) + "<tool_call>", [GET]),
        ('{"name":"Ada","arguments":["pro","con"]}', []),
        ('{"title":"Cats","arguments":{"pro":1}}', []),
        ('The user is {"name": "say", "age": 3}.', []),
        ('{"name": "say", "description": "Talks.", "parameters": {}}', []),
        (f'{{"type": "function", "function": {A}}}', [GET]),
    ],
)
def test_only_what_the_model_calls_is_a_call(text, calls):
    result = answer(text, tools=TOOLS)
    assert (result.text, result.tool_calls, result.repairs) == (text, calls, ())


@pytest.mark.parametrize(
    ("text", "calls"),
    [
        (A.replace("{", '{"', 1), [GET]),
        (A.replace("name", "nam"), [GET]),
        (A.replace("arguments", "argumnts"), [GET]),
        (A.replace("get_user", "get_usr"), [GET]),
        (A.replace("get_", "get get_"), [GET]),
        (A[2:], [GET]),
        (tagged(A[:2] + A), [GET]),
        (f"{B}\n{A[1:]}", [LOCK, GET]),
        (tagged(f"{B} {A.replace('name', 'nme')}"), [LOCK, GET]),
        (tagged(json.dumps(saying("a </tool_call> b"))[:-1]), [saying("a </tool_call> b")]),
        (tagged(json.dumps(saying("a")).replace('"a"', '"a')) + tagged(A), [saying("a"), GET]),
    ],
)
def test_a_slip_hides_no_call(text, calls):
    assert answer(text, tools=TOOLS).tool_calls == calls


def test_a_call_with_a_stray_word_in_its_name_does_not_vanish():
    assert "calls none of the tools" in refusal(A.replace("get_", "del get_"), A, tools=TOOLS)


@pytest.mark.parametrize("choice", ["auto", "required"])
@pytest.mark.parametrize(
    "text",
    [
        tagged(B.replace("lock", "unlock")),
        tagged(A.replace("get", "del")),
        A.replace("get_user", "search"),
        tagged('search(q="x")'),
        tagged(B + ' {"x": 1}'),
        '<tool_call>{"na',
    ],
)
def test_a_call_of_an_unknown_tool_is_refused(text, choice):
    refusal(text, tagged(A), tools=TOOLS, tool_choice=choice)


def test_a_call_that_is_written_again_keeps_its_tool():
    text = tagged('{"name": "set_user", "about": "the one that we spoke of", "and": ["so", "on"]}')
    assert [call["name"] for call in answer(text, tagged(A), tools=TOOLS).tool_calls] == ["set_user"]


@pytest.mark.parametrize("end", ["</think>", ""])
def test_a_required_call_is_written_after_the_thought(end):
    thought = f"<think>Not {B}."
    later = f"{thought}</think><tool_call>\n{A}"
    result = answer(thought + end, later, 70, tools=TOOLS, tool_choice="required", find_length=False)
    assert (result.text.startswith(f"{thought}</think>"), result.tool_calls) == (True, [GET])


@pytest.mark.parametrize(
    ("text", "later", "held"),
    [
        ('{"id": - 5}', '{"id":  5}', {"json_schema": USER}),
        ("-5", "5", {"regex": r"\d+"}),
        ("C++", "Java", {"choices": ["C", "Java"]}),
        ("!=", "<", {"choices": ["=", "<"]}),
        ("<", "<>", {"choices": ["<=", "<>"]}),
        ("A*", "B", {"choices": ["A", "B"]}),
        ("A-", "B", {"choices": ["A", "B"]}),
        ("!true", "false", {"choices": ["true", "false"]}),
    ],
)
def test_a_sign_is_content(text, later, held):
    result = answer(text, later, 16, **held)
    kept_its_sign = result.text.replace(" ", "") == text.replace(" ", "")
    assert kept_its_sign or (result.text == later and any(repair.content for repair in result.repairs))


@pytest.mark.parametrize("text", ["Yes.", " **yes**", '"yes"', "yes!"])
def test_marks_around_a_label_are_not_content(text):
    assert answer(text, "no", 12, choices=["yes", "no"]).text == "yes"


@pytest.mark.parametrize(
    ("text", "held"),
    [
        ("\n\n\n", {"json_schema": NUMBERS}),
        ("[\n\n", {"json_schema": NUMBERS}),
        ("\n\n\n", {"json_schema": {"type": "object"}}),
        ("\n\n\n", {"json_schema": record(ids=NUMBERS)}),
        ("I cannot answer.", {"regex": r"\d*"}),
    ],
)
def test_the_guard_alone_empties_no_answer(text, held):
    assert "empty" in refusal(text, slots=16, **held)


@pytest.mark.parametrize(
    ("text", "held", "right"),
    [
        ("[]", {"json_schema": NUMBERS}, "[]"),
        ("```json\n[]\n```", {"json_schema": NUMBERS}, "[]"),
        ('{"ids": []', {"json_schema": record(ids=NUMBERS)}, '{"ids": []}'),
        ("''", {"json_schema": str}, '""'),
        ("", {"regex": r"\d*"}, ""),
        ("\n", {"regex": r"\d*"}, ""),
    ],
)
def test_the_models_own_empty_answer_stays(text, held, right):
    assert answer(text, slots=16, **held).text.strip() == right


@pytest.mark.parametrize(
    ("later", "schema"), [("[1, 2]", NUMBERS), ("[]", NUMBERS), ('{"ids": []}', record(ids=NUMBERS))]
)
def test_the_second_try_is_empty_only_if_the_model_means_it(later, schema):
    assert answer("There are none.", later, 16, json_schema=schema).text == later
