import json
from itertools import product
from math import log

import numpy as np
import pytest
from reference import MASK, SOS, A, B, Enumeration
from scipy.special import entr
from support import Blurred, enumerated_kl, oracle_of

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.measure import measure_cell
from unmasklab.metrics import error_split
from unmasklab.metrics.blame import assign_blame
from unmasklab.metrics.marginal_distance import marginal_tv


def two_of_lowest_entropy(canvas, rows, step):
    return sorted(np.flatnonzero(canvas == MASK), key=lambda slot: round(entr(rows[slot]).sum(), 9))[:2]


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("name", ["L2", "L4", "abN"])
def test_the_two_errors_add_up_to_the_enumerated_kl(name, noise, monkeypatch):
    oracle = oracle_of(name, 7)
    truth, denoiser = Enumeration(oracle.grammar, 7), Blurred(oracle, noise)
    # p is uniform, so taking each string once gives the expectation exactly.
    monkeypatch.setattr(error_split, "exact_draws", lambda *_: truth.canvases)
    split = ul.split_error(oracle, ul.decoders.Entropy(steps=4), denoiser=denoiser, samples=len(truth.canvases))
    kl = enumerated_kl(truth, lambda canvas: denoiser(canvas[None]).probabilities()[0], two_of_lowest_entropy)
    assert split.sampling_error + split.learning_error == pytest.approx(kl, abs=1e-8)
    assert split.sampling_error > 0.01
    assert (split.learning_error > 0.1) if noise else (split.learning_error == 0)


def test_a_random_decoders_error_bounds_the_kl():
    oracle = oracle_of("aNbM", 3, "lengths")
    truth = Enumeration(oracle.grammar, 3, "lengths")
    plans = [np.array([0, *plan]) for plan in product((1, 2), repeat=4)]
    each = [
        enumerated_kl(truth, truth.marginals, lambda _, __, step, plan=plan: np.flatnonzero(plan == step))
        for plan in plans
    ]
    split = ul.split_error(oracle, ul.decoders.Uniform(steps=2), samples=40_000)
    assert split.sampling_error == pytest.approx(np.mean(each), abs=4 * split.sampling_error_se)
    strings = oracle.grammar.vocabulary.canvases(truth.strings, 3)
    tokens = ul.decode(oracle, ul.decoders.Uniform(steps=2), samples=40_000).tokens
    q = np.array([(tokens == canvas).all(axis=1).mean() for canvas in strings])
    assert truth.p @ np.log(truth.p / q) < split.sampling_error


@pytest.mark.parametrize(
    ("spec", "steps", "published", "its_error"),
    [
        ("uniform", 1, 86.466, 0),
        ("uniform", 16, 3.97, 0.04),
        ("gaussian:sigma=100", 16, 1.50, 0.02),
        ("gaussian:sigma=1", 16, 7.55, 0.08),
        ("ar", None, 0, 0),
    ],
)
def test_known_values_on_l3(spec, steps, published, its_error):
    split = ul.split_error(oracle_of("L3", 128), ul.load_decoder(spec, steps), samples=2000)
    assert abs(split.sampling_error - published) <= 3.5 * np.hypot(split.sampling_error_se, its_error)


def test_the_standard_error_is_the_spread_over_seeds_or_a_little_more():
    oracle = oracle_of("L6", 10)
    splits = [ul.split_error(oracle, ul.decoders.Uniform(steps=3), samples=100, seed=seed) for seed in range(150)]
    spread = np.std([split.sampling_error for split in splits])
    assert spread < np.mean([split.sampling_error_se for split in splits]) < 1.5 * spread


