"""One contract for every kind of weighted target and both engines, against exact sums over every string."""

from fractions import Fraction
from functools import cache
from itertools import product
from math import log, prod

import numpy as np
import pytest
from reference import EOS, MASK, PAD, SOS
from scipy.special import logsumexp
from scipy.stats import chisquare

import unmasklab as ul
from unmasklab.oracle.dense import engine as dense
from unmasklab.oracle.dense import kernels as dense_kernels
from unmasklab.oracle.engine import Tilt
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import SILENT, HiddenMarkov, NGram, WeightedAutomaton, WeightedContextFree

LENGTH, SYMBOLS, VOCAB = 4, 3, 7
TOKENS = [0, 1, 6]


def oracle_of(definition, length=LENGTH, prior="strings"):
    vocabulary = Vocabulary.of("".join(chr(0x100 + number) for number in range(definition.symbols)))
    return ul.Oracle(Grammar(name="test", vocabulary=vocabulary, definition=definition), length, prior)


def exact(array):
    return np.vectorize(Fraction, otypes=[object])(array)


def weights(rng, shape, spread, zeros=0.25):
    """Spread over so many powers of ten."""
    return rng.uniform(0.2, 2, shape) * 10.0 ** -rng.integers(spread + 1, size=shape) * (rng.random(shape) > zeros)


def ngram(order, ends):
    def make(rng, spread):
        context = (SYMBOLS + 1,) * (order - 1)
        end = weights(rng, context, spread, zeros=0.2 * (order > 1)) if ends else None
        model = NGram(table=weights(rng, (*context, SYMBOLS), spread), end=end)

        def paths(string):
            padded = (-1,) * (order - 1) + string
            stop = Fraction(float(model.end[padded[len(string) :]])) if ends else len(string) == LENGTH
            return [stop * prod(Fraction(model.table[padded[i : i + order]]) for i in range(len(string)))]

        return model, paths

    return make


def hidden_markov(ends):
    def make(rng, spread):
        first, moves, emits, stops = (weights(rng, shape, spread) for shape in [3, (3, 3), (3, SYMBOLS), 3])
        model = HiddenMarkov(initial=first, transitions=moves, emissions=emits, end=stops if ends else None)
        first, moves, emits, stops = map(exact, (first, moves, emits, stops))

        def paths(string):
            return [
                first[path[0]]
                * prod(moves[path[:-1], path[1:]])
                * prod(emits[path, string])
                * (stops[path[-1]] if ends else len(string) == LENGTH)
                for path in product(range(3), repeat=len(string))
            ]

        return model, paths

    return make


def automaton(ends):
    def make(rng, spread):
        source, target = np.hstack([rng.integers(4, size=(2, 11)), [[0, 2, 0, 3], [2, 1, 1, 0]]])
        symbol = np.r_[np.arange(11) % SYMBOLS, [SILENT] * 4]
        first, weight, stops = (weights(rng, size, spread, zeros=0.1) for size in (4, 15, 4))
        model = WeightedAutomaton(
            initial=first, source=source, symbol=symbol, target=target, weight=weight, end=stops if ends else None
        )

        @cache
        def onward(state, rest):
            if not (rest or ends):
                return [1]
            found = [] if rest else [Fraction(stops[state])]
            for arc in np.flatnonzero(source == state):
                if symbol[arc] == SILENT or rest[:1] == (symbol[arc],):
                    later = onward(target[arc], rest if symbol[arc] == SILENT else rest[1:])
                    found += [Fraction(weight[arc]) * more for more in later]
            return found

        def paths(string):
            starts = range(4) if ends or len(string) == LENGTH else ()
            return [Fraction(first[state]) * more for state in starts for more in onward(state, string)]

        return model, paths

    return make


def context_free(rng, spread):
    bodies = {"S": [("S", "S"), (0, "A", 1), ("B",), (2, "A", "A")], "A": [(), ("S",), (0,)], "B": [(1,), (2, "S")]}
    rules = {head: [(body, float(weights(rng, (), spread, 0))) for body in ways] for head, ways in bodies.items()}

    @cache
    def parses(body, string):
        if not body:
            return [] if string else [1]
        if isinstance(body[0], int):
            return parses(body[1:], string[1:]) if string[:1] == body[:1] else []
        return [
            Fraction(weight) * inner * rest
            for cut in range(0 if body[0] == "A" else 1, len(string) + 1)
            for rest in parses(body[1:], string[cut:])
            for way, weight in rules[body[0]]
            for inner in parses(way, string[:cut])
        ]

    return WeightedContextFree("S", rules), lambda string: parses(("S",), string)


