import json
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

import unmasklab as ul
from unmasklab.forecasting import fitting
from unmasklab.forecasting.answers import tokenized
from unmasklab.forecasting.listed import ListedOracle
from unmasklab.oracle.profiles import ProfiledOracle
from unmasklab.targets.vocabulary import MASK

ORDERS = ["".join(order) for order in permutations("abcd")]
FLAWED = ul.Profile(taste=1, lapse=0.02, noise=0.6, fade=0.03)


def test_left_reveals_equal_shares_from_the_left():
    run = ul.decode(ul.Oracle(ul.targets.strings(["abcdef"]), 6), ul.load_decoder("left", steps=3))
    assert run.reveal_step.tolist() == [[0, 1, 1, 1, 2, 2, 3, 3]]


@pytest.mark.parametrize("lapse", [0, 0.1])
def test_the_list_and_the_circuit_give_the_rows_of_an_enumeration(lapse):
    rng, profile = np.random.default_rng(0), ul.Profile(lapse=lapse)
    oracle = ul.Oracle(ul.targets.strings(ORDERS[:17]), 4)
    strings = oracle.likeliest(ORDERS[:17])
    listed = ListedOracle([strings[:2, 1:], strings[:, 1:]], profile, rng)
    for _ in range(30):
        canvas = np.where(rng.random(6) < 0.5, MASK, strings[rng.integers(17, size=6), np.arange(6)])
        canvas[0] = strings[0, 0]
        misses = ((strings != canvas) & (canvas != MASK)).sum(axis=1)
        weights = float(lapse) ** (misses - misses.min())
        wanted = np.einsum("a,asv->sv", weights / weights.sum(), np.eye(oracle.vocab_size)[strings])[canvas == MASK]
        numbered = np.r_[listed.canvases()[1, 0], canvas[1:]]
        for prediction in (ProfiledOracle(oracle, profile, 0)(canvas[None]), listed(numbered[None])):
            assert prediction.probabilities()[0, canvas == MASK] == pytest.approx(wanted)


def test_taste_is_the_spread_of_log_weights():
    oracle = ul.Oracle(ul.targets.strings(["aaa", "bbb"]), 3)
    tables = [ProfiledOracle(oracle, ul.Profile(taste=2), seed)(oracle.blank[None]) for seed in range(400)]
    odds = [np.log(table.probabilities()[0, 1, 0] / table.probabilities()[0, 1, 1]) for table in tables]
    assert np.std(odds) / 2 == pytest.approx(2, rel=0.1)


def test_confidence_fades_with_the_distance_from_text():
    oracle = ul.Oracle(ul.targets.strings(["abab"]), 4)
    canvas = oracle.blank.copy()
    canvas[4] = 1
    top = ProfiledOracle(oracle, ul.Profile(fade=0.1), 0)(canvas[None]).top_probabilities()[0, :, 0]
    kept = np.exp(-0.1 * np.array([0, 1, 2, 1, 0, 1]))
    assert top == pytest.approx(kept + (1 - kept) / (oracle.vocab_size - 1))


def test_a_forecast_meets_its_closed_form():
    frame = ul.forecast([["ab", "ba"], ["x"]], list, "left", slots=2, like="noise=1", samples=4000, serial_accuracy=0.8)
    assert frame.columns == ["decoder", "steps", "tokens_per_step", "accuracy"]
    assert frame.select("steps", "tokens_per_step").rows() == [(2, 1), (1, 2)]
    assert frame["accuracy"].to_list() == pytest.approx([0.8, 0.8 * 0.75], abs=0.02)


def test_plug_ins_and_decoders_without_a_budget_are_forecast(tmp_path):
    (tmp_path / "mine.py").write_text("import unmasklab as ul\nclass Mine(ul.decoders.Left): ...\n")
    decoders = ["left", f"{tmp_path}/mine.py:Mine", ul.decoders.Left(steps=2), "threshold"]
    frame = ul.forecast([ORDERS], list, decoders, slots=4, steps=2, like=FLAWED)
    assert frame["steps"].to_list() == [2, 2, 2, None]
    assert frame["accuracy"][0] == frame["accuracy"][1] == frame["accuracy"][2] < frame["accuracy"][3]


def test_the_bench_takes_a_profile():
    cell = {
        "oracle": ul.Oracle(ul.load_grammar("aNbN"), 8),
        "decoder": "left",
        "steps": 9,
        "sampler": "greedy",
        "samples": 4,
    }
    named, given = (ul.measure(**cell, denoiser=like) for like in ("profile:llada", ul.Profile.of("llada")))
    assert named["denoiser"] == given["denoiser"] == str(ul.Profile.of("llada"))
    assert ul.measure(**cell, denoiser="profile:taste=1")["accuracy"] == 1


