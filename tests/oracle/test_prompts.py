"""Prompts, and the measures that are taken given them."""

from collections import Counter
from math import log
from pathlib import Path

import numpy as np
import pytest
from reference import MASK
from support import oracle_of

import unmasklab as ul
from unmasklab.metrics.accuracy import judge
from unmasklab.metrics.diversity import measure_diversity
from unmasklab.metrics.likelihood import all_valid, likelihood_scores
from unmasklab.metrics.marginal_distance import marginal_tv
from unmasklab.oracle.prompts import count_prompts, prompts_fingerprint, standard_prompts, starting_canvases


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def greetings():
    return ul.Oracle(ul.targets.strings({"good day": 1, "good night": 3, "bad day": 4, "night": 2}, by="words"), 2)


def shown(oracle, prompts, samples):
    return [oracle.grammar.vocabulary.show(canvas) for canvas in starting_canvases(oracle, prompts, samples, 0)]


def test_a_span_has_each_width_and_place_equally_often_within_a_long_enough_draw():
    oracle = oracle_of("regex:a|abcd", 5)
    counts = Counter(text.removesuffix("<EOS><PAD>") for text in shown(oracle, "span:2-9", 9000))
    shares = {"__cd": 1 / 9, "a__d": 1 / 9, "ab__": 1 / 9, "___d": 1 / 6, "a___": 1 / 6, "____": 1 / 3}
    assert {text: count / 9000 for text, count in counts.items()} == pytest.approx(shares, abs=0.02)


def test_a_prefix_hides_the_end_and_clues_give_it():
    oracle = oracle_of("regex:abc", 4)
    assert set(shown(oracle, "prefix:2", 5)) == {"ab___"}
    assert set(shown(oracle, "keep:2", 50)) == {text + "<EOS><PAD>" for text in ("ab_", "a_c", "_bc")}


def test_a_rule_follows_the_seed():
    first, again, other = (starting_canvases(oracle_of("L1", 12), "span:3", 9, seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_listed_prompts_are_taken_in_turn_however_they_are_given(greetings):
    Path("p.txt").write_bytes(b"\xef\xbb\xbfgood\r\n\r\n_  day \r\n")
    Path("p.jsonl").write_text('"good"\n{"prompt": "<mask> day"}\n')
    canvases = [[3, 6, MASK, MASK], [3, MASK, 1, MASK]]
    for prompts in ("p.txt", "file:p.txt", Path("p.txt"), "p.jsonl", ["good", "_ day"], canvases, np.array(canvases)):
        assert shown(greetings, prompts, 3) == ["good _ _", "_ day _", "good _ _"]
        assert count_prompts(greetings, prompts) == 2
    before = prompts_fingerprint("file:p.txt")
    Path("p.txt").write_text("bad")
    assert prompts_fingerprint("span:3") is None
    assert None is not before != prompts_fingerprint("p.txt")


@pytest.mark.parametrize(
    ("grammar", "spellings", "standard"),
    [
        ("L3", [None, "", "__", "canvas:"], None),
        ("L3", ["a?b", "a _ b____", "CANVAS:a<mask>b"], "canvas:a_b_"),
        ("L3", ["span:2-4", "Span: 2..4", "span:max=4,min=2"], "span:min=2,max=4"),
        ("sudoku:clues=4", [None, "keep:4"], "keep:symbols=4"),
        ("sudoku:clues=4", ["canvas:", "_"], "canvas:"),
    ],
)
def test_prompts_have_one_spelling(grammar, spellings, standard):
    assert {standard_prompts(oracle_of(grammar, 16), spelling) for spelling in [*spellings, standard]} == {standard}


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ("good nite", "unknown word 'nite' at word 2; write words of the target, such as 'night'"),
        ("p.txt", "p.txt, line 3: the canvas has the unknown word 'evening'"),
        ("p.jsonl", "p.jsonl, line 1 is not valid JSON"),
        ("number.jsonl", "number.jsonl, line 2 must be a JSON string"),
        ("empty.txt", "holds no prompt"),
        (["good", "bad night"], "prompt 1 has no completion"),
        ([3, 7, 7, MASK], "prompt 0 has no completion"),
        ([[3, 7], [3]], "differ in width"),
        ([], "empty"),
        ("good day _ _", "shorten it"),
        ("span:3", "need a length of 3"),
        ("span:2-1", "above max"),
        ("spam:1", "did you mean 'span'"),
    ],
)
def test_bad_prompts_are_refused(greetings, prompts, message):
    Path("p.txt").write_text("good\n\ngood evening\n")
    Path("p.jsonl").write_text("good\n")
    Path("number.jsonl").write_text('"good"\n7\n')
    Path("empty.txt").write_text("\n")
    with pytest.raises(ul.InputError, match=message):
        starting_canvases(greetings, prompts, 4, 0)


