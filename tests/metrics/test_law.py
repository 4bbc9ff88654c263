"""The exact law, against large samples, closed forms and a plain recursion."""

import json
from collections import Counter
from math import comb, inf, log

import numpy as np
import pytest
from reference import MASK, Enumeration
from scipy.stats import chisquare
from support import Blurred, enumerated_kl, oracle_of

import unmasklab as ul
from unmasklab.metrics.law import outcomes


def assert_agrees_with_samples(oracle, decoder, samples=12_000, denoiser=None, prompts=None, **options):
    law = ul.law(oracle, decoder, denoiser=denoiser, prompts=prompts, **options)
    canvas = None if prompts is None else oracle.grammar.vocabulary.parse(prompts, oracle.length)
    tokens = ul.decode(denoiser or oracle, decoder, samples=samples, canvas=canvas, **options).tokens
    valid = np.isfinite(oracle.log_count(tokens)) & (tokens != MASK).all(axis=1)
    seen = Counter(oracle.grammar.vocabulary.contents(tokens[valid]))
    assert seen.keys() <= law.probabilities.keys()
    assert sum(law.probabilities.values()) == pytest.approx(law.accuracy)
    frequent = [text for text, chance in law.probabilities.items() if chance * samples > 8]
    observed, expected = [seen[text] for text in frequent], [law.probabilities[text] * samples for text in frequent]
    if samples - sum(expected) > 1e-6:
        observed, expected = [*observed, samples - sum(observed)], [*expected, samples - sum(expected)]
    assert observed == [samples] or chisquare(observed, expected).pvalue > 1e-4
    return law


@pytest.mark.parametrize(
    ("name", "spec", "steps", "options"),
    [
        ("L4", "uniform", 3, {}),
        ("L2", "gaussian:sigma=1", 3, {"temperature": 0.6}),
        ("L1", "gaussian:sigma=2,strict=true", 2, {"sampler": "greedy"}),
        ("L6", "uniform:block=3", 5, {}),
        ("L4", "random", 3, {"top_p": 0.8}),
        ("L2", "confidence", 3, {}),
        ("L6", "eb:gamma=1,ties=right", None, {"temperature": 1.5}),
        ("L4", "llada", 3, {}),
        ("L1", "llada:ties=right,block=4", 4, {"temperature": 0.7}),
        ("abN", "halton", 2, {"prompts": "_b"}),
        ("L3", "threshold", None, {"sampler": "greedy"}),
        ("L2", "wino:theta=0.3", None, {}),
        ("L2", "edit:theta=0.4", None, {}),
        ("L2", "klass", 4, {}),
        ("L3", "maskgit", 3, {}),
        ("L3", "remdm:variant=conf", 3, {"prompts": "aa"}),
        ("L2", "speculative:width=3", None, {"temperature": 0.7}),
    ],
)
def test_the_law_agrees_with_a_large_sample(name, spec, steps, options):
    assert_agrees_with_samples(oracle_of(name, 6), ul.load_decoder(spec, steps), **options)


class Wrapped(ul.Decoder):
    """Steps as `inner` does, but has no shortcut."""

    takes_steps = True
    inner: ul.Decoder

    def step(self, view):
        return self.inner.step(view)


class WrappedRemdm(Wrapped):
    takes_back = True


@pytest.mark.parametrize(("spec", "steps"), [("uniform", 3), ("gaussian:sigma=1,block=3", 4), ("random", 4)])
def test_both_ways_give_a_blind_decoder_the_same_law(spec, steps):
    class Timed(Blurred):
        def __call__(self, canvas, t):
            return Blurred(self.oracle, 0.01 + 0.2 * t[:, None, None])(canvas)

    oracle, decoder = oracle_of("L2", 4), ul.load_decoder(spec, steps)
    by_sets = assert_agrees_with_samples(oracle, decoder, denoiser=Timed(oracle, 0))
    walked = ul.law(
        oracle, Wrapped(inner=decoder.stand_in_for_law(), steps=steps, block=decoder.block), denoiser=Timed(oracle, 0)
    )
    assert walked.probabilities == pytest.approx(by_sets.probabilities)


@pytest.mark.parametrize(
    ("spec", "options"), [("remdm:eta=0.3", {}), ("remdm:variant=loop,eta=0.2,alpha_on=0.6", {"top_p": 0.7})]
)
def test_both_ways_give_remdm_the_same_law(spec, options):
    oracle, decoder = oracle_of("L2", 3), ul.load_decoder(spec, 5)
    assert_agrees_with_samples(oracle_of("L4", 6), decoder, **options)
    by_table = ul.law(oracle, decoder, **options)
    walked = ul.law(oracle, WrappedRemdm(inner=decoder, steps=5), **options)
    assert walked.probabilities == pytest.approx(by_table.probabilities)


