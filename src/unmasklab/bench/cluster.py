"""Running a function over cells on a Dask cluster.

Dask counts a worker's loss against every task that was assigned there, and gives a task up after a few. That says
nothing of the cell. So a worker runs each cell in a child process: if only the child dies, the cell did it, and if the
worker is lost too, the cell is sent again.
"""

import logging
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeVar

import dask
from distributed import Client, KilledWorker, as_completed
from distributed.comm import CommClosedError
from distributed.utils import silence_logging_cmgr

from unmasklab.bench.cell import Cell
from unmasklab.bench.cluster_worker import supervise
from unmasklab.core.errors import InputError
from unmasklab.runtime.files import Snapshot
from unmasklab.runtime.worker_process import Death, is_from_call, pickled
from unmasklab.runtime.workers import Unfinished

Result = TypeVar("Result")
CellWithFiles = tuple[Cell, Snapshot]
#: Runs the tasks with these numbers, so many at a time. Gives each number with a result, a `Death`, or LOST.
Attempt = Callable[[Sequence[int], int], Iterator[tuple[int, Any]]]

CONNECT_SECONDS = 10
# While no cell finishes, the client looks for a result this often, and asks the scheduler for its workers that often.
LOOK_SECONDS, ASK_SECONDS = 0.02, 2
# The scheduler holds this many cells at once: enough for any cluster's workers, and no burden for a long sweep.
WINDOW = 5_000
#: A cell is given up when its own process has died so often.
MOST_DEATHS = 3
#: Or when Dask gave it up so often in a row while it ran alone (each time after four losses), and no cell finished.
MOST_STALLS = 10
LOST = object()


def map_on_cluster(
    function: Callable[[CellWithFiles], Result], tasks: Sequence[CellWithFiles], address: str
) -> Generator[Result, None, None]:
    """Results as they finish. Raises `Unfinished` at the end if some cells keep killing what runs them."""
    if not tasks:
        return
    with _connected(address) as client:
        yield from _persist(_Sender(client, function, tasks).attempt, [cell for cell, _ in tasks])


def _persist(attempt: Attempt, cells: Sequence[object]) -> Generator[Any, None, None]:
    """In rounds, each of which tries again what the last one left."""
    left, deaths, stalls, reasons = list(range(len(cells))), [0] * len(cells), 0, []
    while left and stalls <= MOST_STALLS:
        tried, left, lost = left, [], 0
        # One cell may take down whole workers. Alone, it can't take down the cells that wait there too.
        for number, outcome in attempt(tried, 1 if stalls else WINDOW):
            if outcome is LOST:
                lost += 1
                left.append(number)
            elif not isinstance(outcome, Death):
                yield outcome
            elif deaths[number] + 1 < MOST_DEATHS:
                deaths[number] += 1
                left.append(number)
            else:
                reasons.append(f"The cell ({cells[number]}) killed its process {MOST_DEATHS} times: {outcome}.")
        stalls = stalls + 1 if lost == len(tried) else 0
    reasons += [
        f"The cell ({cells[number]}) never finished, since one worker after another was lost while it ran alone. "
        "Either it takes more memory than a worker's whole job has, or the workers do not live long enough for it."
        for number in left
    ]
    if reasons:
        raise Unfinished(reasons)


class _Sender:
    """Sends each file and each of the user's objects once, however many cells need it."""

    def __init__(self, client: Any, function: Callable[[CellWithFiles], Any], tasks: Sequence[CellWithFiles]) -> None:
        self._client, self._function, self._tasks = client, function, tasks
        self._release = version("unmasklab")
        self._sent: dict[bytes, Any] = {}
        self._pickles: dict[tuple[str, int], bytes] = {}

    def attempt(self, numbers: Sequence[int], at_once: int) -> Iterator[tuple[int, Any]]:
        # Lost workers count against the task that restores a file, too.
        if given_up := [future for future in self._sent.values() if future.status == "error"]:
            self._client.retry(given_up)
        waiting, running = iter(numbers), as_completed(loop=self._client.loop)
        number_of: dict[Any, int] = {}

        def submit(count: int) -> None:
            for number in islice(waiting, count):
                future = self._submit(*self._tasks[number])
                number_of[future] = number
                running.add(future)

        submit(at_once)
        while number_of:
            future = self._next_finished(running)
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = LOST
            # Or Dask would compute it again when the worker that holds it is lost.
            future.release()
            yield number_of.pop(future), outcome
            submit(1)

    def _next_finished(self, running: Any) -> Any:
        """Says so whenever the cluster is left without workers, since the wait may then have no end."""
        asked, had_workers = time.monotonic(), True
        while not running.has_ready():
            time.sleep(LOOK_SECONDS)
            if time.monotonic() - asked > ASK_SECONDS:
                address, has_workers = self._client.scheduler.address, bool(self._client.nthreads())
                if had_workers and not has_workers:
                    print(f"waiting for a worker to join {address}", file=sys.stderr, flush=True)
                asked, had_workers = time.monotonic(), has_workers
        return next(running)

    def _submit(self, cell: Cell, snapshot: Snapshot) -> Any:
        files = {path: self._send(content) for path, content in snapshot.items()}
        objects = {}
        for part, named in cell.objects.items():
            if (key := (named.name, id(named.value))) not in self._pickles:
                self._pickles[key] = pickled(named)
            objects[part] = self._send(self._pickles[key])
        call = pickled((self._function, replace(cell, objects={})))
        return self._client.submit(supervise, self._release, call, files, objects, pure=False)

    def _send(self, content: bytes) -> Any:
        # As a task, not as scattered data: the scheduler can then restore what a lost worker held.
        if content not in self._sent:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
                self._sent[content] = self._client.submit(bytes, content, pure=False)
        return self._sent[content]


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A client, whose failures become messages."""
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r}; start one with `dask scheduler`. {error}"
        ) from None
    try:
        yield client
    except Exception as error:
        # Without its scheduler, Dask raises many kinds of error, by what it was doing just then.
        if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
            raise OSError(f"the scheduler at {address} is lost; finished cells are kept, so run this again") from None
        if isinstance(error, ImportError) and is_from_call(error):
            raise OSError(f"a worker lacks a module that a cell needs; install it there. It says: {error}") from None
        if isinstance(error, ImportError | RuntimeError) and not is_from_call(error):
            raise OSError(
                f"the cluster cannot run a cell; install unmasklab {version('unmasklab')} for its scheduler and its "
                "workers. It says: " + str(error).strip().partition("\n")[0]
            ) from None
        raise
    finally:
        # A client that is closed while it tries to reconnect logs a traceback.
        with silence_logging_cmgr(logging.CRITICAL):
            client.close()
