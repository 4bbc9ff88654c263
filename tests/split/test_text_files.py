"""The files that `split` takes its texts from."""

import json

import pytest

from unmasklab.core.errors import InputError
from unmasklab.runtime.texts import read_texts

TEXTS = ["  one", "two, three"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps([{"text": text} for text in TEXTS], indent=2)),
        ("a.txt", json.dumps(TEXTS)),
        ("a.jsonl", '\ufeff"  one"\n\ufeff"two, three"\n'),
        ("a.csv", ',text\n0,  one\n1,\n2,"two, three"\n'),
        ("a.csv", "Text;id\n  one;1\ntwo, three;2\n"),
        ("a.tsv", "text\n  one\ntwo, three\n"),
    ],
)
def test_texts_in_json_and_in_tables(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_texts(tmp_path / name) == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", '{"content": "one"}\n', "line 1.*--field"),
        ("a.txt", json.dumps({"text": "one"}, indent=2), "line 1 is not valid JSON.*on each line"),
        ("a.json", '["one", 2]', "entry 2"),
        ("a.csv", "id,content\n1,one\n", "one column 'text'"),
        ("a.csv", "text\none, two\n", "line 2 has more columns"),
        ("a.tsv", 'text\n"one\ntwo"\n', "line 2: a quote opens"),
    ],
)
def test_a_file_that_is_not_plain_lines_is_never_read_as_such(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / name)
