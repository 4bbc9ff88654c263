"""The noise of training, `ul.train`, and averaged weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from support import LAST, TINY, write_config

import unmasklab as ul
from unmasklab.networks.checkpoint import read_checkpoint
from unmasklab.training import learner, trainer
from unmasklab.training.config import load_config, trained_profile
from unmasklab.training.investigate import investigate
from unmasklab.training.noise import noise_of_decoder

SAMPLES = ROOT / "tests/samples"
SOURCE = """
from scipy.special import ndtr
import unmasklab as ul

class Copy(ul.Schedule):
    sigma: float = 1
    def masked_probability(self, t, slot, slots):
        return ndtr((slot - (1 - t) * (slots + 4 * self.sigma) + 2 * self.sigma) / self.sigma)

class Jump(ul.Schedule):
    def masked_probability(self, t, slot, slots):
        return t > (1 + slot) / 16

class Falls(ul.Schedule):
    def masked_probability(self, t, slot, slots):
        return 1 - t

class Branches(ul.Schedule):
    def masked_probability(self, t, slot, slots):
        return 1 if t > 0.5 else 0
"""
COPY = "mine.py:Copy:sigma=2"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)
    # Drawing is most of a tiny run's time.
    monkeypatch.setattr(trainer.Trainer, "_write_log", lambda self: None)


def config(**changes):
    return TINY | {key: TINY.get(key, {}) | new if isinstance(new, dict) else new for key, new in changes.items()}


def weights(folder="outputs", prefix="network."):
    tensors = read_checkpoint(Path(folder, "tiny/models/last.safetensors")).tensors
    return torch.cat([value.flatten() for name, value in sorted(tensors.items()) if name.startswith(prefix)]).numpy()


@pytest.mark.parametrize("loss", ["eq8", "eq9"])
def test_every_way_to_name_a_noise_trains_the_same_network(loss):
    ways = [
        {"schedule": {"type": "gaussian", "sigma": 2}},
        {"schedule": "Gaussian:sigma=2.0"},
        {"schedule": {"type": "mine.py:Copy", "sigma": 2}},
        {"decoder": "gaussian:sigma=2,block=4"},
        {"decoder": COPY},
        {"decoder": COPY, "schedule": {"type": "uniform"}},
        {"decoder": "confidence"},
    ]
    for number, way in enumerate(ways):
        ul.train(config(**way, training={"loss_type": loss, "epochs": 2}), str(number))
    *gaussian, uniform, unstated = (weights(str(number)) for number in range(len(ways)))
    assert np.median(np.ptp(gaussian, axis=0)) < 1e-6 < 1e-3 < np.abs(uniform - gaussian[0]).mean()
    assert np.array_equal(uniform, unstated)


def test_a_copy_of_gaussian_is_evaluated_and_investigated_as_it_is(cli):
    ul.train(config(schedule={"type": COPY}))
    found = []
    for spec in (COPY, "gaussian:sigma=2"):
        path = write_config(schedule={"type": spec}, decoding_strategy="schedule_driven", evaluation={"n_samples": 8})
        (row,) = json.loads(cli("eval", "--config", path, "--checkpoint", LAST, "--json"))["results"]
        findings = investigate(load_config(Path(path)), Path("outputs"), Path(LAST))
        assert (row.pop("decoder"), findings.masked_by.spec, findings.trained_under.spec) == (spec, spec, COPY)
        found.append((row, findings.summary, findings.kl_sums.tolist(), findings.splits_by_steps[8].learning_error))
    assert found[0] == found[1]


def test_a_checkpoint_knows_its_noise_without_the_file(cli):
    ul.train(config(decoder=COPY))
    Path("mine.py").write_text("open('ran', 'w')")
    assert ul.decode(ul.load_checkpoint(LAST), ul.load_decoder("ar"), samples=2).tokens.shape == (2, 10)
    with pytest.warns(UserWarning, match=f"trained under the noise {COPY}"):
        cli("investigate", "--config", write_config(evaluation={"n_samples": 8}))
    page = Path("outputs/tiny/figures/investigation.html").read_text()
    assert f"masked by the schedule {COPY}" in page
    assert f"trained under {COPY}" in page
    assert not Path("ran").exists()


def test_an_edit_to_the_schedule_counts_only_if_it_changes_p(refusal):
    ul.train(config(schedule={"type": COPY}, training={"epochs": 2}))
    Path("mine.py").write_text(SOURCE + "# A remark.\n")
    ul.train(write_config(schedule={"type": COPY}))
    Path("mine.py").write_text(SOURCE.replace("4 * self", "5 * self"))
    for command in ("train", "eval"):
        assert f"{COPY} has changed since" in refusal(command, "--config", "tiny.yaml")


def test_a_run_that_began_under_uniform_noise_keeps_it():
    stated = config(decoder="gaussian:sigma=2", schedule={"type": "uniform"})
    ul.train(stated, "whole")
    ul.train(stated | {"training": TINY["training"] | {"epochs": 2}})
    with pytest.warns(UserWarning, match="trained under uniform noise, and keeps it"):
        ul.train(config(decoder="gaussian:sigma=2"))
    assert np.array_equal(weights(), weights("whole"))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ({"type": "mine.py:Falls"}, "falls as t grows, at slot 0 of 10"),
        ({"type": "mine.py:Jump"}, "jumps at t = 0.125, slot 1 of 10.*eq9"),
        ({"type": "mine.py:Branches"}, "mine.py, line 20: ValueError"),
        ({"type": f"{ROOT}/examples/outside_in.py:OutsideIn"}, "no subclass of unmasklab.Schedule"),
        ({"type": "confidence"}, "unknown schedule"),
        ({"type": COPY, "sigma": 3}, "keep one sigma"),
        ({"type": 3}, "must be a spec"),
    ],
)
def test_a_bad_noise_is_refused_before_any_file_is_written(schedule, message):
    with pytest.raises(ul.InputError, match=message):
        ul.train(config(schedule=schedule))
    assert not Path("outputs").exists()


def test_python_trains_as_the_command_does_and_leaves_torch_alone(cli):
    changes = {"schedule": {"type": "mine.py:Jump"}, "training": {"loss_type": "eq9"}}
    cli("train", "--config", write_config(**changes))
    before = torch.manual_seed(5).get_state()
    network = ul.train(config(**changes), Path("python"))
    assert torch.equal(torch.get_rng_state(), before)
    assert Path(LAST).read_bytes() == Path("python/tiny/models/last.safetensors").read_bytes()
    rows = [each(network.blank[None]).probabilities() for each in (network, ul.load_checkpoint(LAST))]
    assert np.array_equal(*rows)


def test_the_average_weighs_each_step_by_its_age_and_resumes_exactly(monkeypatch):
    ul.train(config(training={"ema_decay": 0.9, "epochs": 2}), "parts")
    ul.train(config(training={"ema_decay": 0.9}), "parts")
    steps, step = [], learner.Learner.step

    def noting(self, batch, number):
        loss = step(self, batch, number)
        steps.append(torch.cat([value.flatten() for _, value in sorted(self.network.state_dict().items())]).numpy())
        return loss

    monkeypatch.setattr(learner.Learner, "step", noting)
    ul.train(config(training={"ema_decay": 0.9}))
    assert weights() == pytest.approx(np.average(steps, 0, 0.9 ** np.arange(20)[::-1]), abs=1e-5)
    assert np.array_equal(weights(prefix="latest."), steps[-1])
    assert Path(LAST).read_bytes() == Path("parts/tiny/models/last.safetensors").read_bytes()


def test_a_stored_run_with_its_own_noise_and_an_average_resumes():
    shutil.copytree(SAMPLES / "training_v3", ".", dirs_exist_ok=True)
    profile = trained_profile(read_checkpoint(Path("tiny/models/last.safetensors")))
    assert profile.spec == "comb.py:Comb"
    assert profile.at(np.array([0.25, 0.75]))[:, :2].tolist() == [[0, 0.5], [0.5, 1]]
    Path("config.yaml").write_text(Path("config.yaml").read_text().replace("epochs: 2", "epochs: 4"))
    ul.train("config.yaml", ".")
    ul.train("config.yaml", "anew")
    assert weights(".") == pytest.approx(weights("anew"), abs=2e-3)


@pytest.mark.parametrize("given", [ul.decoders.Uniform, ul.decoders.Uniform(steps=2)])
def test_an_object_in_a_config_is_refused_with_the_mend(given, tmp_path):
    for part in ({"schedule": {"type": given}}, {"schedule": given}, {"decoder": given}):
        with pytest.raises(ul.InputError, match=r"file\.py:Uniform with the class in a file of its own"):
            ul.train({"data": {"grammar": "L3", "l": 4}} | part, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_option_of_ones_own_stays_in_the_noise_whatever_its_name(tmp_path):
    text = (ROOT / "examples/comb.py").read_text().replace("lag: float = 0.5", "lag: float = 0.5; strict: bool = False")
    (file := tmp_path / "comb.py").write_text(text)
    assert noise_of_decoder(f"{file}:Comb:strict=true,block=2").spec == f"{file}:Comb:strict=true"
    assert noise_of_decoder("gaussian:sigma=2,strict=true").spec == "gaussian:sigma=2"
