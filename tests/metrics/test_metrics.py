import re
from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import SOS, all_strings, valid_strings
from scipy.stats import binomtest

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.measure import measure_cell
from unmasklab.metrics.accuracy import in_format, judge
from unmasklab.metrics.diversity import measure_diversity
from unmasklab.metrics.intervals import wilson


@given(st.integers(1, 2000), st.floats(0, 1))
def test_wilson_equals_scipys(trials, share):
    successes = round(share * trials)
    assert wilson(successes, trials) == pytest.approx(binomtest(successes, trials).proportion_ci(method="wilson"))


def test_format_equals_a_pattern_on_every_short_canvas():
    texts = [text for text in all_strings("0123456", 5) if len(text) == 5]
    expected = [re.fullmatch("3[016]+24*", text) is not None for text in texts]
    assert in_format(np.array([list(map(int, text)) for text in texts])).tolist() == expected


@pytest.mark.parametrize(
    ("label", "text", "rules"),
    [
        ("L1", "baa<EOS><PAD>", "111"),
        ("L1", "aab<EOS><PAD>", "101"),
        ("L1", "ba<EOS>a<PAD>", "010"),
        ("L1", "ba<PAD>a<EOS>", "110"),
        ("L1", "baabb", "110"),
        ("L2", "abaa<EOS>", "101"),
        ("L2", "baaa<EOS>", "011"),
        ("L3", "abba<EOS>", "101"),
        ("L3", "<EOS><PAD><PAD><PAD><PAD>", "110"),
        ("L4", "([)]<EOS>", "011"),
        ("L5", "acb<EOS><PAD>", "101"),
        ("L6", "([)]<EOS>", "111"),
        ("L6", "(])[<EOS>", "101"),
        ("initial", "abab<EOS>", "101"),
    ],
)
def test_rules_and_format_are_judged_apart(label, text, rules):
    grammar = ul.load_grammar(label)
    tokens = np.array([grammar.vocabulary.parse(text, 4)] * 2)
    verdicts = judge(ul.Oracle(grammar, 4), tokens, dead_end=np.array([False, True]))
    assert tokens[0, 0] == SOS
    assert "".join(str(int(rule[0])) for rule in (verdicts.rule1, verdicts.rule2, verdicts.format)) == rules
    assert not any([verdicts.rule1[1], verdicts.rule2[1], verdicts.valid[1]])


@pytest.mark.parametrize(
    ("label", "strings", "expected"),
    [
        (
            "L3",
            ["ab", "ab", "aabb"],
            {
                "distinct": 2,
                "uniqueness": 2 / 3,
                "edit_distance": (0 + 2 / 6 + 2 / 6) / 3,
                "n_coverage": 2 / 4,
                "diversity": 2 / 4,
                "n_entropy": log(3) - 2 / 3 * log(2),
                "peak_depth": None,
            },
        ),
        ("L5", ["abc"], {"n_coverage": 1 / 2, "n_entropy": 0, "edit_distance": None}),
        ("L1", ["b", "bb"], {"state_coverage": 2 / 3, "transition_coverage": 2 / 5, "diversity": 1}),
        ("L2", ["baa"], {"state_coverage": 1, "transition_coverage": 3 / 5, "diversity": 1 / 20}),
        ("L4", ["([])", "()[]"], {"peak_depth": (1 + 1 / 2) / 2}),
        ("L6", [], {"distinct": 0, "uniqueness": None, "diversity": None}),
    ],
)
def test_diversity_on_worked_examples(label, strings, expected):
    measures = measure_diversity(ul.load_grammar(label), 8, strings)
    assert {name: measures[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("label", ["L1", "L2", "L3", "L5"])
def test_the_whole_language_has_full_coverage(label):
    grammar = ul.load_grammar(label)
    measures = measure_diversity(grammar, 7, valid_strings(grammar, 7))
    assert {value for name, value in measures.items() if "coverage" in name} - {None} == {1}


@pytest.mark.parametrize("label", ["L1", "L2"])
def test_coverage_is_taken_on_the_minimal_automaton(label):
    grammar = ul.load_grammar(label)
    words, language = ["", *all_strings("ab", 3)], set(valid_strings(grammar, 7))
    futures = {frozenset(suffix for suffix in words if prefix + suffix in language) for prefix in words}
    assert len(futures - {frozenset()}) == len(grammar.definition.tabulate(8).moves)


def test_greedy_collapses_where_categorical_does_not():
    greedy, drawn = (
        measure_cell(Cell(grammar="L3", length=32, decoder="ar", sampler=sampler).checked())
        for sampler in ("greedy", "categorical")
    )
    assert (greedy["accuracy"], greedy["distinct"], greedy["distinct_exact"], greedy["collapsed"]) == (1, 1, 16, True)
    assert (drawn["distinct"], drawn["collapsed"], drawn["nfe"], drawn["steps_run"]) == (16, False, 33, 33)


def test_a_cell_without_valid_samples_has_no_nfe():
    row = measure_cell(Cell(grammar="L3", length=128, decoder="uniform", steps=2).checked())
    assert (row["valid"], row["nfe"], row["steps_run"], row["collapsed"]) == (0, None, 1, False)
