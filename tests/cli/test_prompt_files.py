"""Files of prompts and choices are read rightly, or refused by their cause."""

import json
from pathlib import Path

import pytest

import unmasklab as ul
from unmasklab.cli.prompt_files import read_choices, read_prompts

ENTRIES = [{"prompt": "Red, or blue?", "choices": ["red", "blue"]}, {"prompt": "Count:", "max_new_tokens": 4}]
LINES = "".join(json.dumps(entry) + "\n" for entry in ENTRIES)
SCHEMA = {"type": "integer"}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(name, text):
        Path(name).write_text(text, encoding="utf-8")
        return Path(name)

    return run


@pytest.mark.parametrize("name", ["p.json", "p.jsonl", "p.txt", "p"])
@pytest.mark.parametrize("text", [LINES, json.dumps(ENTRIES), json.dumps(ENTRIES, indent=2)])
def test_json_keeps_its_constraints_under_any_name(write, name, text):
    assert read_prompts(write(name, text)) == ENTRIES
    assert read_prompts(write(name, json.dumps(ENTRIES[0], indent=2))) == ENTRIES[:1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", ',prompt,choices,max_new_tokens\n0,"Red, or blue?","[""red"", ""blue""]",\n1,Count:,,4.0\n'),
        ("p.csv", "My prompts\n\nPrompt;Choices;Max new tokens;id\nRed, or blue?;red, blue;;1\nCount:;;4;2\n"),
        ("p.tsv", "prompt\tguided_choice\tmax_tokens\nRed, or blue?\tred,blue\nCount:\t\t4\n"),
    ],
)
def test_a_table_keeps_its_constraints(write, name, text):
    assert read_prompts(write(name, text)) == ENTRIES


def test_plain_lines_may_look_like_code(write):
    lines = ["[1]", '{"name": ', 'Mend {"prompt": 1}', "prompt", "a,b", "  indented "]
    assert read_prompts(write("p.txt", "\n".join(lines))) == [{"prompt": line} for line in lines]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.txt", "prompt,regex\nx,[0-9]\n", "line 1 is a header"),
        ("p.txt", "My prompts\nprompt\tchoices\nx\ta,b\n", "line 2 is a header"),
        ("p.txt", "question;regex\nx;[0-9]\n", "line 1 is a header"),
        ("p.txt", "# prompts\n" + LINES, "line 1 is not valid JSON.*nothing above"),
        ("p.txt", "# prompts\n" + json.dumps(ENTRIES, indent=2), "line 1 is not valid JSON"),
        ("p.txt", json.dumps(ENTRIES, indent=2)[:-9], "not valid JSON"),
        ("p.txt", "".join(json.dumps(entry, indent=2) for entry in ENTRIES), "one JSON list"),
        ("p.txt", repr(ENTRIES[0]), "not valid JSON"),
        ("p.json", json.dumps({"data": ENTRIES}, indent=2), "has no prompt"),
        ("p.yaml", "- prompt: x\n  regex: a\n", "is a .yaml file"),
        ("p.csv", "question,regex\nx,a\n", "no column named prompt"),
        ("p.csv", "id,prompt\n1,Red, or blue?\n", "line 2 has more cells"),
        ("p.csv", "prompt,regex,regex\nx,a,b\n", "two columns named regex"),
        ("p.csv", "prompt,labels\nx,a|b\n", "looks like a constraint"),
        ("p.jsonl", '{"prompt": "x", "regex": "a", "regex": "b"}', "given twice"),
        ("p.jsonl", '{"prompt": "x", "regex": "a", "guided_regex": "b"}', "both regex and guided_regex"),
    ],
)
def test_what_is_not_read_is_refused_by_its_cause(write, name, text, message):
    with pytest.raises(ul.InputError, match=message):
        read_prompts(write(name, text))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"guided_choice": ["a", "b"]}, {"choices": ["a", "b"]}),
        ({"guided_regex": "a+"}, {"regex": "a+"}),
        ({"guided_json": SCHEMA}, {"json_schema": SCHEMA}),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}, {"json_schema": SCHEMA}),
        ({"response_format": {"type": "json_object"}}, {"json_schema": {"type": "object"}}),
        ({"response_format": {"type": "text"}, "tools": [], "stop": None}, {}),
        ({"id": 1, "label": "a", "tags": ["x"], "category": "y", "_labels": ["a"], "metadata": {"format": "x"}}, {}),
    ],
)
def test_other_tools_keys_are_read(write, given, meant):
    assert read_prompts(write("p.jsonl", json.dumps({"prompt": "x"} | given))) == [{"prompt": "x"} | meant]