def test_a_fit_finds_the_profile_behind_the_measurements(monkeypatch):
    monkeypatch.setattr(fitting, "CANDIDATES", [ul.Profile(taste=8), FLAWED, ul.Profile(lapse=0.5, noise=2)])
    measured = ul.forecast([ORDERS], list, ["left", "confidence"], slots=4, like=FLAWED, serial_accuracy=0.6, seed=1)
    assert ul.fit_profile([{"answers": [ORDERS], "slots": 4, "measured": measured}], list) == FLAWED


def test_only_rows_at_one_token_a_step_give_the_serial_accuracy():
    scores = {"left": 0.9, "ar": 0.8, "uniform": 0.3, "dream": 0.2, "threshold": 0.1}
    rows = [{"decoder": name, "steps": 4, "accuracy": score} for name, score in scores.items()]
    assert fitting.MeasuredTask.of(tokenized([ORDERS], list, 4), rows).serial_accuracy == pytest.approx(0.85)
    with pytest.raises(ul.InputError, match="fewer steps"):
        ul.fit_profile([{"answers": [ORDERS], "slots": 4, "measured": rows[:2]}], list)


def test_the_default_budgets_leave_each_block_a_step():
    assert ul.forecast([ORDERS], list, "left:block=3", slots=8, samples=2)["steps"].to_list() == [8, 4, 3]


def test_a_tokenizer_neither_cuts_nor_pads_the_answers():
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate("abcd")}, []))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    assert ul.forecast([ORDERS], tokenizer, "left", samples=20).equals(ul.forecast([ORDERS], list, "left", samples=20))
    assert len(tokenizer.encode("abcd").ids) == 9


def test_equal_answers_count_once():
    assert tokenized([["a b", "a  b", "b"]], str.split, 3)[0].shape == (2, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"answers": ["ab"]}, "a list of right answers for each prompt"),
        ({"answers": [[]]}, "prompt 1"),
        ({"answers": [[3]]}, "as the text"),
        ({"slots": 1}, "give at least 2"),
        ({"slots": 10**6}, "1,024 slots"),
        ({"like": "lada"}, "llada"),
        ({"steps": [0]}, "steps"),
        ({"samples": 0}, "samples"),
        ({"decoders": []}, "no decoders"),
        ({"tokenizer": 3}, "no tokenizer"),
        ({"tokenizer": lambda text: {"input_ids": list(text)}}, "no list of tokens"),
        ({"tokenizer": lambda text: [list(text)]}, "no list of tokens"),
        ({"tokenizer": SimpleNamespace(encode=lambda text: list(text))}, "such as tokenizer.encode"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(ul.InputError, match=message):
        ul.forecast(**{"answers": [["ab"]], "tokenizer": list} | change)


def test_the_command_names_the_fastest_decoder_and_fits(cli, refusal, tmp_path, monkeypatch):
    tokenizers = pytest.importorskip("tokenizers")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(fitting, "CANDIDATES", [ul.Profile(taste=20), ul.Profile(noise=1)])
    tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1}, [])).save("tokenizer.json")
    (tmp_path / "answers.jsonl").write_text('["aab", "aba"]\n{"answers": ["bab", "bba"]}\n')
    (tmp_path / "measured.csv").write_text("decoder,steps,accuracy\nleft,3,0.8\nleft,1,0.4\n")
    command = "forecast --answers answers.jsonl --tokenizer tokenizer.json --slots 3 --decoder left --accuracy 0.7"
    found = json.loads(cli(*command.split(), "--measured", "measured.csv", "--json"))
    assert (found["profile"], found["serial_accuracy"], found["fastest"]["steps"]) == ("profile:noise=1", 0.8, 2)
    assert (tmp_path / "forecast.png").read_bytes().startswith(b"\x89PNG")
    assert "No decoder is forecast to reach 70%" in cli(*command.split(), "--serial-accuracy", "0.5")
    (tmp_path / "mine.png").write_text("mine")
    assert "left as it is" in refusal(*command.split(), "--out", "mine.png")
    Figure(figsize=(5.1, 0.2), dpi=300).savefig("mine.png", dpi=300)
    assert "left as it is" in refusal(*command.split(), "--out", "mine.png")
    (tmp_path / "bad.py").write_text(
        "import unmasklab as ul\nclass Bad(ul.Decoder):\n    def step(self, view): 1 / 0\n"
    )
    assert "bad.py" in refusal(*command.split(), "--decoder", "bad.py:Bad")
