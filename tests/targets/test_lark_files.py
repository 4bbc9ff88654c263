"""Lark files that were once misread, Lark's library, options, refusals and stored grammars."""

import json
import os
import pickle
import re
import subprocess
import sys
from importlib.resources import files
from math import comb

import numpy as np
import pytest
from lark import Lark
from reference import all_strings
from test_lark_language import accepts

import unmasklab as ul
from unmasklab.languages.lark.options import LEXERS
from unmasklab.targets.released import released_form

COMMENT = 'start: "x=" /[01]/ ";"\n%import common (SH_COMMENT, WS)\n%ignore SH_COMMENT\n%ignore WS'
NEGATED = r'start: "\"" /[^"]/ "\"" "é"'
WORDS = "start: WORD+\nWORD: /[yz]+/\n"
KEYWORD = 'start: "if" | NAME\nNAME: /[fi]+/'
SUMS = 'start: start "+" start | "1"'
JSON = """
start: value
value: "{" [pair ("," pair)*] "}" | "[" [value ("," value)*] "]" | ESCAPED_STRING | SIGNED_NUMBER | "null"
pair: ESCAPED_STRING ":" value
%import common (ESCAPED_STRING, SIGNED_NUMBER, WS)
%ignore WS
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Saves a grammar as g.lark in the working folder, and loads it with some options."""
    monkeypatch.chdir(tmp_path)

    def load(text, options=""):
        (tmp_path / "g.lark").write_text(text, encoding="utf-8")
        return ul.load_grammar(f"g.lark:{options}" if options else "g.lark")

    return load


def count(oracle, *texts):
    """Of each text, or of all."""
    canvases = oracle.grammar.vocabulary.canvases(list(texts), oracle.length) if texts else [oracle.blank]
    return np.exp(oracle.log_count(canvases)).round().astype(int).tolist()


def draws(oracle, samples=60):
    return oracle.grammar.vocabulary.contents(oracle.sample(samples))


def test_a_comment_runs_to_the_lines_end(load):
    oracle, parser = ul.Oracle(load(COMMENT), 6), Lark(COMMENT, lexer="dynamic_complete")
    assert count(oracle, "x=#?1;", "x=#\n1;", "x=1;#?", "x=1;#;") == [0, 1, 1, 1]
    assert all(accepts(parser, text) for text in draws(oracle))


def test_every_form_of_a_letter_counts(load):
    for grammar in (load('start: "да"i'), ul.load_grammar("regex:(?i)да")):
        assert count(ul.Oracle(grammar, 2)) == [6]
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    for pattern in ("(?i)[h-t]", "(?i)[ß-ÿ]", "(?i)[σǆ]", "(?ia)[ké]"):
        assert list(ul.load_grammar(f"regex:{pattern}").vocabulary.ids) == re.findall(pattern, everything)


def test_a_negated_class_sees_the_whole_grammars_characters(load):
    assert count(ul.Oracle(load(NEGATED), 4), '"é"é', '"""é') == [1, 0]
    assert count(ul.Oracle(ul.load_grammar("regex:[^é]."), 2), "aé", "éa") == [1, 0]


def test_an_anchor_is_one_of_the_whole_text(load):
    oracle = ul.Oracle(load('start: "x" /^a/ | "y"'), 2)
    assert (count(oracle), count(oracle, "y")) == ([1], [1])


@pytest.mark.parametrize("lexer", LEXERS)
def test_the_first_alternative_that_matches_wins(load, lexer):
    oracle = ul.Oracle(load('start: /<|<=/ "1"', f"lexer={lexer}"), 3)
    assert (count(oracle), count(oracle, "<1")) == ([1], [1])


def test_an_escaped_string_ends_at_its_first_bare_quote(load):
    source = "start: ESCAPED_STRING\n%import common.ESCAPED_STRING"
    texts = [f'"{text}' for text in all_strings('"\\a', 5)]
    assert count(ul.Oracle(load(source), 6), *texts) == [bool(re.fullmatch(r'"([^"\\]|\\.)*"', text)) for text in texts]


def test_all_of_larks_library_loads(load):
    names = re.findall(r"^([A-Z]\w*) *:", (files("lark") / "grammars/common.lark").read_text(), re.MULTILINE)
    assert len(names) > 20
    for name in names:
        source = f"start: {name}\n%import common.{name}"
        parser = Lark(source, lexer="dynamic_complete")
        assert all(accepts(parser, text) for text in draws(ul.Oracle(load(source), 6, "lengths"), 10))


def test_json_as_larks_tutorial_has_it(load):
    oracle, parser = ul.Oracle(load(JSON), 24, "lengths"), Lark(JSON, parser="lalr")
    assert count(oracle, '{"a\\"": [1, -2e3, {}]}\n', "[1 2]", '["a"b"]') == [1, 0, 0]
    assert all(accepts(parser, text) for text in draws(oracle))


