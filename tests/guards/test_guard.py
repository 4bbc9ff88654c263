import json
from collections import Counter
from itertools import product

import numpy as np
import pytest
from reference import MASK, Enumeration, Fixed
from scipy.stats import chisquare
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.guards.grammar import GrammarGuard
from unmasklab.metrics.accuracy import judge
from unmasklab.targets.built_in.library import BY_NAME

DECODERS = [
    *("uniform", "gaussian:sigma=2", "ar", "eb:gamma=2", "random", "confidence", "entropy", "margin"),
    *("threshold:theta=0.3", "halton", "bisect:gamma=1", "uniform:block=4", "llada"),
]


def noise(oracle, seed=0, sharpness=1.0):
    """A denoiser that has learned nothing."""
    rows = np.random.default_rng(seed).random((len(oracle.blank), oracle.vocab_size)) ** sharpness
    rows[:, MASK] = 0
    return with_rows(oracle, rows / rows.sum(axis=1, keepdims=True))


def with_rows(oracle, rows):
    denoiser = Fixed(rows)
    denoiser.table, denoiser.vocab_size, denoiser.mask_id, denoiser.blank = rows, oracle.vocab_size, MASK, oracle.blank
    return denoiser


def all_valid(oracle, run):
    return judge(oracle, run.tokens, run.dead_end).valid.all()


def one_step_law(truth, q, slots):
    """The guard's definition, by enumeration: the law of a completion when `slots` are revealed from a blank canvas."""
    d = truth.marginals(np.full(truth.canvases.shape[1], MASK))
    weights = truth.p * np.prod(
        [q[slot, truth.canvases[:, slot]] / d[slot, truth.canvases[:, slot]] for slot in slots], 0
    )
    return weights / weights.sum()


@pytest.mark.parametrize("sampler", ["categorical", "greedy"])
@pytest.mark.parametrize("name", [*BY_NAME, "examples/json.lark", "regex:(a|ab)(c|bc)*"])
@pytest.mark.usefixtures("at_root")
def test_one_step_of_an_untrained_network_is_valid(name, sampler):
    oracle = oracle_of(name, 24)
    assert all_valid(oracle, decode(noise(oracle), "uniform", 1, samples=70, sampler=sampler, guard=oracle))


@pytest.mark.parametrize("spec", DECODERS)
@pytest.mark.parametrize("options", [{}, {"sampler": "greedy"}, {"temperature": 1e-4}, {"top_p": 0.1}])
def test_every_decoder_and_sampler_is_valid(spec, options):
    oracle = oracle_of("L4", 10)
    assert all_valid(oracle, decode(noise(oracle), spec, 3, samples=40, guard=oracle, **options))


@pytest.mark.parametrize("spec", DECODERS[:-1])
@pytest.mark.parametrize(("name", "prior"), [("L4", "strings"), ("L1", "lengths")])
def test_with_the_oracle_the_law_is_p(name, prior, spec):
    oracle = oracle_of(name, 6, prior)
    truth = Enumeration(oracle.grammar, 6, prior)
    for steps in (2, 5) if "block" in spec else (1, 2, 5):
        truth.assert_drawn_from(decode(oracle, spec, steps, samples=4000, seed=steps, guard=True).tokens)


def test_from_a_partial_canvas_the_law_is_p_given_it():
    oracle = oracle_of("L6", 6)
    given = oracle.grammar.vocabulary.parse("_[", 6)
    run = decode(oracle, "uniform", 2, samples=4000, canvas=given, guard=True)
    Enumeration(oracle.grammar, 6).assert_drawn_from(run.tokens, given)


@pytest.mark.parametrize(("name", "prior"), [("L4", "strings"), ("L1", "lengths"), ("L6", "strings")])
def test_a_networks_joint_draw_follows_the_definition(name, prior):
    oracle, slots = oracle_of(name, 6, prior), [2, 3, 5]
    truth, denoiser = Enumeration(oracle.grammar, 6, prior), noise(oracle)
    canvas, where = np.tile(oracle.blank, (20_000, 1)), np.zeros((20_000, 8), bool)
    where[:, slots] = True
    prediction = GrammarGuard(oracle).restrict(denoiser(canvas, None), canvas, np.arange(len(canvas)))
    seen = Counter(map(tuple, prediction.draw(where, ul.Sampler(), np.random.default_rng(0)).reshape(-1, 3).tolist()))
    law = Counter()
    for tokens, probability in zip(
        truth.canvases[:, slots].tolist(), one_step_law(truth, denoiser.table, slots), strict=True
    ):
        law[tuple(tokens)] += probability
    assert chisquare([seen[key] for key in law], [20_000 * law[key] for key in law]).pvalue > 1e-4