KINDS = {
    "unigram": ngram(1, True),
    "chain": ngram(2, False),
    "chain with an end": ngram(2, True),
    "trigram": ngram(3, False),
    "4-gram with an end": ngram(4, True),
    "6-gram": ngram(6, True),
    "hmm": hidden_markov(False),
    "hmm with an end": hidden_markov(True),
    "automaton": automaton(False),
    "automaton with an end": automaton(True),
    "rules": context_free,
}


def log_of(fraction):
    return log(fraction.numerator) - log(fraction.denominator)


class Truth:
    def __init__(self, kind, spread, prior):
        model, paths = KINDS[kind](np.random.default_rng(3), spread)
        self.oracle = oracle_of(model, prior=prior)
        strings = (string for size in range(1, LENGTH + 1) for string in product(range(SYMBOLS), repeat=size))
        found = {string: ways for string in strings if sum(ways := paths(string))}
        self.canvases = np.array([[SOS, *(TOKENS[s] for s in x), EOS, *[PAD] * (LENGTH - len(x))] for x in found])
        self.log_weight = np.array([log_of(sum(ways)) for ways in found.values()])
        sizes = np.array([len(string) for string in found])
        shares = [logsumexp(self.log_weight[sizes == size]) * (prior == "lengths") for size in sizes]
        self.log_p = self.log_weight - shares - logsumexp(self.log_weight - shares)
        self.log_best_path = np.array([log_of(max(ways)) for ways in found.values()]) - shares

        rng = np.random.default_rng(0)
        self.partial = self.canvases[rng.integers(len(found), size=80)]
        self.partial[rng.random(self.partial.shape) < rng.random((80, 1))] = MASK
        self.partial[np.arange(25), rng.integers(LENGTH + 2, size=25)] = rng.integers(VOCAB, size=25)
        self.partial[-1] = MASK

    def log_fit(self, canvas, factors=None):
        """(row, string): the log of each string's factors, (row, slot, vocab), or −inf where it disagrees."""
        fits = (self.canvases == canvas[:, None]) | (canvas[:, None] == MASK)
        with np.errstate(divide="ignore"):
            return np.log(fits * (1 if factors is None else factors[:, np.arange(LENGTH + 2), self.canvases])).sum(2)

    def posterior(self, log_fit):
        joint = log_fit + self.log_p
        return np.exp(joint - np.nan_to_num(logsumexp(joint, axis=1, keepdims=True), neginf=0))

    def marginals(self, log_fit):
        return np.einsum("rn,nsv->rsv", self.posterior(log_fit), np.eye(VOCAB)[self.canvases])

    def index(self, tokens):
        same = (tokens[:, None] == self.canvases).all(axis=2)
        assert same.any(axis=1).all()
        return same.argmax(axis=1)

    def assert_drawn_from(self, tokens, law):
        counts, common = np.bincount(self.index(tokens), minlength=len(law)), law * len(tokens) > 5
        assert not counts[law < 1e-9].any()
        expected = np.append(law[common], law[~common].sum() + 1e-12) * len(tokens)
        assert chisquare(np.append(counts[common], counts[~common].sum()), expected).pvalue > 1e-5


truth_of = cache(Truth)


@pytest.fixture(params=[(0, "strings"), (0, "lengths"), (300, "strings"), (300, "lengths")], ids=str)
def manner(request):
    return request.param


@pytest.fixture(params=KINDS)
def truth(request, manner):
    return truth_of(request.param, *manner)


def random_tilt(canvas, spread):
    rng = np.random.default_rng(1)
    where = rng.random(canvas.shape) < 0.5
    return where, np.where(where[..., None], weights(rng, (*canvas.shape, VOCAB), spread, zeros=0.05) / 2, 1)


def test_answers_equal_enumeration(truth):
    oracle, canvas = truth.oracle, truth.partial
    fit = truth.log_fit(canvas)
    alive, expected = (fit > -np.inf).any(axis=1), truth.marginals(fit)
    assert 0 < (~alive).sum() < 25
    np.testing.assert_allclose(oracle.marginals(canvas), expected, rtol=1e-9, atol=1e-290)
    np.testing.assert_allclose(oracle.log_count(canvas), logsumexp(fit + truth.log_weight, axis=1), rtol=0, atol=1e-9)
    np.testing.assert_allclose(oracle.log_prob(canvas), logsumexp(fit + truth.log_p, axis=1), rtol=0, atol=1e-9)
    np.testing.assert_array_equal(oracle.is_valid(canvas), alive & (canvas != MASK).all(axis=1))
    prediction, where = oracle(canvas), canvas == MASK
    np.testing.assert_allclose(prediction.rows_at(where), expected[where], rtol=1e-9, atol=1e-290)
    np.testing.assert_array_equal(prediction.dead_end(), ~alive)
    np.testing.assert_allclose(oracle.marginals(canvas[-1:]), expected[-1:], rtol=1e-9, atol=1e-290)
    assert oracle.marginals(canvas[:0]).shape == (0, LENGTH + 2, VOCAB)


