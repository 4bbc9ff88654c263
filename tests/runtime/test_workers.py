"""A worker that dies takes one item with it, and no more."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import pytest

from unmasklab.core.errors import InputError
from unmasklab.runtime.workers import Unfinished, map_unordered


def test_each_fatal_item_is_named_and_the_others_finish(tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()

    def work(number):
        if number == 1:
            os._exit(0)
        if number in (signal.SIGKILL, signal.SIGSEGV):
            os.kill(os.getpid(), number)
        if number == 4 and fuse.exists():
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    done = []
    with pytest.raises(Unfinished) as caught:
        done.extend(map_unordered(work, range(13), 2, name="Item {}".format))
    assert sorted(done) == [0, 2, 3, 4, 5, 6, 7, 8, 10, 12]
    assert str(caught.value).splitlines() == [
        "Item 1 killed its worker twice: it exited with status 0.",
        f"Item 11 killed its worker twice: it got signal 11 ({signal.strsignal(11)}).",
        "Item 9 killed its worker twice: it got SIGKILL, as a process does when memory runs out.",
    ]


def test_the_last_item_left_does_not_run_in_this_process():
    assert list(map_unordered(lambda _: os.getppid(), [0], 2)) == [os.getpid()]


def test_a_daemon_may_have_workers_and_stays_a_daemon(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert list(map_unordered(abs, [-1], 2)) == [1]
    assert multiprocessing.current_process().daemon


def test_errors_come_back_as_they_are():
    with pytest.raises(ZeroDivisionError):
        list(map_unordered(lambda number: 1 / number, [1, 0], 2))
    with pytest.raises(InputError, match=r"cannot be pickled.*lock"):
        list(map_unordered(repr, [threading.Lock()], 2))


def test_a_sweep_with_one_worker_names_a_fatal_cell_and_keeps_the_others(tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import os\nimport unmasklab as ul\n\nclass Fatal(ul.decoders.Random):\n"
        "    def step(self, view):\n        return os._exit(3) if self.steps == 2 else super().step(view)\n"
    )
    (tmp_path / "grid.yaml").write_text(
        "{grammar: L3, length: 8, decoder: 'fatal.py:Fatal', steps: [1, 2], samples: 9}"
    )
    command = [sys.executable, "-m", "unmasklab", "sweep", "--config", "grid.yaml", "--out-dir", ".", "--workers", "1"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=300)
    assert ended.returncode == 2
    assert "1 of 2 cells failed" in ended.stderr
    assert "fatal.py:Fatal, T = 2, categorical, 9 samples, seed 0) killed its worker twice" in ended.stderr
    assert len((tmp_path / "results.csv").read_text().splitlines()) == 2
