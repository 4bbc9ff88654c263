"""`couple` under an oracle: the law, the errors in nats, the bench, and what is refused."""

import json
import shutil
from collections import Counter
from itertools import pairwise, product
from math import prod
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT
from scipy.stats import chisquare
from support import decode, oracle_of

import unmasklab as ul
from unmasklab.bench import sweep
from unmasklab.bench.cell import Cell
from unmasklab.bench.denoisers import load_denoiser
from unmasklab.decoders.specs import BUILT_IN

INITIAL, MOVES = [0.7, 0.2, 0.1], [[0.9, 0.1, 0.0], [0.1, 0.2, 0.7], [0.5, 0.0, 0.5]]
SAMPLE = ROOT / "tests/samples/pairs_v1.npz"
ONE_STEP = ul.load_decoder("left", 1)


@pytest.fixture(autouse=True)
def texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("texts.txt").write_text("ab\naabb\naaabbb\n" * 3)


@pytest.fixture(scope="module")
def chain():
    return ul.Oracle(ul.targets.markov_chain(INITIAL, MOVES, symbols="abc"), 5)


@pytest.fixture(scope="module")
def anbn():
    return oracle_of("aNbN", 6)


def test_a_chains_own_pairs_leave_one_step_no_sampling_error(chain):
    p = {
        "".join("abc"[state] for state in path): INITIAL[path[0]] * prod(MOVES[a][b] for a, b in pairwise(path))
        for path in product(range(3), repeat=5)
    }
    exact = ul.Sampler(couple=ul.count_pairs(chain, {text: 1e15 * p[text] for text in p}, "pairs.npz"))
    assert ul.law(chain, ONE_STEP).kl > 1
    assert ul.law(chain, ONE_STEP, sampler=exact).tv < 1e-8
    assert ul.split_error(chain, ONE_STEP, sampler=exact).sampling_error == pytest.approx(0, abs=1e-8)
    assert ul.law(chain, ONE_STEP, sampler=ul.Sampler(couple="target")).kl < 1e-4
    greedy = ul.law(chain, ONE_STEP, sampler=exact.model_copy(update={"name": "greedy"}))
    assert greedy.probabilities == {max(p, key=p.get): 1}
    with pytest.raises(ul.InputError, match="multiply probabilities"):
        ul.count_pairs(chain, p, "pairs.npz")


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("left", {"temperature": 1.5}),
        ("uniform", {}),
        ("random", {"top_k": 2}),
        ("gaussian:sigma=1", {"name": "greedy"}),
    ],
)
def test_the_law_is_that_of_the_samples(anbn, spec, options):
    sampler = ul.Sampler(couple="texts.txt", **options)
    law = ul.law(anbn, ul.load_decoder(spec, 2), sampler=sampler)
    tokens = decode(anbn, spec, 2, sampler=sampler, samples=8_000).tokens
    seen = Counter(anbn.grammar.vocabulary.contents(tokens[anbn.is_valid(tokens)]))
    assert seen.keys() == law.probabilities.keys()
    cells = [(seen[text], 8_000 * q) for text, q in law.probabilities.items()]
    cells.append((8_000 - seen.total() + 1, 8_000 * (1 - law.accuracy) + 1))
    assert chisquare(*zip(*cells, strict=True)).pvalue > 1e-3
    plain = ul.law(anbn, ul.load_decoder(spec, 2), sampler=sampler.model_copy(update={"couple": None}))
    assert law.accuracy != pytest.approx(plain.accuracy, abs=1e-3)


@pytest.mark.parametrize("temperature", [1, 0.7])
def test_the_errors_in_nats_add_up_to_the_laws_divergence(anbn, temperature):
    sampler, decoder = ul.Sampler(couple="texts.txt", temperature=temperature), ul.load_decoder("left", 2)
    flawed = load_denoiser("oracle:smoothing=0.2", anbn, 0)
    split = ul.split_error(anbn, decoder, denoiser=flawed, sampler=sampler, samples=4_000)
    kl = ul.law(anbn, decoder, denoiser=flawed, sampler=sampler).kl
    noise = split.sampling_error_se + split.learning_error_se
    assert split.sampling_error + split.learning_error == pytest.approx(kl, abs=3 * noise)
    assert kl < ul.law(anbn, decoder, denoiser=flawed, temperature=temperature).kl - 10 * noise
    assert split.sampling_error_map().sum() == pytest.approx(split.sampling_error)


def test_the_law_follows_context_too(chain):
    sampler, decoder = ul.Sampler(couple="context,strength=0.6"), ul.load_decoder("random", 2)
    law = ul.law(chain, decoder, sampler=sampler, prompts="canvas:aa")
    start = chain.grammar.vocabulary.parse("aa", 5)
    tokens = ul.decode(chain, decoder, sampler=sampler, canvas=start, samples=4_000).tokens
    seen = Counter(chain.grammar.vocabulary.contents(tokens))
    plain = ul.law(chain, decoder, prompts="canvas:aa")
    assert seen["aaaaa"] / 4_000 == pytest.approx(law.probabilities["aaaaa"], abs=0.02)
    assert law.probabilities["aaaaa"] > plain.probabilities["aaaaa"] + 0.03


def test_stepping_gives_the_same_run(anbn):
    options = {"sampler": ul.Sampler(couple="texts.txt"), "samples": 20}
    state = ul.start(anbn, ul.load_decoder("left", 3), **options)
    while not state.done:
        state = ul.step(state)
    assert (state.tokens == decode(anbn, "left", 3, **options).tokens).all()


class Untouchable(ul.Denoiser):
    mask_id, vocab_size, blank = 5, 6, np.full(4, 5)

    def __call__(self, canvas, t):
        raise NotImplementedError


