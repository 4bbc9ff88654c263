import numpy as np
import pytest
import torch
from conftest import ROOT
from reference import EOS, MASK, Enumeration
from scipy.special import entr, ndtr
from support import enumerated_kl, oracle_of

import unmasklab as ul
from unmasklab.networks.denoiser import NetworkDenoiser
from unmasklab.networks.shape import BIDIRECTIONAL, CAUSAL, Shape
from unmasklab.networks.transformer import Transformer
from unmasklab.training.config import Training
from unmasklab.training.data import Strings
from unmasklab.training.learner import Learner
from unmasklab.training.losses import Loss

UNIFORM = ul.decoders.Uniform(steps=1)


def untrained(architecture, oracle):
    torch.manual_seed(0)
    shape = Shape(architecture=architecture, n_layers=2, embed_dim=24, n_head=3, dim_feedforward=48)
    return Transformer(shape, oracle.vocab_size, len(oracle.blank))


def oracle_loss(oracle, loss, draws=60_000):
    """Its mean and standard error."""
    batch = loss.batch(oracle.sample(draws), np.random.default_rng(0))
    losses = -(batch.weights * oracle(batch.canvas).log_prob(batch.target)).sum(axis=1)
    return losses.mean(), losses.std() / np.sqrt(draws)


@pytest.mark.parametrize("architecture", [*BIDIRECTIONAL, *CAUSAL])
def test_every_architecture_learns_a_tiny_grammar(architecture):
    oracle, rng = ul.Oracle(ul.load_grammar("regex:abb|bab|bb"), 3), np.random.default_rng(0)
    learner = Learner(untrained(architecture, oracle), Training(learning_rate=0.02, num_warmup_steps=10))
    loss = Loss(name="cross_entropy" if architecture in CAUSAL else "eq9", schedule=UNIFORM, steps=4)
    for step in range(150):
        learner.step(loss.batch(oracle.sample(48, step), rng), step + 1)
    run = ul.decode(NetworkDenoiser(learner.network, oracle), ul.load_decoder("ar"), samples=300)
    valid = np.isfinite(oracle.log_count(run.tokens))
    assert valid.mean() > 0.9
    assert len(np.unique(run.tokens[valid], axis=0)) == 3


@pytest.mark.parametrize("architecture", [*BIDIRECTIONAL, *CAUSAL])
def test_what_each_network_sees(architecture):
    network = untrained(architecture, oracle_of("L1", 8))
    # Longer than it was built for.
    canvas = torch.zeros(5, 14, dtype=torch.long)
    canvas[1, 2] = canvas[2, 9] = canvas[3, 5] = 1
    rows = network(canvas, torch.tensor([0.5, 0.5, 0.5, 0.5, 0.9])).softmax(2)[:, 5]
    left, right, itself, time = (bool((row - rows[0]).abs().max() > 1e-6) for row in rows[1:])
    assert (left, right, itself) == (True, architecture in BIDIRECTIONAL, architecture in BIDIRECTIONAL)
    assert time == (architecture == "timestep") == NetworkDenoiser(network, oracle_of("L1", 8)).reads_time
    assert (rows[:, MASK] == 0).all()


@pytest.mark.parametrize("architecture", ["RPE", "RPE_KQ"])
def test_offset_vectors_equal_their_definition(architecture):
    scheme = untrained(architecture, oracle_of("L1", 2)).layers[0].relative
    query, key = torch.randn(2, 2, 3, 6, 8)
    term = scheme(query, key)
    for i, j in np.ndindex(6, 6):
        met = query[:, :, i] + key[:, :, j] * (architecture == "RPE_KQ")
        torch.testing.assert_close(term[:, :, i, j], met @ scheme.vectors[np.clip(j - i, -3, 3) + 3] / 8**0.5)


@pytest.mark.parametrize("architecture", ["classic", "T5", "autoregressive"])
def test_attention_maps_are_distributions_over_what_a_slot_sees(architecture):
    oracle = oracle_of("L1", 6)
    maps = NetworkDenoiser(untrained(architecture, oracle), oracle).attention(oracle.blank, 1.0)
    assert maps.shape == (2, 3, 8, 8)
    np.testing.assert_allclose(maps.sum(axis=3), 1, atol=1e-5)
    assert (np.triu(maps, 1) == 0).all() == (architecture in CAUSAL)


