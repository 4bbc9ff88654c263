"""Running a function over many items on this machine's cores."""

import multiprocessing.connection
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from typing import TypeVar

from unmasklab.core.errors import InputError
from unmasklab.runtime.worker_process import WAKE_SECONDS, Death, WorkerProcess

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_NAMED = 10
_may_work_here = True


class Unfinished(OSError):
    """Some items could not be finished, since their workers died. It is raised once all the others are."""

    def __init__(self, reasons: Sequence[str]) -> None:
        self.count = len(reasons)
        more = [f"{self.count - _MOST_NAMED:,} more failed so."] if self.count > _MOST_NAMED else []
        super().__init__("\n".join(sorted(reasons)[:_MOST_NAMED] + more))


def worker_count(workers: int | None) -> int:
    """By default, every core that this process may use."""
    import loky

    if workers is not None and (workers < 1 or workers % 1):
        raise InputError(f"workers is {workers}, but must be a whole number, at least 1")
    return int(workers or loky.cpu_count())


def spare_this_process() -> None:
    """From now on even a single worker is another process, so that this one lives to say what killed it."""
    global _may_work_here
    _may_work_here = False


def map_unordered(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int, name: Callable[[Item], str] = repr
) -> Generator[Result, None, None]:
    """Results as they finish. One worker means this process, unless that is spared.

    An item whose worker dies is tried again at the end, alone, since its neighbours may have taken the memory.
    """
    if workers == 1 and _may_work_here:
        yield from map(function, items)
        return
    suspects = yield from _map_once(function, items, workers)
    fatal = yield from _map_once(function, [item for item, _ in suspects], workers=1)
    if fatal:
        raise Unfinished([f"{name(item)} killed its worker twice: {death}." for item, death in fatal])


def _map_once(
    function: Callable[[Item], Result], items: Sequence[Item], workers: int
) -> Generator[Result, None, list[tuple[Item, Death]]]:
    """Returns the items whose workers died. A worker holds one item at a time, so no other is touched by that."""
    waiting, died = deque(items), []
    busy: dict[WorkerProcess, Item] = {}

    def feed(worker: WorkerProcess) -> None:
        if waiting:
            busy[worker] = waiting.popleft()
            worker.begin(function, busy[worker])
        else:
            worker.dismiss()

    with ExitStack() as stack:
        for worker in [stack.enter_context(WorkerProcess()) for _ in range(min(workers, len(items)))]:
            feed(worker)
        while busy:
            multiprocessing.connection.wait([worker.pipe for worker in busy], WAKE_SECONDS)
            for worker in [worker for worker in busy if worker.is_done()]:
                item, outcome = busy.pop(worker), worker.outcome()
                feed(worker)
                if isinstance(outcome, Death):
                    died.append((item, outcome))
                else:
                    yield outcome
    return died