@pytest.mark.parametrize("letters", ["abcdefghijklm", "abcdefghijklmnopqrst"])
@pytest.mark.parametrize("form", ['start: ({} "z")+', 'start: ({} "z")~60', 'start: t{{"z"}}\nt{{x}}: ({} x)*'])
def test_options_inside_a_repeat_are_counted_before_they_are_written_out(load, letters, form):
    with pytest.raises(ul.InputError, match="move options into rules of their own"):
        load(form.format(" ".join(f'"{letter}"?' for letter in letters)))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start: t{"a"}\nt{x}: x | t{u{x}}\nu{x}: x', "does one call itself"),
        ('start: ((("a"~40)~40)~40)~40', "symbols once repeats"),
        ('start: T0\nT40: "a"\n' + "".join(f"T{n}: T{n + 1} T{n + 1}\n" for n in range(40)), "parts once"),
        ("start: /(?:(?:\\b){999}){999}a/", "limit"),
    ],
    ids=range(4),
)
def test_what_would_grow_without_bound_is_refused(load, source, message):
    with pytest.raises(ul.InputError, match=message):
        load(source)


def test_long_chains_of_unit_rules(load):
    chain = "".join(
        f'r{n}: r{n + 1} | "a"~{n % 2 + 1} "b" r{n + 1}\n' if n < 2 else f"r{n}: r{n + 1}\n" for n in range(600)
    )
    assert count(ul.Oracle(load(f'start: r0\n{chain}r600: "c"'), 6)) == [4]
    with pytest.raises(ul.InputError, match="'c' has two parses"):
        ul.Oracle(load(f'start: r0\n{chain}r600: "c" | r300'), 1)


def test_a_start_rule_can_be_named(load):
    source = 'pair: item "," item\nitem: "a" | "b"'
    assert count(ul.Oracle(load(source, "start=pair"), 3)) == [4]
    assert list(load(source, "start=item").vocabulary.ids) == ["a", "b"]
    with pytest.raises(ul.InputError, match=r"no rule named start; .* g\.lark:start=pair"):
        load(source)


def test_options_are_part_of_the_name_and_the_fingerprint(load, cli):
    grammar = load(WORDS, " WEIGH = strings, lexer=Dynamic,start=start")
    assert grammar.name == "g.lark:lexer=dynamic"
    assert load(WORDS, "lexer=dynamic_complete").name == "g.lark"
    options = ["", "lexer=dynamic", "lexer=basic", "weigh=parses"]
    assert len({load(WORDS, option).fingerprint for option in options}) == 4
    assert load(f"// Words.\n{WORDS}", "lexer=dynamic").fingerprint == grammar.fingerprint
    row = json.loads(cli("sample", "--grammar", "g.lark:Lexer=dynamic", "--length", 4, "--decoder", "ar", "--json"))
    assert (row["grammar"], row["accuracy"]) == (grammar.name, 1)


def test_the_alphabet_can_be_kept_to_ascii(load):
    assert list(load('start: "k"i /[\\t\\u00a0-\\uffff]/', "alphabet=ascii").vocabulary.ids) == ["\t", "K", "k"]
    with pytest.raises(ul.InputError, match="alphabet=ascii"):
        load("start: /[\\t\\u00a0-\\uffff]/")


@pytest.mark.parametrize(
    ("options", "message"),
    [("lexer=lalr", "dynamic_complete"), ("strat=x", "'start'"), ("x", "key=value"), ("start=a,start=b", "twice")],
)
def test_a_bad_option_is_refused(load, options, message):
    with pytest.raises(ul.InputError, match=message):
        load(WORDS, options)


@pytest.mark.parametrize(("source", "lexer"), [(WORDS, "dynamic"), (KEYWORD, "basic")])
def test_a_refusal_names_the_lexer_that_settles_it(load, source, lexer):
    with pytest.raises(ul.InputError, match=f"split a text into terminals.* g.lark:lexer={lexer};"):
        ul.Oracle(load(source), 3)
    assert count(ul.Oracle(load(source, f"lexer={lexer}"), 3)) == [2 + 4 + 8]


def test_true_ambiguity_can_be_weighed_by_parses(load):
    with pytest.raises(ul.InputError, match=r"rules themselves are ambiguous.* g\.lark:weigh=parses"):
        ul.Oracle(load(SUMS), 5)
    oracle = ul.Oracle(load(SUMS, "weigh=parses"), 21)
    assert count(oracle, *["1" + "+1" * n for n in range(11)]) == [comb(2 * n, n) // (n + 1) for n in range(11)]
    with pytest.raises(ul.InputError, match="endlessly many parses"):
        load('start: start | "a"', "weigh=parses")


@pytest.mark.parametrize(("source", "size"), [(COMMENT, 99), (NEGATED, 96), ('start: "да"i', 2)])
def test_a_corrected_language_knows_its_released_alphabet(load, source, size):
    grammar, form = load(source), released_form("g.lark")
    assert (len(form.alphabet), form.was_kept) == (size, False)
    assert set(form.alphabet) <= grammar.vocabulary.ids.keys()


def test_a_corrected_pattern_knows_its_released_alphabet():
    assert released_form("regex:(?i)да").alphabet == "ад"


def test_every_process_builds_the_same_grammar(load):
    load(COMMENT + "\n%extend start: /a.b/is WORD\n%import common.WORD")
    program = "import unmasklab as ul; g = ul.load_grammar('g.lark:lexer=basic'); print(g.fingerprint, g.definition)"
    outputs = {
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(outputs) == 1


def test_a_grammar_can_be_sent_to_another_process(load):
    grammar = load(COMMENT)
    assert pickle.loads(pickle.dumps(grammar)).definition == grammar.definition
