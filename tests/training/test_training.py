import json
import re
import shutil
import sys

import numpy as np
import pytest
from conftest import ROOT
from reference import MASK
from support import LAST, oracle_of, write_config

import unmasklab as ul
from unmasklab.bench.grid import cells_of, load_grids
from unmasklab.bench.table import read_results
from unmasklab.cli import main
from unmasklab.decoders.specs import BUILT_IN
from unmasklab.oracle.prompts import PROMPT_SETS
from unmasklab.training import learner
from unmasklab.training.config import is_study_config, load_config
from unmasklab.training.data import Strings
from unmasklab.training.prompts import canvas_length, make_prompts


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    main(["train", "--config", str(write_config(folder / "tiny.yaml")), "--out-dir", str(folder / "outputs")])
    return folder


@pytest.fixture
def trained(finished, here):
    shutil.copytree(finished, here, dirs_exist_ok=True)
    return here / LAST


def prompts(name, grammar="L3", length=8):
    oracle = oracle_of(grammar, canvas_length(name, length))
    canvases = make_prompts(name, oracle, Strings(oracle, 1, 0), 2000, np.random.default_rng(0))
    return oracle, canvases, set(oracle.grammar.vocabulary.contents(canvases))


def test_a_run_leaves_its_folder(trained):
    folder = trained.parent.parent
    assert {path.name for path in folder.glob("*/*")} == {
        *("config_snapshot.yaml", "epoch_000002.safetensors", "epoch_000004.safetensors", "last.safetensors"),
        *("plot.png", "loss_log.txt"),
    }
    log = np.genfromtxt(folder / "figures/loss_log.txt", names=True)
    assert {"rule1", "rule2", "both", "format"} < set(log.dtype.names)
    assert log["epoch"].tolist() == [2, 4]
    assert log["validation_loss"][1] < log["validation_loss"][0]
    assert load_config(folder / "models/config_snapshot.yaml") == load_config(folder.parent.parent / "tiny.yaml")


def test_a_run_in_two_parts_equals_one_in_one(cli, here, finished):
    cli("train", "--config", write_config(training={"epochs": 2}))
    assert "epoch 2:" not in cli("--config", write_config(), "--mode", "train", "--save")
    assert (here / LAST).read_bytes() == (finished / LAST).read_bytes()


def test_a_second_run_never_destroys_the_first(cli, refusal, trained):
    before = trained.read_bytes()
    assert "training.learning_rate = 0.01, not 0.5" in refusal(
        "train", "--config", write_config(training={"learning_rate": 0.5})
    )
    cli("train", "--config", write_config(training={"epochs": 2}))
    assert "tiny-seed7" in cli("train", "--config", write_config(training={"epochs": 1}), "--seed", 7)
    assert trained.read_bytes() == before


def test_other_subfolders_do_not_make_another_experiment_but_other_spellings_are_the_same(cli, refusal, trained):
    assert "holds another run" in refusal("train", "--config", write_config(paths={"models_dir": "more"}))
    assert "epoch 4" in cli("train", "--config", write_config(data={"grammar": "l3"}, schedule={"type": "categorical"}))


@pytest.mark.parametrize("name", ["1.10", "2024_01", "3e4", "2024-01-05", "no", "007"])
def test_a_name_stays_as_it_is_written(here, name):
    (here / "named.yaml").write_text(f"data: {{grammar: L3, l: 010}}\npaths:\n  experiment_name: {name}\n")
    config = load_config(here / "named.yaml")
    assert (config.paths.experiment_name, config.data.l) == (name, 10)


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(refusal, trained, monkeypatch):
    before, real = trained.read_bytes(), learner.Learner.loss
    monkeypatch.setattr(learner.Learner, "loss", lambda self, batch: real(self, batch) * np.nan)
    message = refusal("train", "--config", write_config(training={"epochs": 8}))
    assert "NaN in epoch 5, and the checkpoint of epoch 4 is kept" in message
    assert trained.read_bytes() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"n_head": 3}}, "n_head 3 does not divide embed_dim 16"),
        ({"model": {"architecture": "T6"}}, "did you mean 'T5'"),
        ({"model": {"architecture": "oracle"}}, "nothing to train"),
        ({"model": {"embed_dim": 100_000}}, "past the limit"),
        ({"model": 3}, "model must be a section"),
        ({"data": {"grammar": "L4"}, "evaluation": {"eval_dataset": "limited"}}, "lacks the prompt set 'limited'"),
        ({"data": {"grammar": "L5"}, "evaluation": {"eval_dataset": "complete"}}, "lacks the prompt set 'complete'"),
        ({"data": {"grammar": "L4"}, "evaluation": {"eval_dataset": "ood"}}, "lacks the prompt set 'ood'"),
        ({"data": {"l": 2, "train_split": 0.5}}, "one string"),
        ({"data": {"batch_size": 10**8}}, "passes the limit"),
        ({"device": "cuda:9"}, "'cuda:9' is not available"),
        ({"training": {"lerning_rate": 1}}, "did you mean 'learning_rate'"),
        ({"training": {"loss_type": "cross_entropy"}}, "its answers"),
        ({"training": {"loss_type": "eq9"}, "model": {"T": 0}}, "needs a grid of times"),
        ({"schedule": {"type": "gaussian"}}, "needs a schedule.sigma"),
        ({"paths": {"experiment_name": "../elsewhere"}}, "inside the outputs"),
        ({"format_version": 3}, "format version 3"),
    ],
)
def test_a_bad_config_is_refused_before_any_training(refusal, here, changes, message):
    assert message in refusal("train", "--config", write_config(**changes))
    assert not (here / "outputs").exists()