def test_decoders_that_look_at_their_draws_are_refused_before_any_pass(anbn):
    refused, sampler = [], ul.Sampler(couple="context")
    needs = {"gaussian": "gaussian:sigma=1", "eb": "eb:gamma=1", "bisect": "bisect:gamma=1", "plan": "ar"}
    for spec in (*(needs.get(name, name) for name in BUILT_IN), "dream:alg=maskgit_plus"):
        with pytest.raises((ul.InputError, NotImplementedError)) as stop:
            decode(Untouchable(), spec, 2, sampler=sampler)
        if stop.type is NotImplementedError:
            decode(anbn, spec, 2, sampler=sampler)
        else:
            assert f"{type(ul.load_decoder(spec, 2)).__name__} looks at drawn tokens" in str(stop.value)
            refused.append(spec)
    assert {"llada", "remdm", "speculative", "dream:alg=maskgit_plus"} <= set(refused)


def test_a_plug_in_that_looks_a_guard_and_the_uniform_process_are_refused(anbn):
    class Peeking(ul.Decoder):
        def step(self, view):
            return ul.Step(reveal=view.best(view.drawn, 2))

    sampler = ul.Sampler(couple="texts.txt")
    for run in (ul.decode, ul.law, ul.split_error, ul.measure):
        with pytest.raises(ul.InputError, match="Peeking looks at drawn tokens or takes"):
            run(anbn, Peeking(), sampler=sampler)
    for run in (ul.decode, ul.split_error, ul.measure):
        with pytest.raises(ul.InputError, match="leave out the guard"):
            run(anbn, ONE_STEP, sampler=sampler, guard=True)
    for run in (ul.decode, ul.law, ul.measure):
        with pytest.raises(ul.InputError, match="process uniform has no coupled draw"):
            run(anbn, ul.load_decoder("ancestral", 2), sampler=sampler, process="uniform")


def test_a_sweep_keeps_coupled_rows_apart_and_knows_them_by_their_counts(cli, anbn):
    grid = {"grammars": "aNbN", "lengths": 6, "decoders": "left", "steps": 1, "couple": [None, Path("texts.txt")]}
    plain, coupled = (results := ul.sweep(grid, "out")).to_dicts()
    assert (plain["couple"], plain["inputs"], coupled["couple"]) == (None, None, "texts.txt")
    assert coupled["sampling_error"] < plain["sampling_error"] - 1
    assert coupled["inputs"] == ul.measure(anbn, ONE_STEP, sampler=ul.Sampler(couple="texts.txt"))["inputs"][-17:]
    assert ul.figures.ranking(results)["target"].str.contains("couple texts.txt").to_list() == [False, True]
    cell = "--grammar", "aNbN", "--length", 6, "--decoder", "left", "--steps", 1, "--couple", "texts.txt", "--json"
    assert json.loads(cli("sample", *cell))["accuracy"] == coupled["accuracy"]
    assert coupled["accuracy_low"] < json.loads(cli("law", *cell))["accuracy"] < coupled["accuracy_high"]
    Path("texts.txt").write_bytes(b"\xef\xbb\xbf" + b"aaabbb\r\naabb\r\nab\r\n" * 3 + b"\r\n")
    assert ul.sweep(grid, "out").equals(results)
    Path("texts.txt").write_text("ab")
    with pytest.raises(ul.InputError, match="has changed"):
        ul.sweep(grid, "out")


def test_the_first_format_of_counts_opens_and_damage_is_named(anbn):
    def accuracy(couple, oracle=anbn):
        return ul.law(oracle, ONE_STEP, sampler=ul.Sampler(couple=couple)).accuracy

    assert accuracy(SAMPLE) == accuracy("texts.txt")
    stored = dict(np.load(SAMPLE))
    Path("cut.npz").write_bytes(SAMPLE.read_bytes()[:-40])
    np.savez("foreign.npz", **stored | {"pairs": stored["pairs"] + 50})
    np.savez("later.npz", **stored | {"format_version": 2})
    for file, message in {"cut": "cut short", "foreign": "damaged", "later": "upgrade", "gone": "cannot read"}.items():
        with pytest.raises(ul.InputError, match=message):
            accuracy(f"{file}.npz")
    with pytest.raises(ul.InputError, match="another tokenizer or alphabet"):
        accuracy(SAMPLE, oracle_of("regex:xy", 2))
    with pytest.raises(ul.InputError, match="text 2 of those given has 'c'"):
        ul.count_pairs(anbn, ["ab", "ac"], "pairs.npz")
    with pytest.raises(ul.InputError, match="left as it is"):
        ul.count_pairs(anbn, "texts.txt", "texts.txt")
    ul.count_pairs(anbn, ["ab"], shutil.copy(SAMPLE, "ours.npz"))


@pytest.mark.parametrize("name", ["run=3/texts.txt", "a,b.txt", "./context"])
def test_a_file_with_an_odd_name_is_read(anbn, name):
    Path(name).parent.mkdir(exist_ok=True)
    shutil.copy("texts.txt", name)
    usual, *odd = (ul.Sampler(couple=couple) for couple in ("texts.txt", name, Path(name), f"{name},strength=1"))
    assert {ul.law(anbn, ONE_STEP, sampler=one).kl for one in odd} == {ul.law(anbn, ONE_STEP, sampler=usual).kl}


def test_the_file_travels_with_its_cell():
    cell = Cell(grammar="aNbN", length=6, decoder="left", steps=1, couple="texts.txt", samples=20).checked()
    (_, task), _ = sweep._with_their_files([cell.changed(couple=None), cell])
    Path("texts.txt").unlink()
    assert sweep._measure(task, with_tv=False)["couple"] == "texts.txt"
