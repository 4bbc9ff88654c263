"""Sweep configs: a grid of cells, or a list of grids."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, GetPydanticSchema, WrapValidator

from unmasklab.bench.cell import Cell
from unmasklab.bench.objects import NamedObject, SpecOrObject
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_CELLS
from unmasklab.core.settings import Settings, Several
from unmasklab.decoding.processes import process_named
from unmasklab.runtime.yaml_files import read_yaml

#: A cell's field for each list of a grid. Either name serves as the key.
_AXES = {
    "grammars": "grammar",
    "lengths": "length",
    "priors": "prior",
    "prompts": "prompts",
    "processes": "process",
    "denoisers": "denoiser",
    "decoders": "decoder",
    "steps": "steps",
    "samplers": "sampler",
    "temperatures": "temperature",
    "top_ps": "top_p",
    "couples": "couple",
    "guards": "guard",
    "seeds": "seed",
}

#: An object passes as it is. Anything else is checked as text, so that a config's errors speak of text alone.
_SpecOrObject = Annotated[
    SpecOrObject,
    GetPydanticSchema(lambda _, schema_of: schema_of(str)),
    WrapValidator(lambda value, as_text: value if isinstance(value, NamedObject) else as_text(value)),
]


class Grid(Settings):
    """Every combination of its lists."""

    key_kind: ClassVar[str] = "config key"
    synonyms: ClassVar[dict[str, str]] = {field: key for key, field in _AXES.items()} | {
        "checkpoint": "denoisers",
        "checkpoints": "denoisers",
        "prompt": "prompts",
    }

    grammars: Several[_SpecOrObject]
    #: By default, each grammar's own.
    lengths: Several[int | None] = [None]
    #: By default an oracle's own, and else `strings`.
    priors: Several[str | None] = [None]
    prompts: Several[_SpecOrObject | None] = [None]
    processes: Several[str] = [Cell.process]
    denoisers: Several[_SpecOrObject] = [Cell.denoiser]
    decoders: Several[_SpecOrObject]
    steps: Annotated[Several[int | None], BeforeValidator(lambda steps: [None] if steps == [] else steps)] = [None]
    samplers: Several[str] = [Cell.sampler]
    temperatures: Several[float] = [Cell.temperature]
    top_ps: Several[float] = [Cell.top_p]
    couples: Several[str | None] = [Cell.couple]
    guards: Several[bool] = [Cell.guard]
    samples: int = Cell.samples
    seeds: Several[int] = [Cell.seed]

    @property
    def size(self) -> int:
        return prod(len(getattr(self, key)) for key in _AXES)

    def under(self, process: str | None) -> "Grid":
        """With the process that a command was given, if any. A grid that names another is refused."""
        if process is None:
            return self
        chosen, own = process_named(process).name, {process_named(name).name for name in self.processes}
        if "processes" in self.model_fields_set and own != {chosen}:
            raise InputError(f"the process is given as {chosen}, but a grid has {', '.join(sorted(own))}; keep one")
        return self.model_copy(update={"processes": [chosen]})

    def cells(self, repeats: int) -> Iterator[Cell]:
        for values in product(*(getattr(self, key) for key in _AXES)):
            chosen = dict(zip(_AXES.values(), values, strict=True))
            yield Cell.of(**chosen, samples=self.samples * repeats).with_the_plans_budget()


def cells_of(grids: Iterable[Grid], repeats: int = 1, retired: Sequence[Cell] = ()) -> list[Cell]:
    """The checked cells, each once. `repeats` pools that many independent draws of `samples` into each.

    The `retired` cells, which can no longer run, take the place of all cells of their grammar and length.
    """
    grids = list(grids)
    if repeats < 1:
        raise InputError(f"n-evals is {repeats}, but must be at least 1")
    if (size := sum(grid.size for grid in grids)) > MAX_CELLS:
        raise InputError(f"the sweep has {size:,} cells, past the limit of {MAX_CELLS:,}; split it")
    gone = {(cell.grammar, cell.length) for cell in retired}
    cells = [cell for grid in grids for cell in grid.cells(repeats) if (cell.grammar, cell.length) not in gone]
    return list(dict.fromkeys([*map(Cell.checked, cells), *retired]))


def load_grids(path: Path) -> list[Grid]:
    return grids_of(read_yaml(path), str(path))


def grids_of(config: Any, source: str) -> list[Grid]:
    entries = config if isinstance(config, list) else [config]
    if not entries or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{source} must hold a grid (keys such as grammars and decoders), or a list of grids")
    return [_grid(entry, f"{source}, grid {number}") for number, entry in enumerate(entries, 1)]


def _grid(entry: dict[Any, Any], place: str) -> Grid:
    try:
        return Grid(**entry)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