@pytest.mark.parametrize("spread", [0, 250])
def test_tilted_answers_equal_enumeration(truth, spread):
    engine, canvas = truth.oracle(truth.partial).engine, truth.partial
    where, factors = random_tilt(canvas, spread)
    fit = truth.log_fit(canvas, factors)
    table, log_total = engine.marginals(canvas, Tilt(where, factors))
    np.testing.assert_allclose(table, truth.marginals(fit), rtol=1e-9, atol=1e-30)
    log_prob = log_total - engine.log_total(canvas[-1:])
    np.testing.assert_allclose(log_prob, logsumexp(fit + truth.log_p, axis=1), rtol=0, atol=1e-9)
    best, log_best = engine.likeliest(canvas, Tilt(where, factors[where]))
    np.testing.assert_allclose(log_best, fit.max(axis=1), rtol=0, atol=1e-9)
    alive = np.flatnonzero(log_best > -np.inf)
    np.testing.assert_allclose(fit[alive, truth.index(best[alive])], log_best[alive], rtol=0, atol=1e-9)


def test_the_likeliest_completion(truth):
    fit = truth.log_fit(truth.partial[25:])
    # The rules' normal form sums over the ways to derive nothing, and this grammar has only one.
    scores = fit + (truth.log_best_path if truth.oracle.ambiguous else truth.log_p)
    chosen = truth.index(truth.oracle.likeliest(truth.partial[25:]))
    np.testing.assert_allclose(scores[np.arange(len(scores)), chosen], scores.max(axis=1), rtol=0, atol=1e-9)


def test_best_weights_find_a_string_that_is_heavier_than_its_paths():
    arcs = {"source": [0, 0, 0, 1], "symbol": [0, 1, SILENT, 1], "target": [0, 0, 1, 0], "weight": [0.4, 0.3, 1, 0.3]}
    by_paths = oracle_of(WeightedAutomaton(initial=[1, 0], **arcs), 2)
    exact = oracle_of(WeightedAutomaton(initial=[1, 0], **arcs, best_weight=[0.4, 0.6, 1, 0.3]), 2)
    assert (by_paths.ambiguous, exact.ambiguous) == (True, False)
    assert by_paths.likeliest("").tolist() == [[SOS, 0, 0, EOS]]
    assert exact.likeliest("").tolist() == [[SOS, 1, 1, EOS]]
    assert exact.log_count(exact.likeliest(""))[0] == pytest.approx(log(0.36))


def test_draws_follow_the_prompts(truth):
    prompts = np.full((2, LENGTH + 2), MASK)
    prompts[1, 2] = truth.canvases[-1, 2]
    drawn = truth.oracle.sample(3000, seed=1, prompts=prompts)
    for row, law in enumerate(truth.posterior(truth.log_fit(prompts))):
        truth.assert_drawn_from(drawn[row::2], law)


@pytest.mark.parametrize("kind", KINDS)
def test_the_guards_draw_weighs_by_q_over_d(kind):
    truth = truth_of(kind, 0, "strings")
    canvas, q = np.tile(truth.oracle.blank, (3000, 1)), np.random.default_rng(2).random((LENGTH + 2, VOCAB))
    d = truth.marginals(truth.log_fit(canvas[:1]))
    tilt = Tilt(canvas == MASK, np.broadcast_to(q, (*canvas.shape, VOCAB)))
    drawn, _ = truth.oracle(canvas).engine.sample(canvas, np.random.default_rng(0), tilt, over_marginals=True)
    truth.assert_drawn_from(drawn, truth.posterior(truth.log_fit(canvas[:1], q / np.where(d > 0, d, 1)))[0])


