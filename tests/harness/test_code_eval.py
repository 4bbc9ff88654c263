"""`code-eval run`, `score` and `report`, on three tasks of our own and on HumanEval+ itself."""

import csv
import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import ROOT
from evalplus.data import humaneval
from tiny_models import CHAT, save_masked_lm

import unmasklab as ul
from unmasklab.core.errors import InputError
from unmasklab.harness.humaneval import verdicts
from unmasklab.harness.humaneval.benchmarks import BENCHMARKS
from unmasklab.harness.humaneval.execution import judge
from unmasklab.harness.humaneval.scores import DIFFERENCES, SCORES, read_current_scores
from unmasklab.harness.humaneval.store import SampleStore
from unmasklab.metrics.paired import paired_difference
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.report.page import write_report
from unmasklab.runtime.outputs import locked_folder

HUMANEVAL = ROOT.parent / "shared" / "data" / "HumanEvalPlus.jsonl.gz"
SAMPLE = ROOT / "tests" / "samples" / "code_eval_v1"
needs_humaneval = pytest.mark.skipif(not HUMANEVAL.exists(), reason=f"{HUMANEVAL} is absent")

TASKS = [
    {
        "task_id": f"Toy/{number}",
        "prompt": f'def scale(x):\n    """Multiply by {number + 2}."""\n',
        "canonical_solution": f"    product = x * {number + 2}  # ✓\n    return product\n",
        "entry_point": "scale",
        "contract": "",
        "base_input": [[1], [2]],
        "plus_input": [[-1], [100]],
        "atol": 0,
    }
    for number in range(3)
]
PLUGIN = """
import os, signal
import unmasklab as ul

class Leftmost(ul.Decoder):
    def start(self, view):
        global started
        started += 1
        if started == 2:
            exec(os.environ.get("FAULT", ""))

    def step(self, view):
        return ul.Step(reveal=view.best(-view.prediction.entropy(), 4))

started = 0
"""


@pytest.fixture(autouse=True)
def toy_tasks(tmp_path, monkeypatch):
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(task) + "\n" for task in TASKS))
    use_tasks(monkeypatch, path)


def use_tasks(monkeypatch, path):
    monkeypatch.setenv("HUMANEVAL_OVERRIDE_PATH", str(path))
    monkeypatch.setattr(humaneval, "HUMANEVAL_OVERRIDE_PATH", str(path))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_masked_lm(tmp_path_factory.mktemp("tiny"), context=4096)


@pytest.fixture
def run(folder, tmp_path):
    """The arguments of a small run. Flags given as keywords replace its own."""

    def arguments(out="out", **changes):
        flags = {"model": folder, "decoders": "uniform", "samplers": "categorical", "nfes": 3, "max_new_tokens": 8}
        flags |= {"num_samples": 2, "out_dir": tmp_path / out, **changes}
        given = [(f"--{name.replace('_', '-')}", *str(value).split()) for name, value in flags.items()]
        return ["code-eval", "run", *(word for words in given for word in words), "--json"]

    return arguments


@pytest.fixture
def plugin(tmp_path):
    """Its text differs between tests, since a loaded file is kept by its text."""
    (tmp_path / "mine.py").write_text(f"{PLUGIN}# {tmp_path}")
    return f"{tmp_path / 'mine.py'}:Leftmost"


def lines(folder):
    return [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]


def test_the_samples_do_not_depend_on_the_batch_size(cli, run, tmp_path):
    for size in (1, 3):
        cli(*run(f"by{size}", batch_size=size, num_samples=3, limit=1))
    assert lines(tmp_path / "by1") == lines(tmp_path / "by3")
    assert len({line["solution"] for line in lines(tmp_path / "by1")}) == 3


