"""Diffusion against a causal network, from saved evaluations; and `sample` on their prompts."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT
from scipy import stats

from unmasklab.training.comparison import COMPARISON, compare
from unmasklab.training.records import read_evaluation

SAMPLES = ROOT / "tests/samples"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(seed, rule1, architecture="RPE", epoch=4, samples=400, eval_seed=None, **changes):
    record = json.loads((SAMPLES / "eval_v2.json").read_text())
    config = record["config"] | {"seed": seed} | changes
    config["model"]["architecture"] = architecture
    row = record["results"][0] | {"samples": samples}
    rows = [row | {"prompts": "ood", "rule1": rule1, "accuracy": 0}, row | {"length": 12, "accuracy": rule1 / 2}]
    record |= {"trained_with": config, "config": config | {"seed": eval_seed or seed}, "epoch": epoch, "results": rows}
    path = Path(f"outputs/run{len(list(Path().rglob('*.json')))}/figures/eval-x.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(record))
    return path


def on_ood(*paths):
    return {row["network"]: row for row in compare(map(read_evaluation, paths)) if row["prompts"] == "ood"}


def test_the_interval_covers_the_seeds_and_the_samples():
    shares = [0.3, 0.45, 0.5]
    spread = [saved(seed, share) for seed, share in enumerate(shares)]
    alike = [saved(seed, 0.25, "autoregressive") for seed in range(3)]
    rows = on_ood(*spread, *alike, saved(0, 0.25, "T5"))
    student = stats.ttest_1samp(shares, 0).confidence_interval()
    assert (rows["diffusion RPE"]["low"], rows["diffusion RPE"]["high"]) == pytest.approx(student)
    for name, samples in (("causal", 1200), ("diffusion T5", 400)):
        wilson = stats.binomtest(samples // 4, samples).proportion_ci(method="wilson")
        assert (rows[name]["low"], rows[name]["high"]) == pytest.approx(wilson)


def test_a_network_that_was_evaluated_again_is_one_seed():
    first = saved(0, 0.2)
    (row,) = on_ood(first, first, saved(0, 0.9, samples=10), saved(0, 0.5, samples=200, eval_seed=7)).values()
    assert (row["seeds"], row["samples"], row["mean"]) == (1, 600, pytest.approx(0.3))


def test_runs_that_differ_in_more_than_the_seed_stay_apart_and_say_how():
    rows = on_ood(saved(0, 0.1), saved(1, 0.2, epoch=2), saved(2, 0.3, schedule={"type": "my/ramp.py:Ramp:width=4"}))
    assert {name: row["mean"] for name, row in rows.items()} == {
        "diffusion RPE, epochs=4, uniform noise": 0.1,
        "diffusion RPE, epochs=2, uniform noise": 0.2,
        "diffusion RPE, epochs=4, Ramp width=4 noise": 0.3,
    }


def test_report_gives_the_tables_and_figures_of_new_and_released_evaluations(cli):
    for seed, share in enumerate([0.2, 0.4]):
        saved(seed, share), saved(seed, share + 0.5, "RE")
    shutil.copytree(SAMPLES / "training_0.1.0", "old")
    cli("report", "outputs", next(Path("old").rglob("eval-*.json")))
    rows = COMPARISON.read(Path("outputs/generalisation.csv"))
    assert [(row["network"], row["score"], row["seeds"], round(row["mean"], 2)) for row in rows] == [
        ("diffusion classic", "accuracy", 1, 0),
        ("causal", "rule1", 2, 0.8),
        ("causal", "accuracy", 2, 0.4),
        ("diffusion RPE", "rule1", 2, 0.3),
        ("diffusion RPE", "accuracy", 2, 0.15),
    ]
    assert r"causal & 2 & \textbf{0.80} (0.00--1.00) & --" in Path("outputs/generalisation.tex").read_text()
    assert (
        Path("outputs/report.html").read_text().count("<img") == len(list(Path("outputs/figures").glob("*.pdf"))) == 2
    )


def test_the_stored_table_opens():
    rows = COMPARISON.read(SAMPLES / "generalisation.csv")
    assert len(rows) == 27
    assert all(row["low"] <= row["mean"] <= row["high"] for row in rows)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('{"format_version": 2', "[", "is not an evaluation"),
        ('{"format_version": 2', '{"format_version": 9', "format version 9"),
        ('"rule1": 0.5', '"rule1": 5', "is damaged: rule1 is 5"),
    ],
)
def test_a_bad_evaluation_is_refused_by_name(refusal, old, new, message):
    path = saved(0, 0.5)
    path.write_text(path.read_text().replace(old, new, 1))
    said = refusal("report", "outputs")
    assert str(path) in said
    assert message in said


def test_sample_scores_ood_prompts_by_rule_1(cli, refusal):
    Path("even.py").write_text(
        "import numpy as np\n"
        "def ends(canvas):\n"
        "    tokens = np.array([3, 0, 0, 2, 4, 4, 4, 4, 4, 4])\n"
        "    return np.tile(99.0 * np.eye(6)[tokens], (len(canvas), 1, 1))\n"
    )
    command = "sample --grammar baN --length 8 --decoder ar --prompts ood --samples 40 --json"
    # The prompts are aa and ab, and this denoiser ends both at once.
    row = json.loads(cli(*command.split(), "--denoiser", "even.py:ends"))
    assert [row[name] for name in ("prompts", "samples", "rule1", "rule2", "format")] == ["ood", 40, 0.5, 0, 1]
    assert "lacks the prompt set" in refusal(*command.replace("baN", "abN").split())
