"""The 95% intervals hold closed forms, also where a rare branch decides the mean and most runs never see it."""

from math import inf, log

import numpy as np
import pytest
from scipy.special import xlogy

import unmasklab as ul
from unmasklab.bench.scores import LOG_PROB, NATS, PROB, differ
from unmasklab.metrics.intervals import Z_95, standard_error
from unmasklab.metrics.rare import rare_draws

# An interval that covers 95% of the time falls below this in under 2% of such sets of runs.
RUNS, ENOUGH = 40, 35
ONE_STEP = ul.load_decoder("uniform", 1)


def two_branches(rarity, length):
    """All `a`, or rarely all `b`."""
    return np.array([1 - rarity, rarity]), np.eye(2), length


def trap(rarity, length):
    """A sticky walk over two symbols, which can fall at any slot into a cycle over two others."""
    moves = np.array([[0.7, 0.3, 0, 0], [0.3, 0.7, 0, 0], [0, 0, 0.01, 0.99], [0, 0, 0.99, 0.01]])
    moves[:2] *= 1 - rarity / length
    moves[:2, 2] = rarity / length
    return np.array([0.5, 0.5, 0, 0]), moves, length


def noisy_branch(rarity, length):
    """Coin flips, or rarely the throws of a die."""
    moves = np.zeros((8, 8))
    moves[:2, :2], moves[2:, 2:] = 1 / 2, 1 / 6
    return np.array([(1 - rarity) / 2] * 2 + [rarity / 6] * 6), moves, length


def oracle_of_chain(initial, moves, length):
    return ul.Oracle(ul.targets.markov_chain(initial, moves), length)


def entropies(initial, moves, length):
    """The sum of the slots' own entropies, and the chain's."""
    rows = np.array([initial @ np.linalg.matrix_power(moves, step) for step in range(length)])
    chain = -xlogy(initial, initial).sum() - (rows[:-1] @ xlogy(moves, moves).sum(axis=1)).sum()
    return -xlogy(rows, rows).sum(), chain


def covered(oracle, true, name="sampling_error", decoder=ONE_STEP, **options):
    splits = [ul.split_error(oracle, decoder, seed=seed, **options) for seed in range(RUNS)]
    return sum(abs(getattr(split, name) - true) <= Z_95 * getattr(split, f"{name}_se") for split in splits)


@pytest.mark.parametrize("samples", [50, 500])
@pytest.mark.parametrize("rarity", [1e-6, 1e-3, 5e-3])
@pytest.mark.parametrize("make", [two_branches, trap])
def test_the_sampling_errors_interval_covers(make, rarity, samples):
    chain = make(rarity, 16)
    apart, joint = entropies(*chain)
    assert covered(oracle_of_chain(*chain), apart - joint, samples=samples) >= ENOUGH


def test_a_branch_that_no_run_sees_gets_its_true_standard_error():
    rarity, length = 1e-6, 32
    split = ul.split_error(oracle_of_chain(*two_branches(rarity, length)), ONE_STEP)
    assert split.sampling_error_se == pytest.approx((length - 1) * -log(rarity) * (rarity / 500) ** 0.5, rel=0.02)


def test_it_covers_where_no_single_slot_shows_the_branch():
    rarity, length = 1e-3, 16
    target = ul.targets.hmm([1 - rarity, rarity / 2, rarity / 2], np.eye(3), [[0.5, 0.5], [1, 0], [0, 1]])
    usual = (1 - rarity) / 2**length
    true = length * log(2) + (2**length - 2) * xlogy(usual, usual) + 2 * xlogy(usual + rarity / 2, usual + rarity / 2)
    assert covered(ul.Oracle(target, length), true) >= ENOUGH


def test_it_covers_where_a_rules_prompt_leads_into_the_branch():
    oracle = ul.Oracle(ul.load_grammar("regex:[ab]{10}c{10}|d(e{19}|f{19})"), 20)
    assert covered(oracle, 18 * log(2) * 2 / 1026, prompts="prefix:1") >= ENOUGH


@pytest.mark.parametrize("rarity", [1e-5, 1e-3])
def test_the_learning_errors_interval_covers(rarity):
    oracle = oracle_of_chain(*noisy_branch(rarity, 16))
    right = oracle.marginals([oracle.blank])[0]
    wrong = right * np.where(np.arange(oracle.vocab_size) > 5, 1e-9, 1)
    wrong /= wrong.sum(axis=1, keepdims=True)
    logits = np.log(wrong, where=wrong > 0, out=np.full(wrong.shape, -inf))
    denoiser = ul.as_denoiser(
        lambda canvas: np.tile(logits, (len(canvas), 1, 1)), mask_id=5, vocab_size=oracle.vocab_size, blank=oracle.blank
    )
    true = (xlogy(right, right) - xlogy(right, wrong)).sum()
    assert covered(oracle, true, "learning_error", denoiser=denoiser) >= ENOUGH


def test_the_likelihood_scores_intervals_cover():
    initial, moves, length = noisy_branch(1e-3, 8)
    oracle = oracle_of_chain(initial, moves, length)
    rows = [ul.measure(oracle, oracle.sample(200, seed=seed), seed=seed) for seed in range(RUNS)]
    prob = (initial**2 @ np.linalg.matrix_power(moves**2, length - 1)).sum()
    for score, true in ((LOG_PROB, -entropies(initial, moves, length)[1]), (PROB, prob)):
        assert sum(low <= true <= high for _, low, high in map(score.estimate, rows)) >= ENOUGH


def test_top_p_that_cuts_off_an_unseen_branch_is_infinitely_wrong():
    assert ul.split_error(oracle_of_chain(*two_branches(1e-6, 8)), ONE_STEP, top_p=0.99).sampling_error == inf


def test_what_is_exact_keeps_an_interval_of_no_width():
    oracle = oracle_of_chain(*trap(1e-3, 16))
    assert NATS.estimate(ul.measure(oracle, "ar", samples=50)) == (0, 0, 0)
    assert ul.measure(oracle, "ar", samples=50, sampler="greedy")["log_prob_se"] == pytest.approx(0, abs=1e-9)


def test_one_sample_decides_no_ranking():
    oracle = oracle_of_chain(*trap(1e-3, 16))
    one, exact = (NATS.estimate(ul.measure(oracle, name, steps=1, samples=1)) for name in ("uniform", "ar"))
    assert one[0] != exact[0]
    assert not differ(one, exact)


def test_the_weights_of_rare_draws_add_up_to_their_branch():
    oracle = oracle_of_chain(*noisy_branch(1e-4, 16))
    draws = rare_draws(oracle, np.tile(oracle.blank, (500, 1)), 0)
    assert draws.weights[draws.targets[:, 1] > 5].sum() == pytest.approx(1e-4)


def test_an_ordinary_sample_keeps_about_its_usual_standard_error():
    values = np.random.default_rng(0).normal(size=500)
    assert 1 <= standard_error(values) / (values.std(ddof=1) / 500**0.5) < 1.05
