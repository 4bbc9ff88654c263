"""What a solution cannot reach. Each target is a file, a socket or a process that the test made."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from conftest import ROOT

from unmasklab.harness.sandbox.processes import RUNNER, start_runner

ATTEMPT = """
import ctypes, fcntl, os, pathlib, socket, subprocess

def attempt(source):
    try:
        return repr(eval(source))
    except (OSError, ImportError):
        return "denied"
"""


def outcomes(*attempts, sandbox=True, scratch=None):
    with start_runner(sandbox, scratch) as runner, runner.solution() as solution:
        solution.load(ATTEMPT, "attempt", 30)
        return {attempt: solution.call([attempt], 30) for attempt in attempts}


def assert_denied(*attempts):
    assert outcomes(*attempts) == dict.fromkeys(attempts, "denied")


@pytest.fixture
def bystander():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, env={"SECRET": "1"}) as process:
        yield process
        process.kill()


def test_waiting_for_a_busy_core_is_not_on_a_solutions_clock():
    code = "from time import process_time\ndef work(seconds):\n    end = process_time() + seconds\n"
    code += "    while process_time() < end:\n        pass\n    return 'done'"
    with start_runner(True, None) as runner, runner.solution() as solution:
        solution.load(code, "work", 30)
        rivals = [subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True) for _ in range(6)]
        try:
            for pid in (solution.pid, *(rival.pid for rival in rivals)):
                os.sched_setaffinity(pid, {min(os.sched_getaffinity(0))})
            assert solution.call([0.15], 0.6) == "done"
        finally:
            for rival in rivals:
                rival.kill()
                rival.wait()


def test_a_users_files_stay_unread_and_whole_even_on_pythons_path(tmp_path, monkeypatch):
    path = tmp_path / "private.py"
    path.write_text("secret = 1")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("HOME", "PYTHONPATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    before, file = path.stat(), repr(str(path))
    assert_denied(
        *(f"open({file}, {mode!r})" for mode in "rwa"),
        f"open({file} + '.new', 'w')",
        f"os.open({file}, os.O_RDONLY | os.O_TRUNC)",
        f"os.listdir({str(tmp_path)!r})",
        f"os.mkdir({file} + '.new')",
        f"os.remove({file})",
        *(f"os.{call}({file}, 'mine')" for call in ("rename", "link", "symlink")),
        *(f"os.{call}({file}, 0)" for call in ("truncate", "chmod")),
        f"os.utime({file}, (0, 0))",
        f"os.setxattr({file}, 'user.mark', b'1')",
        "__import__('private')",
        f"open({str(ROOT / 'pyproject.toml')!r})",
        f"open({__file__!r})",
    )
    assert (path.stat(), list(tmp_path.iterdir())) == (before, [path])


def test_each_solution_has_a_scratch_folder_that_is_removed(tmp_path):
    attempts = "os.listdir()", "pathlib.Path('a').write_text('kept')", "open('a').read()"
    assert list(outcomes(*attempts, scratch=str(tmp_path)).values()) == ["[]", "4", "'kept'"]
    assert not list(tmp_path.iterdir())


def test_the_environment_is_out_of_reach(monkeypatch, bystander):
    monkeypatch.setenv("SECRET", "1")
    assert set(outcomes("os.getenv('SECRET')", "ctypes.CDLL(None).getenv(b'SECRET') or None").values()) == {"None"}
    assert_denied(*(f"open('/proc/{pid}/environ')" for pid in ("self", os.getpid(), bystander.pid)))


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_no_socket_is_reached(tmp_path, monkeypatch, family, kind):
    with socket.socket(family, kind) as server:
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s"))
        if kind == socket.SOCK_STREAM:
            server.listen()
        address = repr(server.getsockname())
        connect = f"socket.socket({family:d}, {kind:d}).connect({address})"
        assert_denied(connect, f"socket.socketpair({family:d}, {kind:d})[0].sendto(b'1', {address})")
        assert outcomes(connect, sandbox=False) == {connect: "None"}


def test_no_process_is_started_or_disturbed(bystander):
    assert_denied(
        "os.fork() or os._exit(0)",
        "subprocess.run(['true'])",
        f"os.posix_spawn({sys.executable!r}, ['python', '-c', ''], {{}})",
        f"os.kill({bystander.pid}, 9)",
        f"os.pidfd_open({bystander.pid})",
        f"fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {bystander.pid})",
        f"__import__('resource').prlimit({bystander.pid}, 0, (0, 0))",
        f"os.setpriority(os.PRIO_PROCESS, {bystander.pid}, 19)",
    )
    assert bystander.poll() is None


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("stop", "flags"),
    [
        (signal.SIGINT, "--workers 2"),
        (signal.SIGKILL, "--workers 2"),
        (signal.SIGINT, "--workers 1"),
        (signal.SIGKILL, "--workers 1 --no-sandbox"),
    ],
)
def test_a_solution_stuck_in_c_ends_with_the_command(tmp_path, stop, flags):
    out, scratch = shutil.copytree(ROOT / "tests/samples/code_eval_v2", tmp_path / "out"), tmp_path / "scratch"
    scratch.mkdir()
    stuck = "def scale(x):\n    import os\n    os.mkdir('stuck')\n    return sum(range(10**15))\n"
    samples = [json.loads(line) | {"solution": stuck} for line in (out / "samples.jsonl").read_text().splitlines()]
    task = {"prompt": "", "canonical_solution": "scale = abs", "entry_point": "scale", "contract": "", "atol": 0}
    tasks = [task | {"task_id": f"Toy/{n}", "base_input": [[1]], "plus_input": [[1]]} for n in range(3)]
    for path, records in ((out / "samples.jsonl", samples), (tmp_path / "tasks.jsonl", tasks)):
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    command = subprocess.Popen(
        [sys.executable, "-m", "unmasklab", "code-eval", "score", out, "--time-limit", "60", *flags.split()],
        env=os.environ | {"HUMANEVAL_OVERRIDE_PATH": str(tmp_path / "tasks.jsonl"), "TMPDIR": str(scratch)},
    )
    family = [psutil.Process(command.pid)]
    try:
        wait_until(lambda: sum("stuck" in folders for _, folders, _ in os.walk(scratch)) == int(flags.split()[1]))
        family += family[0].children(recursive=True)
        assert any(str(RUNNER) in process.cmdline() for process in family)
        command.send_signal(stop)
        assert command.wait(30) == (130 if stop == signal.SIGINT else -stop)
        wait_until(lambda: not any(map(is_alive, family)))
        assert not list(scratch.rglob("stuck"))
    finally:
        for process in filter(is_alive, family):
            process.kill()
