"""The process uniform in cells, tables, rankings and commands."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.bench.table import read_results
from unmasklab.figures.panels import arrange
from unmasklab.oracle.uniform_state import CAVEAT
from unmasklab.report.drawings import plan_drawings

SMALL = "--grammar", "L1", "--length", 4
PLUG_IN = """
import unmasklab as ul

class Redraw(ul.UniformStateDecoder):
    def step(self, view):
        return ul.Step(reveal=view.open)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_sample_reports_what_applies_and_leaves_the_errors_in_nats_empty(cli):
    command = "sample", *SMALL, "--process", "Uniform", "--decoder", "renoise", "--samples", 200
    row = json.loads(cli(*command, "--json"))
    assert (row["process"], row["steps"], row["sampling_error"], row["learning_error"]) == ("uniform", 48, None, None)
    assert 0 < row["accuracy"] < 1
    assert row["tv_at_least"] > 0
    assert row["distinct"] > 1
    assert 1 < row["nfe_all"] <= 48
    assert ul.measure(oracle_of("L1", 4), "renoise", samples=200, process="uniform") == row
    assert CAVEAT in cli(*command, "--show", "--prompts", "b_a")


def test_a_run_brings_its_process():
    oracle = oracle_of("L1", 4)
    run = decode(oracle, "ancestral", 3, samples=50, process="uniform")
    row = ul.measure(oracle, run)
    assert (row["process"], row["prompts"], row["nfe_all"]) == ("uniform", None, 3)
    with pytest.raises(ul.InputError, match="of the process uniform"):
        ul.measure(oracle, run, process="masked")


def test_a_plug_in_runs_in_sample_and_law(cli):
    Path("mine.py").write_text(PLUG_IN)
    cell = *SMALL, "--process", "uniform", "--decoder", "mine.py:Redraw", "--steps", 2, "--json"
    exact = json.loads(cli("law", *cell))["accuracy"]
    assert json.loads(cli("sample", *cell, "--samples", 1000))["accuracy"] == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sample --decoder ancestral", "decoder ancestral is for the process uniform, not masked"),
        ("law --decoder renoise", "decoder renoise is for the process uniform, not masked"),
        ("sample --process uniform --decoder uniform --steps 4", "decoder uniform is for the process masked"),
        ("law --process uniform --decoder eb:gamma=1", "decoder eb is for the process masked"),
        ("sample --process uniform --decoder renoise --guard", "takes no guard"),
        ("sample --process uniform --decoder renoise --denoiser oracle:slip=0.1", "exact oracle alone"),
        ("sample --process uniform --decoder renoise --error-map map.png", "errors in nats"),
        ("sample --decoder ar --denoiser oracle:timeless", "is for the process uniform"),
    ],
)
def test_a_mixed_cell_is_refused(refusal, command, message):
    assert message in refusal(*command.split(), *SMALL)


@pytest.mark.parametrize("command", ["generate --prompt hi", "split --texts texts.txt"])
def test_a_uniform_state_decoder_is_refused_before_a_model_loads(refusal, command):
    Path("texts.txt").write_text("some text " * 50)
    assert "decoder renoise is for" in refusal(*command.split(), "--model", "./absent", "--decoder", "renoise")


def test_the_flag_and_the_key_give_the_same_cells_and_must_agree(cli, refusal):
    grid = "grammars: L1\nlengths: 4\ndecoders: ancestral\nsteps: 2\nsamples: 20\n"
    Path("plain.yaml").write_text(grid)
    Path("keyed.yaml").write_text(grid + "process: uniform\n")
    options = "--out-dir", "out", "--workers", 1, "--json"
    assert json.loads(cli("sweep", "--config", "plain.yaml", "--process", "uniform", *options))["ran"] == 1
    assert json.loads(cli("sweep", "--config", "keyed.yaml", *options))["ran"] == 0
    assert "keep one" in refusal("sweep", "--config", "keyed.yaml", "--process", "masked", *options)


def test_an_older_table_is_all_masked():
    shutil.copytree(ROOT / "tests/samples/results_v2", "old")
    assert {row["process"] for row in read_results(Path("old/results.csv"))} == {"masked"}


def test_rankings_and_figures_keep_the_processes_apart():
    shared = {"grammar": "L3", "length": 6, "steps": [2, 8], "samples": 60}
    uniform = {"process": "uniform", "decoders": ["ancestral", "renoise"], "denoisers": ["oracle", "oracle:timeless"]}
    frame = ul.sweep([shared | {"decoder": "uniform"}, shared | uniform])
    ranking = ul.figures.ranking(frame)
    assert {target: set(names) for target, names in ranking.group_by("target").agg("name").iter_rows()} == {
        "L3 aNbN, l = 6": {"uniform"},
        "L3 aNbN, l = 6, process uniform": {"ancestral", "renoise"},
        "L3 aNbN, l = 6, process uniform, denoiser oracle:timeless": {"ancestral", "renoise"},
    }
    assert set(ranking.filter(name="renoise")["nfe"]) <= set(frame["nfe_all"])
    assert CAVEAT in ul.figures.latex(frame)
    assert CAVEAT in ul.figures.accuracy(frame).legends[0].get_title().get_text()
    assert plan_drawings(arrange(frame.to_dicts()))
