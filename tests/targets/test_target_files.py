"""Files as other programs write them: each gives its own law, or is refused by its cause."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import unmasklab as ul

ARPA = "\n\\data\\\nngram 1=2\n\n\\1-grams:\n-0.3\train\n-0.3\tfalls\n\n\\end\\\n"
OPENFST = "0\t1\ta\ta\t0.5\n1\t1\tb\tb\t0.7\n1\t2\ta\ta\n2\n"
CFG = "S -> NP VP\nNP -> 'fish' | 'birds'\nVP -> 'swim' | 'eat' NP\n"
ARCS = [(0, "x", 1, 0.5), (1, -1, 2, 3.0), (1, "y", 2, 1.0)]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(spec, text):
    Path(spec.rpartition("=")[2]).write_bytes(text.encode())
    return ul.load_grammar(spec)


def check_law(grammar, weights, length=6):
    """The probabilities sum to 1, so the target has no other string that fits."""
    found = np.exp(ul.Oracle(grammar, length).log_prob(grammar.vocabulary.canvases(list(weights), length)))
    np.testing.assert_allclose(found, np.array(list(weights.values())) / sum(weights.values()))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.csv", "0,1\nab,3\nba,1\n"),
        ("l.tsv", "0\t1\nab\t3\nba\t1\n"),
        ("l.csv", ",0,1\n0,ab,3\n1,ba,1\n"),
        ("l.csv", ",0\nab,3\nba,1\n"),
        ("l.csv", ",0\n0,ab\n1,ab\n2,ab\n3,ba\n"),
        ("l.csv", "0\nab\nab\nab\nba\n"),
        ("l.csv", ",text\n0,ab\n1,ab\n2,ab\n3,ba\n"),
        ("l.csv", "ab;0,75\nba;0,25\n"),
        ("l.csv", "sep=|\nab|3\nba|1\n"),
        ("l.tsv", '"ab"\t"3"\n"ba"\t"1"\n'),
        ("l.csv", "\ufeffstring,weight\nab,3\n\ufeffstring,weight\nba,1\n"),
        ("l.txt", "\ufeffab\nab\n\ufeffab\nba\n"),
    ],
)
def test_a_list_as_pandas_and_spreadsheets_write_it(name, text):
    check_law(load(name, text), {"ab": 3, "ba": 1})


@pytest.mark.parametrize(
    ("spec", "text", "weights"),
    [
        ("l.csv", "string,weight\n0,1\n01,3\n", {"0": 1, "01": 3}),
        ("l.csv", '"ab;0",5\n"b,1",1\n', {"ab;0": 5, "b,1": 1}),
        ("l.csv", "string,weight\nx;1,5\ny;2,1\n", {"x;1": 5, "y;2": 1}),
        ("l.tsv", 'a"b\t3\n"""b"\t1\n', {'a"b': 3, '"b': 1}),
        ("l.txt", "1,2\n3,4\n", {"1,2": 1, "3,4": 1}),
        ("l.txt", '["a"]\n["b"]\n', {'["a"]': 1, '["b"]': 1}),
        ("strings:file=l.txt", "1 2 +\n3\n", {"1 2 +": 1, "3": 1}),
        ("strings:file=l.txt", "a,1\nb,2\n", {"a,1": 1, "b,2": 1}),
    ],
)
def test_strings_that_only_resemble_another_form(spec, text, weights):
    check_law(load(spec, text), weights)


