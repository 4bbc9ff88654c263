import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from reference import Enumeration, Fixed, coins
from scipy.stats import qmc
from support import Blurred, decode, oracle_of

import unmasklab as ul
from unmasklab.bench.table import read_results
from unmasklab.decoders.specs import BUILT_IN

#: The likeliest token, the gap to the second and the entropy each give another order.
ROWS = [[0.5, 0.5, 0, 0], [0.55, 0.15, 0.15, 0.15], [0.6, 0.39, 0.01, 0], [0.45, 0.2, 0.2, 0.15]]
SPECS = [{"gaussian": "gaussian:sigma=2", "eb": "eb:gamma=0.5"}.get(name, name) for name in BUILT_IN if name != "plan"]


@pytest.mark.parametrize(
    ("spec", "steps"), [("confidence", [3, 2, 1, 4]), ("entropy", [1, 3, 2, 4]), ("margin", [4, 1, 3, 2])]
)
def test_each_score_gives_its_order(spec, steps):
    assert decode(Fixed(ROWS), spec, 4).reveal_step.tolist() == [steps]


def test_valid_is_not_right():
    shares = {
        spec: (decode(coins(*[0.6] * 16), spec, 16, samples=4000).tokens == 0).mean() for spec in ("random", "llada")
    }
    assert shares == pytest.approx({"random": 0.60, "llada": 0.96}, abs=0.008)


def test_llada_ranks_by_the_untempered_probability():
    # So cold that the tempered probability of each drawn token is 1.
    assert decode(Fixed(ROWS[1:]), "llada", 3, temperature=0.001).reveal_step.tolist() == [[2, 1, 3]]


@pytest.mark.parametrize("spec", ["random", "confidence", "llada", "entropy", "margin", "halton"])
@pytest.mark.parametrize(("steps", "sizes"), [(1, [10]), (4, [3, 3, 2, 2]), (25, [1] * 10)])
def test_top_k_shares_the_slots_equally(spec, steps, sizes):
    for row in decode(coins(*np.linspace(0.5, 0.9, 10)), spec, steps, samples=5).reveal_step:
        assert np.bincount(row)[1:].tolist() == sizes


@pytest.mark.parametrize("slots", [1, 2, 8, 11, 33])
def test_halton_follows_scipys_sequence(slots):
    points = qmc.Halton(1, scramble=False).random(200)[1:, 0]
    expected = list(dict.fromkeys((points * slots).astype(int).tolist()))
    canvas = [0, 0, *[2] * slots]
    run = decode(coins(*[0.5] * len(canvas)), "halton", slots, canvas=canvas)
    assert np.argsort(run.reveal_step[0, 2:]).tolist() == expected


def test_threshold_takes_the_sure_slots_or_else_the_best():
    assert decode(coins(0.6, 0.9, 0.7, 0.05), "threshold:theta=0.9").reveal_step.tolist() == [[3, 1, 2, 1]]


@pytest.mark.parametrize(("gamma", "steps"), [(0, [1, 1, 2, 3]), (0.33, [1, 1, 2, 1]), (1, [1, 1, 1, 1])])
def test_bisect_gives_the_free_place_to_the_least_sure(gamma, steps):
    assert decode(coins(0.5, 1, 0.6, 0.9), f"bisect:gamma={gamma}").reveal_step.tolist() == [steps]


@pytest.mark.parametrize(
    ("label", "length", "passes"),
    [("L1", 128, 127), ("L2", 128, 10.8), ("L3", 128, 5.1), ("L4", 32, 24), ("L5", 128, 4.3), ("L6", 32, 30)],
)
def test_bisect_is_exact_in_few_passes(label, length, passes):
    oracle = oracle_of(label, length)
    run = decode(oracle, "bisect", samples=200)
    assert np.isfinite(oracle.log_count(run.tokens)).all()
    assert run.nfe.mean() == pytest.approx(passes, rel=0.05)
    assert ul.split_error(oracle, ul.decoders.Bisect(), samples=100).sampling_error == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("noise", [1e-8, 1e-5, 1e-3])
def test_bisect_finds_the_noise_level_by_itself(noise):
    oracle = oracle_of("L3", 32)
    exact, run = (decode(denoiser, "bisect:gamma=auto", samples=200) for denoiser in (oracle, Blurred(oracle, noise)))
    valid = np.isfinite(oracle.log_count(run.tokens))
    assert (exact.tokens == decode(oracle, "bisect", samples=200).tokens).all()
    assert valid.mean() > (1 - 4 * noise) ** 33 - 0.05
    assert run.nfe[valid].mean() == pytest.approx(exact.nfe.mean(), abs=0.2)


