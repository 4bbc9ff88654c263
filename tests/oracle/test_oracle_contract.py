"""One contract for every built-in grammar, under both priors and both number systems."""

from math import comb, log

import numpy as np
import pytest
from reference import EOS, MASK, Enumeration, valid_strings

import unmasklab as ul
from unmasklab.metrics.accuracy import judge
from unmasklab.oracle import engine
from unmasklab.targets.built_in.library import BY_NAME


def catalan(n):
    return comb(2 * n, n) // (n + 1)


def pairs(count):
    return lambda size: 0 if size % 2 else count(size // 2)


def without_lone_letters(n):
    """Strings of n a's and n b's with no inner run of length 1, by the number of runs of each letter."""

    def fillings(runs, outer):
        spare = n - (2 * runs - outer)
        return comb(spare + runs - 1, runs - 1) if spare >= 0 else 0

    even = sum(fillings(runs, 1) ** 2 for runs in range(1, n + 1))
    odd = sum(fillings(runs + 1, 2) * fillings(runs, 0) for runs in range(1, n + 1))
    return 2 * (even + odd)


#: The number of valid strings of each size, in Python's big integers.
COUNTS = {
    "baN": lambda size: 2 ** max(size - 2, 0),
    "bbaN": lambda size: (size + 1) // 2,
    "aNbN": pairs(lambda n: 1),
    "parentheses_and_brackets": pairs(lambda n: catalan(n) * 2**n),
    "aNbNcN": lambda size: int(size % 3 == 0),
    "not_nested_parentheses_and_brackets": pairs(lambda n: catalan(n) * catalan(n + 1)),
    "abN": pairs(lambda n: comb(2 * n, n)),
    "aNbM": lambda size: size - 1,
    "aNbNaN": lambda size: int(size % 3 == 0),
    "parentheses": pairs(catalan),
    "brackets": pairs(catalan),
    "separated_parentheses_and_brackets": pairs(lambda n: 2 * catalan(n)),
    "initial": pairs(without_lone_letters),
}
SHORT = 7


@pytest.fixture(params=BY_NAME)
def grammar(request):
    return ul.load_grammar(request.param)


@pytest.fixture(params=["strings", "lengths"])
def prior(request):
    return request.param


@pytest.fixture(params=["plain", "wide"])
def oracle(request, grammar, prior, monkeypatch):
    if request.param == "wide":
        monkeypatch.setattr(engine, "LOG_PLAIN_RANGE", -1)
    return ul.Oracle(grammar, SHORT, prior)


def partial_canvases(truth, rng):
    """Masked valid canvases, a third of them with one slot overwritten."""
    canvases = truth.canvases[rng.integers(len(truth.canvases), size=75)]
    canvases[rng.random(canvases.shape) < rng.random((75, 1))] = MASK
    canvases[np.arange(25), rng.integers(canvases.shape[1], size=25)] = rng.integers(truth.vocab, size=25)
    canvases[-1], canvases[-2] = MASK, truth.canvases[0]
    return canvases


def test_answers_equal_enumeration(oracle):
    truth = Enumeration(oracle.grammar, SHORT, oracle.prior)
    canvases = partial_canvases(truth, np.random.default_rng(0))
    agreeing = np.array([truth.agreeing(canvas) for canvas in canvases])
    expected = np.array([truth.marginals(canvas) for canvas in canvases])
    assert 0 < (~agreeing.any(axis=1)).sum() < 25

    marginals = oracle.marginals(canvases)
    np.testing.assert_allclose(marginals, expected, atol=1e-13)
    np.testing.assert_array_equal(marginals == 0, expected == 0)
    np.testing.assert_allclose(np.exp(oracle.log_count(canvases)), agreeing.sum(axis=1), rtol=1e-12)
    np.testing.assert_allclose(np.exp(oracle.log_prob(canvases)), agreeing @ truth.p, rtol=1e-12)
    np.testing.assert_array_equal(oracle(canvases).dead_end(), ~agreeing.any(axis=1))
    np.testing.assert_array_equal(oracle(canvases).rows_at(canvases == MASK), marginals[canvases == MASK])


def test_draws_follow_the_prior(oracle):
    Enumeration(oracle.grammar, SHORT, oracle.prior).assert_drawn_from(oracle.sample(6000, seed=1))


def test_closed_forms_equal_enumeration(grammar):
    sizes = [len(text) for text in valid_strings(grammar, SHORT)]
    assert [sizes.count(size) for size in range(1, SHORT + 1)] == list(map(COUNTS[grammar.name], range(1, SHORT + 1)))


def test_long_canvases_equal_big_integers(grammar, prior):
    length = 256
    oracle = ul.Oracle(grammar, length, prior)
    counts = [COUNTS[grammar.name](size) for size in range(1, length + 1)]
    assert oracle.log_count([oracle.blank])[0] == pytest.approx(log(sum(counts)), abs=1e-10)
    weights = counts if prior == "strings" else [int(count > 0) for count in counts]
    ends = oracle.marginals([oracle.blank])[0, 2:, EOS]
    np.testing.assert_allclose(ends, [weight / sum(weights) for weight in weights], rtol=1e-10)
    draws = oracle.sample(32)
    assert judge(oracle, draws, np.zeros(32, bool)).valid.all()
    np.testing.assert_allclose(oracle.log_count(draws), 0, atol=1e-12)