@pytest.mark.parametrize(
    "given",
    [
        *({key: ["a", "b"]} for key in ("labels", "options", "enum", "allowedValues", "candidate_labels", "stop_at")),
        *({key: "a"} for key in ("pattern", "guided_grammar", "format", "ebnf", "response_format", "system")),
        {"response_format": {"type": "json_schema", "json_schema": {"name": "x"}}},
        {"extra_body": {"guided_choice": ["a"]}},
        {"structured_outputs": {"choice": ["a"]}},
        {"shape": SCHEMA},
    ],
)
def test_a_constraint_that_is_not_read_is_refused(refusal, write, given):
    path = write("p.jsonl", json.dumps({"prompt": "x"} | given))
    printed = refusal("generate", "--model", "none", "--prompt-file", path)
    assert "line 1 has the" in printed
    assert next(iter(given)) in printed


@pytest.mark.parametrize("given", [{"temperature": 0}, {"chat": True}, {"sampling_params": {"top_p": 0.5}}])
def test_a_setting_that_the_run_does_not_have_is_refused(refusal, write, given):
    path = write("p.jsonl", json.dumps({"prompt": "x"} | given))
    assert "a setting of the whole run" in refusal("generate", "--model", "none", "--prompt-file", path)


def test_an_entry_may_repeat_a_setting_of_the_run(write):
    path = write("p.csv", "prompt,temperature,chat,_seed\nx,0.0,TRUE,7\n")
    assert read_prompts(path, temperature=0, chat=True, seed=0) == [{"prompt": "x"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a,b.txt", "yes\nno, never\n"),
        ("labels.json", '["yes", "no, never"]'),
        ("labels", '[\n "yes",\n "no, never"\n]'),
        ("labels.jsonl", '"yes"\n"no, never"\n'),
        ("labels.csv", 'label\nyes\n"no, never"\n'),
    ],
)
def test_choices_come_from_a_file(write, name, text):
    assert read_choices([str(write(name, text))]) == ["yes", "no, never"]


def test_choices_come_from_a_json_list_or_a_long_word():
    assert read_choices(['["a, b", 1, 0.50]']) == ["a, b", "1", "0.50"]
    labels = [f"label{number}" for number in range(500)]
    assert read_choices([",".join(labels)]) == labels
    assert read_choices(["a.txt,b.txt"]) == ["a.txt", "b.txt"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["[yes, no]"], "write a list as"),
        (["[yes,", "no]"], "quote the whole list"),
        (['[["a"], "b"]'], "list of strings"),
        (["missing,labels.txt"], "missing,labels.txt"),
    ],
)
def test_choices_that_are_unclear_are_refused(refusal, words, message):
    assert message in refusal("generate", "--model", "none", "--prompt", "x", "--choices", *words)


@pytest.mark.parametrize(
    "more",
    [
        {"type": "integer", "minimum": 1},
        {"generationConfig": {"responseMimeType": "application/json"}},
        {"extras": [{"guided_choice": ["a", "b"]}]},
    ],
)
def test_a_constraint_is_refused_wherever_it_hides(tmp_path, more):
    (tmp_path / "p.jsonl").write_text(json.dumps({"prompt": "x", **more}))
    with pytest.raises(ul.InputError, match="looks like a constraint"):
        read_prompts(tmp_path / "p.jsonl")


def test_a_plain_prompt_may_quote_json(tmp_path):
    (tmp_path / "p.txt").write_text(line := '[INST] Reply with {"schema": 1} [/INST]')
    assert read_prompts(tmp_path / "p.txt") == [{"prompt": line}]


def test_stray_quotes_join_no_rows_and_pandas_header_is_no_label(tmp_path):
    (tmp_path / "p.tsv").write_text('prompt\n"Hello he said\nfoo\nsize 5"\n')
    with pytest.raises(ul.InputError, match="line 2: a quote opens"):
        read_prompts(tmp_path / "p.tsv")
    (tmp_path / "l.csv").write_text("0\nyes\nno\n")
    with pytest.raises(ul.InputError, match="pandas' header"):
        read_choices([str(tmp_path / "l.csv")])


@pytest.mark.parametrize("key", ["max_new_tokens", "max_tokens"])
def test_a_count_may_be_saved_as_a_data_frame_saves_it(write, key):
    path = write("p.jsonl", f'{{"prompt": "a", "{key}": 4.0, "regex": NaN}}\n{{"prompt": "b", "{key}": NaN}}')
    assert json.dumps(read_prompts(path)) == '[{"prompt": "a", "max_new_tokens": 4}, {"prompt": "b"}]'
    assert type(ul.Hole(slots=4.0).slots) is int


@pytest.mark.parametrize("count", ["4.5", "0", "-4", "true", '"many"', '"1,000"', "[4]", "Infinity"])
def test_a_count_that_is_not_whole_is_refused_by_file_line_and_key(write, count):
    with pytest.raises(ul.InputError, match=r"p\.jsonl, line 2: max_tokens is .*whole number"):
        read_prompts(write("p.jsonl", f'{{"prompt": "a"}}\n{{"prompt": "b", "max_tokens": {count}}}'))
