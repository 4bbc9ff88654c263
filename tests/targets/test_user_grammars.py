import ast
import json
import re
from datetime import date
from math import comb, log
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lark import Lark
from lark.exceptions import LarkError
from reference import Enumeration, all_strings

import unmasklab as ul
from unmasklab.oracle import ambiguity


def assert_language(source, length, strings):
    """The oracle's language is `strings`, each counted once."""
    if not strings:
        with pytest.raises(ul.InputError, match=r"no (valid )?string"):
            ul.Oracle(ul.load_grammar(source), length)
        return
    oracle = ul.Oracle(ul.load_grammar(source), length)
    truth = Enumeration(oracle.grammar, length, strings=strings)
    assert oracle.log_count([oracle.blank])[0] == pytest.approx(log(len(strings)), abs=1e-12)
    np.testing.assert_allclose(oracle.log_count(truth.canvases), 0, atol=1e-12)
    np.testing.assert_allclose(oracle.marginals([oracle.blank])[0], truth.marginals(oracle.blank), atol=1e-12)


def matching(pattern, alphabet, length):
    return [text for text in all_strings(alphabet, length) if re.fullmatch(pattern, text)]


@pytest.fixture
def lark_file(tmp_path):
    def write(text):
        path = tmp_path / "grammar.lark"
        path.write_text(text)
        return path

    return write


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", "c", "[ab]", "[a-c]", ""]),
    lambda inner: st.one_of(
        st.builds("{}{}".format, inner, inner),
        st.builds("(?:{}|{})".format, inner, inner),
        st.builds(
            "({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{0,2}", "{2,}", "{1,3}", "*?", "{0}"])
        ),
    ),
    max_leaves=7,
)


@settings(max_examples=150)
@given(PATTERNS)
def test_generated_patterns_equal_re(pattern):
    assert_language(f"regex:{pattern}", 5, matching(pattern, "abc", 5))


@pytest.mark.parametrize(
    ("pattern", "length"),
    [("(a|ab)(c|bc)*", 6), (r"^\d\.?$|\Ax\Z", 2), (r"[^a-x]\W", 2), ("(?i)a(?-i:b)[c-d]", 3), ("(?x) é . # note", 2)],
)
def test_patterns_equal_re(pattern, length):
    alphabet = "abc" if length == 6 else "aAbBcCdD" if length == 3 else ["é", *map(chr, range(32, 127))]
    if "é" not in pattern:
        alphabet = [character for character in alphabet if character != "é"]
    assert_language(f"regex:{pattern}", length, matching(pattern, alphabet, length))


def test_ids_follow_code_points():
    assert ul.load_grammar("regex:z[1-2]é").vocabulary.ids == {"1": 0, "2": 1, "z": 6, "é": 7}


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("ab(c", "position 2"),
        (r"(a)\1", "back-reference"),
        ("a(?<=b+)", "fixed-width"),
        (r"(?=(a)\1)a", "back-reference"),
        (r"a\bb", "no valid string"),
        ("a^b", "no valid string"),
        ("a*+a", "possessive"),
        ("(?>a)", "atomic"),
        ("(a)?(?(1)b|c)", "conditional"),
        (r"a[^\s\S]", "no valid string"),
        ("a{99}", "no valid string"),
        ("(a{1000}){1000}", "limit"),
        ("[\x00-\uffff]", "limit"),
        ("(a|b)*a(a|b){30}", "more than 200,000 states"),
        ("(" * 2000 + "a" + ")" * 2000, "nested"),
    ],
    ids=range(15),
)
def test_a_pattern_that_cannot_be_counted_is_refused_by_name(pattern, message):
    with pytest.raises(ul.InputError, match=message):
        ul.Oracle(ul.load_grammar(f"regex:{pattern}"), 64)


