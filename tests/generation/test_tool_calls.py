"""Tools reach the chat template, and the reply's calls come back valid."""

import json

import pytest
from scripted import applied, scripted
from tiny_models import CHAT, save_masked_lm

import unmasklab as ul

CONFIDENCE = ul.load_decoder("confidence", 4)
PLACE = {"type": "object", "properties": {"city": {"$ref": "#/$defs/city"}}, "required": ["city"]}
PLACE |= {"$defs": {"city": {"type": "string"}}, "additionalProperties": False}
SUM = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "Rain or not.", "parameters": PLACE}},
    {"name": "add", "input_schema": SUM},
]
OSLO, TWO = {"name": "weather", "arguments": {"city": "Oslo"}}, {"name": "add", "arguments": {"n": 2}}
A, B = json.dumps(OSLO), json.dumps(TWO)


def template(opening, closing, key="arguments"):
    call = '{"name": "{{ call.function.name }}", "' + key + '": {{ call.function.arguments | tojson }}}'
    calls = "{% for call in turn.tool_calls or [] %}" + opening + " " + call + closing + "{% endfor %}"
    return "{% if tools %}Tools: {{ tools | tojson }}{% endif %}" + CHAT.replace("<|im_end|>", calls + "<|im_end|>")


TAGGED, LISTED, BARE = template("<call>", "</call>"), template("[CALLS] [", "]"), template("", "", "parameters")


def reply(model, prompt="x", **options):
    return ul.generate(
        model, prompt, CONFIDENCE, tools=TOOLS, max_new_tokens=170, temperature=0, early_exit=False, **options
    )


@pytest.mark.parametrize(
    ("form", "text", "calls"),
    [
        (None, "It is sunny.", []),
        (None, 'As JSON: {"name": "Ada", "age": 36}', []),
        (None, f"<tool_call>\n{A}\n</tool_call>", [OSLO]),
        (None, f"Let me see.<tool_call>{A}</tool_call>\n<tool_call>{B}</tool_call> Wait.", [OSLO, TWO]),
        (None, f"```json\n{B}\n```", [TWO]),
        (None, '<tool_call>{"arguments": {"n": 2}, "name": "add"}</tool_call>', [TWO]),
        (TAGGED, f"<call> {B}</call><call> {A}</call>", [TWO, OSLO]),
        (LISTED, f'[CALLS] [{A[:-1]}, "id": "abcdefghi"}}, {B}]', [OSLO, TWO]),
        (BARE, f"{A}; {B}".replace("arguments", "parameters"), [OSLO, TWO]),
    ],
)
def test_a_valid_reply_stays_as_it_is(form, text, calls):
    model = scripted(text, template=form)
    result = reply(model)
    assert (result.text, result.tool_calls, result.repairs, result.rounds) == (text, calls, (), 4)
    shown = model.network.seen[0]
    assert all(word in shown for word in ("Rain or not.", '"add"', "<|im_start|>user"))
    assert shown.startswith("Tools: ") == bool(form)


@pytest.mark.parametrize(
    ("form", "text", "calls"),
    [
        (None, f"<tool_call>{A[:-1]}</tool_call><tool_call>{TWO}", [OSLO, TWO]),
        (None, f"<tool_call>{A[1:]}</tool_call>", [OSLO]),
        (None, f"<tool_call>{A}<tool_call>{B}}}</tool_call>", [OSLO, TWO]),
        (None, 'So: {"name": "add", "arguments": {"n": "2"} and so on', [TWO]),
        (LISTED, f"[CALLS] [{A[:-1]}, {B}]", [OSLO, TWO]),
        (BARE, '{"name": "add", "parameters": {"n": 2,}}', [TWO]),
    ],
)
def test_a_broken_call_is_mended_without_the_model(form, text, calls):
    result = reply(scripted(text, template=form))
    assert (result.tool_calls, result.rounds) == (calls, 4)
    assert applied(text, result.repairs) == result.text
    assert reply(scripted(result.text, template=form)).repairs == ()


def test_the_model_writes_a_wrong_argument_again_and_the_other_call_stays():
    text = f"<tool_call>{A}</tool_call><tool_call>{B}</tool_call>"
    assert reply(scripted(text.replace("2", '"?"'), text)).tool_calls == [OSLO, TWO]


@pytest.mark.parametrize("guard_when", ["late", "always"])
@pytest.mark.parametrize(
    "choice", ["required", "add", {"type": "tool", "name": "add"}, {"type": "function", "function": {"name": "add"}}]
)
def test_a_call_that_is_asked_for_is_made(choice, guard_when):
    call = f"<call> {B}</call>"
    model = scripted(B) if guard_when == "always" else scripted("No.", call, template=TAGGED)
    result = reply(model, tool_choice=choice, guard_when=guard_when, find_length=False)
    assert result.tool_calls == [TWO]
    assert "".join(result.text.split()) == "".join(
        (call if guard_when == "late" else f"<tool_call>{B}</tool_call>").split()
    )


def test_only_the_named_tool_is_called():
    (call,) = reply(scripted(f"<tool_call>{A}</tool_call>"), tool_choice="add", find_length=False).tool_calls
    assert (call["name"], list(call["arguments"])) == ("add", ["n"])


@pytest.mark.parametrize("form", [None, TAGGED])
def test_both_providers_histories_give_the_same_prompt(form):
    call = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"n": 2}'}}
    openai = [{"role": "assistant", "content": None, "tool_calls": [call]}]
    openai += [{"role": "tool", "tool_call_id": "c1", "content": "four"}]
    anthropic = [{"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "add", "input": {"n": 2}}]}]
    anthropic += [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "four"}]}]
    models = [scripted("Four.", template=form) for _ in range(2)]
    for model, turns in zip(models, (openai, anthropic), strict=True):
        reply(model, [{"role": "user", "content": "x"}, *turns])
    one, other = (model.network.seen[0] for model in models)
    assert (one, B in one, "tool\nfour" in one) == (other, True, True)


def test_the_command_takes_tools_from_a_flag_and_from_an_entry(cli, tmp_path):
    folder = save_masked_lm(tmp_path / "tiny")
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "ping"}]))
    (tmp_path / "asked.jsonl").write_text(json.dumps({"prompt": "y", "tools": [{"name": "pong"}]}))
    flags = "--prompt", "x", "--prompt-file", tmp_path / "asked.jsonl", "--tools", tmp_path / "tools.json"
    flags += "--tool-choice", "required", "--steps", 1, "--no-find-length", "--json"
    calls = json.loads(cli("generate", "--model", folder, *flags))["tool_calls"]
    assert calls == [[{"name": name, "arguments": {}}] for name in ("ping", "pong")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tools": TOOLS, "tool_choice": "wether"}, "did you mean 'weather'"),
        ({"tools": TOOLS, "tool_choice": {"type": "tool"}}, "tool_choice is"),
        ({"tools": TOOLS, "regex": "a"}, "not both"),
        ({"tool_choice": "required"}, "there are no tools"),
        ({"guard_when": "never"}, "Valid: late, always"),
        ({"max_cost": float("nan")}, "max_cost is nan"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ul.InputError, match=message):
        ul.generate(scripted(""), "x", CONFIDENCE, **options)
