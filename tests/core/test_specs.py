"""One grammar of specs, in which any value can be written."""

import json
from pathlib import Path

import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

import unmasklab as ul
from unmasklab.core.specs import parse_options, spell_spec


@settings(derandomize=True, max_examples=300, database=None)
@given(st.dictionaries(st.sampled_from(["a", "file"]), st.text('a,= "\n:', max_size=8)))
def test_what_is_spelt_is_read_back(options):
    assert parse_options(spell_spec("name", options).partition(":")[2]) == options


@pytest.mark.parametrize(
    ("listed", "options"),
    [
        (" a = 1 ,, b=2, ", {"a": "1", "b": "2"}),
        ("x,y.txt,b=2", {"file": "x,y.txt", "b": "2"}),
        ('"x,b=1.txt",b=2', {"file": "x,b=1.txt", "b": "2"}),
        ('file="x".txt', {"file": '"x".txt'}),
    ],
)
def test_a_comma_starts_an_option_only_before_a_key_and_outside_quotes(listed, options):
    assert parse_options(listed, first="file") == options


def test_a_file_may_have_any_name(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    Path("a,b.json").write_bytes((ROOT / "tests/samples/plan.json").read_bytes())
    assert ul.measure(ul.Oracle(ul.load_grammar("L3"), 8), "plan:file=a,b.json", samples=5)["accuracy"] == 1
    Path("notes,order=9.txt").write_text("the cat sat on the mat\n" * 9)
    ranked = cli("rank", "notes,order=9.txt", "--length", 8, "--prompts", "span:2-3", "--samples", 2, "--json")
    assert json.loads(ranked)["target"].startswith('ngram:file="notes,order=9.txt",order=3')
