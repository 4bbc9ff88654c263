"""Running many cells into one results table."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from unmasklab.experiments.cell import Cell
from unmasklab.experiments.measure import measure_cell
from unmasklab.experiments.store import open_store
from unmasklab.experiments.workers import map_unordered, worker_count
from unmasklab.progress import progress_bar


def sweep(cells: Sequence[Cell], folder: Path, workers: int | None = None) -> int:
    """Run those of the checked `cells` that `folder` lacks, and say how many those were."""
    workers = worker_count(workers)
    with open_store(folder, cells) as store:
        pending = [cell for cell in cells if cell not in store.rows]
        with (
            progress_bar("cells", len(cells), done=len(store.rows)) as advance,
            closing(map_unordered(measure_cell, pending, workers)) as rows,
        ):
            for row in rows:
                store.add(row)
                advance(1)
    return len(pending)