def test_a_missing_extra_names_its_install_command(refusal, monkeypatch):
    monkeypatch.delitem(sys.modules, "unmasklab.training.trainer", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert 'pip install ".[train]"' in refusal("train", "--config", write_config())


def test_the_studys_spare_keys_get_one_notice(capsys):
    spare = {"architecture": "ORACLE", "inverse_t": True, "vocab_size": 5, "max_len": 10}
    main(["--config", write_config(wandb={"project": "x"}, model=spare, evaluation={"cutoff": 3}), "--mode", "eval"])
    assert capsys.readouterr().err.splitlines() == [
        "tiny.yaml: these keys are not used: wandb, model.inverse_t, evaluation.cutoff",
        "tiny.yaml: model.vocab_size is 5, but follows from the grammar; 6 is used",
    ]


def test_a_checkpoint_is_a_denoiser_under_every_decoder(cli, here, trained):
    cli("plan", "--grammar", "L3", "--length", 8, "--steps", 3, "--seconds", 0.2, "--out", "plan.json")
    options = {"gaussian": ":sigma=2", "eb": ":gamma=1", "plan": ":file=plan.json"}
    decoders = [name + options.get(name, "") for name in BUILT_IN]
    grid = {"grammar": "L3", "length": 8, "checkpoint": LAST, "decoders": decoders, "steps": 3, "samples": 40}
    (here / "grid.yaml").write_text(json.dumps(grid | {"guard": [False, True]}))
    cli("sweep", "--config", "grid.yaml", "--out-dir", "results", "--workers", 1)
    rows = read_results(here / "results/results.csv")
    assert len(rows) == 2 * len(BUILT_IN)
    assert all((row["accuracy"] == 1) == row["guard"] for row in rows)
    assert all(
        row["learning_error"] > 0 for row in rows if row["decoder"] in ("uniform", "ar", "bisect") and not row["guard"]
    )
    sample = "sample", "--grammar", "L3", "--length", 8, "--decoder", "uniform", "--steps", 3, "--samples", 40
    assert json.loads(cli(*sample, "--checkpoint", LAST, "--json")) | {"tv_at_least": None} == rows[0]


def test_a_checkpoint_loads_from_python(trained):
    network = ul.load_checkpoint(trained)
    run = ul.decode(network, ul.load_decoder("uniform", 1), samples=20, guard=True)
    assert np.isfinite(oracle_of("L3", 8).log_count(run.tokens)).all()


def test_a_checkpoint_that_does_not_fit_is_refused(refusal, trained):
    def sample(grammar="L3", *more):
        return refusal("sample", "--grammar", grammar, "--length", 8, "--decoder", "ar", "--checkpoint", trained, *more)

    assert "trained on the grammar aNbN, not on baN" in sample("L1")
    assert "under the prior strings" in sample("L3", "--prior", "lengths")
    whole = trained.read_bytes()
    trained.write_bytes(whole.replace(rb"{\"format_version\":3", rb"{\"format_version\":9"))
    assert "format version 9" in sample()
    trained.write_bytes(whole[:-100])
    assert "cut short" in sample()
    assert "cut short" in refusal("train", "--config", "tiny.yaml")


def test_the_prompt_sets_of_the_counting_grammar():
    assert prompts("limited")[2] == {"a", "ab", "aa", "aab", "aaa", "aaab", "aaaa", "aaaab"}
    assert prompts("randomised")[2] == {"a" * n + "b" * k for n in range(1, 5) for k in range(1, n + 1)}
    oracle, _, texts = prompts("complete")
    assert (oracle.length, texts) == (16, {"a" * n + "b" * k for n in range(5, 9) for k in range(n + 1)})
    oracle, canvases, _ = prompts("diffusion", "L4")
    assert (canvases[:, 1:] == MASK).mean() == pytest.approx(0.9, abs=0.01)
    assert np.isfinite(oracle.log_count(canvases)).all()


@pytest.mark.parametrize(
    ("grammar", "pattern", "count"),
    [
        ("L1", "a.*", 8),
        ("L2", "a.*|.*ab.*", 12),
        ("L3", ".*ba.*", 11),
        ("L5", ".*(ba|ca|cb).*", 66),
        ("initial", ".*(aba|bab).*", 6),
    ],
)
def test_ood_prompts_break_rule_2(grammar, pattern, count):
    texts = prompts("ood", grammar, 16)[2]
    assert len(texts) == count
    assert all(re.fullmatch(pattern, text) for text in texts)


def test_the_oracle_passes_every_prompt_set_but_ood(cli):
    config = write_config(model={"architecture": "oracle"}, evaluation={"eval_dataset": list(PROMPT_SETS)})
    rows = json.loads(cli("eval", "--config", config, "--json"))["results"]
    assert {row["prompts"]: row["accuracy"] for row in rows} == dict.fromkeys(PROMPT_SETS, 1) | {"ood": 0}


@pytest.mark.parametrize("architecture", ["FIRE", "RE"])
def test_networks_sit_every_prompt_set_at_longer_lengths_too(cli, here, architecture):
    evaluation = {"eval_dataset": list(PROMPT_SETS), "lengths": [8, 12], "eval_type": "random"}
    config = write_config(model={"architecture": architecture}, training={"epochs": 1}, evaluation=evaluation)
    cli("train", "--config", config)
    rows = json.loads(cli("eval", "--config", config, "--json", "--save"))["results"]
    assert [(row["length"], row["samples"]) for row in rows if row["prompts"] == "complete"] == [(16, 40), (24, 40)]
    assert len(rows) == 12
    (saved,) = (here / "outputs/tiny/figures").glob("eval-*.json")
    assert json.loads(saved.read_text())["results"] == rows


def test_investigate_blames_every_failure(cli, trained):
    found = json.loads(cli("investigate", "--config", write_config(decoding_strategy="schedule_driven"), "--json"))
    assert found["blamed_on_denoiser"] + found["blamed_on_sampler"] == round(40 * (1 - found["accuracy"])) > 0
    assert min(found["learning_error"], found["sampling_error"]) > 0
    assert (trained.parent.parent / "figures/investigation.html").read_text().count("<img") == 4
    assert "investigation-2.html" in cli("investigate", "--config", write_config())


def test_investigating_the_oracle_blames_the_sampler_alone_and_keeps_text_text(cli, here):
    config = write_config(
        model={"architecture": "oracle", "T": 1},
        data={"grammar": "regex:<b>|</b>"},
        decoding_strategy="schedule_driven",
    )
    found = json.loads(cli("investigate", "--config", config, "--json"))
    assert (found["learning_error"], found["blamed_on_denoiser"]) == (0, 0)
    assert found["blamed_on_sampler"] > 0
    assert "<b>" not in (here / found["page"]).read_text()


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.yaml")), ids=lambda path: path.name)
def test_shipped_configs_are_sound(path, monkeypatch):
    monkeypatch.chdir(ROOT)
    if is_study_config(path):
        assert not list(load_config(path).notices())
    elif path.name == "decoders.yaml":
        assert {cell.decoder.partition(":")[0] for cell in cells_of(load_grids(path))} == set(BUILT_IN)
    else:
        assert load_grids(path)


def test_sweep_takes_the_oracle_config(cli, here):
    cli("sweep", "--config", ROOT / "configs/config_oracle.yaml", "--out-dir", "many", "--workers", 1)
    assert len(read_results(here / "many/results.csv")) == 28
    cli("sweep", "--config", write_config(model={"architecture": "oracle"}), "--out-dir", "one", "--n-evals", 3)
    assert [(row["decoder"], row["samples"]) for row in read_results(here / "one/results.csv")] == [("ar", 120)]