def test_a_counter_machine():
    machine = ul.Automaton(
        "du", 0, lambda height, move: height + (1 if move == "u" else -1), lambda height: height == 3
    )
    oracle = ul.Oracle(ul.load_grammar(machine), 101)
    count = sum(comb(size, (size - 3) // 2) for size in range(3, 102, 2))
    assert oracle.log_count([oracle.blank])[0] == pytest.approx(log(count))


def parses_of(rules, length):
    """For each symbol, how many parses each string has, up to two: by plain iteration to a fixed point."""
    counts = {name: {} for name in rules} | {'"a"': {"a": 1}, '"b"': {"b": 1}}
    while True:
        before = dict(counts)
        for name, bodies in rules.items():
            total = {}
            for body in bodies:
                partial = {"": 1}
                for symbol in body:
                    joined = {}
                    for left, m in partial.items():
                        for right, n in before[symbol].items():
                            if len(left + right) <= length:
                                joined[left + right] = joined.get(left + right, 0) + m * n
                    partial = joined
                for text, ways in partial.items():
                    total[text] = min(2, total.get(text, 0) + ways)
            counts[name] = total
        if counts == before:
            return {text: ways for text, ways in counts["start"].items() if text}


BODIES = st.lists(
    st.lists(st.sampled_from(['"a"', '"b"', '"a"', '"b"', "start", "x", "y"]), max_size=3).map(tuple),
    min_size=1,
    max_size=3,
    unique=True,
)


@pytest.mark.parametrize("enumerated", [ambiguity.ENUMERATED_STRINGS, 1], ids=["listed", "drawn"])
@settings(max_examples=80)
@given(rules=st.fixed_dictionaries({"start": BODIES, "x": BODIES, "y": BODIES}))
def test_generated_grammars_equal_larks_parser_or_are_refused_as_ambiguous(tmp_path_factory, enumerated, rules):
    text = "".join(f"{name}: {' | '.join(map(' '.join, bodies))}\n" for name, bodies in rules.items())
    path = tmp_path_factory.mktemp("lark") / "grammar.lark"
    path.write_text(text)
    parses = parses_of(rules, 5)
    listing = patch.object(ambiguity, "ENUMERATED_STRINGS", enumerated)
    if 2 in parses.values():
        with pytest.raises(ul.InputError, match="ambiguous") as refusal, listing:
            ul.Oracle(ul.load_grammar(path), 5)
        assert parses[re.search("'([ab]+)' has two parses", str(refusal.value))[1]] == 2
    else:
        with listing:
            assert_language(path, 5, accepted_by_lark(text, "ab", 5))


def accepted_by_lark(grammar, alphabet, length):
    parser, accepted = Lark(grammar, lexer="dynamic_complete"), []
    for text in all_strings(alphabet, length):
        try:
            parser.parse(text)
        except LarkError:
            continue
        accepted.append(text)
    return accepted


@pytest.mark.parametrize(
    ("grammar", "alphabet"),
    [
        ('start: "[" [N ("," N)*] "]"\nN: /1+/\n%ignore " "', "[],1 "),
        ('start: pair{"a"} "b"~1..2\npair{x}: x x?', "ab"),
        ('start: "a"i DIGIT+ -> name\nDIGIT: "0".."1"', "aA01"),
        ("start: CR* LF\n%import common (CR, LF)", "\r\n"),
    ],
)
def test_larks_features(lark_file, grammar, alphabet):
    assert_language(lark_file(grammar), 5, accepted_by_lark(grammar, alphabet, 5))


def test_a_lark_file_as_windows_saves_it(lark_file):
    path = lark_file("")
    path.write_bytes('// é\r\nstart: "é" start?\r\n'.encode("utf-8-sig"))
    assert_language(path, 3, ["é", "éé", "ééé"])


@pytest.mark.parametrize(
    ("grammar", "length", "witness"),
    [
        ('start: start "+" start | "1"', 5, r"'1\+1\+1'"),
        ('start: "otherwise" | NAME\nNAME: /[a-z]+/', 40, "'otherwise'"),
        ("start: A | B\nA: /[ab]{30}/\nB: /a{30}|c/", 30, "'a{30}'"),
    ],
)
def test_ambiguity_is_judged_at_the_length_asked_for(lark_file, grammar, length, witness):
    loaded = ul.load_grammar(lark_file(grammar))
    with pytest.raises(ul.InputError, match=f"{witness} has two parses"):
        ul.Oracle(loaded, length)
    assert ul.Oracle(loaded, 4).sample(1).shape == (1, 6)


@pytest.mark.parametrize(
    ("grammar", "message"),
    [
        ('start: "a"\nx: "b" )\n', "line 2"),
        ("start: missing", "missing"),
        ('begin: "a"', "no rule named start"),
        ("start: X\n%declare X", "only declared"),
        ("start: A\nA: /(a)\\1/", "terminal A.*back-reference"),
        ("start: /a*/", "no characters at all"),
        ("start: X\n%import .nowhere.X", "nowhere"),
        ("start: /a(?=b)/", "no valid string"),
        ("start: /(/", r"\("),
        ('start: "a" start', "no valid string"),
        ("start: " + '"a"? ' * 40, "limit"),
        ("start: /(a|b)*a(a|b){20}/", "limit"),
    ],
)
def test_a_bad_lark_file_is_refused(lark_file, grammar, message):
    with pytest.raises(ul.InputError, match=message):
        ul.Oracle(ul.load_grammar(lark_file(grammar)), 30)


@pytest.mark.usefixtures("at_root")
class TestExamples:
    def test_dates_are_the_calendars(self):
        days = range(date(1900, 1, 1).toordinal(), date(2100, 1, 1).toordinal())
        assert_language("examples/dates.lark", 10, [date.fromordinal(day).isoformat() for day in days])

    @pytest.mark.parametrize(("name", "length", "parse"), [("arithmetic", 21, ast.parse), ("json", 32, json.loads)])
    def test_draws_parse(self, name, length, parse):
        oracle = ul.Oracle(ul.load_grammar(f"examples/{name}.lark"), length, "lengths")
        texts = oracle.grammar.vocabulary.contents(oracle.sample(300))
        assert len({repr(parse(text)) and text for text in texts}) > 200

    def test_json_fits_at_length_256(self):
        oracle = ul.Oracle(ul.load_grammar("examples/json.lark"), 256)
        (text,) = oracle.grammar.vocabulary.contents(oracle.sample(1))
        assert len(text) > 240
        assert isinstance(json.loads(text), dict)

    def test_a_cell_is_judged_by_the_language(self, cli):
        options = ["--grammar", "examples/json.lark", "--length", 16, "--decoder", "uniform", "--steps", 16]
        row = json.loads(cli("sample", *options, "--json"))
        oracle = ul.Oracle(ul.load_grammar("examples/json.lark"), 16)
        tokens = ul.decode(oracle, ul.load_decoder("uniform", 16), samples=500).tokens
        finished = tokens[(tokens != oracle.mask_id).all(axis=1)]
        assert 0 < row["valid"] == np.isfinite(oracle.log_count(finished)).sum() < 500