def test_the_map_finds_the_parity_slot():
    oracle = ul.Oracle(ul.load_grammar("regex:(aa|bb)[ab]{2}(aab|aba|baa|bbb)"), 7)

    class Thirds(ul.Decoder):
        def step(self, view):
            return ul.Step(reveal=view.masked & (np.array([0, 1, 2, 1, 1, 3, 3, 3, 1]) == view.step))

    expected = np.zeros((3, 9))
    expected[2, 7] = log(2)
    np.testing.assert_allclose(ul.split_error(oracle, Thirds()).sampling_error_map(), expected, atol=1e-12)


def test_the_map_sums_to_the_error_also_with_many_steps():
    split = ul.split_error(oracle_of("L3", 40), ul.decoders.Uniform(steps=400), samples=200)
    table = split.sampling_error_map()
    assert len(table) <= 160
    assert table.sum() == pytest.approx(split.sampling_error, abs=1e-8)


@pytest.mark.parametrize("options", [{"decoder": "llada"}, {"sampler": "greedy"}, {"decoder": "remdm"}])
def test_errors_are_empty_where_they_are_not_defined(options):
    row = measure_cell(Cell(**{"grammar": "L1", "length": 8, "decoder": "random", "steps": 9, **options}).checked())
    assert (row["sampling_error"], row["sampling_error_se"], row["learning_error"]) == (None, None, None)
    assert row["marginal_tv"] > 0


def test_marginal_tv_in_closed_form():
    oracle = oracle_of("aNbN", 4)
    # Against half ab and half aabb, all ab is off by a half at four of the six slots.
    assert marginal_tv(oracle, oracle.grammar.vocabulary.canvases(["ab"] * 30, 4)) == pytest.approx(1 / 3)
    assert marginal_tv(oracle, oracle.sample(29)) is None


def test_the_bench_shows_lladas_bias():
    rows = {
        spec: measure_cell(Cell(grammar="regex:[ab]{1,2}c[ab]{4}|ddd", length=7, decoder=spec, steps=8).checked())
        for spec in ("random", "llada")
    }
    assert rows["random"]["accuracy"] == rows["llada"]["accuracy"] == 1
    assert rows["random"]["marginal_tv"] < 2 * rows["random"]["marginal_tv_floor"] < rows["llada"]["marginal_tv"]


def test_blame_equals_a_walk_through_each_sample():
    oracle = oracle_of("L4", 6)
    truth = Enumeration(oracle.grammar, 6)
    run = ul.decode(Blurred(oracle, 0.01), ul.decoders.Uniform(steps=5), samples=200)
    blame = assign_blame(oracle, run)
    for index, tokens in enumerate(run.tokens):
        fatal = next((step for step in range(6) if not truth.agreeing(run.canvas_after(step)[index]).any()), -1)
        slots = np.flatnonzero(run.reveal_step[index] == fatal)
        impossible = (truth.marginals(run.canvas_after(fatal - 1)[index])[slots, tokens[slots]] == 0).any()
        assert (blame.fatal_step[index], blame.on_denoiser[index]) == (fatal, impossible)
    assert min(blame.on_denoiser.sum(), blame.on_sampler.sum(), (blame.fatal_step < 0).sum()) > 10


def test_a_canvas_that_starts_dead_blames_nobody():
    oracle = oracle_of("aNbN", 2)
    blame = assign_blame(oracle, ul.decode(oracle, ul.load_decoder("ar"), canvas=[SOS, B, A, MASK]))
    assert (blame.fatal_step[0], blame.on_denoiser[0], blame.on_sampler[0]) == (0, False, False)


def test_show_marks_the_killing_step_and_the_map_is_drawn(cli, tmp_path):
    options = ["sample", "--grammar", "L3", "--length", 12, "--decoder", "uniform", "--steps", 3, "--show"]
    *_, last_step, marks, verdict = cli(*options, "--error-map", tmp_path / "map.png").splitlines()
    assert marks.startswith("  killed")
    assert "sampler's fault" in verdict
    assert all(last_step[column] != "·" for column, mark in enumerate(marks) if mark == "^")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(cli(*options, "--json"))["sampling_error"] > 0
