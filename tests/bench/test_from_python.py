import json
import pickle
import subprocess
import sys
from dataclasses import replace
from math import inf, log
from types import ModuleType

import numpy as np
import pytest
from conftest import ROOT
from support import oracle_of

import unmasklab as ul
from unmasklab.bench.cell import Cell
from unmasklab.bench.fingerprints import fingerprint
from unmasklab.bench.objects import Names
from unmasklab.bench.table import COLUMNS

ORACLE = oracle_of("L3", 8)
GRID = {"grammar": "L3", "length": 8, "samples": 40}


class Mine(ul.Decoder):
    takes_steps = True
    sign: float = 1

    def step(self, view):
        return ul.Step(reveal=view.best(-self.sign * view.prediction.entropy(), view.quota))


def flat(canvas):
    return np.zeros((*canvas.shape, 6))


def results(row):
    return {column: value for column, value in row.items() if COLUMNS[column] is not str}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_measure_gives_the_row_of_sample(cli):
    printed = json.loads(
        cli(
            *[
                "sample",
                "--grammar",
                "L3",
                "--length",
                "8",
                "--decoder",
                "entropy",
                "--steps",
                "3",
                "--seed",
                "2",
                "--json",
            ]
        )
    )
    assert ul.measure(ORACLE, "entropy", steps=3, seed=2) == printed
    assert ul.measure(ORACLE, ul.decoders.Entropy(steps=3), seed=2) == printed
    assert results(ul.measure(ORACLE, Mine, steps=3, seed=2)) == results(printed)


def test_samples_from_elsewhere_are_measured():
    run = ul.decode(ORACLE, ul.load_decoder("uniform", 2), samples=200)
    whole, of_run, of_tokens = (
        ul.measure(ORACLE, given, steps=2, samples=200) for given in ("uniform", run, run.tokens)
    )
    assert (
        whole["accuracy"]
        == of_run["accuracy"]
        == of_tokens["accuracy"]
        == np.isfinite(ORACLE.log_count(run.tokens[(run.tokens != 5).all(axis=1)])).sum() / 200
    )
    assert (of_run["rounds"], of_tokens["rounds"]) == (whole["rounds"], None)


def test_a_sweep_takes_objects_and_writes_nothing(here):
    even = ul.Automaton("ab", 0, lambda state, character: state ^ (character == "a"), lambda state: state == 0)
    decoders = [Mine, Mine(sign=-1, steps=9), "entropy", ul.decoders.Autoregressive()]
    frame = ul.sweep(GRID | {"grammar": ["L3", even], "decoders": decoders, "steps": range(2, 4)})
    assert frame.columns == list(COLUMNS)
    assert frame["grammar"].unique(maintain_order=True).to_list() == ["aNbN", "python:automaton"]
    assert frame.select("decoder", "steps").rows()[:7] == [
        *((name, steps) for name in ("python:Mine", "python:Mine:sign=-1", "entropy") for steps in (2, 3)),
        ("ar", None),
    ]
    rows = frame.to_dicts()
    assert results(rows[7]) == results(rows[11]) != results(rows[9])
    assert not list(here.iterdir())


def test_objects_that_share_a_name_keep_their_own_rows():
    def only(character):
        return ul.Automaton("ab", 0, lambda state, read: 0 if read in character else None, lambda state: True)

    frame = ul.sweep(
        GRID | {"grammar": [only("a"), only("ab"), only("a")], "length": 2, "decoder": "ar", "samples": 200}
    )
    assert frame.select("grammar", "distinct").rows() == [("python:automaton", 2), ("python:automaton-2", 6)]


def test_a_folder_resumes_until_an_object_changes(here):
    def config(bias):
        return GRID | {"decoder": Mine(steps=2), "denoiser": lambda canvas: flat(canvas) + bias}

    first = ul.sweep(config(0), "out")
    written = (here / "out/results.csv").stat().st_mtime_ns
    assert ul.sweep(config(0), "out").equals(first)
    assert ul.read_results("out").equals(first)
    assert (here / "out/results.csv").stat().st_mtime_ns == written
    with pytest.raises(ul.InputError, match="has changed"):
        ul.sweep(config(np.arange(6)), "out")


def test_a_fingerprint_follows_code_globals_and_weights():
    import torch

    def defined(source):
        exec(source, scope := {"__name__": "notebook", "ul": ul})
        return fingerprint(scope["A"])

    source = (
        "K = 1\ndef helper(): return K\nclass A(ul.Decoder):\n x: int = 3\n def step(self, view): return helper() + 2"
    )
    assert defined(source) == defined("\n# a comment\n" + source)
    assert len({defined(source.replace(digit, "7")) for digit in "0123"}) == 4
    layer = torch.nn.Linear(2, 2)
    before = fingerprint(layer)
    assert fingerprint(layer) == before
    torch.nn.init.zeros_(layer.bias)
    assert fingerprint(layer) != before


