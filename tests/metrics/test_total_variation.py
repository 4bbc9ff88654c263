import json
import shutil

import numpy as np
import pytest
from conftest import ROOT
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.bench.pooling import pooled
from unmasklab.metrics.total_variation import tv_at_least


@pytest.fixture(scope="module")
def bigram(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("aaaabbbbaaaaaccabbbbbbacaaaaabbbcccaab" * 3)
    return oracle_of(f"ngram:file={path},order=2", 5)


def test_llada_is_proved_wrong_where_it_is_always_valid():
    oracle = oracle_of("aNbN", 32)
    row = ul.measure(oracle, "llada", steps=33, samples=4000)
    assert row["accuracy"] == 1
    assert 0.5 < row["tv_at_least"] < 0.6511
    assert ul.measure(oracle, "ar", samples=4000)["tv_at_least"] <= 0.02


@pytest.mark.parametrize(
    ("weighted", "spec", "steps", "prompts"),
    [
        (False, "ar", None, None),
        (False, "llada", 9, None),
        (False, "uniform", 4, None),
        (False, "llada", 9, ["a", "aa", "aaaab"]),
        (True, "ar", None, ["a", "_b"]),
        (True, "llada", 6, ["a", "_b"]),
        (True, "confidence", 1, None),
    ],
)
def test_the_bound_holds_the_exact_distance_and_comes_near_it(bigram, weighted, spec, steps, prompts):
    oracle, seeds, samples = bigram if weighted else oracle_of("aNbN", 8), 20, 600
    exact = ul.law(oracle, ul.load_decoder(spec, steps), prompts=prompts).tv
    canvas = prompts and [oracle.grammar.vocabulary.parse(prompt, oracle.length) for prompt in prompts]
    canvas = canvas and canvas * (seeds * samples // len(canvas))
    run = decode(oracle, spec, steps, samples=seeds * samples, canvas=canvas)
    parts = zip(np.split(run.tokens, seeds), np.split(run.canvas_after(0), seeds), strict=True)
    bounds = np.array([tv_at_least(oracle, tokens, starts, seed) for seed, (tokens, starts) in enumerate(parts)])
    assert (bounds > exact + 1e-9).sum() <= 1
    assert bounds.mean() > exact - 0.2


def test_given_samples_may_be_sorted_or_few():
    oracle = oracle_of("aNbN", 8)
    exact = oracle.sample(1000, seed=0)
    assert ul.measure(oracle, exact[np.lexsort(exact.T)])["tv_at_least"] == 0
    # One of the four strings.
    assert 0.65 < ul.measure(oracle, exact[[0] * 1000])["tv_at_least"] < 0.75
    assert [ul.measure(oracle, exact[:count])["tv_at_least"] for count in (1, 2, 4, 5)] == [0] * 4
    assert ul.measure(oracle, np.tile(oracle.blank, (100, 1)))["tv_at_least"] == pytest.approx(0.01 ** (1 / 100))


def test_one_lucky_seed_does_not_lift_the_pooled_bound():
    row = ul.measure(oracle_of("aNbN", 8), "ar", samples=20)
    for bounds, expected in (([0, 0.1], 0), ([0.3, None, 0.1, 0.2], 0.2), ([None, None], None)):
        assert pooled([row | {"tv_at_least": bound} for bound in bounds])["tv_at_least"] == expected


@pytest.mark.parametrize("name", ["results.csv", "results.journal"])
def test_a_sweep_fills_it_in_and_keeps_the_rest(cli, tmp_path, name):
    sample = ROOT / "tests/samples/results_v2"
    shutil.copy(sample / name, tmp_path)
    command = "sweep", "--config", sample / "grid.yaml", "--out-dir", tmp_path, "--workers", 1, "--json"
    assert [json.loads(cli(*command, *flags))["ran"] for flags in (["--tv-at-least"], ["--tv-at-least"], [])] == [
        5,
        0,
        0,
    ]
    filled = ul.read_results(tmp_path)
    assert filled.drop("tv_at_least").equals(ul.read_results(sample).drop("tv_at_least"))
    assert filled["tv_at_least"].equals(ul.sweep(sample / "grid.yaml", tv_at_least=True)["tv_at_least"])
    assert filled["tv_at_least"][0] > 0.4
    assert ul.sweep(sample / "grid.yaml")["tv_at_least"].null_count() == 5


def test_sample_and_rank_give_it(cli, tmp_path):
    command = "sample", "--grammar", "aNbN", "--length", 8, "--decoder", "llada", "--steps", 9
    bound = ul.measure(oracle_of("aNbN", 8), "llada", steps=9)["tv_at_least"]
    assert json.loads(cli(*command, "--json"))["tv_at_least"] == bound > 0
    assert "tv_at_least" in cli(*command)
    (tmp_path / "text.txt").write_text("aaaabbbbaaaaaccabbbbbbacaaaaabbbcccaab" * 3)
    ranked = json.loads(cli("rank", tmp_path / "text.txt", "--workers", 1, "--json"))["ranking"]
    bounds = {line["decoder"]: line["tv_at_least"] for line in ranked}
    assert bounds["ar"] == 0 < bounds["llada"]