def test_the_likelihood_scores_are_conditional_and_count_an_invalid_sample_as_0(greetings):
    starts = starting_canvases(greetings, ["good", "_ day", "night"], 3000, 0)
    tokens = greetings.grammar.vocabulary.canvases(["good day", "bad day", "night day"] * 1000, 2)
    scores = likelihood_scores(greetings, tokens, starts, 0)
    assert scores["log_prob"] == pytest.approx((log(1 / 4) + log(4 / 5)) / 2)
    assert scores["log_prob_best"] == pytest.approx((log(3 / 4) + log(4 / 5)) / 2)
    assert (scores["prob"], scores["prob_best"]) == pytest.approx(((1 / 4 + 4 / 5) / 3, (3 / 4 + 4 / 5 + 1) / 3))
    assert scores["prob_exact"] == pytest.approx((10 / 16 + 17 / 25 + 1) / 3, abs=0.015)
    assert scores["prob_se"] == pytest.approx(np.std([1 / 4, 4 / 5, 0]) / 2999**0.5, rel=0.01)
    assert likelihood_scores(greetings, starts[:1], starts[:1], 0)["log_prob"] is None


def test_marginal_distance_is_taken_given_the_prompts(greetings):
    starts = starting_canvases(greetings, ["good", "good", "bad"], 60, 0)
    tokens = greetings.grammar.vocabulary.canvases(["good night", "good night", "bad day"] * 20, 2)
    assert marginal_tv(greetings, tokens, starts) == pytest.approx(2 / 3 * 1 / 4 / 4)


def test_judging_and_diversity_count_in_words(greetings):
    texts = ["good night", "bad night", "night"]
    verdicts = judge(greetings, greetings.grammar.vocabulary.canvases(texts, 2), np.zeros(3, bool))
    assert (verdicts.contents, verdicts.valid.tolist()) == (texts, [True, False, True])
    assert measure_diversity(greetings.grammar, 2, ["good night", "night"])["edit_distance"] == pytest.approx(1 / 3)


def test_one_forbidden_step_means_that_not_every_string_is_valid():
    assert not all_valid(ul.Oracle(ul.targets.markov_chain([1, 1], [[1, 0], [1, 1]]), 3))
    assert not all_valid(ul.Oracle(ul.targets.hmm([1, 1], np.eye(2), np.eye(2)), 3))


def test_an_id_that_stands_for_no_symbol_is_invalid():
    verdicts = judge(oracle_of("regex:a+", 2), np.array([[3, 0, 1, 2], [3, 1, 2, 4], [3, 0, 0, 2]]), np.zeros(3, bool))
    assert verdicts.valid.tolist() == [False, False, True]


def test_the_oracle_draws_under_a_rule_or_a_file(greetings):
    starts, drawn = starting_canvases(greetings, "keep:1", 50, 3), greetings.sample(50, 3, prompts="keep:1")
    assert ((starts == MASK) | (starts == drawn)).all()
    Path("p.txt").write_text("bad\nnight")
    assert greetings.grammar.vocabulary.contents(greetings.sample(2, prompts=Path("p.txt"))) == ["bad day", "night"]


@pytest.mark.parametrize("samples", [500, 1500])
def test_a_sorted_list_is_sampled_fairly_where_the_samples_make_no_whole_turn(samples):
    oracle = oracle_of("L3", 4)
    starts = starting_canvases(oracle, ["aabb"] * 600 + ["_"] * 400, samples, 0)
    assert (starts[:, 1] != MASK).mean() == pytest.approx(0.6, abs=0.04)
