"""Top-k, on arrays and on logits."""

import numpy as np
import pytest
from reference import coins
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.core.predictions import ArrayPrediction
from unmasklab.core.sampling import kept_by, token_law

ROW = np.array([0.1, 0.3, 0.1, 0.0, 0.4, 0.1])
LAWS = [
    ({"top_k": 1}, [0, 0, 0, 0, 1, 0]),
    ({"top_k": 3}, [1, 3, 0, 0, 4, 0]),
    ({"top_k": 99}, ROW),
    ({"top_k": 4, "temperature": 0.5}, [1, 9, 1, 0, 16, 0]),
    # Top-p takes its share of what top-k has left: 4 of 7, where it had 4 of 10.
    ({"top_k": 2, "top_p": 0.5}, [0, 0, 0, 0, 1, 0]),
]


@pytest.mark.parametrize("kind", ["table", "logits"])
@pytest.mark.parametrize(("options", "weights"), LAWS)
def test_top_k_keeps_the_likeliest_tokens_with_the_lowest_ids(kind, options, weights):
    sampler, law, masked = ul.Sampler(**options), np.divide(weights, sum(weights)), np.ones((1, 20_000), bool)
    prediction = ArrayPrediction(np.tile(ROW, (*masked.shape, 1)), 3)
    if kind == "logits":
        torch = pytest.importorskip("torch")
        from unmasklab.core.logits import LogitsPrediction

        prediction = LogitsPrediction(torch.tensor(prediction.probabilities()[0]).log(), masked, 3)
    assert prediction.sharpened(sampler).probabilities()[0, -1] == pytest.approx(law, abs=1e-6)
    rng = np.random.default_rng(0)
    by_noise = prediction.best_by_noise(masked, sampler, rng.integers(2**62, size=masked.shape))[0][:, 0]
    for tokens in (prediction.draw(masked, sampler, rng), by_noise):
        assert np.bincount(tokens, minlength=6) / len(tokens) == pytest.approx(law, abs=0.012)
        assert law[tokens].all()


def test_top_k_tells_rare_tokens_apart():
    law = token_law(np.array([[1e-30, 0, 1e-12, 1]]), ul.Sampler(top_k=2, temperature=12))
    assert law[0] == pytest.approx([0, 0, 1 / 11, 10 / 11])


def test_decode_takes_top_k():
    model = coins(0.6, 0.3, 0.55)
    assert (
        decode(model, "random", 2, samples=50, top_k=1).tokens == decode(model, "ar", sampler="greedy").tokens
    ).all()


@pytest.mark.parametrize(("spec", "steps"), [("uniform", 2), ("llada", 3), ("remdm", 3), ("dream", 2)])
def test_the_exact_law_follows_top_k(spec, steps):
    oracle, decoder = oracle_of("L4", 6), ul.load_decoder(spec, steps)
    tokens = ul.decode(oracle, decoder, samples=6_000, top_k=2).tokens
    valid = np.isfinite(oracle.log_count(tokens)) & (tokens != oracle.mask_id).all(axis=1)
    exact = ul.law(oracle, decoder, top_k=2)
    assert exact.accuracy == pytest.approx(valid.mean(), abs=0.025)
    assert exact.tv != pytest.approx(ul.law(oracle, decoder).tv, abs=0.01)


def test_the_guard_follows_top_k():
    oracle = oracle_of("L4", 6)
    run = decode(oracle, "ar", samples=40, top_k=1, guard=True)
    assert (run.tokens == decode(oracle, "ar", sampler="greedy").tokens).all()


def test_measure_and_split_error_take_a_sampler():
    oracle, decoder, options = oracle_of("L4", 6), ul.load_decoder("uniform", 2), {"temperature": 0.7, "samples": 50}
    given = {"sampler": ul.Sampler(temperature=0.7), "samples": 50}
    rows = [ul.measure(oracle, decoder, **one) for one in (options, given)]
    splits = [ul.split_error(oracle, decoder, **one) for one in (options, given)]
    for column in ("temperature", "accuracy", "sampling_error"):
        assert rows[1][column] == rows[0][column]
    assert splits[0].sampling_error == splits[1].sampling_error
    assert ul.split_error(oracle, decoder, sampler=ul.Sampler(top_k=1), samples=50).sampling_error == np.inf


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (ul.decode, {"top_k": 0}, "top_k is 0"),
        (ul.decode, {"top_k": 2, "sampler": ul.Sampler()}, "not beside it"),
        (ul.measure, {"sampler": ul.Sampler(top_k=2)}, "no column for top_k"),
        (ul.split_error, {"sampler": "greedy"}, "need categorical"),
    ],
)
def test_a_sampler_that_cannot_be_followed_is_refused(function, options, message):
    with pytest.raises(ul.InputError, match=message):
        function(oracle_of("L4", 6), ul.load_decoder("ar"), **options)


@pytest.mark.parametrize(("options", "weights"), [case for case in LAWS if "temperature" not in case[0]])
def test_a_constraint_is_told_which_tokens_are_kept(options, weights):
    assert (kept_by(ROW[None], ul.Sampler(**options))[0] * ROW > 0).tolist() == np.greater(weights, 0).tolist()
