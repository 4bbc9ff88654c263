"""What the client of a cluster sends, and whom it blames. No process is started."""

import random
from types import SimpleNamespace

import pytest

from unmasklab.bench import cluster
from unmasklab.bench.cell import Cell
from unmasklab.bench.objects import NamedObject
from unmasklab.runtime.worker_process import Death
from unmasklab.runtime.workers import Unfinished

CELLS = [f"cell {number}" for number in range(160)]


def test_a_thousand_losses_blame_no_cell():
    chance, losses = random.Random(0), []

    def attempt(numbers, at_once):
        for number in numbers:
            # At first no worker lives long enough for any cell.
            if len(losses) < 1000 or chance.random() < 0.5:
                losses.append(number)
                yield number, cluster.LOST
            else:
                yield number, number

    assert sorted(cluster._persist(attempt, CELLS)) == list(range(160))


def test_a_cell_that_takes_down_whole_workers_is_told_from_those_that_wait_behind_it():
    def attempt(numbers, at_once):
        is_lost = False
        for number in numbers:
            is_lost = number == 7 or (is_lost and at_once > 1)
            yield number, cluster.LOST if is_lost else number

    done = []
    with pytest.raises(Unfinished, match=r"^The cell \(cell 7\) never finished") as caught:
        done.extend(cluster._persist(attempt, CELLS))
    assert (sorted(done), caught.value.count) == ([number for number in range(160) if number != 7], 1)


def test_a_cell_whose_process_dies_by_bad_luck_runs_again():
    outcomes = iter([Death(-9), cluster.LOST, Death(-9), "row"])
    assert list(cluster._persist(lambda numbers, _: [(0, next(outcomes))], CELLS[:1])) == ["row"]


def test_a_file_or_an_object_is_sent_once_whatever_the_cells():
    sent = []

    class Client:
        def submit(self, function, *arguments, pure):
            sent.append(len(cluster.pickled(arguments)))

    checkpoint, network = bytes(1_000_000), NamedObject("python:Network", bytearray(1_000_000))
    sender = cluster._Sender(Client(), len, [])
    for number in range(20):
        cell = Cell.of(grammar="L3", length=8, decoder="uniform", denoiser=network, seed=number)
        sender._submit(cell, {"last.safetensors": checkpoint, f"plan{number}.json": b"%d" % number})
    assert 2_000_000 < sum(sent) < 2_050_000


def test_a_wait_without_workers_is_announced_each_time_that_it_begins(monkeypatch, capsys):
    workers = [{"one": 1}, {}, {}, {"two": 1}, {}]

    class Running:
        def has_ready(self):
            return not workers

        def __next__(self):
            return "done"

    monkeypatch.setattr(cluster, "ASK_SECONDS", 0)
    client = SimpleNamespace(nthreads=lambda: workers.pop(0), scheduler=SimpleNamespace(address="there"))
    assert cluster._Sender(client, len, [])._next_finished(Running()) == "done"
    assert capsys.readouterr().err == "waiting for a worker to join there\n" * 2