@pytest.mark.parametrize("slip", [0.2, 1, 1e-200])
def test_slip_equals_enumeration(truth, slip):
    canvas = truth.partial
    given = (np.random.default_rng(0).random(canvas.shape) < 0.2) & (canvas != MASK)
    slips = ((canvas != MASK) & ~given)[..., None]
    chances = np.where(slips, (1 - slip) * np.eye(VOCAB)[canvas] + slip / (VOCAB - 1), 1)
    expected = truth.marginals(truth.log_fit(np.where(given, canvas, MASK), chances))
    expected[~expected.any(axis=(1, 2))] = (np.arange(VOCAB) != MASK) / (VOCAB - 1)
    prediction = truth.oracle.imperfect(slip=slip).predict_given(canvas, np.ones(len(canvas)), given)
    np.testing.assert_allclose(prediction.probabilities(), expected, rtol=1e-9, atol=1e-30)
    assert prediction.dead_end() is None


@pytest.mark.parametrize("kind", ["trigram", "hmm with an end"])
def test_groups_of_canvases_change_nothing(kind, monkeypatch):
    truth = truth_of(kind, 0, "strings")
    monkeypatch.setattr(dense, "GROUP_STATES", 20)
    test_answers_equal_enumeration(truth)
    test_tilted_answers_equal_enumeration(truth, 0)
    test_the_likeliest_completion(truth)


def test_each_way_through_a_dense_step_equals_the_same_model_as_arcs():
    """Only a vocabulary this large makes the loops over few states cheaper than the product."""
    symbols, rng = dense_kernels.SCATTERED_COST + 1, np.random.default_rng(0)
    table = weights(rng, (symbols + 1, symbols + 1, symbols), 2, zeros=0.7)
    first, second, symbol = np.nonzero(table)
    initial = np.zeros((symbols + 1) ** 2)
    initial[-1] = 1
    source, target = first * (symbols + 1) + second, second * (symbols + 1) + symbol
    arcs = WeightedAutomaton(initial=initial, source=source, symbol=symbol, target=target, weight=table[table > 0])
    sparse, packed = oracle_of(arcs, 7), oracle_of(NGram(table=table), 7)
    canvas = packed.sample(32)
    canvas[rng.random(canvas.shape) < 0.5] = MASK
    np.testing.assert_allclose(packed.marginals(canvas), sparse.marginals(canvas), rtol=1e-9, atol=0)
    np.testing.assert_array_equal(packed.likeliest(canvas), sparse.likeliest(canvas))
    assert not sparse.ambiguous


def test_posteriors_equal_hmmlearns():
    hmm = pytest.importorskip("hmmlearn.hmm")
    rng = np.random.default_rng(0)
    first, moves, emits = rng.dirichlet(np.ones(6)), rng.dirichlet(np.ones(6), 6), rng.dirichlet(np.ones(9), 6)
    oracle = oracle_of(HiddenMarkov(initial=first, transitions=moves, emissions=emits), 400)
    canvas = oracle.sample(1)
    masked = rng.random(400) < 0.4
    canvas[0, 1:-1][masked] = MASK
    # A masked slot is a tenth symbol, which every state emits half of the time.
    theirs = hmm.CategoricalHMM(6)
    theirs.startprob_, theirs.transmat_, theirs.emissionprob_ = first, moves, np.c_[emits, np.ones(6)] / 2
    content = canvas[0, 1:-1]
    log_prob, states = theirs.score_samples(np.where(masked, 9, content - 4 * (content > MASK))[:, None])
    ours = np.delete(oracle.marginals(canvas)[0, 1:-1], [EOS, SOS, PAD, MASK], axis=1)
    np.testing.assert_allclose(ours[masked], (states @ emits)[masked], rtol=1e-9)
    assert oracle.log_prob(canvas)[0] == pytest.approx(log_prob + 400 * log(2), abs=1e-9)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_state_far_below_its_neighbours_is_not_lost(sparse):
    """No weight is tiny, but the only state that can emit the last symbol falls to 10⁻²⁰⁰⁰ of the other."""
    model = HiddenMarkov(initial=[1, 1], transitions=np.eye(2), emissions=[[1, 0], [0.01, 0.99]])
    if sparse:
        ends = {"source": [0, 1, 1], "target": [0, 1, 1]}
        model = WeightedAutomaton(initial=[1, 1], symbol=[0, 0, 1], weight=[1, 0.01, 0.99], **ends)
    oracle, canvas = oracle_of(model, 1002), np.array([[SOS, MASK, *[0] * 1000, 1, EOS]])
    assert oracle.log_count(canvas)[0] == pytest.approx(1000 * log(0.01) + log(0.99), abs=1e-9)
    np.testing.assert_allclose(oracle.marginals(canvas)[0, 1, :2], [0.01, 0.99], rtol=1e-9)
    assert oracle.is_valid(oracle.sample(2, prompts=canvas)).all()
