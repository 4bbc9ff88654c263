import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from support import LAST, oracle_of, wait_until, write_config

import unmasklab as ul
from unmasklab.bench.table import read_results
from unmasklab.runtime.outputs import locked_folder

SAMPLES = ROOT / "tests/samples"
SWEEP = "sweep", "--config", "grid.yaml", "--out-dir", "results", "--workers", 1
#: Runs a command twice, first in a child, and pays for torch's imports only once.
FORK = """\
import os, pathlib, torch._dynamo, unmasklab.training.trainer
if child := os.fork():
    pathlib.Path("first.pid").write_text(str(child))
    os.wait()
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def command(*arguments, before="pass"):
    return [sys.executable, "-c", f"{before}\nfrom unmasklab.cli import main; main()", *map(str, arguments)]


def test_training_resumes_after_ctrl_c_and_a_kill(cli, here):
    config = write_config(training={"epochs": 4, "steps_per_epoch": 10}, evaluation={"eval_every": 1})
    twice = command("train", "--config", config, before=FORK)
    with subprocess.Popen(twice, stderr=subprocess.PIPE, text=True) as process:
        wait_until((here / "outputs/tiny/models/epoch_000001.safetensors").exists)
        os.kill(int((here / "first.pid").read_text()), signal.SIGINT)
        wait_until((here / "outputs/tiny/models/epoch_000003.safetensors").exists)
        process.kill()
        printed = process.communicate(timeout=60)[1]
    assert ("interrupted" in printed, "Traceback" in printed, process.returncode) == (True, False, -signal.SIGKILL)
    cli("train", "--config", config)
    cli("train", "--config", config, "--out-dir", "undisturbed")
    # A kill in the middle of a write leaves its hidden draft.
    resumed, undisturbed = (
        {path.name: path.read_bytes() for path in here.glob(f"{top}/tiny/*/[!.]*")}
        for top in ("outputs", "undisturbed")
    )
    assert resumed == undisturbed


def test_two_trainings_in_one_folder(refusal, here):
    with locked_folder(here / "outputs/tiny"):
        assert "another run" in refusal("train", "--config", write_config())


def test_a_full_disk_keeps_the_finished_cells(cli, here):
    (here / "grid.yaml").write_text("{grammar: L3, length: 8, decoder: uniform, steps: [1, 2, 3, 4, 5, 6, 7, 8]}")
    cli(*SWEEP[:4], "whole", "--workers", 1)
    full = subprocess.run(
        command(*SWEEP, before="import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))"),
        capture_output=True,
        text=True,
    )
    assert (full.returncode, "cannot write" in full.stderr, "Traceback" in full.stderr) == (2, True, False)
    assert 0 < json.loads(cli(*SWEEP, "--json"))["ran"] < 8
    assert (here / "results/results.csv").read_bytes() == (here / "whole/results.csv").read_bytes()


def test_a_full_disk_keeps_the_last_checkpoint(cli, refusal, here, monkeypatch):
    cli("train", "--config", write_config(training={"epochs": 1}))
    before = (here / LAST).read_bytes()

    def no_space(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", no_space)
    assert "No space left on device; what was saved before is kept" in refusal("train", "--config", write_config())
    assert (here / LAST).read_bytes() == before


def test_a_decoder_that_raises_costs_only_its_own_cells(refusal, here):
    source = (ROOT / "examples/outside_in.py").read_text()
    (here / "mine.py").write_text(source.replace("self.caution *", "1 // (view.steps - 2) *"))
    (here / "grid.yaml").write_text("{grammar: L3, length: 8, decoders: ['mine.py:OutsideIn', ar], steps: [2, 4]}")
    message = refusal(*SWEEP)
    assert "1 of 3 cells failed" in message
    assert "mine.py, line 14: ZeroDivisionError" in message
    assert len(read_results(here / "results/results.csv")) == 2


@pytest.mark.parametrize(
    ("file", "old", "new", "grid"),
    [
        ("a.lark", b'"+"', b'"-"', "grammar: a.lark, decoder: ar"),
        ("b.lark", b"0-2", b"0-3", "grammar: a.lark, decoder: ar"),
        ("outside_in.py", b"= 1.0", b"= 2.0", "grammar: L3, decoder: 'outside_in.py:OutsideIn', steps: 2"),
        ("plan.json", b'"strings"', b'"lengths"', "grammar: L3, decoder: 'plan:file=plan.json'"),
        (
            "checkpoint.safetensors",
            b"tiny",
            b"wide",
            "grammar: L3, decoder: ar, checkpoint: checkpoint.safetensors",
        ),
    ],
)
def test_a_result_is_not_reused_once_a_file_behind_it_has_changed(cli, refusal, here, file, old, new, grid):
    for source in (ROOT / "examples/outside_in.py", SAMPLES / "plan.json", SAMPLES / "checkpoint.safetensors"):
        shutil.copy(source, here)
    (here / "a.lark").write_text('%import .b.DIGIT\nstart: DIGIT ("+" DIGIT)*\n')
    (here / "b.lark").write_text("DIGIT: /[0-2]/\n")
    (here / "grid.yaml").write_text(f"{{{grid}, length: 8, samples: 20}}")
    cli(*SWEEP)
    (here / file).write_bytes((here / file).read_bytes().replace(old, new))
    assert "has changed" in refusal(*SWEEP)


# The samples were written by the release that brought their format in. They are never written again.


def test_results_of_format_1_open(cli, here):
    rows = read_results(SAMPLES / "results.csv")
    assert [(row["decoder"], row["steps"], row["guard"]) for row in rows] == [
        *(("uniform", 2, False), ("uniform", 2, True), ("ar", None, False), ("ar", None, True))
    ]
    assert [row["accuracy"] == 1 for row in rows] == [False, True, True, True]
    (here / "results").mkdir()
    shutil.copy(SAMPLES / "results.journal", here / "results")
    (here / "grid.yaml").write_text("{grammar: L3, length: 8, decoders: [uniform, ar], steps: 2, guard: [false, true]}")
    assert json.loads(cli(*SWEEP, "--json"))["ran"] == 0
    assert [row["rounds"] for row in rows] == [2, 1.996, 9, 9]
    assert read_results(here / "results/results.csv") == rows


@pytest.mark.parametrize("name", ["plan.json", "adaptive_plan.json"])
def test_plans_of_format_1_open(name):
    plan = ul.decoders.Plan(file=SAMPLES / name)
    assert ul.split_error(oracle_of("L3", 8), plan).sampling_error == 0


def test_a_checkpoint_of_format_1_opens_and_trains_on(cli, here):
    network = ul.load_checkpoint(SAMPLES / "checkpoint.safetensors")
    run = ul.decode(network, ul.load_decoder("ar"), samples=200)
    assert np.isfinite(oracle_of("L3", 8).log_count(run.tokens)).mean() > 0.8
    (here / LAST).parent.mkdir(parents=True)
    shutil.copy(SAMPLES / "checkpoint.safetensors", here / LAST)
    (here / "more.yaml").write_text(
        (SAMPLES / "config_snapshot.yaml").read_text().replace("epochs: 100\n", "epochs: 101\n")
    )
    assert cli("train", "--config", "more.yaml").startswith("epoch 101:")


@pytest.mark.parametrize("name", ["results.csv", "results.journal"])
@pytest.mark.parametrize("sample", ["results_v2", "results_v3"])
def test_results_of_later_formats_open_and_resume(cli, here, sample, name):
    rows = read_results(SAMPLES / sample / "results.csv")
    assert [row["rounds"] < row["nfe"] for row in rows[2:]] == [True, True, False]
    assert (rows[1]["sampling_error"], rows[4]["prompts"]) == (np.inf, "span:min=2,max=4")
    shutil.copy(SAMPLES / "results_v2/grid.yaml", here)
    (here / "results").mkdir()
    shutil.copy(SAMPLES / sample / name, here / "results")
    assert json.loads(cli(*SWEEP, "--json"))["ran"] == 0
    assert read_results(here / "results/results.csv") == rows


def test_coupled_and_uniform_state_rows_open_and_resume(cli, here):
    shutil.copytree(SAMPLES / "results_v3_processes", here / "results")
    shutil.copy(here / "results/grid.yaml", here)
    rows = read_results(here / "results/results.csv")
    kinds = [(row["process"], row["couple"]) for row in rows]
    assert kinds == [("masked", None), ("masked", "target"), ("uniform", None)]
    assert json.loads(cli(*SWEEP, "--json"))["ran"] == 0
    assert read_results(here / "results/results.csv") == rows
