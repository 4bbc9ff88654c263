"""What a Dask worker does with a cell. Only its child imports the rest of the library, and the user's code."""

import pickle
import threading
import time
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from unmasklab.runtime.files import Snapshot
from unmasklab.runtime.worker_process import Death, WorkerProcess

# A job that is being ended may lose the child a moment before the worker. That must not count against the cell.
DYING_SECONDS = 1

_of_this_thread = threading.local()


def supervise(release: str, call: bytes, files: Snapshot, objects: dict[str, bytes]) -> Any:
    """The call's result, or a `Death`. Each thread keeps a child, so that a grammar is compiled once."""
    # The child imports this file too, and has no use for Dask.
    from distributed import get_worker

    if version("unmasklab") != release:
        raise RuntimeError(f"a worker has unmasklab {version('unmasklab')}")
    if not hasattr(_of_this_thread, "child"):
        _of_this_thread.child = WorkerProcess()
    _of_this_thread.child.begin(_run, call, files, objects)
    # Dask watches only the worker's own memory.
    outcome = _of_this_thread.child.outcome(most_bytes=get_worker().memory_manager.memory_limit)
    if isinstance(outcome, Death):
        time.sleep(DYING_SECONDS)
    return outcome


def _run(call: bytes, files: Snapshot, objects: dict[str, bytes]) -> Any:
    function, cell = pickle.loads(call)
    return function((replace(cell, objects={part: pickle.loads(sent) for part, sent in objects.items()}), files))