@pytest.mark.parametrize("spec", ["gaussian:sigma=2", "random", "llada", "remdm:eta=0.3", "speculative"])
def test_a_subclass_has_its_parents_shortcut_until_it_changes_the_step(spec):
    oracle, parent = oracle_of("L3", 4), ul.load_decoder(spec, 3)

    class Same(type(parent)):
        pass

    class AllAtOnce(type(parent)):
        def start(self, view):
            return None

        def step(self, view):
            return ul.Step(reveal=view.masked)

    assert ul.law(oracle, Same(**dict(parent))) == ul.law(oracle, parent)
    # `ab` and `aabb` differ at four slots, each a fair coin.
    assert ul.law(oracle, AllAtOnce(**dict(parent))).accuracy == pytest.approx(2 / 2**4)


def test_the_command_gives_null_for_an_infinite_kl(cli):
    flags = ("law", "--grammar", "L3", "--length", 4, "--decoder", "ar", "--sampler", "greedy")
    found = json.loads(cli(*flags, "--json"))
    assert (found["accuracy"], found["tv"], found["kl"]) == (1, 0.5, None)
    assert found["under_drawn"] == [{"text": "ab", "output": 0, "target": 0.5}]
    assert "most over-drawn" in cli(*flags)


def test_one_step_draws_from_the_product_of_the_marginals():
    oracle = oracle_of("L3", 40)
    truth = Enumeration(oracle.grammar, 40, strings=["a" * n + "b" * n for n in range(1, 21)])
    q = truth.marginals(oracle.blank)[np.arange(42), truth.canvases].prod(axis=1)
    law = ul.law(oracle, ul.decoders.Uniform(steps=1))
    assert law.accuracy == pytest.approx(q.sum(), rel=1e-9, abs=1e-12)
    assert law.kl == pytest.approx((truth.p * np.log(truth.p / q)).sum(), rel=1e-9)


def test_the_kl_is_the_enumerated_one():
    oracle = oracle_of("L4", 7)
    truth = Enumeration(oracle.grammar, 7)
    kl = enumerated_kl(truth, truth.marginals, lambda canvas, *_: np.flatnonzero(canvas == MASK)[:2])

    class TwoLeftmost(ul.Decoder):
        def step(self, view):
            return ul.Step(reveal=view.best(-np.arange(9), 2))

    assert ul.law(oracle, TwoLeftmost()).kl == pytest.approx(kl, abs=1e-9)


def test_llada_is_biased_even_at_one_token_a_pass():
    law = ul.law(oracle_of("L3", 32), ul.decoders.Llada(steps=33))
    assert (law.accuracy, round(law.tv, 4)) == (1, 0.6511)
    assert law.over_drawn[0].output == max(law.probabilities.values())
    assert law.under_drawn[0].target == pytest.approx(1 / 16)


def test_an_exact_decoder_has_p_and_a_greedy_one_collapses():
    exact = ul.law(oracle_of("L6", 6), ul.decoders.Bisect())
    assert (exact.accuracy, exact.tv, exact.kl, exact.over_drawn, exact.under_drawn) == (1, 0, 0, [], [])
    greedy = ul.law(oracle_of("L1", 40), ul.decoders.Autoregressive(), sampler="greedy")
    assert (greedy.accuracy, greedy.kl, len(greedy.probabilities)) == (1, inf, 1)
    assert greedy.tv == pytest.approx(1 - 2.0**-39, abs=1e-12)


class Regretful(ul.Decoder):
    """Watches its draws, keeps state, and takes tokens back at random."""

    takes_steps = takes_back = True

    def start(self, view):
        return {"regrets": np.zeros(len(view.canvas), int)}

    def step(self, view):
        reveal = view.best(view.drawn == 0, 3)
        if view.step == 1:
            return ul.Step(reveal=reveal)
        remask = view.coins(0.3 * (view.canvas == 1) * (view.state["regrets"] < 2)[:, None])
        view.state["regrets"] += remask.sum(axis=1)
        return ul.Step(reveal=reveal, remask=remask)


def test_a_users_decoder_that_watches_remembers_and_remasks():
    assert 0.1 < assert_agrees_with_samples(oracle_of("L2", 3), Regretful(steps=3)).accuracy < 0.99


def test_weighted_subsets_have_the_law_of_successive_draws():
    weights = np.array([[1.0, 2, 3, 9]])
    found = outcomes.subsets(np.array([[True, True, True, False]]), np.array([2]), np.log(weights))
    law = dict(zip(map(tuple, found.values.tolist()), found.probability, strict=True))
    assert law == pytest.approx({(1, 1, 0, 0): 3 / 20, (1, 0, 1, 0): 4 / 15, (0, 1, 1, 0): 7 / 12})
    uniform = outcomes.subsets(np.ones((1, 7), bool), np.array([3]))
    assert uniform.probability == pytest.approx(np.full(comb(7, 3), 1 / comb(7, 3)))


