"""Commands on many cells."""

from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from unmasklab.cli import flags
from unmasklab.cli.networks import OUTPUTS, read_config
from unmasklab.cli.printing import notice, print_json, print_line
from unmasklab.runtime.outputs import check_writable

if TYPE_CHECKING:
    from unmasklab.bench.cell import Cell


def reproduce(
    *,
    decoder: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    out_dir: Path | None = None,
    quick: bool = False,
    workers: flags.Workers = None,
    json: flags.Json = False,
) -> None:
    """Reproduce "The Sampler's Fault": its grid, its figures, and a report on its claims.

    Parameters
    ----------
    decoder
        Decoders to add to the grid and the figures, such as ramp.py:Ramp:width=4. Those added earlier stay.
    out_dir
        Where results go: results/study by default, or results/quick with --quick.
    quick
        A coarse part of the grid, with 100 samples a cell.
    """
    from unmasklab.bench.table import RESULTS_FILE, cell_of, read_results
    from unmasklab.runtime.table_store import journal_of
    from unmasklab.study.grid import added_earlier, study_cells

    folder = out_dir or Path("results", "quick" if quick else "study")
    _check_report_folder(folder)
    cells, table = study_cells(quick, decoder or ()), folder / RESULTS_FILE
    stored = read_results(table) if table.exists() or journal_of(table).exists() else []
    summary = _sweep(cells, folder, workers, json, kept=added_earlier(list(map(cell_of, stored)), cells))
    summary |= _report([folder], folder, workers, json)
    if json:
        print_json(summary)


def sweep(
    *,
    config: Path,
    out_dir: Path,
    n_evals: int = 1,
    tv_at_least: bool = False,
    process: str | None = None,
    workers: flags.Workers = None,
    scheduler: str | None = None,
    json: flags.Json = False,
) -> None:
    """Run a grid of cells into OUT_DIR/results.csv. Run it again to resume.

    Parameters
    ----------
    config
        A YAML file with a grid, a list of grids, or a config in the study's format.
    out_dir
        Where results go.
    n_evals
        Pool this many independent repeats of each cell, so that it has that many times the samples.
    tv_at_least
        Also measure a lower bound on each cell's total variation from the target. Stored rows that lack it get it.
    process
        masked or uniform, for every grid. By default each has its own `process`, and else masked.
    scheduler
        Run on the Dask cluster at this address, such as tcp://127.0.0.1:8786. It needs no shared disk.
    """
    from unmasklab.bench.corrections import retired_cells
    from unmasklab.bench.grid import cells_of, load_grids
    from unmasklab.bench.table import RESULTS_FILE
    from unmasklab.training.config import is_study_config

    check_writable(out_dir / RESULTS_FILE)
    grids = [read_config(config, prompted=False).grid(OUTPUTS)] if is_study_config(config) else load_grids(config)
    cells = cells_of([grid.under(process) for grid in grids], n_evals, retired_cells(out_dir))
    summary = _sweep(cells, out_dir, workers, json, scheduler, with_tv=tv_at_least)
    if json:
        print_json(summary)


def report(
    folders: list[Path], /, *, out_dir: Path | None = None, workers: flags.Workers = None, json: flags.Json = False
) -> None:
    """Draw the figures and report.html from results.

    Parameters
    ----------
    folders
        Folders that hold a results.csv, a split, code-eval's scores or saved evaluations, or such files.
    out_dir
        Where the report goes; beside the first results by default.
    """
    first = folders[0]
    folder = out_dir or (first.parent if first.is_file() else first)
    _check_report_folder(folder)
    summary = _report(folders, folder, workers, json)
    if json:
        print_json(summary)


def _check_report_folder(folder: Path) -> None:
    from unmasklab.report.templating import PAGE

    PAGE.check(folder / "report.html")
    check_writable(folder / "figures", folder=True)


def _sweep(
    cells: Sequence["Cell"],
    folder: Path,
    workers: int | None,
    quiet: bool,
    scheduler: str | None = None,
    kept: Sequence["Cell"] = (),
    with_tv: bool = False,
) -> dict[str, object]:
    from unmasklab.bench.corrections import ASIDE_FILE, outdated_notices
    from unmasklab.bench.sweep import sweep
    from unmasklab.bench.table import RESULTS_FILE

    start = perf_counter()
    swept = sweep(cells, folder, workers, scheduler, kept, with_tv=with_tv)
    if swept.set_aside:
        notice(f"{swept.set_aside:,} outdated rows were measured again; the old ones are in {folder / ASIDE_FILE}")
    for message in outdated_notices(swept.rows):
        notice(message)
    seconds, table = perf_counter() - start, folder / RESULTS_FILE
    if not quiet:
        print_line(f"{table}: {len(cells):,} cells, of which {swept.ran:,} ran now, in {seconds:.0f} s")
    return {
        "results": str(table),
        "cells": len(cells),
        "ran": swept.ran,
        "set_aside": swept.set_aside,
        "outdated": sum(bool(row["outdated"]) for row in swept.rows),
        "seconds": seconds,
    }


def _report(sources: Sequence[Path], folder: Path, workers: int | None, quiet: bool) -> dict[str, object]:
    from unmasklab.report.page import write_report

    page = write_report(sources, folder, workers)
    if not quiet:
        figures = folder / "figures"
        print_line(f"{page}: the report" + (f", with its figures in {figures}" if any(figures.glob("*.png")) else ""))
    return {"report": str(page)}