@pytest.mark.parametrize(("name", "seed"), list(product(["L1", "L4", "L6"], range(3))))
def test_greedy_takes_the_completable_choice_with_the_largest_product(name, seed):
    oracle = oracle_of(name, 6, "lengths")
    canvases, denoiser = Enumeration(oracle.grammar, 6).canvases, noise(oracle, seed)
    best = canvases[denoiser.table[np.arange(8), canvases].prod(axis=1).argmax()]
    assert (decode(denoiser, "uniform", 1, samples=1, sampler="greedy", guard=oracle).tokens == best).all()


@pytest.mark.parametrize("name", ["L1", "L4", "L6"])
def test_greedy_ties_go_to_the_lowest_id_as_without_the_guard(name):
    oracle = oracle_of(name, 12)
    free, guarded = (decode(oracle, "ar", samples=1, sampler="greedy", guard=guard) for guard in (False, True))
    assert (free.tokens == guarded.tokens).all()


def test_decoders_see_the_rows_restricted_to_what_is_possible():
    oracle = oracle_of("L3", 6)
    denoiser, canvas = noise(oracle), oracle.blank[None]
    kept = denoiser.table * (Enumeration(oracle.grammar, 6).marginals(canvas[0]) > 0)
    seen = GrammarGuard(oracle).restrict(denoiser(canvas, None), canvas, np.arange(len(canvas))).probabilities()[0]
    np.testing.assert_allclose(seen, kept / kept.sum(axis=1, keepdims=True))


def test_where_the_network_rules_out_every_string_the_draw_is_from_p():
    oracle = oracle_of("L3", 6)
    denoiser = with_rows(oracle, np.eye(6)[[3, 0, 0, 2, 1, 1, 1, 2]])
    Enumeration(oracle.grammar, 6).assert_drawn_from(decode(denoiser, "uniform", 1, samples=900, guard=oracle).tokens)


def test_weights_far_below_float64_keep_their_proportions():
    # Each string has weight 1e-300 several times over, and one of them is 3 times the other.
    oracle = ul.Oracle(ul.load_grammar("regex:a{4}b{4}|b{4}a{4}"), 8)
    rows = np.tile([1.0, 1e-300, 1e-300, 0, 0, 0], (10, 1))
    rows[1, 1] *= 3
    run = decode(with_rows(oracle, rows), "uniform", 1, samples=4000, guard=oracle)
    assert all_valid(oracle, run)
    assert (run.tokens[:, 1] == 1).mean() == pytest.approx(0.75, abs=0.025)


@pytest.mark.parametrize(("name", "length"), [("L1", 3000), ("parentheses", 400)])
def test_long_canvases_stay_valid(name, length):
    oracle = oracle_of(name, length)
    assert all_valid(oracle, decode(noise(oracle, sharpness=30), "uniform", 2, samples=3, guard=oracle))


def test_the_error_of_a_guarded_network_is_the_enumerated_kl():
    oracle = oracle_of("L4", 6)
    truth, denoiser = Enumeration(oracle.grammar, 6), noise(oracle)
    kl = (truth.p * np.log(truth.p / one_step_law(truth, denoiser.table, range(1, 8)))).sum()
    split = ul.split_error(oracle, ul.load_decoder("uniform", 1), denoiser=denoiser, guard=True, samples=8000)
    assert split.sampling_error == 0
    assert split.learning_error == pytest.approx(kl, abs=4 * split.learning_error_se)


def test_what_the_guard_cannot_do_is_refused():
    oracle = oracle_of("L3", 6)
    with pytest.raises(ul.InputError, match="no valid string completes"):
        decode(oracle, "ar", canvas=oracle.grammar.vocabulary.parse("ba", 6), guard=True)
    with pytest.raises(ul.InputError, match="knows no grammar"):
        decode(noise(oracle), "ar", guard=True)
    with pytest.raises(ul.InputError, match="8 token ids"):
        decode(oracle, "ar", guard=oracle_of("L4", 6))
    with pytest.raises(ul.InputError, match="True, False or an Oracle"):
        decode(oracle, "ar", guard="yes")


def test_sample_and_sweep_take_the_guard_and_the_report_marks_it(cli, tmp_path):
    row = json.loads(
        cli("sample", "--grammar", "L5", "--length", 30, "--decoder", "uniform", "--steps", 1, "--guard", "--json")
    )
    assert (row["guard"], row["accuracy"], row["nfe"], row["sampling_error"], row["collapsed"]) == (
        True,
        1,
        1,
        0,
        False,
    )
    (tmp_path / "grid.yaml").write_text("{grammar: L3, length: 8, decoder: uniform, steps: 1, guard: [false, true]}")
    cli("sweep", "--config", tmp_path / "grid.yaml", "--out-dir", tmp_path, "--workers", 1)
    cli("report", tmp_path)
    assert "l = 8, guarded" in (tmp_path / "report.html").read_text()
