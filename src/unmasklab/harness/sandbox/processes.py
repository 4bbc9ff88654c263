"""The scoring side: starting a runner, and calling a solution in one of its children."""

import json
import os
import pickle
import site
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.harness.sandbox import answers
from unmasklab.runtime.worker_process import WAKE_SECONDS

MEMORY_VARIABLE, MEMORY_BYTES = "EVALPLUS_MAX_MEMORY_BYTES", 4 * 2**30
START_SECONDS, ANSWER_SECONDS, MOST_ANSWER_BYTES = 120.0, 10.0, 2**26
RUNNER = Path(__file__).with_name("runner.py")
SYSTEM_FILES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/dev/urandom")
#: Some interpreters cannot start without these.
START_VARIABLES = ("LD_LIBRARY_PATH", "PYTHONHOME")
# A fixed order of sets makes verdicts repeatable.
ENVIRONMENT = {"PYTHONHASHSEED": "0", "PYTHONUTF8": "1", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class NoAnswer(Exception):
    """The solution ran out of time, or its process ended."""


class BadAnswer(Exception):
    """The solution raised, or gave something other than plain data."""


class Solution:
    """A child that runs one program. Nothing that it sends is trusted, and its clock is kept here."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._received = channel, bytearray()
        self.pid: int | None = None
        #: How long it has been waited for, by its own clock.
        self.seconds = 0.0

    def wait_until_confined(self) -> None:
        try:
            self.pid = int(self._line(START_SECONDS))
            problem = self._line(START_SECONDS)
        except NoAnswer:
            raise cannot_confine("its process did not start") from None
        if problem:
            step, cause = json.loads(problem)
            if step == "memory":
                raise InputError(f"cannot limit a solution's memory: {cause}; set {MEMORY_VARIABLE}=-1 for no limit")
            raise cannot_confine(cause)
        self.seconds = 0.0

    def load(self, code: str, entry_point: str, seconds: float) -> None:
        self._request((code, entry_point), seconds)

    def call(self, arguments: list[Any], seconds: float) -> object:
        self._request(arguments, seconds)
        line = self._line(ANSWER_SECONDS)
        try:
            return answers.decode(line)
        except (ValueError, TypeError, KeyError, RecursionError):
            raise BadAnswer from None

    def _request(self, request: object, seconds: float) -> None:
        self._channel.settimeout(ANSWER_SECONDS)
        try:
            self._channel.sendall(pickle.dumps(request))
        except OSError:
            raise NoAnswer from None
        if self._line(seconds):
            raise BadAnswer

    def _clock(self) -> float:
        """It stands still while the child waits for a core, so that a busy machine changes no verdict."""
        try:
            waited = int(Path(f"/proc/{self.pid}/schedstat").read_bytes().split()[1]) / 1e9
        except OSError:
            waited = 0
        return monotonic() - waited

    def _line(self, seconds: float) -> bytes:
        began, start, searched = monotonic(), self._clock(), 0
        self._channel.settimeout(min(seconds, WAKE_SECONDS))
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            if searched > MOST_ANSWER_BYTES:
                raise BadAnswer
            # The plain clock is cheaper to read, and never behind.
            if monotonic() - began > seconds and self._clock() - start > seconds:
                raise NoAnswer
            try:
                more = self._channel.recv(2**16)
            except TimeoutError:
                continue
            except ConnectionError:
                more = b""
            if not more:
                raise NoAnswer
            self._received += more
        self.seconds += self._clock() - start
        line = bytes(self._received[:end])
        del self._received[: end + 1]
        return line


class Runner:
    def __init__(self, control: socket.socket) -> None:
        self._control = control

    @contextmanager
    def solution(self) -> Iterator[Solution]:
        """A new child, which is killed afterwards."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, suppress(ConnectionError):
                socket.send_fds(self._control, [b"+"], [theirs.fileno()])
            try:
                solution = Solution(ours)
                solution.wait_until_confined()
                yield solution
            finally:
                with suppress(ConnectionError):
                    self._control.send(b"-")


@contextmanager
def start_runner(sandbox: bool, scratch: str | None) -> Iterator[Runner]:
    """Its children get their scratch folders inside `scratch`. It ends once our end of its socket closes."""
    if os.name != "posix":
        raise InputError("solutions cannot be run on Windows; score under WSL, or with --no-sandbox in a container")
    packages = _package_folders()
    settings = {
        "sandbox": sandbox,
        "scratch": scratch or tempfile.gettempdir(),
        "memory": memory_limit(),
        "own_path": [str(Path(folder).absolute()) for folder in sys.path if folder],
        "packages": packages,
        "readable": _readable(packages),
    }
    ours, theirs = socket.socketpair()
    with theirs:
        settings["control"] = theirs.fileno()
        # In a process group of its own, it outlives a signal to ours for long enough to tidy up.
        process = subprocess.Popen(
            [sys.executable, "-S", "-B", RUNNER],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=ENVIRONMENT | {name: os.environ[name] for name in START_VARIABLES if name in os.environ},
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    with process, ours:
        assert process.stdin
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(pickle.dumps(settings))
        yield Runner(ours)


def cannot_confine(cause: str) -> InputError:
    return InputError(
        f"a model's code cannot be confined on this machine: {cause}. The sandbox needs Linux 5.13 or later with "
        'Landlock, libseccomp, and `pip install ".[code]"`. If you are in a container or on a throwaway machine '
        "already, pass --no-sandbox"
    )


def memory_limit() -> int | None:
    stated = os.environ.get(MEMORY_VARIABLE, str(MEMORY_BYTES)).strip()
    if stated == "-1":
        return None
    if not stated.isdecimal():
        raise InputError(f"{MEMORY_VARIABLE} is {stated!r}, but must be a number of bytes, or -1 for no limit")
    return min(int(stated), sys.maxsize)


def _package_folders() -> list[str]:
    """Not all of `sys.path`: the working folder, PYTHONPATH and editable installs hold the user's own files."""
    installed = {*site.getsitepackages(), site.getusersitepackages()}
    return [folder for folder in sys.path if folder in installed]


def _readable(packages: list[str]) -> list[str]:
    standard = [sysconfig.get_path(name, vars={"platbase": sys.base_exec_prefix}) for name in ("stdlib", "platstdlib")]
    # These folders may hold anything, so only their shared libraries are given.
    folders = [f"{sys.base_prefix}/lib", "/usr/local/lib", *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
    patterns = [(Path(folder), pattern) for folder in folders for pattern in ("lib*.so", "lib*.so.[0-9]*")]
    libraries = [file for folder, pattern in patterns if folder.is_absolute() for file in folder.glob(pattern)]
    paths = [*SYSTEM_FILES, *standard, *packages, *(str(file) for file in libraries if file.is_file())]
    return sorted({os.path.realpath(path) for path in filter(os.path.exists, paths)})
