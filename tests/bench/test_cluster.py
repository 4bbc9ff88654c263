"""A real Dask scheduler and two workers on loopback, in a folder that has none of the user's files."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from conftest import ROOT
from support import wait_until

from unmasklab.bench import cluster as clustering
from unmasklab.runtime.workers import Unfinished

GRID = """\
- {grammars: [L3, sums.lark], lengths: 8, decoders: [uniform, "outside_in.py:OutsideIn"], steps: [2, 4], samples: 60}
- {grammar: L3, length: 8, decoders: [ar, "plan:file=plan.json"], guard: [false, true], samples: 60}
# One cell, so that only one worker has to import torch.
- {grammar: L3, length: 8, checkpoint: checkpoint.safetensors, decoder: "plan:file=plan.json", guard: true, samples: 60}
"""
FATAL = """\
import os
import signal
from pathlib import Path

import unmasklab as ul


class Fatal(ul.decoders.Random):
    def step(self, view):
        # Only the workers' folder has the fuse, and only one of them can take it.
        if self.steps == 5 and Path("fuse").exists():
            os.remove("fuse")
            os.kill(os.getppid(), signal.SIGKILL)
        return super().step(view)
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", "scheduler.json"]
            # One lost worker then makes Dask give up the tasks that it had, as four do by default.
            environment = os.environ | {"TMPDIR": str(folder), "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES": "0"}
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "1", "--no-nanny", "--memory-limit", "0") for _ in range(2)]
        file = folder / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with clustering.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, workers, folder, scheduler


@pytest.fixture
def both_tables(cli, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(grid):
        (tmp_path / "grid.yaml").write_text(grid)
        cli("sweep", "--config", "grid.yaml", "--out-dir", "far", "--scheduler", cluster[0])
        cli("sweep", "--config", "grid.yaml", "--out-dir", "near", "--workers", 1)
        return [(tmp_path / folder / "results.csv").read_text() for folder in ("far", "near")]

    return run


def test_users_files_travel_and_the_table_equals_the_local_one(both_tables, tmp_path):
    for file in ("examples/outside_in.py", "tests/samples/plan.json", "tests/samples/checkpoint.safetensors"):
        shutil.copy(ROOT / file, tmp_path)
    (tmp_path / "sums.lark").write_text('%import .digits.DIGIT\nstart: DIGIT ("+" DIGIT)*\n')
    (tmp_path / "digits.lark").write_text("DIGIT: /[0-2]/\n")
    far, near = both_tables(GRID)
    assert far == near
    assert len(far.splitlines()) == 14


def test_a_worker_with_another_release_is_refused(cluster, refusal, tmp_path, monkeypatch):
    monkeypatch.setattr(clustering, "version", lambda _: "99")
    grid = ROOT / "configs/config_oracle.yaml"
    assert "install unmasklab 99" in refusal(
        "sweep", "--config", grid, "--out-dir", tmp_path, "--scheduler", cluster[0]
    )


def stand_ins(count):
    """Lighter than cells. What a function defines travels whole, so the workers need not import this file."""

    @dataclass
    class Numbered:
        number: int
        objects: dict

        def __str__(self):
            return f"number {self.number}"

    return [(Numbered(number, {}), {"file": b"content"}) for number in range(count)]


def test_a_cell_that_kills_its_process_is_named_and_no_worker_is_lost(cluster):
    def work(task):
        return os._exit(9) if task[0].number == 2 else (task[0].number, task[1])

    done = []
    with pytest.raises(
        Unfinished, match=r"^The cell \(number 2\) killed its process 3 times: it exited with status 9.$"
    ):
        done.extend(clustering.map_on_cluster(work, stand_ins(6), cluster[0]))
    assert sorted(done) == [(number, {"file": b"content"}) for number in (0, 1, 3, 4, 5)]
    assert [worker.poll() for worker in cluster[1]] == [None, None]


def test_a_cells_own_error_is_not_blamed_on_the_installation(cluster):
    def work(_):
        raise RuntimeError("shapes differ")

    with pytest.raises(RuntimeError, match=r"(?s)^shapes differ.*in work"):
        list(clustering.map_on_cluster(work, stand_ins(1), cluster[0]))
    with pytest.raises(OSError, match=r"a worker lacks a module.*'only_at_home'"):
        list(clustering.map_on_cluster(lambda _: __import__("only_at_home"), stand_ins(1), cluster[0]))


def test_a_cell_is_held_to_its_workers_memory_limit(cluster, monkeypatch):
    def work(_):
        held = b"x" * 300_000_000
        time.sleep(60)
        return len(held)

    def set_limit(limit, dask_worker):
        dask_worker.memory_manager.memory_limit = limit

    monkeypatch.setattr(clustering, "MOST_DEATHS", 1)
    with clustering.Client(cluster[0], set_as_default=False) as client, ExitStack() as stack:
        client.run(set_limit, 300_000_000)
        stack.callback(client.run, set_limit, None)
        with pytest.raises(Unfinished, match=r"number 0.*more than its worker's memory limit of 300 MB"):
            list(clustering.map_on_cluster(work, stand_ins(1), cluster[0]))


def test_a_worker_killed_midway_changes_nothing(both_tables, cluster, tmp_path, monkeypatch):
    _, workers, folder, _ = cluster
    monkeypatch.setattr(clustering, "WINDOW", 6)
    (folder / "fuse").touch()
    (tmp_path / "fatal.py").write_text(FATAL)
    far, near = both_tables(
        f"{{grammars: [L3, L4], length: 12, decoder: 'fatal.py:Fatal', steps: {list(range(1, 11))}}}"
    )
    assert far == near
    assert sorted(worker.poll() is None for worker in workers) == [False, True]


def test_a_lost_scheduler_is_named_without_a_traceback(cluster, capfd):
    address, *_, scheduler = cluster
    results = clustering.map_on_cluster(lambda task: time.sleep(task[0].number and 0.5), stand_ins(50), address)
    next(results)
    scheduler.kill()
    with pytest.raises(OSError, match=f"the scheduler at {address} is lost"):
        list(results)
    assert "Traceback" not in capfd.readouterr().err


def test_a_bad_address_is_refused(refusal, tmp_path):
    grid = ROOT / "configs/config_oracle.yaml"
    assert "cannot reach" in refusal("sweep", "--config", grid, "--out-dir", tmp_path, "--scheduler", "nothing://here")