def test_a_script_without_a_main_guard_runs_on_workers_and_resumes_in_another_process(here):
    source = (ROOT / "examples/my_decoder.py").read_text().replace('"lengths": 32', '"lengths": 8, "samples": 40')
    (here / "script.py").write_text(source.replace("]})", ']}, "out", workers=2)') + "print(len(results))")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.count("SureFirst") == 2, done.stderr
    assert done.stdout.split()[-1] == "42"
    written = (here / "out/results.csv").stat().st_mtime_ns
    exec((here / "script.py").read_text().partition("ul.figures")[0], {"__name__": "notebook"})
    assert (here / "out/results.csv").stat().st_mtime_ns == written
    assert (here / "accuracy.pdf").read_bytes().startswith(b"%PDF")
    assert "\\begin{tabular}" in (here / "ranking.tex").read_text()


PARTS = """
import numpy as np
import unmasklab as ul

language = ul.Automaton("ab", 0, lambda state, character: 0, lambda state: True)


def flat(canvas):
    print("called")
    return np.zeros((*canvas.shape, 6))


made = ul.as_denoiser(flat, mask_id=5, vocab_size=6)


def for_any(oracle):
    return ul.as_denoiser(flat, oracle.mask_id, oracle.vocab_size, oracle.blank)
"""


@pytest.mark.parametrize("name", ["flat", "made", "for_any"])
def test_a_grammar_and_a_denoiser_from_a_file(cli, here, name):
    (here / "parts.py").write_text(PARTS)
    row = json.loads(
        cli(*f"sample --grammar parts.py:language --length 1 --denoiser parts.py:{name} --decoder ar --json".split())
    )
    # Two slots of five tokens each, against two strings.
    assert row["learning_error"] == pytest.approx(log(25 / 2))


def test_a_denoiser_that_changes_its_canvases_changes_no_result():
    def vandal(canvas):
        canvas[:] = 0
        return flat(canvas)

    assert results(ul.measure(ORACLE, "ar", denoiser=vandal)) == results(ul.measure(ORACLE, "ar", denoiser=flat))


def test_an_infinite_error_is_stored_and_read(cli, here):
    def never_b(canvas):
        return np.where(np.arange(6) == 1, -inf, flat(canvas))

    ul.sweep([GRID | {"decoder": "ar", "top_p": 0.3}, GRID | {"decoder": "ar", "denoiser": never_b}], "out")
    assert ul.read_results("out").select("sampling_error", "learning_error").rows() == [(inf, 0), (0, inf)]
    assert "\\infty" in ul.figures.latex("out", by="nats")
    printed = cli(*["sample", "--grammar", "L3", "--length", "8", "--decoder", "ar", "--top-p", "0.3", "--json"])
    assert json.loads(printed, parse_constant=pytest.fail)["sampling_error"] is None


def test_prompts_condition_every_measure(cli, here):
    (here / "prompts.txt").write_text("aaa\n")
    given = ORACLE.grammar.vocabulary.parse("aaa", 8)
    rows = [ul.measure(ORACLE, "ar", prompts=prompts) for prompts in ("aaa", here / "prompts.txt", given, ["aaa"])]
    assert all(results(row) == results(rows[0]) for row in rows)
    # After aaa, two strings are left.
    wanted = {"accuracy": 1, "nfe": 6, "distinct": 2, "distinct_exact": 2, "sampling_error": 0, "prob": 0.5}
    assert {column: rows[0][column] for column in wanted} == pytest.approx(wanted)
    frame = ul.sweep(
        GRID | {"decoder": "ar", "prompts": [None, "span:2-4", given[None], given[None] * 0 + ORACLE.blank]}, "out"
    )
    assert frame["prompts"].n_unique() == 4
    assert ul.read_results("out").equals(frame)


def test_an_imperfect_oracle_is_an_axis_with_its_learning_error(cli):
    specs = ["oracle", "Oracle:smoothing=0", "oracle: smoothing=0.50"]
    frame = ul.sweep({"grammar": "regex:ab", "length": 2, "decoder": "ar", "denoisers": specs})
    assert frame["denoiser"].to_list() == ["oracle", "oracle:smoothing=0.5"]
    assert frame["learning_error"].to_list() == pytest.approx([0, -3 * log(0.5 + 0.5 / 5)])
    as_spec, as_object = (
        ul.measure(ORACLE, "ar", denoiser=one) for one in ("oracle:noise=1", ORACLE.imperfect(noise=1))
    )
    assert as_spec == as_object
    assert "learning_error" in cli(
        *["sample", "--grammar", "L3", "--length", "8", "--decoder", "ar", "--denoiser", "oracle:slip=0.1"]
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ul.measure("L3", "ar"), "needs an Oracle first"),
        (lambda: ul.measure(ORACLE, flat), "is no decoder"),
        (lambda: ul.measure(ORACLE, Mine), "needs a step budget"),
        (lambda: ul.measure(ORACLE, Mine(steps=2), steps=2.5), "steps is 2.5"),
        (lambda: ul.measure(ORACLE, "ar", denoiser=3), "is no denoiser"),
        (lambda: ul.measure(ORACLE, "ar", denoiser="orcale"), "a denoiser is oracle"),
        (lambda: ul.measure(ORACLE, "ar", denoiser=oracle_of("L3", 6)), "made for length 6"),
        (lambda: ul.measure(ORACLE, "ar", denoiser=oracle_of("L4", 8)), "has 8 token ids"),
        (lambda: ul.measure(ORACLE, ORACLE.sample(50), prompts="aaaa"), "do not keep to these prompts"),
        (lambda: ul.sweep(3), "must hold a grid"),
        (lambda: ul.sweep({"grammar": 3, "length": 8, "decoder": "ar"}), "is no grammar"),
        (lambda: ul.sweep({"grammar": "L3", "decoder": "ar"}), "give the length"),
        (lambda: ul.sweep(GRID | {"decodres": "ar"}), "did you mean 'decoders'"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ul.InputError, match=message):
        call()


