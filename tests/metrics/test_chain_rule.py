from math import log

import numpy as np
import pytest
from reference import MASK
from support import Blurred, oracle_of

import unmasklab as ul
from unmasklab.metrics.chain_rule import token_costs
from unmasklab.metrics.error_split import exact_draws
from unmasklab.split.memo import Memo

DECODERS = ["uniform", "gaussian:sigma=2", "confidence", "halton:block=5", "eb:gamma=1", "bisect:gamma=1", "spaced"]


def costs_of(denoiser, spec, target, steps=3):
    blank = np.tile(denoiser.blank, (len(target), 1))
    return token_costs(denoiser, ul.load_decoder(spec, steps), blank, target, seed=5, batch_size=4096)


@pytest.mark.parametrize("spec", DECODERS)
@pytest.mark.parametrize("grammar", ["L1", "L3", "L4"])
def test_under_the_oracle_the_sampling_cost_is_the_sampling_error(grammar, spec):
    oracle = oracle_of(grammar, 10)
    target = exact_draws(oracle, 40, seed=5)
    costs = costs_of(oracle, spec, target)
    sampling_costs = (costs.parallel - costs.serial).sum(axis=1)
    split = ul.split_error(oracle, ul.load_decoder(spec, 3), samples=40, seed=5)
    assert sampling_costs.mean() == pytest.approx(split.sampling_error, abs=1e-8)
    # Text by text, from the definition: ln p(x) − Σ ln D[i, xᵢ].
    errors = oracle.log_prob(target)
    for step in range(1, costs.run.reveal_step.max() + 1):
        rows = oracle.marginals(costs.run.canvas_after(step - 1))
        own = np.take_along_axis(rows, target[:, :, None], axis=2)[:, :, 0]
        errors = errors - np.log(np.where(costs.run.reveal_step == step, own, 1)).sum(axis=1)
    assert sampling_costs == pytest.approx(errors, abs=1e-9)


@pytest.mark.parametrize("spec", DECODERS)
def test_the_serial_cost_reveals_each_step_from_left_to_right(spec):
    model = Blurred(oracle_of("L4", 8), 0.05)
    target = model.oracle.sample(3, seed=1)
    costs = costs_of(model, spec, target)
    for text, steps, serial in zip(target, costs.run.reveal_step, costs.serial, strict=True):
        canvas = model.blank.copy()
        for _, slot in sorted((step, slot) for slot, step in enumerate(steps) if step):
            assert serial[slot] == pytest.approx(-log(model(canvas[None]).probabilities()[0, slot, text[slot]]))
            canvas[slot] = text[slot]


def test_one_token_a_pass_costs_exactly_nothing():
    model = Blurred(oracle_of("L3", 8), 0.05)
    costs = costs_of(model, "confidence", model.oracle.sample(5, seed=1), steps=9)
    assert costs.parallel.sum() > 0
    assert np.array_equal(costs.parallel, costs.serial)


def test_a_memo_answers_as_its_denoiser_does_with_one_pass_for_each_canvas():
    class Counted(Blurred):
        calls = 0

        def __call__(self, canvas, t=None):
            self.calls += len(canvas)
            return super().__call__(canvas)

    model = Counted(oracle_of("L4", 6), 0.05)
    target, other = model.oracle.sample(2, seed=3)
    assert (target != other).any()
    memo, canvas = Memo(model, target), np.where(np.arange(8) % 3, MASK, target)[None]
    masked, direct = canvas == MASK, model(canvas)
    memo(canvas, np.ones(1))
    recalled = memo(canvas, np.ones(1))

    def same(ask):
        assert ask(recalled)[masked] == pytest.approx(ask(direct)[masked])

    same(lambda each: each.entropy())
    same(lambda each: each.top_probabilities(2))
    same(lambda each: each.log_prob(target[None]))
    assert model.calls == 2
    same(lambda each: each.top_probabilities(3))
    same(lambda each: each.log_prob(other[None]))
    same(lambda each: each.probabilities())
    for sampler in ("greedy", "categorical"):
        ours, theirs = (p.draw(masked, ul.Sampler(name=sampler), np.random.default_rng(0)) for p in (recalled, direct))
        assert np.array_equal(ours, theirs)
