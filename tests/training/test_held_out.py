"""The learning error on seen and held-out strings, against enumeration."""

import json
from math import log
from pathlib import Path

import numpy as np
import pytest
from reference import MASK
from support import LAST, oracle_of, write_config

import unmasklab as ul
from unmasklab.bench.held_out import learning_error_by_side
from unmasklab.bench.pooling import pooled
from unmasklab.bench.table import FORMAT
from unmasklab.training import losses, trainer


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(trainer.Trainer, "_write_log", lambda self: None)


@pytest.fixture
def train(cli, monkeypatch):
    """Trains on aNbN at length 12, and gives the strings that the loss was shown."""
    shown, batch = set(), losses.Loss.batch

    def spy(self, target, rng):
        shown.update(oracle_of("aNbN", 12).grammar.vocabulary.contents(target))
        return batch(self, target, rng)

    monkeypatch.setattr(losses.Loss, "batch", spy)
    monkeypatch.setattr(trainer.Trainer, "_validation_loss", lambda self: 0.0)

    def run(train_split):
        data, training = {"l": 12, "train_split": train_split}, {"epochs": 2, "steps_per_epoch": 40}
        cli("train", "--config", write_config(data=data, training=training, seed=3))
        return shown

    return run


def enumerated_errors(length):
    """For each string, ln p − ln q from left to right, where p is uniform."""
    oracle = oracle_of("aNbN", length)
    network, errors = ul.load_checkpoint(LAST, oracle), {}
    for n in range(1, length // 2 + 1):
        text = "a" * n + "b" * n
        target = oracle.grammar.vocabulary.parse(text + "<EOS>" + "<PAD>" * (length - 2 * n), length)
        slots = np.arange(1, length + 2)
        prefixes = np.where(np.arange(length + 2) < slots[:, None], target, MASK)
        q = network(prefixes).probabilities()[slots - 1, slots, target[slots]]
        errors[text] = -log(length // 2) - np.log(q).sum()
    return errors


def check(found, errors, shown):
    for side, is_seen in (("seen", True), ("held_out", False)):
        exact = np.mean([error for text, error in errors.items() if (text in shown) == is_seen])
        assert found[f"learning_error_{side}"] == pytest.approx(
            exact, abs=4 * found[f"learning_error_{side}_se"] + 1e-4
        )
    assert found["held_out_share"] == pytest.approx(len(errors.keys() - shown) / len(errors), abs=0.06)


@pytest.mark.parametrize(("train_split", "length"), [(0.7, 12), (0.7, 16), (0.5, 10), (1, 16)])
def test_each_side_has_the_error_of_its_strings(train, train_split, length):
    shown, oracle = train(train_split), oracle_of("aNbN", length)
    assert len(shown) == round(6 * train_split)
    network = ul.load_checkpoint(LAST, oracle)
    split = ul.split_error(oracle, ul.load_decoder("ar"), denoiser=network, samples=1500)
    found = learning_error_by_side(network, split)
    check(found, enumerated_errors(length), shown)
    share = found["held_out_share"]
    whole = share * found["learning_error_held_out"] + (1 - share) * found["learning_error_seen"]
    assert whole == pytest.approx(split.learning_error)


def test_investigate_follows_the_checkpoints_split_whatever_the_config_says(train, cli):
    shown = train(0.7)
    config = write_config(data={"l": 12}, evaluation={"n_samples": 400})
    found = json.loads(cli("investigate", "--config", config, "--checkpoint", LAST, "--json"))
    check(found, enumerated_errors(12), shown)
    page = Path(found["page"]).read_text()
    assert all(f"{found[f'learning_error_{side}']:.3f} ±" in page for side in ("seen", "held_out"))


def test_a_cell_has_both_sides_and_pools_them_over_seeds(train, cli):
    shown = train(0.7)
    grid = {"grammar": "aNbN", "length": 12, "decoder": "ar", "denoiser": LAST, "samples": 200, "seeds": [0, 1]}
    check(pooled(ul.sweep(grid).to_dicts()), enumerated_errors(12), shown)
    (row,) = ul.sweep(grid | {"seeds": 0}, "out").to_dicts()
    FORMAT.write(Path("out/results.csv"), [row | {"held_out_share": None, "format_version": 2}])
    assert ul.sweep(grid | {"seeds": 0}, "out").to_dicts() == [row]
    printed = cli("sample", "--grammar", "aNbN", "--length", 12, "--decoder", "ar", "--denoiser", LAST, "--samples", 30)
    assert "learning_error_held_out" in printed


def test_without_held_out_strings_there_is_one_error(train):
    train(1)
    network = ul.load_checkpoint(LAST)
    split = ul.split_error(network.oracle, ul.load_decoder("ar"), denoiser=network, samples=20)
    assert learning_error_by_side(network, split) == learning_error_by_side(network.oracle, split) == {}


def test_a_side_that_no_draw_is_on_has_no_error(train):
    text = min(train(0.7))
    network = ul.load_checkpoint(LAST)
    prompt = text[: len(text) // 2 + 1]
    split = ul.split_error(network.oracle, ul.load_decoder("ar"), denoiser=network, samples=20, prompts=prompt)
    found = learning_error_by_side(network, split)
    assert (found["learning_error_held_out"], found["held_out_share"]) == (None, 0)
    assert found["learning_error_seen"] == pytest.approx(split.learning_error)
