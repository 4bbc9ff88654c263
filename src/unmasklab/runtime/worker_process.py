"""A process that runs one call at a time, so that its death is one call's and no other's.

A library's pool would not do: when one of its workers dies it fails every call, and does not say which one was there.
"""

import faulthandler
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Self

from unmasklab.core.errors import InputError

# Polars makes the system restart any wait that Ctrl-C breaks into, so a wait must end by itself to notice one.
WAKE_SECONDS = 0.1
# A worker has this long to end in good order, which a thread that the user's code left behind could prevent.
_LEAVING_SECONDS = 5
_STARTING = threading.Lock()
_NOTE = "In the worker:\n"


@dataclass(frozen=True)
class Death:
    #: An exit status, or minus a signal's number.
    status: int
    #: The bytes of memory that it was allowed, if it was ended for taking more.
    passed_limit: int | None = None

    def __str__(self) -> str:
        if self.passed_limit:
            return f"it took more than its worker's memory limit of {self.passed_limit / 1e6:,.0f} MB"
        if self.status >= 0:
            return f"it exited with status {self.status}"
        if self.status == -signal.SIGKILL:
            return "it got SIGKILL, as a process does when memory runs out"
        return f"it got signal {-self.status} ({signal.strsignal(-self.status)})"


class WorkerProcess:
    """After a death, the next call gets a new process."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        # Loky's processes do not run the main script again.
        from loky.backend import get_context

        self.pipe, theirs = multiprocessing.Pipe()
        self._process = get_context("loky").Process(target=_serve, args=(theirs, os.getpid()), daemon=True)
        with theirs, _holding_ctrl_c(), _as_no_daemon():
            self._process.start()

    def begin(self, function: Callable[..., Any], *arguments: Any) -> None:
        call = pickled((function, arguments))
        if not self._process.is_alive():
            self.pipe.close()
            self._start()
        # If it dies meanwhile, `outcome` says so.
        with suppress(ConnectionError):
            self.pipe.send_bytes(call)

    def is_done(self, wait: float = 0) -> bool:
        return self.pipe.poll(wait) or not self._process.is_alive()

    def outcome(self, most_bytes: int | None = None) -> Any:
        """Waits for the call's result, or for a `Death`. Raises what the call raised."""
        while not self.is_done(WAKE_SECONDS):
            if most_bytes and self._memory() > most_bytes:
                self._kill()
                return Death(self._process.exitcode, passed_limit=most_bytes)
        reply = None
        with suppress(EOFError, OSError):
            reply = self.pipe.recv_bytes() if self.pipe.poll() else None
        if reply is None:
            self._process.join()
            return Death(self._process.exitcode)
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        return result

    def dismiss(self) -> None:
        """It ends once it is idle."""
        self.pipe.close()

    def _memory(self) -> int:
        import psutil

        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self._process.pid).memory_info().rss
        return 0

    def _kill(self) -> None:
        from loky.backend.utils import kill_process_tree

        kill_process_tree(self._process)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.pipe.closed:
            self._process.join(_LEAVING_SECONDS)
        if self._process.is_alive():
            self._kill()
        self.pipe.close()


def is_from_call(error: BaseException) -> bool:
    """Whether the call itself raised it, in its worker."""
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))


def pickled(value: object) -> bytes:
    """With what was defined in the main script or in a notebook."""
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # An object's own code may raise anything.
        raise InputError(f"an object cannot be pickled for another process ({error}); run with workers=1") from None


@contextmanager
def _as_no_daemon() -> Iterator[None]:
    """Python lets no daemon, such as a pool's or Dask's worker, start a process. But ours can't be orphaned."""
    this = multiprocessing.current_process()
    with _STARTING:
        was_daemon, this.daemon = this.daemon, False
        try:
            yield
        finally:
            this.daemon = was_daemon


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """A worker that starts meanwhile inherits the hold, so Ctrl-C cannot break into its imports."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _serve(pipe: Connection, parent: int) -> None:
    _follow_parent(parent)
    # The user's code may start processes of its own.
    multiprocessing.current_process().daemon = False
    # A crash in compiled code then shows the line that led to it.
    faulthandler.enable()
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send_bytes(_answer(pipe.recv_bytes()))


def _answer(call: bytes) -> bytes:
    try:
        function, arguments = pickle.loads(call)
        return pickled((function(*arguments), None))
    except BaseException as error:
        note = _NOTE + traceback.format_exc()
        error.add_note(note)
        with suppress(Exception):
            # Not every error survives the journey.
            pickle.loads(reply := pickled((None, error)))
            return reply
        stand_in = RuntimeError(type(error).__name__)
        stand_in.add_note(note)
        return pickled((None, stand_in))


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(WAKE_SECONDS)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