@pytest.mark.parametrize(
    ("spec", "text", "message"),
    [
        ("l.csv", "0,1\n1,3\n00,2\n", "line 1 may be pandas' header"),
        ("l.csv", ",0\n0,5\n1,7\n", "either column"),
        ("l.csv", "name\nAda\n", "may be a header or a string"),
        ("l.csv", "My list\ntext\nab\n", "line 2 seems to be the header"),
        ("l.csv", "ab,3\nstring,weight\nba,1\n", "line 1 stands above the header"),
        ("l.csv", "string,count,count\nab,3,1\n", "two columns are named 'count'"),
        ("l.csv", "ab|3\nba|1\n", "several columns"),
        ("l.csv", "a;1,3\nb,2\n", "sep=,"),
        ("l.tsv", 'ab\t3\n"ba\t1\nba"\t2\n', "line 2: a quote opens here"),
        ("l.tsv", '"Hi" he said\t3\n', "line 1 is not CSV"),
        ("l.tsv", "ab\t0,5\nba\t1.250\n", "line 2: the weight '1.250' can be read in two ways"),
        ("l.txt", "a\0b\0\n\0", "holds NUL"),
        ("l.txt", "a\n\ufeffab\ufeffba\n", "line 2 has a byte-order mark"),
        ("l.txt", OPENFST, "OpenFst"),
        ("l.txt", OPENFST.replace("\t", " "), "OpenFst"),
        ("l.tsv", OPENFST, "OpenFst"),
        ("ngram:file=l.txt", OPENFST, "OpenFst"),
        ("l.fst", "", "OpenFst"),
        ("l.arpa", ARPA, "ARPA"),
        ("l.txt", ARPA, "ARPA"),
        ("ngram:file=l.arpa", ARPA, "ARPA"),
        ("l.txt", "# Animals\n" + CFG, "rules of a grammar"),
        ("l.txt", json.dumps(["ab", "ba"]), "JSON"),
        ("l.txt", json.dumps({"initial": [1], "transitions": [[1]]}, indent=1), "JSON"),
        ("strings:file=l.jsonl", '"ab"\n"ba"\n', "not read from JSON"),
        ("l.txt", "ab,3\nba,1\n", "strings with weights"),
        ("l.txt", "      3 ab\n      1 ba\n", "strings with weights"),
        ("l.txt", "3\tab\n1\tba\n", "name it .tsv"),
        ("l.txt", "```\nab\n```\n", "Markdown"),
        ("l.xlsx", "", "a .xlsx file is not read"),
        ("c.json", '{"initial": [1], "initial": [2], "transitions": [[1]]}', "'initial' is given twice"),
        ("c.json", '{"initial": [1], "transitions": [[1]], "symbols": [["a"]]}', "must be one name"),
        ("c.json", '{"initial": [1], "arcs": [[0, "<eps>", 1, 1]]}', "write -1 if it reads nothing"),
        ("c.json", '{"initial": [1], "arcs": [[0, "a", 1, 1], [1, 0, 1, 1]]}', "others read names"),
        ("c.json", '{"initial": [1], "arcs": [[0, "a", 1, 1]], "end": [1]}', "each of the 2 states"),
    ],
)
def test_what_is_ambiguous_or_not_read_is_refused_by_its_cause(spec, text, message):
    with pytest.raises(ul.InputError) as refused:
        load(spec, text)
    assert message in str(refused.value)


def test_a_joined_corpus_is_the_corpus_without_its_marks():
    assert load("ngram:file=t.txt", "\ufeffab\n\ufeffba\ufeffa").fingerprint == ul.targets.ngram("ab\nbaa").fingerprint


def test_a_cfg_has_the_sentences_that_nltk_generates():
    import nltk
    from nltk.parse.generate import generate

    sentences = [" ".join(words) for words in generate(nltk.CFG.fromstring(CFG))]
    assert len(sentences) == 6
    check_law(load("g.cfg", CFG), dict.fromkeys(sentences, 1))


@pytest.mark.parametrize("form", ["npz", "python"])
@pytest.mark.parametrize(
    ("arcs", "symbols"),
    [
        *product(
            [np.array(ARCS), np.array(ARCS, "S"), np.array(ARCS, "i4,S2,i4,f8")],
            [None, np.array(["x", "y"]), np.array(["y", "x"], "S1")],
        ),
        (np.array([(0, 0, 1, 0.5), (1, -1, 2, 3), (1, 1, 2, 1)]), np.array(["x", "y"], "S1")),
        (np.array([(0, 0.0, 1, 0.5), (1, -1.0, 2, 3), (1, 1.0, 2, "1")]), np.array(["x", "y"])),
    ],
)
def test_arcs_with_names_as_text_or_bytes(arcs, symbols, form):
    arrays = {"initial": [1, 0, 0], "arcs": arcs, "end": [0, 0, 1]} | ({} if symbols is None else {"symbols": symbols})
    np.savez("a.npz", **arrays)
    grammar = ul.load_grammar("a.npz") if form == "npz" else ul.targets.weighted_automaton(**arrays)
    assert sorted(grammar.vocabulary.ids) == ["x", "y"]
    check_law(grammar, {"x": 1.5, "xy": 0.5})


def test_minus_one_is_a_name_where_that_is_said():
    arcs, ends = [(0, "-1", 1, 3), (0, "+1", 1, 1)], {"initial": [1, 0], "end": [0, 1]}
    check_law(load("a.json", json.dumps({"arcs": arcs, **ends})), {"-1": 3, "+1": 1})
    np.savez("a.npz", arcs=arcs, symbols=["+1", "-1"], **ends)
    check_law(ul.load_grammar("a.npz"), {"-1": 3, "+1": 1})


def test_a_chains_symbols_as_bytes():
    np.savez("c.npz", initial=[3, 1], transitions=np.eye(2), symbols=np.array([b"x", "é".encode()]))
    check_law(ul.load_grammar("c.npz"), {"xx": 3, "éé": 1}, length=2)
