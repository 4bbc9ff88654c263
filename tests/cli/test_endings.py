"""Ctrl-C, closed pipes, plug-ins that exit, and outputs that cannot be written."""

import os
import signal
import subprocess
import sys
import time
from typing import get_args, get_type_hints

import pytest
from support import wait_until

from unmasklab.bench.table import read_results
from unmasklab.cli import app

COMMAND = [sys.executable, "-m", "unmasklab"]
SWEEP = ["sweep", "--config", "grid.yaml", "--out-dir", "out"]
PLUGINS = """\
import os, sys, time
from pathlib import Path
import unmasklab as ul


class Slow(ul.decoders.Random):
    def step(self, view):
        while self.steps > 1:
            try:
                Path(f"{os.getpid()}.busy").touch()
                time.sleep(100)
            except KeyboardInterrupt:
                pass
        return super().step(view)


class Exits(ul.decoders.Random):
    def step(self, view):
        sys.exit(0)


def logits(canvas):
    sys.exit()


language = ul.Automaton("ab", 0, lambda state, character: sys.exit(0), bool)
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PLUGINS)
    return tmp_path


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_ends_a_sweep_while_a_cell_runs_and_swallows_it(here, cli, workers):
    (here / "grid.yaml").write_text("{grammar: L3, length: 8, decoder: 'mine.py:Slow', steps: 1, samples: 9}")
    cli(*SWEEP)
    (here / "grid.yaml").write_text("{grammar: L3, length: 8, decoder: 'mine.py:Slow', steps: [1, 2, 3], samples: 9}")
    command = [*COMMAND, *SWEEP, "--workers", str(workers)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: len(list(here.glob("*.busy"))) == workers)
        start = time.monotonic()
        os.killpg(process.pid, signal.SIGINT)
        # The pipe closes only when the workers have gone too.
        printed = process.communicate(timeout=60)[1]
    # On a busy machine, loky's tracker may go on to warn of a semaphore that is gone already.
    assert (printed.splitlines()[0], "Traceback" in printed) == ("interrupted", False)
    assert (process.returncode, time.monotonic() - start < 30) == (130, True)
    assert len(read_results(here / "out/results.csv")) == 1


@pytest.mark.parametrize("arguments", ["--help", "marginals --grammar L3 --length 4"])
def test_a_closed_pipe_is_a_quiet_exit(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run([*COMMAND, *arguments.split()], stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("grid", "line"),
    [
        ("grammar: L3, decoder: 'mine.py:Exits'", 19),
        ("grammar: L3, decoder: ar, denoiser: 'mine.py:logits'", 23),
        ("grammar: 'mine.py:language', decoder: ar", 26),
        ("grammar: L3, decoder: 'quits.py:Any'", 1),
    ],
)
def test_a_plugin_that_exits_is_an_error(here, refusal, grid, line):
    (here / "quits.py").write_text("raise SystemExit(0)")
    (here / "grid.yaml").write_text(f"{{{grid}, length: 8, steps: 2}}")
    assert f".py, line {line}: it calls sys.exit" in refusal(*SWEEP)


def whole_number_flags(group=app, words=()):
    def is_whole(hint):
        return hint is int or any(map(is_whole, get_args(hint)))

    for name in (name for name in group if not name.startswith("-")):
        command = group[name]
        yield from whole_number_flags(command, (*words, name))
        for flag, hint in get_type_hints(command.default_command).items() if command.default_command else ():
            if is_whole(hint):
                yield (*words, name, "--" + flag.replace("_", "-"))


def test_every_whole_number_flag_refuses_a_fraction(refusal, cli):
    flags = list(whole_number_flags())
    assert {("sample", "--steps"), ("code-eval", "run", "--seed")} <= set(flags)
    for words in flags:
        assert f"{words[-1]} is 3.5, but must be a whole number" in refusal(*words, "3.5")
    assert '"length": 10,' in cli("marginals", "--grammar", "L3", "--length", "1e1", "--json")


@pytest.mark.parametrize(
    "arguments",
    [
        "reproduce --out-dir file/out",
        "sweep --config missing.yaml --out-dir file",
        "report missing --out-dir file/out",
        "rank missing.txt --out-dir file",
        "sample --grammar missing --length 8 --decoder ar --error-map file/map.png",
        "sample --grammar missing --length 8 --decoder ar --error-map folder.png",
        f"sample --grammar missing --length 8 --decoder ar --error-map new/{'x' * 300}.png",
        "split --model missing --texts missing.txt --decoder ar --out-dir .",
    ],
    ids=range(8),
)
def test_an_output_is_checked_before_anything_else(here, refusal, arguments):
    (here / "file").touch()
    (here / "folder.png").mkdir()
    (here / "split.csv").mkdir()
    assert "cannot write" in refusal(*arguments.split())
    assert {path.name for path in here.rglob("*")} == {"file", "folder.png", "mine.py", "split.csv"}


def test_a_notice_that_is_raised_several_times_is_printed_once(here):
    twice = "import warnings\nwarnings.warn('take care')\nwarnings.warn('take care')\n"
    (here / "loud.py").write_text(
        twice + "import unmasklab as ul\nlanguage = ul.Automaton('a', 0, lambda *_: 0, lambda _: True)"
    )
    arguments = ["marginals", "--grammar", "loud.py:language", "--length", "2"]
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "notice: take care\n")
