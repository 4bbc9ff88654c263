"""Our decoders against what their authors' code gave on a mock model. `authors.json` names the sources."""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from pairwise import Pairwise
from reference import coins
from support import decode, oracle_of

import unmasklab as ul

THEIRS = json.loads((Path(__file__).parent / "authors.json").read_text())


def history(run, steps):
    canvases = (run.canvas_after(step)[0, 1:] for step in range(1, steps + 1))
    return ["".join("_" if token == run.mask_id else str(token) for token in canvas) for canvas in canvases]


@pytest.mark.parametrize("case", THEIRS["greedy"], ids=lambda case: f"{case['spec']}-{case['seed']}")
def test_every_greedy_step_is_the_authors(case):
    model = Pairwise(case["slots"], case["seed"])
    if "attention_block" in case:
        model.attention_blocks_of = lambda canvas: np.indices(canvas.shape)[1] // case["attention_block"]
    run = decode(model, case["spec"], case["steps"], sampler="greedy")
    theirs, name = case["canvases"], case["spec"].partition(":")[0]
    ours = history(run, len(theirs))
    if name == "factor":
        # Their last step also takes a single slot that the rule leaves over.
        assert ours[:-1] == theirs[:-1]
        assert ours[-1].count("_") <= 1
        assert all(mine in (other, "_") for mine, other in zip(ours[-1], theirs[-1], strict=True))
    elif name == "klass":
        # They may leave slots masked after the last step.
        assert ours[:-1] == theirs[:-1]
        assert "_" not in ours[-1]
        assert all(other in (mine, "_") for mine, other in zip(ours[-1], theirs[-1], strict=True))
    else:
        assert ours == theirs
    assert name not in ("edit", "klass", "fastdllm", "llada2") or run.nfe == len(theirs)


@pytest.mark.parametrize("case", THEIRS["sampled"], ids=lambda case: case["spec"])
def test_a_recipe_samples_each_token_as_often_as_its_authors(case):
    run = decode(Pairwise(5, 1, 0.5), case["spec"], case["steps"], samples=20_000, **case["sampler"])
    for canvas, theirs in ((run.canvas_after(1), case["first"]), (run.tokens, case["last"])):
        assert (canvas[:, 1:, None] == np.arange(6)).mean(axis=0) == pytest.approx(np.array(theirs), abs=0.018)


@pytest.mark.parametrize(("slots", "steps"), [(128, 128), (512, 100), (700, 37), (5, 12), (9, 1)])
def test_dreams_counts_follow_from_evenly_spaced_times(slots, steps):
    times, left, counts = np.linspace(1, 0.001, steps + 1), slots, []
    for t, s in pairwise(times[:-1]):
        counts.append(int(left * (1 - s / t)))
        left -= counts[-1]
    run = decode(coins(*[0.7] * slots), "dream", steps)
    assert np.bincount(run.reveal_step[0], minlength=steps + 1)[1:].tolist() == [*counts, left]
    assert run.nfe == np.count_nonzero([*counts, left])


def test_a_tiny_alg_temp_takes_the_best_slots():
    runs = [decode(Pairwise(20, 3), spec, 5, sampler="greedy") for spec in ("dream", "dream:alg_temp=1e-300")]
    assert (runs[0].reveal_step == runs[1].reveal_step).all()


def test_llada2_takes_no_other_blocks_than_the_models():
    model = Pairwise(8, 0)
    model.attention_blocks_of = lambda canvas: np.indices(canvas.shape)[1] // 4
    with pytest.raises(ul.InputError, match="leave `block` out"):
        decode(model, "llada2:block=4")


@pytest.mark.parametrize("spec", THEIRS["dus"])
def test_dus_has_the_authors_levels(spec):
    for levels in THEIRS["dus"][spec]:
        assert "".join(map(str, decode(coins(*[0.5] * len(levels)), spec).reveal_step[0])) == levels


def test_maskgit_reveals_each_slot_as_often_as_the_authors():
    run = decode(Pairwise(6, 0, 0.3), "maskgit", 4, samples=20_000)
    masked = [(run.reveal_step[:, 1:] > step).mean(axis=0) for step in (1, 2, 3)]
    assert np.array(masked) == pytest.approx(np.array(THEIRS["maskgit"]), abs=0.016)


@pytest.mark.parametrize("spec", THEIRS["remdm"])
def test_remdm_masks_and_remasks_as_often_as_the_authors(spec):
    theirs, samples = THEIRS["remdm"][spec], 30_000
    run = decode(Pairwise(4, 1, 0.5), spec, theirs["steps"], samples=samples)
    masked = [(run.canvas_after(step + 1)[:, 1:] == run.mask_id).mean() for step in range(theirs["steps"])]
    assert masked == pytest.approx(theirs["masked"], abs=0.007)
    assert np.bincount(run.taken_back[:, 1])[1:] / samples == pytest.approx(theirs["remasks"], abs=0.018)
    tokens = (run.tokens[:, 1:, None] == np.arange(5)).mean(axis=0)
    assert tokens == pytest.approx(np.array(theirs["tokens"]), abs=0.014)


def test_remasking_goes_on_past_dead_ends():
    oracle = oracle_of("L3", 32)
    runs = [decode(oracle, f"remdm:eta={eta}", 32, samples=600) for eta in (0, 0.2)]
    assert [np.isfinite(oracle.log_count(run.tokens)).mean() for run in runs] == pytest.approx([0.76, 0.49], abs=0.05)
    assert not any(run.dead_end.any() or (run.tokens == run.mask_id).any() for run in runs)


def test_wino_pays_for_each_token_that_it_checks():
    denoiser = coins(*[0.7] * 10)
    run = decode(denoiser, "wino", sampler="greedy")
    assert [len(canvases) for canvases, _ in denoiser.calls[:3]] == [1, 1, 7]
    assert (run.nfe, run.rounds) == (sum(len(canvases) for canvases, _ in denoiser.calls), len(denoiser.calls))


@pytest.mark.parametrize(("f", "steps"), [(0, [3, 1, 4, 2]), (0.3, [2, 1, 3, 1]), (2, [1, 1, 1, 1])])
def test_factor_takes_the_most_slots_that_its_bound_allows(f, steps):
    assert decode(coins(0.8, 0.99, 0.6, 0.9), f"factor:f={f}", sampler="greedy").reveal_step.tolist() == [steps]


@pytest.mark.parametrize(
    "spec", ["remdm:eta=0.5", "remdm:variant=conf", "remdm:variant=loop", "wino", "edit:overwrite=0"]
)
def test_given_slots_are_never_taken_back(spec):
    canvas = [0, 5, 5, 4, 4, 5, 5, 5, 4, 5, 5, 5, 5]
    run = decode(Pairwise(12, 2), spec, 12, canvas=canvas, samples=50)
    assert set(run.taken_back[:, 1])
    assert not set(run.taken_back[:, 1]) & {0, 3, 4, 8}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("remdm:variant=conf,eta=0.1", "does not use `eta`"),
        ("remdm:t_on=0.4", "does not use `t_on`"),
        ("remdm:variant=loop,t_on=0.2,t_off=0.3", "must not be above"),
        ("remdm:variant=lop", "did you mean 'loop'"),
        ("dream:alg=origin,alg_temp=1", "does not use `alg_temp`"),
        ("speculative:width=0", "width is '0', but must be auto or"),
        ("bisect:gamma=-1", "gamma is '-1', but must be auto or"),
    ],
)
def test_options_that_cannot_hold_are_refused(spec, message):
    with pytest.raises(ul.InputError, match=message):
        ul.load_decoder(spec, 4)