def recite(monkeypatch, texts):
    """Every pass now predicts, at each slot, the token of whichever of `texts` fits the canvas; then the end."""
    logits_of = PretrainedModel._full_pass

    def logits(model, canvas, wanted):
        (row,), codec = canvas, model.codec
        masked = row == model.mask_id
        for text in texts:
            ids = np.array([*text(codec), *codec.end_ids[:1] * len(row)][: len(row)])
            if (ids == row)[~masked].all():
                return 50.0 * torch.nn.functional.one_hot(torch.tensor(ids[wanted[0]]), model.vocab_size), None
        return logits_of(model, canvas, wanted)

    monkeypatch.setattr(PretrainedModel, "_full_pass", logits)


def test_the_studys_flags_give_its_grid(cli, run, tmp_path):
    flags = {"decoders": "uniform Gaussian gaussian:sigma=2.0 eb ar", "samplers": "greedy categorical", "nfes": "2 4"}
    assert json.loads(cli(*run(**flags, sigmas="2 8", gammas="0.5", limit=2)))["samples"] == 8 * 2 * (1 + 2)
    written = lines(tmp_path / "out")
    scheduled = [(spec, steps) for spec in ("uniform", "gaussian:sigma=2", "gaussian:sigma=8") for steps in (2, 4)]
    assert {(line["decoder"], line["steps"]) for line in written} == {*scheduled, ("eb:gamma=0.5", None), ("ar", None)}
    assert all(line["solution"].startswith(TASKS[int(line["task_id"][-1])]["prompt"]) for line in written)


def test_a_chat_model_is_asked_in_the_studys_way(tmp_path):
    codec = ul.load_model(save_masked_lm(tmp_path / "chat", chat_template=CHAT)).codec
    prompt = BENCHMARKS["humaneval"].pose(codec, TASKS[0], 128, None)
    user, assistant = codec.decode(prompt.tokens[:-128]).split("<|im_start|>assistant\n")
    assert TASKS[0]["prompt"] in user
    assert assistant == "```python\n" + TASKS[0]["prompt"]
    assert prompt.tokens[-128:] == [codec.mask_id] * 128


def test_refilling_masks_8_to_16_tokens_of_the_solution(folder):
    codec, task, sizes = ul.load_model(folder).codec, TASKS[0], set()
    program = task["prompt"] + task["canonical_solution"]
    whole = np.array(codec.opening + codec.encode(program) + codec.closing)
    for seed in range(100):
        prompt = BENCHMARKS["humaneval-refill"].pose(codec, task, 128, np.random.default_rng(seed))
        sizes.add(prompt.tokens.count(codec.mask_id))
        assert prompt.around[0].startswith(task["prompt"].rstrip())
        assert prompt.read(whole) == program
    assert sizes == set(range(8, 17))