def test_doubt_that_shades_off_is_not_taken_for_noise():
    run = decode(coins(0.5, 0.9999, 0.9998, 0.99, 0.98, 0.96, 0.9), "bisect:gamma=auto")
    assert (run.reveal_step[0] == 1).tolist() == [True] * 3 + [False] * 4


def test_bisect_draws_from_p():
    oracle = oracle_of("L4", 6, "lengths")
    Enumeration(oracle.grammar, 6, "lengths").assert_drawn_from(decode(oracle, "bisect", samples=5000).tokens)


def test_blocks_share_the_steps_and_the_first_get_the_spare():
    run = decode(coins(*np.linspace(0.6, 0.9, 10)), "confidence:block=4", 5)
    assert run.reveal_step.tolist() == [[2, 2, 1, 1, 4, 4, 3, 3, 5, 5]]


@pytest.mark.parametrize("spec", SPECS)
def test_every_decoder_finishes_each_block_in_turn(spec):
    canvases = np.array([[2] * 11, [0, 0, 0, 2, 2, 0, 0, 0, 0, 2, 2]]).repeat(20, axis=0)
    run = decode(coins(*np.linspace(0.5, 1, 11)), f"{spec}{',' if ':' in spec else ':'}block=3", 9, canvas=canvases)
    assert (run.tokens != 2).all()
    for rows, blocks in ((slice(20), [(0, 3), (3, 6), (6, 9), (9, 11)]), (slice(20, 40), [(3, 5), (9, 11)])):
        steps = [run.reveal_step[rows, start:stop] for start, stop in blocks]
        assert all((early.max(axis=1) < late.min(axis=1)).all() for early, late in pairwise(steps))


def test_fewer_steps_than_blocks_is_refused(refusal):
    options = ["--grammar", "L3", "--length", 15, "--decoder", "entropy:block=4", "--steps", 3]
    assert "3 steps are fewer than the 4 blocks" in refusal("sample", *options)


@pytest.mark.usefixtures("at_root")
def test_a_users_decoder_runs_in_a_parallel_sweep_and_its_results_go_stale(cli, refusal, tmp_path):
    file, config = tmp_path / "mine.py", tmp_path / "sweep.yaml"
    file.write_text(Path("examples/outside_in.py").read_text())
    spec = f"{file}:OutsideIn:caution=5"
    config.write_text(json.dumps({"grammars": ["L3", "regex:a+b?"], "lengths": 8, "decoders": spec, "steps": [2, 9]}))
    for workers in (1, 2):
        cli("sweep", "--config", config, "--out-dir", tmp_path / str(workers), "--workers", workers)
    rows = read_results(tmp_path / "2" / "results.csv")
    assert rows == read_results(tmp_path / "1" / "results.csv")
    assert [(row["decoder"], row["accuracy"], row["sampling_error"]) for row in rows[1::2]] == [(spec, 1, 0)] * 2
    file.write_text(file.read_text().replace("from_middle - ", "from_middle + "))
    assert "has changed" in refusal("sweep", "--config", config, "--out-dir", tmp_path / "1")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "cannot read"),
        ("class Mine(:", "mine.py, line 1"),
        ("import nothing_like_it", "line 1: ModuleNotFoundError"),
        ("class Mine: pass", "no subclass of unmasklab.Decoder"),
        ("import unmasklab as ul\nclass Mind(ul.Decoder): pass", "did you mean 'Mind'"),
        ("import unmasklab as ul\nclass Mine(ul.Decoder): pass", "lacks the method step"),
        (
            "import unmasklab as ul\nclass Mine(ul.Decoder):\n def step(self, view):\n  1 / 0",
            "line 4: ZeroDivisionError",
        ),
    ],
)
def test_a_broken_decoder_file_gets_a_message(refusal, tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    assert message in refusal("sample", "--grammar", "L3", "--length", 4, "--decoder", f"{tmp_path}/mine.py:Mine")


@pytest.mark.parametrize(
    ("start", "more", "message"), [("[]", "", "must start with"), ("None", ", t=0.5", "`t` as numbers of shape")]
)
def test_a_misshapen_state_or_time_gets_a_message_and_prints_spoil_no_output(refusal, tmp_path, start, more, message):
    (tmp_path / "odd.py").write_text(
        "import unmasklab as ul\nprint('loading')\nclass Odd(ul.Decoder):\n"
        f"    def start(self, view): return {start}\n"
        f"    def step(self, view): return ul.Step(reveal=view.masked{more})\n"
    )
    assert message in refusal("sample", "--grammar", "L3", "--length", 8, "--decoder", f"{tmp_path / 'odd.py'}:Odd")


def test_under_blocks_a_denoisers_time_is_the_masked_share():
    denoiser = coins(0.5, 0.5, 0.5, 0.5)
    ul.decode(denoiser, ul.load_decoder("uniform:block=2", 2))
    assert [t.tolist() for _, t in denoiser.calls] == [[1], [0.5]]
