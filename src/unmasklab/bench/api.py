"""The bench from Python: objects or specs in, rows and frames out."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.bench import sweep as sweeping
from unmasklab.bench import table
from unmasklab.bench.cell import Cell
from unmasklab.bench.corrections import outdated_notices, retired_cells
from unmasklab.bench.grid import Grid, cells_of, grids_of, load_grids
from unmasklab.bench.measure import cost_columns, measure_cell, sample_columns, tv_column
from unmasklab.bench.objects import PREFIX, NamedObject, Names, SpecOrObject
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler, as_sampler
from unmasklab.decoding.processes import process_named
from unmasklab.decoding.run import Run
from unmasklab.metrics.accuracy import judge
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import PromptsLike
from unmasklab.runtime.files import digest
from unmasklab.runtime.outputs import check_writable

if TYPE_CHECKING:
    import polars as pl

SweepConfig = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
_STAND_INS = {"masked": "ar", "uniform": "renoise"}


def measure(
    oracle: Oracle,
    decoder: str | Decoder | type[Decoder] | Run | ArrayLike,
    *,
    steps: int | None = None,
    samples: int = Cell.samples,
    seed: int = Cell.seed,
    denoiser: str | os.PathLike[str] | Denoiser | Callable[..., Any] = Cell.denoiser,
    prompts: PromptsLike = None,
    sampler: str | Sampler = Cell.sampler,
    temperature: float = Cell.temperature,
    top_p: float = Cell.top_p,
    guard: bool = Cell.guard,
    process: str | None = None,
) -> dict[str, Any]:
    """Decode one cell, and measure it.

    Parameters
    ----------
    oracle
        Holds the target: its grammar, length and prior.
    decoder
        A spec, a `Decoder` or a subclass of it. Or samples that are already made: a `Run`, or the finished canvases
        of your own loop as an array or tensor, (sample, slot). Columns that need the decoder are then empty.
    steps
        The step budget. By default a `Decoder` keeps its own.
    samples, seed
        How many samples to decode, and the seed of every random choice.
    denoiser
        What the decoder runs on: a spec such as "oracle:slip=0.01", a checkpoint's path, a `Denoiser`, a function or
        torch module from canvases to logits, or a function that makes a denoiser from its argument `oracle`.
    prompts
        Partial canvases, a file of them, or a rule such as "span:8-16". A `Run` brings its own.
    sampler, temperature, top_p, guard
        As in `decode`. A results row has no column for a `Sampler`'s `top_k`, so that is refused.
    process
        "masked" or "uniform". By default a `Run`'s own, and else "masked".

    Returns
    -------
    dict
        One row of `results.csv`, by column, such as "accuracy", "nfe", "sampling_error" and "tv_at_least".
    """
    if not isinstance(oracle, Oracle):
        raise InputError(
            f"measure needs an Oracle first, not {oracle!r:.80}; make one with Oracle(load_grammar(…), length), "
            "and give any other denoiser as denoiser="
        )
    if not isinstance(guard, bool | np.bool_) and guard is not oracle:
        raise InputError(f"guard is {guard!r:.80}, but must be True or False")
    couple = None
    if isinstance(sampler, Sampler):
        drawing = as_sampler(sampler, temperature, top_p)
        if drawing.top_k is not None:
            raise InputError("a results row has no column for top_k; leave it out, or use decode, law or split_error")
        sampler, temperature, top_p, couple = drawing.name, drawing.temperature, drawing.top_p, drawing.couple
    names = Names()
    is_made = isinstance(decoder, Run | list) or hasattr(decoder, "shape")
    process = _process_of(decoder, process)
    cell = Cell.of(
        grammar=names.grammar(oracle),
        prompts=_prompts(prompts),
        process=process,
        denoiser=_spec_or_object(names.denoiser, denoiser),
        # Finished samples have no decoder. This one stands in while the cell is checked.
        decoder=_STAND_INS[process] if is_made else _spec_or_object(names.decoder, decoder),
        steps=steps,
        sampler=sampler,
        temperature=temperature,
        top_p=top_p,
        couple=couple,
        guard=bool(guard),
        samples=samples,
        seed=seed,
    )
    if is_made:
        return _measure_samples(cell, decoder)
    return table.parse_row(measure_cell(cell.checked(), with_tv=True))[1]


def _process_of(decoder: object, process: str | None) -> str:
    own = decoder.process if isinstance(decoder, Run) else None
    name = process_named(process or own or Cell.process).name
    if own and own != name:
        raise InputError(f"the run is of the process {own}, not {name}; leave out process=, since a Run brings its own")
    return name


def _measure_samples(cell: Cell, made: Any) -> table.Row:
    oracle, run = cell.oracle(), made if isinstance(made, Run) else None
    given = run.tokens if run else made
    if hasattr(given, "cpu"):
        given = given.cpu()
    tokens = check_canvas(given, len(oracle.blank), oracle.vocab_size)
    cell = replace(cell, samples=len(tokens))
    cell = _with_prompts_of(run, cell) if run else cell.checked()
    cell = replace(cell, decoder=f"{PREFIX}samples-{digest(tokens.tobytes())[:6]}", steps=None)
    starts = cell.starts()
    if starts is not None and ((starts != oracle.mask_id) & (starts != tokens)).any():
        raise InputError(
            f"the samples do not keep to these prompts ({cell.prompts}); give one prompt for all or one for each, "
            'or prompts="canvas:" if they were decoded from a blank canvas'
        )
    verdicts = judge(oracle, tokens, run.dead_end if run else np.zeros(len(tokens), bool))
    return (
        sample_columns(cell, tokens, verdicts) | tv_column(cell, tokens) | (cost_columns(run, verdicts) if run else {})
    )


def _with_prompts_of(run: Run, cell: Cell) -> Cell:
    """The checked cell. It keeps the name of its prompts where they are the run's."""
    began, checked = run.prompts, cell.checked()
    blank, starts = cell.oracle().blank, checked.starts()
    if (began == (blank if starts is None else starts)).all():
        return checked
    if cell.prompts is not None:
        raise InputError(
            f"the run did not start from these prompts ({checked.prompts or 'a blank canvas'}); "
            "leave out prompts=, since a Run brings its own"
        )
    if (began == blank).all():
        return cell.changed(prompts="canvas:").checked()
    all_alike = (began == began[0]).all()
    return cell.changed(prompts=_prompts(began[0] if all_alike else began)).checked()