@needs_humaneval
@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_canonical_solutions_pass(cli, run, tmp_path, monkeypatch, benchmark):
    """Among the tasks are helper functions, imports, floats, and a root of a polynomial."""
    use_tasks(monkeypatch, HUMANEVAL)
    tasks = [humaneval.get_human_eval_plus()[f"HumanEval/{n}"] for n in (2, 10, 32, 115)]
    (tmp_path / "some.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks))
    use_tasks(monkeypatch, tmp_path / "some.jsonl")

    def answer(task):
        if benchmark == "humaneval":
            rest = task["canonical_solution"] + "```\nThat is all."
            return lambda codec: codec.opening + codec.encode(task["prompt"]) + codec.encode(rest)
        return lambda codec: codec.opening + codec.encode(task["prompt"] + task["canonical_solution"])

    recite(monkeypatch, [answer(task) for task in tasks])
    cli(*run(benchmark=benchmark, samplers="greedy", max_new_tokens=600))
    (scores,) = json.loads(cli("code-eval", "score", tmp_path / "out", "--json", "--workers", 1))["scores"]

    assert [line["solution"] for line in lines(tmp_path / "out")] == [
        t["prompt"] + t["canonical_solution"] for t in tasks
    ]
    assert scores["base"] == scores["plus"] == scores["parses"] == 1


def test_scores_against_counting(cli, run, tmp_path):
    """`uniform` solves task n in 2n of its 6 samples; `random` solves every task, on the base tests alone."""
    cli(*run(decoders="uniform random", num_samples=6))
    out, written = tmp_path / "out", lines(tmp_path / "out")
    for line in written:
        number = int(line["task_id"][-1])
        right = f"x * {number + 2}" if line["sample"] < 2 * number else "("
        body = right if line["decoder"] == "uniform" else f"abs(x) * {number + 2}"
        line["solution"] = f"{TASKS[number]['prompt']}    return {body}\n"
    (out / "samples.jsonl").write_text("".join(json.dumps(line) + "\n" for line in written))
    assert "0.333 [" in cli("code-eval", "score", out, "--workers", 2)
    scores = {(row["decoder"], row["k"]): row for row in SCORES.read(out / "scores.csv")}
    for k in (1, 5, 6):
        hits = [any(n < 2 * task for n in chosen) for task in range(3) for chosen in combinations(range(6), k)]
        assert scores["uniform", k]["plus"] == pytest.approx(np.mean(hits))
    assert scores["uniform", 1].items() >= {"parses": 1 / 3, "base_wrong": 12, "base_timeouts": 0}.items()
    assert scores["uniform", 1]["nfe"] == np.mean([line["nfe"] for line in written if line["decoder"] == "uniform"])
    assert (scores["random", 1]["base"], scores["random", 1]["plus"]) == (1, 0)
    assert scores["random", 1]["base_low"] == pytest.approx(0.4385, abs=1e-4)
    (pair,) = DIFFERENCES.read(out / "differences.csv")
    assert (pair["decoder"], pair["other_decoder"]) == ("random", "uniform")
    assert (pair["base"], pair["plus"]) == pytest.approx((2 / 3, -1 / 3))


@pytest.mark.parametrize("chances", [(0.1, 0.05, 0.2, 0.65), (0.01, 0.01, 0, 0.98)])
def test_the_paired_interval_covers_the_true_difference(chances):
    """The chances that only the first passes, only the second, both and neither."""
    outcomes = np.random.default_rng(0).choice(4, (2000, 164), p=chances)
    intervals = [paired_difference(1.0 * np.isin(row, (0, 2)), 1.0 * np.isin(row, (1, 2))) for row in outcomes]
    assert 0.935 < np.mean([low <= chances[0] - chances[1] <= high for _, low, high in intervals]) < 0.998


def test_a_run_resumes_from_a_file_cut_anywhere(cli, refusal, run, tmp_path):
    cli(*run())
    samples = tmp_path / "out" / "samples.jsonl"
    whole = samples.read_bytes()
    after_one = whole.index(b"\n") + 1
    for size, message in [(0, "lacks samples of 3"), (after_one, "such as Toy/0"), (len(whole) - 1, "is cut short")]:
        samples.write_bytes(whole[:size])
        assert message in refusal("code-eval", "score", tmp_path / "out")
        assert json.loads(cli(*run()))["ran"] == 6 - whole[:size].count(b"\n")
        assert samples.read_bytes() == whole


def test_a_killed_run_resumes_to_the_result_of_an_undisturbed_one(cli, run, plugin, tmp_path):
    decoders = f"uniform {plugin}"
    killing = os.environ | {"FAULT": "os.kill(os.getpid(), signal.SIGKILL)"}
    killed = subprocess.run([sys.executable, "-m", "unmasklab", *run(decoders=decoders)], env=killing, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert json.loads(cli(*run(decoders=decoders)))["ran"] == 6
    cli(*run("calm", decoders=decoders))
    assert lines(tmp_path / "out") == lines(tmp_path / "calm")


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("raise KeyboardInterrupt", 130, "interrupted"),
        ("1 / 0", 2, "mine.py, line 10: ZeroDivisionError"),
        ("import torch; torch.empty(2**60, dtype=torch.uint8)", 2, "lower --batch-size"),
    ],
)
def test_a_fault_keeps_the_finished_tasks(cli, run, plugin, tmp_path, monkeypatch, capsys, fault, status, message):
    monkeypatch.setenv("FAULT", fault)
    with pytest.raises(SystemExit, match=str(status)):
        cli(*run(decoders=plugin))
    assert message in capsys.readouterr().err
    assert json.loads(cli(*run(decoders=plugin, batch_size=1)))["ran"] == 4


