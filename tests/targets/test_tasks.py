"""The field's tasks, against enumeration and ParallelBench's closed forms."""

from itertools import permutations, product
from math import factorial, log, perm, prod

import markov_steps
import numpy as np
import pytest
from reference import MASK
from support import oracle_of

import unmasklab as ul
from unmasklab.oracle.prompts import starting_canvases


def task(spec):
    return oracle_of(spec, ul.load_grammar(spec).length)


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        *[("copy:n=3", 1), ("shuffle:n=4", 24), ("replace:n=4", 4), ("replace:1", 1), ("latin:n=3", 12)],
        *[("copy:n=2,names=3", 6), ("shuffle:n=2,names=3", 12), ("replace:n=2,names=3", 12)],
    ],
)
def test_the_oracle_is_uniform_over_the_strings_that_the_rule_accepts(spec, count):
    grammar = ul.load_grammar(spec)
    length = grammar.length + (spec != "latin:n=3")
    strings = ["".join(s) for size in range(1, length + 1) for s in product(grammar.vocabulary.ids, repeat=size)]
    valid = np.array([grammar.rule1(string) for string in strings])
    assert valid.sum() == count
    p = np.exp(ul.Oracle(grammar, length).log_prob(grammar.vocabulary.canvases(strings, length)))
    np.testing.assert_allclose(p, valid / count, rtol=1e-9)


def test_of_576_latin_squares_288_are_sudoku_grids():
    latin, sudoku = task("latin:n=4"), task("sudoku")
    rows = list(map("".join, permutations("1234")))
    grids = ["".join(grid) for grid in permutations(rows, 4) if len({row[0] for row in grid}) == 4]
    squares = [grid for grid in grids if all(len(set(grid[column::4])) == 4 for column in range(4))]
    boxed = np.array([all(len(set(g[at : at + 2] + g[at + 4 : at + 6])) == 4 for at in (0, 2, 8, 10)) for g in squares])
    assert (len(squares), boxed.sum()) == (576, 288)
    canvases = latin.grammar.vocabulary.canvases(squares, 16)
    np.testing.assert_allclose(np.exp(latin.log_prob(canvases)), 1 / 576, rtol=1e-9)
    np.testing.assert_allclose(np.exp(sudoku.log_prob(canvases)), boxed / 288, rtol=1e-9)
    assert list(map(sudoku.grammar.rule1, squares)) == boxed.tolist()


def test_a_sudoku_brings_its_clues():
    solutions = {}
    for spec in ("sudoku:clues=5", "sudoku:clues=5,unique=true"):
        puzzles = starting_canvases(task(spec), None, 50, 0)
        assert ((puzzles == MASK).sum(axis=1) == 11).all()
        solutions[spec] = np.exp(task(spec).log_count(puzzles)).round()
    assert solutions["sudoku:clues=5"].min() == 1 < solutions["sudoku:clues=5"].max()
    assert (solutions["sudoku:clues=5,unique=true"] == 1).all()
    with pytest.raises(ul.InputError, match=r"only 0 of .* draws from p suit"):
        starting_canvases(task("sudoku:clues=3,unique=true"), None, 5, 0)


@pytest.mark.parametrize("names", ["", ",names=6"])
@pytest.mark.parametrize(
    ("name", "nats"), [("copy", 0), ("shuffle", 5 * log(5) - log(factorial(5))), ("replace", 4 * log(5 / 4))]
)
def test_one_step_costs_the_total_correlation(name, nats, names):
    split = ul.split_error(task(f"{name}:n=5{names}"), ul.load_decoder("random", 1), samples=5)
    assert split.sampling_error == pytest.approx(nats, abs=1e-8)


@pytest.mark.parametrize(
    ("spec", "k", "sampler", "accuracy"),
    [
        ("copy:n=4", 4, "categorical", 1),
        *[("shuffle:n=4", k, "categorical", prod(perm(m, k) / m**k for m in range(4, 0, -k))) for k in (1, 2, 4)],
        ("shuffle:n=6", 2, "categorical", 5 * 3 * 1 / (6 * 4 * 2)),
        ("shuffle:n=4", 2, "greedy", 0),
        ("replace:n=6", 6, "categorical", (5 / 6) ** 5),
        ("replace:n=6", 6, "greedy", 0),
    ],
)
def test_the_accuracy_at_k_tokens_a_step(spec, k, sampler, accuracy):
    oracle = task(spec)
    # With the end given, the steps are shared among the people alone.
    prompt, decoder = "_" * oracle.length + "<EOS>", ul.load_decoder("random", oracle.length // k)
    assert ul.law(oracle, decoder, sampler=sampler, prompts=prompt).accuracy == pytest.approx(accuracy, abs=1e-9)


def test_on_a_markov_chain_the_error_vanishes_only_as_the_steps_reach_the_length():
    oracle = ul.Oracle(ul.targets.markov_chain([1, 1], [[0.9, 0.1], [0.1, 0.9]], symbols="ab"), 16)
    found = [markov_steps.measure(oracle, "random", steps, 4000) for steps in (1, 2, 4, 8, 16)]
    nats, errors, transitions = np.transpose(found)
    assert nats[0] == pytest.approx(15 * (log(2) + 0.9 * log(0.9) + 0.1 * log(0.1)), abs=4 * errors[0])
    assert transitions[0] == pytest.approx(log(0.5 / 0.3), abs=0.02)
    assert (np.diff(nats) < 0).all()
    assert nats[-2] > 4 * errors[-2] > nats[-1] == 0
    assert transitions[-2] > 1e-4 > transitions[-1]
