import json
from itertools import product

import numpy as np
import pytest
from conftest import ROOT
from reference import Enumeration, FixedPrediction
from support import Blurred, decode, enumerated_kl, oracle_of

import unmasklab as ul
from unmasklab.decoding.forced import Forced
from unmasklab.planning import effort, search
from unmasklab.planning.search import PlanSearch, search_plan


@pytest.fixture
def plan(cli, tmp_path):
    path = tmp_path / "plan.json"
    row = json.loads(cli("plan", "--grammar", "L3", "--length", 16, "--steps", 5, "--out", path, "--json"))
    assert (row["accuracy"], row["sampling_error"], row["steps"]) == (1, 0, 5)
    return path


@pytest.mark.parametrize(("name", "prior"), [("L4", "strings"), ("L1", "lengths")])
def test_the_search_finds_the_best_of_all_plans(name, prior):
    oracle = oracle_of(name, 6, prior)
    truth = Enumeration(oracle.grammar, 6, prior)

    def kl(steps):
        return enumerated_kl(truth, truth.marginals, lambda _, __, step: np.flatnonzero(np.array(steps) == step))

    found = search_plan(oracle, PlanSearch(steps=2)).reveal_step
    assert kl(found) == pytest.approx(min(kl([0, *steps]) for steps in product((1, 2), repeat=7)), abs=1e-9)


def test_a_plan_gives_each_slot_its_step(plan):
    run = decode(oracle_of("L3", 16), f"plan:file={plan}", samples=50)
    assert (run.reveal_step == json.loads(plan.read_text())["reveal_step"]).all()


def test_the_adaptive_search_mends_a_poor_plan_and_the_result_needs_no_oracle(tmp_path, monkeypatch):
    left_to_right = np.array([0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4])
    monkeypatch.setattr(search, "search_fixed", lambda *_, **__: left_to_right)
    monkeypatch.setattr(effort, "monotonic", lambda: 0)
    oracle, errors = oracle_of("L3", 12), {}
    for adaptive in (False, True):
        search_plan(oracle, PlanSearch(steps=4, adaptive=adaptive, seconds=2)).save(tmp_path / "plan.json")
        errors[adaptive] = ul.split_error(oracle, ul.decoders.Plan(file=tmp_path / "plan.json")).sampling_error
    assert errors[True] < 0.02 < 0.5 < errors[False]
    for gamma in (0.01, "auto"):
        run = decode(Blurred(oracle, 1e-5), f"plan:file={tmp_path / 'plan.json'},gamma={gamma}", samples=200)
        assert np.isfinite(oracle.log_count(run.tokens)).mean() > 0.97


@pytest.mark.parametrize(
    ("grammar", "length", "suffix", "steps", "message"),
    [
        ("L2", 18, "", 5, "made for aNbN at length 16, but this canvas has length 18"),
        ("L4", 16, "", 5, "6 token ids, not 8"),
        ("L2", 16, "", 4, "has 5 steps, not 4"),
        ("L2", 16, ",block=4", 5, "no `block`"),
    ],
)
def test_a_plan_is_refused_where_it_does_not_fit(plan, refusal, grammar, length, suffix, steps, message):
    options = ["--grammar", grammar, "--length", length, "--decoder", f"plan:file={plan}{suffix}", "--steps", steps]
    assert message in refusal("sample", *options)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n}", "", "cut short"),
        ('"format_version": 1', '"format_version": 7', "format version 7"),
        ('"steps": 5', '"steps": 2', "damaged"),
        ('"weights": null', '"weights": {"out": [1]}', "weights do not fit"),
        ("unmasklab plan", "notes", "not a plan"),
    ],
)
def test_a_damaged_plan_is_refused(plan, old, new, message):
    plan.write_text(plan.read_text().replace(old, new))
    with pytest.raises(ul.InputError, match=message):
        ul.load_decoder(f"plan:file={plan}")


class InNewIds(ul.Denoiser):
    """An oracle whose tokens have the ids that `grammar` gives them."""

    def __init__(self, old, grammar):
        self.old, self.grammar, self.blank = old, grammar, old.blank
        self.mask_id, self.vocab_size = old.mask_id, grammar.vocabulary.size
        self.ids = np.arange(old.vocab_size)
        for symbol, token in old.grammar.vocabulary.ids.items():
            self.ids[token] = grammar.vocabulary.ids[symbol]

    def __call__(self, canvas, t):
        one_hot = np.eye(self.vocab_size)[self.ids]
        return FixedPrediction(self.old.marginals(one_hot.argmax(axis=0)[canvas]) @ one_hot, self.mask_id)


def test_a_plan_from_before_an_alphabet_grew_makes_the_same_choices(tmp_path):
    # Release 0.1.0 made this plan, when it missed two other forms of д. They have shifted both ids.
    plan = ul.decoders.Plan(file=ROOT / "tests/samples/adaptive_plan_old_alphabet.json")
    old, corrected = oracle_of("regex:(д€|€дд)+", 9), oracle_of(plan.saved.grammar, 9)
    assert (old.vocab_size, corrected.vocab_size) == (6, 8)
    renumbered, targets, blank = InNewIds(old, corrected.grammar), old.sample(50), np.tile(old.blank, (50, 1))
    # Without (?i) the grammar still has the old ids, so this copy is left as it was stored.
    (tmp_path / "old.json").write_text(plan.file.read_text().replace("(?i)", ""))
    then = Forced(old, ul.decoders.Plan(file=tmp_path / "old.json"), targets, 0).follow(blank).reveal_step
    assert plan.saved.policy.out.any()
    assert len(np.unique(then, axis=0)) > 1
    assert (Forced(renumbered, plan, renumbered.ids[targets], 0).follow(blank).reveal_step == then).all()
    assert np.isfinite(corrected.log_count(ul.decode(corrected, plan, samples=200).tokens)).any()


def test_a_plan_is_never_overwritten(plan, refusal):
    assert "exists already" in refusal("plan", "--grammar", "L3", "--length", 8, "--steps", 2, "--out", plan)


def test_an_output_that_cannot_be_written_is_refused_before_the_search(plan, refusal, monkeypatch):
    monkeypatch.delattr(search, "search_fixed")
    out = plan / "inside.json"
    assert f"cannot write {out}" in refusal("plan", "--grammar", "L3", "--length", 8, "--steps", 2, "--out", out)


@pytest.mark.usefixtures("at_root")
@pytest.mark.parametrize(
    ("label", "length", "least"),
    [("L1", 128, 0.99), ("L2", 128, 0.99), ("L3", 128, 0.99), ("L4", 32, 0.75), ("L5", 128, 0.99), ("L6", 32, 0.9)],
)
def test_the_shipped_plans_reach_their_marks_in_8_passes(label, length, least):
    oracle = oracle_of(label, length)
    run = decode(oracle, f"plan:file=configs/plans/{label}-8.json", samples=2000, seed=11)
    assert np.isfinite(oracle.log_count(run.tokens)).mean() >= least
    assert run.nfe.max() <= 8


def test_the_briefest_search_on_a_chain_spreads_each_steps_slots():
    chain = ul.targets.markov_chain([0.5, 0.5], [[0.8, 0.2], [0.2, 0.8]])
    plan = search_plan(ul.Oracle(chain, 16), PlanSearch(steps=4, seconds=1e-6))
    assert (np.diff(plan.reveal_step[1:17]) != 0).all()