@pytest.mark.parametrize("mended", [False, True])
def test_a_decoder_that_raised_may_be_mended_or_left_out(cli, refusal, run, plugin, tmp_path, monkeypatch, mended):
    cli(*run(decoders="uniform"))
    monkeypatch.setenv("FAULT", "1 / 0")
    assert "ZeroDivisionError" in refusal(*run(decoders=f"uniform {plugin}"))
    (tmp_path / "mine.py").write_text(PLUGIN + "# Mended.\n")
    monkeypatch.setenv("FAULT", "pass")
    assert json.loads(cli(*run(decoders=f"uniform {plugin}" if mended else "uniform")))["ran"] == 6 * mended
    assert len((tmp_path / "out/set_aside.jsonl").read_text().splitlines()) == 2


def test_a_full_disk_keeps_the_finished_tasks(cli, refusal, run, tmp_path, monkeypatch):
    cli(*run(limit=1))
    opened = Path.open
    with monkeypatch.context() as patch:
        patch.setattr(
            Path, "open", lambda path, mode="r", **k: opened(Path("/dev/full") if mode == "ab" else path, mode, **k)
        )
        assert "No space left on device; finished work is kept" in refusal(*run())
    assert json.loads(cli(*run()))["ran"] == 4


def test_a_folder_takes_more_of_its_run_but_no_other(cli, refusal, run, plugin, tmp_path):
    model = save_masked_lm(tmp_path / "model")
    cli(*run(model=model, decoders=plugin, limit=2))
    flags = {"model": model, "decoders": f"uniform {plugin}"}
    assert json.loads(cli(*run(**flags)))["ran"] == 8
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    for change, message in [
        ({"seed": 1}, "its --seed was 0, not 1"),
        ({"max_new_tokens": 9}, "its --max-new-tokens was 8"),
        ({"limit": 1}, "leaves out"),
        ({"nfes": 4}, "leaves out"),
        ({"dtype": "bfloat16"}, "weights or dtype"),
    ]:
        assert message in refusal(*run(**flags | change))
    with locked_folder(tmp_path / "out"):
        assert "another run is writing" in refusal(*run(**flags))
    save_masked_lm(model, chat_template=CHAT)
    assert "chat template has changed" in refusal(*run(**flags))
    (tmp_path / "mine.py").write_text(PLUGIN.replace("4", "2"))
    assert "mine.py:Leftmost has changed" in refusal(*run(**flags))
    save_masked_lm(model, seed=1)
    assert "weights or dtype" in refusal(*run(**flags))
    assert before == {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"benchmark": "human"}, "did you mean 'humaneval'"),
        ({"limit": 0}, "limit is 0"),
        ({"num_samples": 0}, "num_samples is 0"),
        ({"decoders": "gaussian", "sigmas": 0}, "sigma is"),
        ({"max_new_tokens": 5000}, "Toy/0: the prompt and its new tokens"),
        ({"decoders": "uniform llada:block=2"}, "fewer than the 4 blocks"),
    ],
)
def test_bad_flags_are_refused_before_any_sample(refusal, run, tmp_path, change, message):
    assert message in refusal(*run(**change))
    assert not (tmp_path / "out" / "samples.jsonl").exists()


