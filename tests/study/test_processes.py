"""The comparison of masked with uniform-state diffusion."""

import json

import pytest

from unmasklab.metrics.intervals import wilson
from unmasklab.oracle.uniform_state import CAVEAT
from unmasklab.study import processes
from unmasklab.study.processes import BEST, PLAIN, Contest


def row(decoder, steps, passes, accuracy, **others):
    low, high = wilson(round(500 * accuracy), 500)
    scores = {"accuracy": accuracy, "accuracy_low": low, "accuracy_high": high, "collapsed": False}
    return {"decoder": decoder, "steps": steps, "nfe": passes, "seed": 0, **scores, **others}


def test_passes_count_and_a_held_out_seed_chooses_the_best_sound_decoder():
    reported = [row("uniform", 4, 4, 0.1), row("uniform", 18, 15, 0.5), row("uniform", 32, 20, 0.6)]
    reported += [row("lucky", 4, 4, 0.9), row("steady", 4, 4, 0.7), row("narrow", 4, 4, 1)]
    choosing = [row("lucky", 4, 4, 0.6), row("steady", 4, 4, 0.8), row("narrow", 4, 4, 1, collapsed=True)]
    contest = Contest("L1", reported + [each | {"seed": 1} for each in choosing])
    assert contest.within(PLAIN, 16)["steps"] == 18
    assert contest.within(BEST, 16) is reported[4]


def test_a_difference_within_the_noise_wins_nothing():
    contests = [Contest("L1", [row("uniform", 2, 2, 0.5), row("ancestral", 2, 2, ours)]) for ours in (0.52, 0.9, 0.9)]
    assert processes.tally(contests, "ancestral", PLAIN) == {"wins": ["L1"] * 12, "losses": []}


@pytest.mark.parametrize(
    ("accuracy", "collapsed", "distance", "finding"),
    [
        (0.5, True, 0.6, "often invalid"),
        (1, True, 0.6, "but collapsed"),
        (1, False, 0.3, "skewed"),
        (0.9, False, 0.1, "no"),
    ],
)
def test_what_renoise_is_found_to_be(accuracy, collapsed, distance, finding):
    contest = Contest(
        "L1", [row("renoise", 48, 12, accuracy, collapsed=collapsed, marginal_tv=distance, marginal_tv_floor=0.05)]
    )
    assert f" {finding}" in f" {contest.renoise_finding}"


def test_the_command_gives_tables_a_figure_and_the_caveat(cli, tmp_path, monkeypatch):
    few = {"BUDGETS": (2, 4), "PLAIN_STEPS": (2, 4), "RENOISE_STEPS": (2, 4), "MASKED_FIELD": ("bisect",)}
    for name, value in (few | {"LENGTHS": dict.fromkeys(processes.LENGTHS, 6)}).items():
        monkeypatch.setattr(processes, name, value)
    found = json.loads(cli("processes", "--out-dir", tmp_path, "--samples", 20, "--workers", 1, "--json"))
    assert len(found["accuracy"]) == len(found["diversity"]) == 12
    assert found["caveat"] == CAVEAT
    # aNbNcN has two strings here, and one bisection tells them apart.
    assert [line[BEST] for line in found["accuracy"] if line["grammar"] == "L5"] == [1, 1]
    assert (tmp_path / "processes.png").read_bytes().startswith(b"\x89PNG")