@pytest.mark.parametrize(("name", "prior"), [("L3", "strings"), ("L4", "strings"), ("L1", "lengths")])
def test_with_the_oracle_eq8_is_the_entropy(name, prior):
    oracle = oracle_of(name, 8, prior)
    mean, error = oracle_loss(oracle, Loss(name="eq8", schedule=UNIFORM, steps=0))
    assert error < 0.04
    assert mean == pytest.approx(entr(Enumeration(oracle.grammar, 8, prior).p).sum(), abs=4 * error)


def test_under_a_users_noise_eq8_is_the_entropy_too():
    oracle, comb = oracle_of("L4", 8), ul.load_decoder(f"{ROOT}/examples/comb.py:Comb:lag=0.25", 1)
    mean, error = oracle_loss(oracle, Loss(name="eq8", schedule=comb, steps=0))
    assert error < 0.1
    assert mean == pytest.approx(entr(Enumeration(oracle.grammar, 8, "strings").p).sum(), abs=4 * error)


def test_under_gaussian_noise_eq8_is_the_entropy_between_its_first_and_last_canvas():
    oracle, rng, sigma = oracle_of("L4", 8), np.random.default_rng(1), 20

    def entropy_left(t):
        target = oracle.sample(60_000, 1)
        masked = rng.random(target.shape) < ndtr((np.arange(10) - (1 - t) * (10 + 4 * sigma) + 2 * sigma) / sigma)
        return (oracle.log_prob(np.where(masked, MASK, target)) - oracle.log_prob(target)).mean()

    mean, error = oracle_loss(oracle, Loss(name="eq8", schedule=ul.decoders.Gaussian(sigma=sigma, steps=1), steps=0))
    assert mean == pytest.approx(entropy_left(1) - entropy_left(0), abs=4 * error)


def test_with_the_oracle_eq9_is_the_entropy_plus_the_sampling_error():
    oracle = oracle_of("L4", 8)
    mean, error = oracle_loss(oracle, Loss(name="eq9", schedule=UNIFORM, steps=4))
    split = ul.split_error(oracle, ul.load_decoder("uniform", 4), samples=30_000)
    expected = np.log(len(Enumeration(oracle.grammar, 8).p)) + split.sampling_error
    assert mean == pytest.approx(expected, abs=4 * np.hypot(error, split.sampling_error_se))


def test_eos_weight_weighs_eos_alone():
    target = oracle_of("L3", 8).sample(50)
    plain, heavy = (
        Loss(name="eq8", schedule=UNIFORM, steps=0, eos_weight=weight).batch(target, np.random.default_rng(0)).weights
        for weight in (1, 10)
    )
    np.testing.assert_allclose(heavy, np.where(target == EOS, 10, 1) * plain)


def test_a_networks_two_errors_add_up_to_the_enumerated_kl():
    oracle = oracle_of("L4", 4)
    network = NetworkDenoiser(untrained("RPE", oracle), oracle)

    def rows(canvas):
        return network(np.array([canvas])).probabilities()[0]

    kl = enumerated_kl(Enumeration(oracle.grammar, 4), rows, lambda _, __, step: [[1, 2], [3, 4], [5]][step - 1])
    split = ul.split_error(oracle, ul.load_decoder("random:block=2", 3), denoiser=network, samples=20_000)
    assert split.sampling_error > 0.1
    error = 4 * (split.sampling_error_se + split.learning_error_se)
    assert split.sampling_error + split.learning_error == pytest.approx(kl, abs=error)


@pytest.mark.parametrize(("name", "length", "strings"), [("L3", 20, 10), ("L1", 10, 512)])
def test_the_split_puts_each_string_on_one_side(name, length, strings):
    data, rng = Strings(oracle_of(name, length), 0.7, seed=3), np.random.default_rng(0)
    trained, held_out = (set(map(tuple, data.draw(8000, rng, side).tolist())) for side in (False, True))
    assert not trained & held_out
    assert (len(trained), len(trained | held_out)) == (round(0.7 * strings), strings)
