"""Tools in each provider's form, and mending a call of one."""

import json

import pytest

import unmasklab as ul
from unmasklab.constraints.tools import call_constraint, read_tools


def taking(kind):
    """Every tool has a definition of the same name."""
    return {"properties": {"at": {"$ref": "#/$defs/Place"}}, "required": ["at"], "$defs": {"Place": {"type": kind}}}


TOOLS = [
    {"type": "function", "function": {"name": "get_weather", "parameters": taking("string")}},
    {"type": "function", "name": "get_floor", "parameters": taking("integer"), "strict": True},
    {"name": "is_open", "description": "Whether it is.", "input_schema": taking("boolean")},
    {"name": "get_time"},
]
CALL = {"name": "get_weather", "arguments": {"at": "Oslo"}}


def test_each_tool_keeps_its_own_definitions():
    accepts = call_constraint(read_tools(TOOLS)).accepts
    names, values = ["get_weather", "get_floor", "is_open", "get_time"], [{"at": "a"}, {"at": 1}, {"at": True}, {}]
    for name, right in zip(names, values, strict=True):
        assert [value for value in values if accepts(json.dumps({"name": name, "arguments": value}))] == [right]


def test_a_tool_may_refer_to_its_own_root():
    tree = {"type": "object", "properties": {"kid": {"$ref": "#"}}, "additionalProperties": False, "$id": "tree"}
    accepts = call_constraint(read_tools([{"name": name, "parameters": tree} for name in "ab"])).accepts
    assert accepts('{"name": "a", "arguments": {"kid": {"kid": {}}}}')
    assert not accepts('{"name": "a", "arguments": {"kid": {"name": "a", "arguments": {}}}}')


def test_tools_come_as_a_list_a_request_or_a_file(tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps({"model": "any", "tools": TOOLS}))
    assert read_tools(tmp_path / "tools.json") == read_tools(json.dumps(TOOLS)) == read_tools(TOOLS)


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([], "one or more tools"),
        (["get_time"], 'tool 1 must be a dict with a "name"'),
        ([{"name": "a"}, {"name": "a"}], "2 tools are named 'a'"),
        ([{"name": "a", "parameters": "x"}], "one schema, as a dict"),
        ([{"name": "a", "paramters": {"type": "object"}}], "under 'paramters'"),
        ([{"name": "a", "parameters": {"city": {"type": "string"}}}], "the tool 'a'.*'city' would be ignored"),
        ([{"name": "a", "parameters": {"$ref": "#/$defs/gone"}}], "the tool 'a'.*points to nothing"),
        ([{"name": "a", "parameters": {"type": "string"}}], "the tool 'a' must take an object"),
    ],
)
def test_bad_tools(tools, message):
    with pytest.raises(ul.InputError, match=message):
        ul.mend("{}", tools=tools)


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{json.dumps(CALL)}\n</tool_call>",
        f"<tool_call>\n{json.dumps(CALL)[:-3]}\n</tool_call>",
        json.dumps([CALL]),
        json.dumps(CALL | {"arguments": json.dumps(CALL["arguments"])}),
        '{"name": "get_weather", "arguments": "{\\"at\\": \\"Oslo\\",}"}',
        '{"name": "getWeather", "parameters": {"at": "Oslo"}}',
        '{"name": "get_weatherather", "arguments": {"at": "Oslo"}}',
        '{"name": "get_wea", "arguments": {"at": "Oslo"}}',
        '{"nameget_weather","arguments":{"at":"Oslo"}}',
        '{"name":"get_weatherarguments":{"at":"Oslo"}}',
    ],
)
def test_a_call_is_restored(text):
    result = ul.mend(text, tools=TOOLS)
    assert json.loads(result.text) == CALL
    assert not any(repair.content for repair in result.repairs)


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "set_weather", "arguments": {"at": "Oslo"}}',
        '{"name": "delete_all", "arguments": {}}',
        '{"arguments": {"at": "Oslo"}}',
        "No tool is needed.",
    ],
)
def test_no_other_tool_is_called_instead(text):
    with pytest.raises(ul.InputError, match=r"none of the tools|holds no value") as caught:
        ul.mend(text, tools=TOOLS)
    assert caught.value.text == text


@pytest.mark.parametrize("form", ["{}\n{}", "[{}, {}]", "<tool_call>{}</tool_call><tool_call>{}</tool_call>"])
def test_a_second_call_is_not_dropped(form):
    text = form.format(json.dumps(CALL), '{"name": "get_time", "arguments": {}}')
    with pytest.raises(ul.InputError, match="a second call") as caught:
        ul.mend(text, tools=TOOLS)
    assert caught.value.text == text