def test_tasks_that_cannot_be_had_are_refused(refusal, run, tmp_path):
    (tmp_path / "tasks.jsonl").write_text('{"task_id": "Toy/0", "pro')
    assert "HUMANEVAL_OVERRIDE_PATH" in refusal(*run())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_still_opens(cli, tmp_path, version):
    out = shutil.copytree(SAMPLE.with_name(f"code_eval_v{version}"), tmp_path / "kept")
    assert len(SampleStore(out).samples) == 6
    kept = SCORES.read(out / "scores.csv") + DIFFERENCES.read(out / "differences.csv")
    again = json.loads(cli("code-eval", "score", out, "--json", "--workers", 1))
    for old, new in zip(kept, again["scores"] + again["differences"], strict=True):
        rounds = {key: old[key.replace("rounds", "nfe")] for key in old if key.endswith("rounds") and version == 1}
        assert new == pytest.approx(old | rounds | {"format_version": 3})


def test_a_run_of_the_first_format_resumes(cli, run, tmp_path):
    cli(*run(limit=2))
    out = tmp_path / "out"
    old = [{key: value for key, value in line.items() if key != "rounds"} for line in lines(out)]
    (out / "samples.jsonl").write_text("".join(json.dumps(line) + "\n" for line in old))
    (out / "run.json").write_text((out / "run.json").read_text().replace('"format_version": 3', '"format_version": 1'))
    assert json.loads(cli(*run()))["ran"] == 2
    assert lines(out)[:4] == old


def test_a_folder_keeps_to_the_counts_that_it_was_coupled_by(cli, refusal, run, tmp_path):
    for name in ("one.txt", "same.txt"):
        (tmp_path / name).write_text("return x * x\n" * 100)
    cli(*run("plain", limit=1, decoders="left"))
    cli(*run(limit=1, decoders="left", couple=tmp_path / "one.txt"))
    assert lines(tmp_path / "out") != lines(tmp_path / "plain")
    assert json.loads(cli(*run(limit=1, decoders="left", couple=tmp_path / "same.txt")))["ran"] == 0
    assert "its --couple was" in refusal(*run(decoders="left"))
    assert "its --couple was" in refusal(*run(decoders="left", couple="context"))
    assert "it had no --couple" in refusal(*run("plain", decoders="left", couple="context"))


def test_scores_give_rounds_beside_canvases(cli, run, tmp_path):
    cli(*run(decoders="speculative:width=4", limit=1))
    (scores, *_) = json.loads(cli("code-eval", "score", tmp_path / "out", "--json", "--workers", 1))["scores"]
    assert scores["nfe"] > scores["rounds"] == np.mean([line["rounds"] for line in lines(tmp_path / "out")])


def test_scoring_resumes_and_tests_again_only_what_changed(cli, tmp_path, monkeypatch, capsys):
    out, tested = shutil.copytree(SAMPLE, tmp_path / "kept"), []

    def noted(job):
        tested.append(job.task["task_id"])
        if tested == ["Toy/0", "Toy/1"]:
            raise KeyboardInterrupt
        return judge(job)

    def score(*flags):
        tested.clear()
        return json.loads(cli("code-eval", "score", out, "--json", "--workers", 1, *flags))["scores"], list(tested)

    monkeypatch.setattr(verdicts, "judge", noted)
    with pytest.raises(SystemExit, match="130"):
        score()
    scores, resumed = score()
    assert resumed == ["Toy/1", "Toy/2"]
    assert [row["plus"] for row in scores] == [row["plus"] for row in SCORES.read(SAMPLE / "scores.csv")]
    assert score() == (scores, [])
    (tmp_path / "other.jsonl").write_text(
        "".join(json.dumps(task | {"atol": int(task is TASKS[2])}) + "\n" for task in TASKS)
    )
    use_tasks(monkeypatch, tmp_path / "other.jsonl")
    assert score()[1] == ["Toy/2"]


