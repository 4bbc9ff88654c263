"""The readers of text, lines, JSON and tables, against what the standard library writes."""

import csv
import io
import json
import random
from decimal import Decimal

import pytest

from unmasklab.core.errors import InputError
from unmasklab.runtime.files import as_text
from unmasklab.runtime.records import parse_json, parse_json_lines, parse_lines, parse_table


def test_joined_files_lose_their_marks():
    joined = b"".join(text.encode("utf-8-sig") for text in ("", "ab\r\n", "", "ba\n", ""))
    assert as_text(joined, "f") == "ab\nba\n"


def test_a_mark_inside_a_line_is_text_in_json_and_refused_in_plain_lines():
    text = as_text('"a"\n"b\ufeffc"\n'.encode(), "f")
    assert parse_json_lines(text, "f") == {1: "a", 2: "b\ufeffc"}
    with pytest.raises(InputError, match="f, line 2 has a byte-order mark"):
        parse_lines(text, "f")


@pytest.mark.parametrize(
    ("encoding", "text", "message"),
    [
        ("utf-16-le", "ab\nba\n", "line 1 holds NUL"),
        ("utf-16-be", "ab\nba\n", "line 1 holds NUL"),
        ("utf-16", "ab\nba\n", "not UTF-8"),
        ("cp1252", "ab\ncafé\n", "line 2"),
    ],
)
def test_another_encoding_is_refused(encoding, text, message):
    with pytest.raises(InputError, match=message) as refused:
        as_text(text.encode(encoding), "f")
    assert "save it as UTF-8" in str(refused.value)


def test_json_lines_keep_their_numbers_and_may_keep_their_decimals():
    text = json.dumps("a\u2028b", ensure_ascii=False) + '\n \n{"x": 0.1}'
    assert parse_json_lines(text, "f", parse_float=Decimal) == {1: "a\u2028b", 3: {"x": Decimal("0.1")}}


@pytest.mark.parametrize(
    ("parse", "text", "message"),
    [
        (parse_json, '{\n"a": 1,\n"b" 2}', "f, line 3 is not valid JSON"),
        (parse_json, '{\n"a": 1,\n"a": 2}', "the key 'a' is given twice"),
        (parse_json, "[" * 100_000, "nested too deeply"),
        (parse_json_lines, '1\n\n{"a": 1', "f, line 3 is not valid JSON"),
        (parse_json_lines, '1\n{"a": 1, "a": 2}', "line 2 is not valid JSON: the key 'a'"),
    ],
    ids=range(5),
)
def test_bad_json_is_refused_with_its_line(parse, text, message):
    with pytest.raises(InputError, match=message):
        parse(text, "f")


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize(("above", "separator"), [("", ","), ("", ";"), ("", "\t"), ("sep=|\n", "|")])
def test_a_table_comes_back_as_it_was_written(above, separator, quoting):
    rng, file = random.Random(0), io.StringIO()
    rows = [["x", "y"], *(["".join(rng.choices('a,;\t"|\n', k=4)) + "z" for _ in "xy"] for _ in range(50))]
    rows.append(["long" * 50_000, "z"])
    file.write(above)
    writer, expected = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator="\n"), {}
    for row in rows:
        expected[file.getvalue().count("\n") + 1] = row
        writer.writerow(row)
    assert parse_table(file.getvalue(), "f", lambda cells: "y" in cells) == (separator, expected)


def test_a_quote_that_never_closes_is_refused_where_it_opens():
    with pytest.raises(InputError, match="f, line 2 is not CSV"):
        parse_table('a,1\n"b,2\nc,3\n', "f", bool)
