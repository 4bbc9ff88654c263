"""Forks a child for each solution, and kills it when told to, or when the scoring process has gone.

It starts without the user's environment, and is never told a right answer, so no child can find either in its memory.
"""

import ast
import json
import os
import pickle
import resource
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from unmasklab.harness.sandbox import answers, confinement
else:
    import answers
    import confinement

MOST_FILE_BYTES, STACK_BYTES = 2**26, 2**30


def serve(control: socket.socket, settings: dict[str, Any]) -> None:
    confine = _prepare(settings)
    while channels := socket.recv_fds(control, 1, 1)[1]:
        scratch, runner = tempfile.mkdtemp(prefix="unmasklab-", dir=settings["scratch"]), os.getpid()
        if not (child := os.fork()):
            try:
                control.close()
                os.setsid()
                confinement.die_with(runner)
                _child(channels[0], scratch, confine, settings)
            finally:
                os._exit(0)
        try:
            os.close(channels[0])
            control.recv(1)
        finally:
            # Without the sandbox, it may have children.
            for kill in (os.kill, os.killpg):
                with suppress(OSError):
                    kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            with suppress(RecursionError):
                shutil.rmtree(scratch, ignore_errors=True)


def _prepare(settings: dict[str, Any]) -> Callable[[str], None] | Exception:
    """What confines a child to its scratch folder, or why nothing can."""
    standard = sys.path[1:]
    sys.path[:] = settings["own_path"]
    try:
        if settings["sandbox"]:
            return confinement.Confinement(settings["readable"]).apply
        from evalplus.eval.utils import reliability_guard

        return lambda _: reliability_guard()
    except Exception as error:
        return error
    finally:
        sys.path[:] = standard + settings["packages"]


def _child(channel: int, scratch: str, confine: Callable[[str], None] | Exception, settings: dict[str, Any]) -> None:
    """It says its process id, and what could not be set up, if anything. Only then is it sent a solution."""
    requests, replies = os.fdopen(channel, "rb"), os.fdopen(channel, "wb", closefd=False)
    _say(replies, str(os.getpid()).encode())
    step = "memory"
    try:
        _set_limits(settings["memory"])
        step = "sandbox"
        if isinstance(confine, Exception):
            raise confine
        os.dup2(1, 2)
        os.chdir(scratch)
        os.environ.pop("LD_LIBRARY_PATH", None)
        os.environ.pop("PYTHONHOME", None)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = scratch
        confine(scratch)
    except Exception as error:
        _say(replies, json.dumps([step, str(error)]).encode())
        return
    _say(replies, b"")
    try:
        _answer(requests, replies)
    except BaseException:
        _say(replies, b"raised")


def _answer(requests: BinaryIO, replies: BinaryIO) -> None:
    """An empty line says that the solution has loaded or returned, so that encoding a result is not on its clock."""
    function = _load(*pickle.load(requests))
    _say(replies, b"")
    while True:
        result = function(*pickle.load(requests))
        _say(replies, b"")
        _say(replies, answers.encode(result))


def _load(code: str, entry_point: str) -> Any:
    # An import inside a function would spend the first test's time.
    for node in ast.walk(ast.parse(code)):
        with suppress(Exception):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    import_module(alias.name)
            elif isinstance(node, ast.ImportFrom) and node.module:
                import_module(node.module)
    module = sys.modules["solution"] = ModuleType("solution")
    exec(code, vars(module))
    return getattr(module, entry_point)


def _set_limits(memory: int | None) -> None:
    _set_limit(resource.RLIMIT_CORE, 0)
    _set_limit(resource.RLIMIT_FSIZE, MOST_FILE_BYTES)
    if memory is not None:
        _set_limit(resource.RLIMIT_AS, memory)
    with suppress(ValueError, OSError):
        _set_limit(resource.RLIMIT_STACK, STACK_BYTES)


def _set_limit(kind: int, most: int) -> None:
    allowed = resource.getrlimit(kind)[1]
    most = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
    resource.setrlimit(kind, (most, most))


def _say(replies: BinaryIO, line: bytes) -> None:
    replies.write(line + b"\n")
    replies.flush()


if __name__ == "__main__":
    given = pickle.load(sys.stdin.buffer)
    with suppress(ConnectionError):
        serve(socket.socket(fileno=given["control"]), given)
    os._exit(0)
