"""A user's schedule, from its p alone."""

from collections import Counter

import numpy as np
import pytest
from conftest import ROOT
from reference import MASK
from scipy.stats import norm
from support import oracle_of

import unmasklab as ul
from unmasklab.decoders import Gaussian, Uniform


class Copy(ul.Schedule):
    sigma: float

    def masked_probability(self, t, slot, slots):
        return norm.cdf(slot, (1 - t) * (slots + 4 * self.sigma) - 2 * self.sigma, self.sigma)


class Late:
    def masked_probability(self, t, slot, slots):
        return 0.1 + 0.8 * t**4


class LateGaussian(Gaussian):
    masked_probability = Late.masked_probability


class LateUniform(Late, Uniform):
    pass


class Mirrored(Gaussian):
    def _ahead_of_front(self, t, slot, slots):
        return super()._ahead_of_front(t, slots - 1 - slot, slots)


def of(formula, steps=4, **options):
    class Mine(ul.Schedule):
        def masked_probability(self, t, slot, slots):
            return formula(t, slot, slots)

    return Mine(steps=steps, **options)


CHANGED = [LateGaussian(sigma=2, steps=4), LateUniform(steps=4), Mirrored(sigma=1, steps=4)]


@pytest.mark.parametrize("options", [{}, {"block": 5}])
@pytest.mark.parametrize("prompts", [None, "span:3-6"])
def test_a_copy_of_gaussian_gives_its_numbers(options, prompts):
    oracle = oracle_of("L3", 8)
    copy, own = (
        ul.measure(oracle, kind(sigma=2, steps=5, **options), samples=200, prompts=prompts) for kind in (Copy, Gaussian)
    )
    names = ("accuracy", "nfe", "steps_run", "sampling_error", "sampling_error_se", "distinct")
    assert [copy[name] for name in names] == pytest.approx([own[name] for name in names], abs=1e-12)


def test_a_copy_of_gaussian_has_its_law_derivative_and_inverse():
    copy, own = Copy(sigma=3, steps=3), Gaussian(sigma=3, steps=3)
    assert ul.law(oracle_of("L3", 6), copy).accuracy == pytest.approx(ul.law(oracle_of("L3", 6), own).accuracy)
    t, slot = np.linspace(0, 1, 11)[:, None], np.arange(8)
    assert copy.masking_speed(t, slot, 8) == pytest.approx(own.masking_speed(t, slot, 8), rel=1e-4)
    assert np.abs(copy.time_at(own.masked_probability(t, slot, 8), slot, 8) - t).max() < 1e-9
    assert (copy.time_at(np.zeros(8), slot, 8) < 0).all()


@pytest.mark.parametrize("schedule", CHANGED, ids=lambda schedule: type(schedule).__name__)
def test_no_closed_form_outlives_its_p(schedule):
    slot = np.arange(6)
    before, now, after = (schedule.probability_at(t, slot, 6) for t in (0.4999, 0.5, 0.5001))
    assert schedule.time_at(now, slot, 6) == pytest.approx(0.5)
    assert schedule.masking_speed(0.5, slot, 6) == pytest.approx((after - before) / 0.0002, rel=1e-4)


@pytest.mark.parametrize(
    "schedule",
    [*CHANGED, of(lambda t, slot, slots: t > (slot % 2) / 2), of(lambda t, slot, slots: np.floor(2 * t) / 2)],
    ids=["gaussian", "uniform", "helper", "jump", "stairs"],
)
def test_slots_are_revealed_as_p_says_and_as_the_law_has_it(schedule):
    oracle, samples = oracle_of("L3", 4), 6000
    free = ul.as_denoiser(lambda canvas: np.zeros((*canvas.shape, 6)), mask_id=MASK, vocab_size=6)
    steps = ul.decode(free, schedule, samples=samples, canvas=np.full(6, MASK)).reveal_step
    chances = [schedule.masked_probability(np.full(6, 1 - done / 4), np.arange(6), 6) * 1.0 for done in range(5)]
    for done, chance in enumerate(chances):
        assert (steps > done).mean(axis=0) == pytest.approx(chance / chances[0], abs=0.025)
    measured = ul.measure(oracle, schedule, samples=samples)["accuracy"]
    assert measured == pytest.approx(ul.law(oracle, schedule).accuracy, abs=0.025)


def test_the_manual_shows_the_shipped_example():
    source, page = ((ROOT / name).read_text(encoding="utf-8") for name in ("examples/comb.py", "docs/schedules.md"))
    assert source.split("\n", 2)[2] in page


def test_p_is_asked_only_about_its_span_and_its_times():
    asked = Counter()

    def formula(t, slot, slots):
        asked[bool(((slot >= 0) & (slot < slots) & (t >= 0) & (t <= 1)).all())] += 1
        t **= 1 + slot / slots
        return t

    ul.measure(oracle_of("L3", 8), of(formula), samples=20, prompts="span:2-4")
    ul.law(oracle_of("L3", 4), of(formula, block=3))
    assert set(asked) == {True}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda t, slot, slots: t * (1 + (slot == 3)), r"is 1\.00\d+ at t = 0\.50\d+, slot 3 of 6"),
        (lambda t, slot, slots: t - 0.1, "is -0.1 at t = 0, slot 0 of 6"),
        (lambda t, slot, slots: t / t, "is nan at t = 0,"),
        (lambda t, slot, slots: np.where(slot == 2, 1 - t, t), "falls as t grows, at slot 2 of 6: from 1 at t = 0 "),
        (lambda t, slot, slots: t * (abs(t - 0.6) > 0.01), r"falls .* from 0\.58\d+ at t = 0\.58\d+ to 0 at"),
        (lambda t, slot, slots: None, "must return real numbers"),
        (lambda t, slot, slots: [0.5, 1], "must return real numbers"),
    ],
)
@pytest.mark.parametrize("use", [ul.decode, ul.law, ul.measure])
def test_a_p_that_is_no_schedule_is_refused_with_the_place(formula, message, use):
    with pytest.raises(ul.InputError, match=message):
        use(oracle_of("L3", 4), of(formula))