def test_a_sweep_keeps_an_oracles_own_prior():
    oracles = [oracle_of("L4", 6, prior) for prior in ("lengths", "strings")]
    swept = ul.sweep({"grammars": oracles, "decoders": "uniform", "steps": 2, "samples": 50}, tv_at_least=True)
    assert swept.to_dicts() == [ul.measure(oracle, "uniform", steps=2, samples=50) for oracle in oracles]


def test_a_fingerprint_sees_state_in_c_and_in_the_users_modules(monkeypatch):
    helpers = ModuleType("helpers")
    function = eval("lambda: helpers.scale", {"helpers": helpers, "__name__": "mine"})
    seen = set()
    for helpers.scale in (1, 2):
        seen.add(fingerprint(function))
    assert len(seen) == len({fingerprint(np.random.default_rng(seed)) for seed in (0, 1, 1)}) == 2


def test_a_cell_without_a_valid_sample_is_ranked_at_its_canvases():
    grid = {"grammars": "L4", "lengths": 32, "denoisers": "oracle:smoothing=0.3", "steps": 16, "samples": 10}
    rows = ul.sweep(grid | {"decoders": ["speculative:width=32", "halton"]})
    assert rows["valid"].sum() == 0
    assert ul.figures.ranking(rows, budget=16, by="nats")["decoder"].to_list() == ["halton"]


def test_the_tie_rule_is_tried_under_greedy_and_on_all_kinds_of_prompt():
    greedy = ul.measure(oracle_of("L5", 16), "confidence", steps=4, sampler="greedy", samples=20)
    assert (greedy["accuracy"], greedy["accuracy_ties_right"]) == (1, 0)
    row = ul.measure(oracle_of("L3", 8), "confidence", steps=1, prompts=["ab"] * 150 + ["_"] * 150, samples=300)
    assert row["accuracy_ties_right"] == pytest.approx(row["accuracy"], abs=0.15)


@pytest.mark.parametrize("texts", [["aa"], ["aa", "a_b", "aaa_"]])
def test_a_run_is_scored_given_its_own_prompts(texts):
    prompts = np.array([ORACLE.grammar.vocabulary.parse(text, 8) for text in texts] * (60 // len(texts)))
    run = ul.decode(ORACLE, ul.load_decoder("ar"), canvas=prompts)
    own, told = ul.measure(ORACLE, run), ul.measure(ORACLE, run, prompts=texts)
    assert own["log_prob"] == pytest.approx(np.mean(ORACLE.log_prob(run.tokens) - ORACLE.log_prob(prompts)))
    assert own | {"prompts": None} == told | {"prompts": None}
    with pytest.raises(ul.InputError, match="brings its own"):
        ul.measure(ORACLE, run, prompts="a")


def test_a_run_on_a_task_keeps_to_where_it_began():
    oracle = ul.Oracle(ul.load_grammar("sudoku:clues=6"), 16)
    run = ul.decode(oracle, ul.load_decoder("ar"), samples=5)
    assert ul.measure(oracle, run)["log_prob"] == pytest.approx(-log(288))


def test_a_cell_goes_by_names_and_a_worker_keeps_its_objects():
    named = Names().grammar(ul.targets.strings(["ab", "ba"]))
    cell = Cell.of(grammar=named, length=2, decoder="ar").checked()
    assert {cell} == {Cell(grammar=named.name, length=2, decoder="ar")}
    first, second = (pickle.loads(pickle.dumps(cell.changed(seed=seed))) for seed in (1, 2))
    assert first.oracle() is second.oracle()
    assert replace(cell, grammar="L3").oracle().grammar is ul.load_grammar("L3")


def test_a_networks_fingerprint_leaves_out_which_strings_it_saw():
    network = ul.load_checkpoint(ROOT / "tests/samples/training_0.1.0/tiny/models/last.safetensors")
    assert network.lessons
    before = fingerprint(network)
    del network.lessons
    assert fingerprint(network) == before
