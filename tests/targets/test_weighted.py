"""Normal forms against closed forms, and the refusals of weighted definitions."""

from math import comb, log, sqrt

import numpy as np
import pytest

import unmasklab as ul
from unmasklab.languages.context_free import ContextFree
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import SILENT, HiddenMarkov, NGram, WeightedAutomaton, WeightedContextFree

ARCS = {"initial": [1, 0], "source": [0, 1], "symbol": [0, 1], "target": [1, 0], "weight": [1, 1]}


def oracle_of(definition, length):
    return ul.Oracle(ul.Grammar(name="test", vocabulary=Vocabulary.of("ab"), definition=definition), length)


def log_weight(definition, text):
    oracle = oracle_of(definition, len(text))
    return oracle.log_count(oracle.grammar.vocabulary.canvases([text], len(text)))[0]


def test_a_cycle_of_unit_rules_is_a_geometric_series():
    rules = {"S": [(["A"], 0.5), ([0], 0.5)], "A": [(["S"], 0.9), ([1], 0.1)]}
    assert log_weight(WeightedContextFree("S", rules), "b") == pytest.approx(log(0.05 / 0.55), abs=1e-12)


def test_empty_rules_give_the_least_root():
    rules = {"S": [(["S", "S"], 0.3), ([], 0.5), ([0], 0.2)]}
    # The generating function solves x = 0.3x² + 0.5 + 0.2z, and this is its slope at z = 0.
    assert log_weight(WeightedContextFree("S", rules), "a") == pytest.approx(log(0.2 / sqrt(0.4)), abs=1e-12)
    critical = {"S": [([0, "E"], 1)], "E": [(["E", "E"], 0.5), ([], 0.5)]}
    assert log_weight(WeightedContextFree("S", critical), "a") == pytest.approx(0, abs=1e-9)


def test_tiny_weights_survive_the_normal_form():
    rules = {"S": [([0, "E", "E", "E"], 1e-300)], "E": [([], 1e-300)]}
    assert log_weight(WeightedContextFree("S", rules), "a") == pytest.approx(4 * log(1e-300), abs=1e-9)


def test_weighing_by_parses_counts_the_catalan_numbers():
    grammar = WeightedContextFree.by_parses(ContextFree("S", {"S": [["S", "S"], ["a"]]}))
    assert log_weight(grammar, "a" * 21) == pytest.approx(log(comb(40, 20) // 21), abs=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: NGram.chain([1, 1], [[1, -1], [1, 1]]), r"transitions\[0, 1\] is -1.0"),
        (lambda: NGram.chain([1, np.nan], np.eye(2)), r"initial\[1\] is nan"),
        (lambda: NGram.chain([1, 1], np.eye(3)), r"must have shape \(2, 2\)"),
        (lambda: NGram(table=np.eye(2)), r"symbols \+ 1"),
        (lambda: NGram(table=[[1], [1, 2]]), "rectangular"),
        (lambda: NGram(table=np.broadcast_to(1.0, (1001, 1001, 1000))), "limits are 1 and 40,000,000"),
        (lambda: NGram(table=[1, 1, 1]), "has 3 symbols, but its vocabulary names fewer"),
        (lambda: NGram.chain([1, 0], [[0, 1], [0, 0]]), "no valid string of exactly 3"),
        (lambda: HiddenMarkov(initial=[1], transitions=[[1]], emissions=[1, 1]), "emissions has shape"),
        (lambda: WeightedAutomaton(**ARCS | {"target": [1, 2]}), r"target\[1\] is 2"),
        (lambda: WeightedAutomaton(**ARCS | {"symbol": [SILENT, SILENT]}), "lead into a cycle"),
        (lambda: WeightedAutomaton(**ARCS, end=[0, 0]), "no valid string of 1 to 3"),
        (lambda: WeightedContextFree("S", {"S": [(["T"], 1)]}), "uses T, which has no rule"),
        (lambda: WeightedContextFree("S", {"S": [([0], np.inf)]}), "rule of S is inf"),
        (lambda: WeightedContextFree("S", {"S": [(["A"], 1), ([0], 1)], "A": [(["S"], 1)]}), "through S, A diverges"),
        (lambda: WeightedContextFree("S", {"S": [(["S", "S"], 1), ([], 1), ([0], 1)]}), "empty rules through S"),
    ],
)
def test_a_bad_definition_is_refused(make, message):
    with pytest.raises(ul.InputError, match=message):
        oracle_of(make(), 3)
