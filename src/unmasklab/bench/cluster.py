"""Running a function over cells on a Dask cluster."""

import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from importlib.metadata import version
from itertools import islice
from typing import Any, TypeVar

from distributed import Client, KilledWorker, as_completed

from unmasklab.bench.cell import Cell
from unmasklab.core.errors import InputError
from unmasklab.runtime.files import Snapshot

Result = TypeVar("Result")
CellWithFiles = tuple[Cell, Snapshot]

CONNECT_SECONDS = 10
# The scheduler holds this many cells at once: enough for any cluster's workers, and no burden for a long sweep.
WINDOW = 5_000


def map_on_cluster(
    function: Callable[[CellWithFiles], Result], tasks: Sequence[CellWithFiles], address: str
) -> Generator[Result, None, None]:
    """Results as they finish. Dask runs a lost worker's cells again elsewhere."""
    if not tasks:
        return
    with _connect(address) as client:
        if not client.nthreads():
            print(f"waiting for a worker to join {address}", file=sys.stderr, flush=True)
        # As tasks, not scattered data: the scheduler can then restore the files that a lost worker held.
        snapshots = {id(files): files for _, files in tasks}
        sent = {key: client.submit(dict, files, pure=False) for key, files in snapshots.items()}
        ours = version("unmasklab")
        futures = (client.submit(_run, function, cell, sent[id(files)], ours, pure=False) for cell, files in tasks)
        running = as_completed(list(islice(futures, WINDOW)), loop=client.loop)
        try:
            for future in running:
                yield future.result()
                running.update(list(islice(futures, 1)))
        except KilledWorker:
            raise OSError(
                "one cell killed several workers, perhaps for lack of memory; finished cells are kept"
            ) from None
        except CancelledError:
            raise OSError(f"the scheduler at {address} is lost; finished cells are kept, so run this again") from None
        except (ImportError, RuntimeError) as error:
            raise OSError(
                f"the cluster cannot run a cell; install unmasklab {ours} for its scheduler and its workers. It says: "
                + str(error).strip().partition("\n")[0]
            ) from None


def _connect(address: str) -> Any:
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r}; start one with `dask scheduler`. {error}"
        ) from None


def _run(function: Callable[[CellWithFiles], Result], cell: Cell, files: Snapshot, wanted: str) -> Result:
    if version("unmasklab") != wanted:
        raise RuntimeError(f"a worker has unmasklab {version('unmasklab')}")
    return function((cell, files))