@pytest.mark.parametrize("limit", ["4GB", "1000"])
def test_a_limit_on_memory_that_no_solution_could_meet_is_refused(refusal, tmp_path, monkeypatch, limit):
    hungry = [task | {"canonical_solution": "    return len(bytes(10**7))\n"} for task in TASKS]
    (tmp_path / "tasks.jsonl").write_text("".join(json.dumps(task) + "\n" for task in hungry))
    out = shutil.copytree(SAMPLE, tmp_path / "kept")
    monkeypatch.setenv("EVALPLUS_MAX_MEMORY_BYTES", limit)
    assert "-1 for no limit" in refusal("code-eval", "score", out, "--workers", 1)
    assert (out / "scores.csv").read_bytes() == (SAMPLE / "scores.csv").read_bytes()


def test_a_machine_that_cannot_confine_is_refused(cli, refusal, tmp_path, monkeypatch):
    (tmp_path / "nono_py.py").write_text(
        "import types\nis_supported = bool\nsupport_info = lambda: types.SimpleNamespace(details='no Landlock')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    out = shutil.copytree(SAMPLE.with_name("code_eval_v2_set_aside"), tmp_path / "kept")
    before = contents(out)
    message = refusal("code-eval", "score", out)
    assert "no Landlock" in message
    assert "--no-sandbox" in message
    assert contents(out) == before
    assert (
        json.loads(cli("code-eval", "score", out, "--no-sandbox", "--workers", 1, "--json"))["scores"][0]["plus"] == 1
    )


def test_wrong_verdicts_of_an_earlier_release_are_tested_again_and_not_drawn_before(cli, tmp_path):
    out = shutil.copytree(SAMPLE.with_name("code_eval_v2_set_aside"), tmp_path / "kept")
    assert SCORES.read(out / "scores.csv")[0]["plus"] == 0
    with pytest.raises(InputError, match="code-eval score"):
        read_current_scores(out / "scores.csv")
    cli("code-eval", "score", out, "--workers", 1)
    assert read_current_scores(out / "scores.csv")[0]["plus"] == 1


def test_old_refill_scores_are_outdated_only_with_the_misjudged_task(tmp_path):
    rows = read_current_scores(SAMPLE / "scores.csv")
    SCORES.write(tmp_path / "scores.csv", [row | {"tasks": 33} for row in rows])
    with pytest.raises(InputError, match="outdated"):
        read_current_scores(tmp_path / "scores.csv")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


FOREIGN = ["name,mark\nAda,3\n", "my notes", '{"task_id": "Toy/0", "mine": 1}', '{"task_id": "Toy/0", "mine": 1}\n']


@pytest.mark.parametrize("name", ["scores.csv", "differences.csv", "verdicts.jsonl"])
@pytest.mark.parametrize("text", FOREIGN)
def test_scoring_leaves_a_users_file_whole(refusal, tmp_path, name, text):
    out = shutil.copytree(SAMPLE, tmp_path / "kept")
    (out / name).write_text(text)
    before = contents(out)
    assert name in refusal("code-eval", "score", out)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["scores.csv", "differences.csv"])
def test_scoring_keeps_a_users_column(refusal, tmp_path, name):
    out = shutil.copytree(SAMPLE, tmp_path / "kept")
    (out / name).write_text((out / name).read_text().replace("\n", ",note\n"))
    before = contents(out)
    assert "'note'" in refusal("code-eval", "score", out)
    assert contents(out) == before


@pytest.mark.parametrize("name", ["run.json", "samples.jsonl"])
@pytest.mark.parametrize("text", FOREIGN)
def test_a_run_refuses_a_users_file_before_the_model_loads(refusal, run, tmp_path, name, text):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text(text)
    assert name in refusal(*run(model="no-such-model"))
    assert contents(tmp_path / "out") == {name: text.encode()}


def test_samples_are_not_set_aside_into_a_users_file(cli, refusal, run, plugin, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "1 / 0")
    refusal(*run(decoders=plugin))
    aside = tmp_path / "out/set_aside.jsonl"
    aside.write_text(FOREIGN[-1])
    before = contents(aside.parent)
    assert aside.name in refusal(*run())
    assert contents(aside.parent) == before
    earlier = (SAMPLE.with_name("code_eval_v2_set_aside") / aside.name).read_bytes()
    aside.write_bytes(earlier)
    cli(*run())
    assert aside.read_bytes() == earlier + before["samples.jsonl"]


