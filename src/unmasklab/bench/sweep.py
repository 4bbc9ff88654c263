"""Running many cells, into one results table or into memory."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from unmasklab.bench.cell import Cell
from unmasklab.bench.corrections import ASIDE_FILE, has_changed, must_run_again, set_aside
from unmasklab.bench.measure import measure_cell
from unmasklab.bench.table import FORMAT, RESULTS_FILE, Row, cell_of, parse_row
from unmasklab.core.errors import InputError, needs_extra
from unmasklab.runtime.files import Snapshot, reading_from
from unmasklab.runtime.plugins import described
from unmasklab.runtime.progress import progress_bar
from unmasklab.runtime.table_store import open_table
from unmasklab.runtime.workers import Unfinished, map_unordered, worker_count


@dataclass(frozen=True)
class Swept:
    #: In the order of the cells.
    rows: list[Row]
    #: How many of them ran now.
    ran: int
    #: How many of those had a row that is now set aside.
    set_aside: int = 0


def sweep(
    cells: Sequence[Cell],
    folder: Path | None,
    workers: int | None = None,
    scheduler: str | None = None,
    kept: Sequence[Cell] = (),
    *,
    with_tv: bool = False,
) -> Swept:
    """Run those of the checked `cells` that `folder` lacks, on this machine's cores or on a Dask cluster.

    With a folder, a cell that is refused while it runs, or kills its worker, does not stop the others. The folder may
    also hold the `kept` cells, whose rows stay as they are. `with_tv` measures `tv_at_least`, and adds it to stored
    rows that lack it.
    """
    run = partial(_run, workers=worker_count(workers), scheduler=scheduler, total=len(cells), with_tv=with_tv)
    if folder is None:
        done: dict[Cell, Row] = {}
        run(cells, keep=lambda row: done.update({cell_of(row): row}), refuse=_stop)
        return Swept([done[cell] for cell in cells], len(cells))
    # The stored rows give cells without their objects.
    asked, refusals = {cell: cell for cell in cells}, list[str]()
    order = list(dict.fromkeys([*cells, *kept]))

    def changed(cell: Cell, row: Row) -> bool:
        return cell in asked and has_changed(asked[cell], row)

    with open_table(folder / RESULTS_FILE, FORMAT, order, parse_row, changed) as store:
        if doubted := [cell for cell, row in store.done.items() if cell in asked and must_run_again(asked[cell], row)]:
            set_aside([store.done[cell] for cell in doubted], folder / ASIDE_FILE)
            store.done = {cell: store.done[cell] for cell in store.done.keys() - doubted}
            store.fold(order)
        # A row that is still outdated can't run again.
        lacking = {
            cell: row
            for cell, row in store.done.items()
            if with_tv and row["tv_at_least"] is None and not row["outdated"]
        }
        if lacking:
            # The journal must not hold a cell twice.
            store.fold(order)

        def keep(row: Row) -> None:
            cell = cell_of(row)
            if cell not in lacking:
                store.add([row])
                return
            try:
                del store.done[cell]
                store.add([lacking[cell] | {"tv_at_least": row["tv_at_least"]}])
            finally:
                store.done.setdefault(cell, lacking[cell])

        pending = [cell for cell in cells if cell not in store.done or cell in lacking]
        try:
            run(pending, keep=keep, refuse=refusals.append)
            failed, reasons = len(refusals), sorted(refusals)[:1]
        except Unfinished as error:
            failed, reasons = len(refusals) + error.count, [str(error), *sorted(refusals)[:1]]
    if failed:
        raise InputError(
            f"{failed} of {len(cells)} cells failed, and the rest are kept in {folder}.\n" + "\n".join(reasons)
        )
    return Swept([store.done[cell] for cell in cells], len(pending), len(doubted))


def _run(
    cells: Sequence[Cell],
    keep: Callable[[Row], object],
    refuse: Callable[[str], object],
    workers: int,
    scheduler: str | None,
    total: int,
    with_tv: bool,
) -> None:
    tasks, inputs = _with_their_files(cells)
    measure = partial(_measure, with_tv=with_tv)
    if scheduler is None:
        outcomes = map_unordered(measure, tasks, workers, name=lambda task: f"The cell ({task[0]})")
    else:
        with needs_extra("cluster"):
            from unmasklab.bench.cluster import map_on_cluster
        outcomes = map_on_cluster(measure, tasks, scheduler)
    with progress_bar("cells", total, done=total - len(cells)) as advance, closing(outcomes):
        for outcome in outcomes:
            if isinstance(outcome, str):
                refuse(outcome)
            else:
                # A worker may find other helper modules on its own path, so the fingerprint is this process's.
                keep(outcome | {"inputs": inputs[cell_of(outcome)]})
            advance(1)


def _stop(refusal: str) -> None:
    raise InputError(refusal)


def _with_their_files(cells: Sequence[Cell]) -> tuple[list[tuple[Cell, Snapshot]], dict[Cell, str | None]]:
    """Each cell with its files, and each cell's fingerprint of them.

    Cells with the same files share one snapshot, and snapshots share one copy of each file.
    """
    known: dict[tuple[str | None, ...], tuple[Snapshot, str | None]] = {}
    contents: Snapshot = {}
    tasks, inputs = [], {}
    for cell in cells:
        if (key := (cell.grammar, cell.prompts, cell.decoder, cell.denoiser, cell.couple)) not in known:
            read: Snapshot = {}
            with reading_from(read):
                fingerprint = cell.inputs()
            known[key] = {path: contents.setdefault(path, content) for path, content in read.items()}, fingerprint
        snapshot, inputs[cell] = known[key]
        tasks.append((cell, snapshot))
    return tasks, inputs


def _measure(task: tuple[Cell, Snapshot], with_tv: bool) -> Row | str:
    cell, files = task
    try:
        with reading_from(files):
            return parse_row(measure_cell(cell, with_tv=with_tv))[1]
    except InputError as error:
        return f"In the cell ({cell}): {error}"
    except (SystemExit, MemoryError) as error:
        return f"In the cell ({cell}): {described(error)}"