def sweep(
    config: SweepConfig,
    out_dir: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = 1,
    scheduler: str | None = None,
    tv_at_least: bool = False,
    process: str | None = None,
) -> "pl.DataFrame":
    """Measure every cell of a grid.

    Parameters
    ----------
    config
        A YAML file, a dict with the same keys, or a list of such dicts. In a dict, `grammars`, `denoisers`, `decoders`
        and `prompts` may hold whatever `load_grammar` and `measure` take. The grid's `steps`, if it has any, replace
        those that a `Decoder` was made with.
    out_dir
        A folder for `results.csv`, in which the same call resumes. Without one, nothing is written.
    workers
        How many processes; None for one a core. With 1, all runs in this process, and nothing is pickled.
    scheduler
        The address of a Dask cluster to run on.
    tv_at_least
        Also measure that column, a lower bound on each cell's distance from p. Stored rows that lack it get it.
    process
        "masked" or "uniform", for every grid. By default each has its own `process`, and else "masked".

    Returns
    -------
    polars.DataFrame
        A row for each cell, with the columns of `results.csv`.
    """
    folder = None if out_dir is None else Path(out_dir)
    if folder:
        check_writable(folder, folder=True)
    if isinstance(config, str | os.PathLike):
        grids = load_grids(Path(config))
    else:
        names, entries = Names(), config if isinstance(config, list | tuple) else [config]
        grids = grids_of([_with_names(entry, names) for entry in entries], "the config")
    cells = cells_of([grid.under(process) for grid in grids], retired=retired_cells(folder))
    rows = sweeping.sweep(cells, folder, workers, scheduler, with_tv=tv_at_least).rows
    for notice in outdated_notices(rows):
        warnings.warn(notice, stacklevel=2)
    return table.FORMAT.frame(rows)


def read_results(path: str | os.PathLike[str]) -> "pl.DataFrame":
    """Read a sweep's results, as any release wrote them or a spreadsheet saved them again.

    Parameters
    ----------
    path
        A `results.csv`, or its folder.

    Returns
    -------
    polars.DataFrame
        The frame that `sweep` gives.
    """
    file = Path(path, table.RESULTS_FILE) if Path(path).is_dir() else Path(path)
    return table.FORMAT.frame(table.read_results(file))


def _with_names(grid: Any, names: Names) -> Any:
    """The grid as a YAML file would give it: lists of plain values, with objects under their names."""
    if not isinstance(grid, Mapping):
        return grid
    namers: dict[str, Callable[[Any], object]] = {
        "grammars": partial(_spec_or_object, names.grammar),
        "denoisers": partial(_spec_or_object, names.denoiser),
        "decoders": partial(_spec_or_object, names.decoder),
        "prompts": _prompts,
        "couples": lambda couple: Sampler(couple=couple).couple,
    }
    plain = {}
    for key, given in grid.items():
        if namer := namers.get(Grid.field_named(str(key))):
            plain[key] = [namer(item) for item in (given if isinstance(given, list | tuple) else [given])]
        elif given is not None:
            plain[key] = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else given
    return plain


def _spec_or_object(namer: Callable[[Any], NamedObject], given: Any) -> SpecOrObject:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else namer(given)


def _prompts(prompts: Any) -> SpecOrObject | None:
    """Listed prompts get their name when the cell is checked, since that takes the vocabulary."""
    if isinstance(prompts, os.PathLike):
        return f"file:{os.fspath(prompts)}"
    return prompts if prompts is None or isinstance(prompts, str) else NamedObject("given", prompts)