def test_a_resume_keeps_a_users_note_in_the_manifest(cli, run, tmp_path):
    cli(*run(limit=1))
    path = tmp_path / "out/run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"note": ["mine"]}))
    cli(*run())
    assert json.loads(path.read_text())["note"] == ["mine"]


def test_a_folder_keeps_its_cache(cli, refusal, run):
    cli(*run(cache="dual"))
    assert "--cache" in refusal(*run())
    assert json.loads(cli(*run(cache="dual")))["ran"] == 0


def test_a_temperature_of_0_is_greedy(cli, refusal, run, tmp_path):
    cli(*run(temperature=0, samplers="greedy categorical"))
    cli(*run("greedy", samplers="greedy"))
    assert lines(tmp_path / "out") == lines(tmp_path / "greedy")
    (scores,) = json.loads(cli("code-eval", "score", tmp_path / "out", "--json", "--workers", 1))["scores"]
    assert (scores["sampler"], scores["temperature"]) == ("greedy", 0)
    assert "temperature is -1" in refusal(*run(temperature=-1))


def test_a_folder_that_cannot_be_made_is_refused_before_the_model_loads(refusal, run, tmp_path):
    assert "cannot write" in refusal(*run("tasks.jsonl/out", model="no-such-model"))


@pytest.mark.parametrize(
    ("command", "file", "old", "new", "message"),
    [
        ("code-eval score", "run.json", '"format_version": 1', '"format_version": 4', "format version 4"),
        ("code-eval score", "run.json", "\n}", "", "cut short"),
        ("code-eval score", "run.json", '"weights"', '"w"', "damaged at weights"),
        ("code-eval score", "samples.jsonl", '"nfe"', '"n"', "damaged at line 1"),
        ("report", "scores.csv", ",1\n", ",4\n", "format version 4"),
        ("report", "differences.csv", ",1\n", ",", "damaged"),
    ],
)
def test_newer_or_damaged_files_are_refused(refusal, tmp_path, command, file, old, new, message):
    path = shutil.copytree(SAMPLE, tmp_path / "kept") / file
    path.write_text(path.read_text().replace(old, new))
    assert message in refusal(*command.split(), path.parent)


def test_the_report_draws_the_scores_and_keeps_names_as_text(cli, tmp_path):
    out, name = shutil.copytree(SAMPLE, tmp_path / "kept"), "=<script>$\\x$.py:Mine"
    SCORES.write(
        out / "scores.csv", [row | {"model": name, "decoder": name} for row in SCORES.read(out / "scores.csv")]
    )
    assert next(csv.DictReader((out / "scores.csv").read_text().splitlines()))["decoder"] == "'" + name
    cli("report", out)
    page = (out / "report.html").read_text()
    assert "<script>" not in page
    assert "<h2>=&lt;script&gt;" in page
    assert page.count("data:image/png") == 2
    assert {path.name for path in (out / "figures").glob("*.pdf")} == {"code_pass_vs_nfe.pdf", "code_differences.pdf"}


def test_one_report_takes_a_sweep_and_code_scores(cli, tmp_path):
    (tmp_path / "grid.yaml").write_text("{grammars: L3, lengths: 4, decoders: ar, samplers: greedy, samples: 5}")
    cli("sweep", "--config", tmp_path / "grid.yaml", "--out-dir", tmp_path / "sweep")
    page = write_report([tmp_path / "sweep", SAMPLE], tmp_path / "both", workers=1).read_text()
    assert page.index("<h2>Cells</h2>") < page.index("ModernBERT-base on humaneval-refill")


def test_a_missing_extra_names_its_install_command(refusal, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "evalplus.data", None)
    assert 'pip install ".[code]"' in refusal(*run())