def test_several_prompts_give_the_mean():
    oracle, decoder = oracle_of("abN", 6), ul.decoders.Entropy(steps=2)
    apart = [ul.law(oracle, decoder, prompts=prompt).kl for prompt in ("a", "bb")]
    assert ul.law(oracle, decoder, prompts=["a", "bb"]).kl == pytest.approx(np.mean(apart))


def test_the_errors_in_nats_under_temperature_and_top_p_add_up_to_the_kl():
    oracle, decoder = oracle_of("L2", 7), ul.decoders.Halton(steps=3)
    denoiser = Blurred(oracle, 0.02)
    split = ul.split_error(oracle, decoder, denoiser=denoiser, temperature=0.6, samples=20_000)
    kl = ul.law(oracle, decoder, denoiser=denoiser, temperature=0.6).kl
    assert split.sampling_error + split.learning_error == pytest.approx(kl, abs=4 * split.sampling_error_se)
    assert split.sampling_error_map().sum() == pytest.approx(split.sampling_error)
    assert ul.split_error(oracle, decoder, top_p=0.6).sampling_error == ul.law(oracle, decoder, top_p=0.6).kl == inf


def test_a_guard_under_temperature_has_the_error_of_its_samples():
    oracle, decoder = oracle_of("L2", 5), ul.decoders.Halton(steps=2)
    tokens = ul.decode(oracle, decoder, samples=40_000, guard=True, temperature=0.6).tokens
    counts = np.unique(tokens, axis=0, return_counts=True)[1]
    kl = -np.log(counts / 40_000).mean() - log(len(counts))
    split = ul.split_error(oracle, decoder, guard=True, temperature=0.6, samples=20_000)
    assert split.sampling_error == pytest.approx(kl, abs=0.025)
    assert kl > 0.06


@pytest.mark.parametrize("spec", ["uniform", "llada", "confidence"])
def test_too_many_states_are_refused(spec):
    with pytest.raises(ul.InputError, match="passes the limit"):
        ul.law(oracle_of("L1", 128), ul.load_decoder(spec, 4))


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (lambda view: view.rng.random(view.masked.shape), "cannot follow view.rng"),
        (lambda view: np.random.default_rng(0).random(view.masked.shape), "chose differently"),
    ],
)
def test_chance_that_cannot_be_followed_is_refused(scores, message):
    class Private(ul.Decoder):
        def step(self, view):
            return ul.Step(reveal=view.best(scores(view)))

    with pytest.raises(ul.InputError, match=message):
        ul.law(oracle_of("L3", 6), Private())


class Retry(ul.Decoder):
    """It takes tokens back only at a dead end."""

    takes_steps = takes_back = True

    def step(self, view):
        dead = view.prediction.dead_end()[:, None]
        reveal = view.masked if view.step >= view.steps else view.best(view.prediction.entropy(), 2)
        if dead.any() and view.step < view.steps:
            return ul.Step(reveal=reveal & ~dead, remask=dead & ~view.masked)
        return ul.Step(reveal=reveal)


class Weightless(ul.Decoder):
    takes_steps = True

    def step(self, view):
        return ul.Step(reveal=view.random_subset(view.quota, np.full(view.masked.shape, -inf)))


@pytest.mark.parametrize("decoder", [Retry(steps=8), Weightless(steps=3)], ids=["retry", "weightless"])
def test_a_users_decoder_has_the_law_of_its_samples(decoder):
    oracle = oracle_of("L3", 4)
    sampled = oracle.is_valid(ul.decode(oracle, decoder, samples=20_000).tokens).mean()
    assert ul.law(oracle, decoder).accuracy == pytest.approx(sampled, abs=0.015)


def test_a_decoder_that_draws_its_own_tokens_is_refused():
    class Own(ul.Decoder):
        def step(self, view):
            where, tokens = view.best(np.zeros(view.masked.shape)), view.canvas
            tokens[where] = view.prediction.draw(where, view.sampler, rng)
            return ul.Step(reveal=where, tokens=tokens)

    rng = np.random.default_rng(0)
    with pytest.raises(ul.InputError, match="chose differently"):
        ul.law(oracle_of("L3", 8), Own())


def test_the_command_says_when_its_prompts_were_drawn(cli):
    command = "law", "--grammar", "L3", "--length", 4, "--decoder", "ar", "--prompts"
    assert "for the 20 prompts that span:min=2,max=2 made from seed 0" in cli(*command, "span:2")
    assert "seed" not in cli(*command, "a_")
