"""The grid of "The Sampler's Fault", and the further cells that its caveats need."""

from collections.abc import Sequence
from dataclasses import replace

from unmasklab.bench.cell import Cell
from unmasklab.bench.grid import Grid, cells_of

LENGTHS = {"L1": 128, "L2": 128, "L3": 128, "L4": 32, "L5": 128, "L6": 32}
SIGMAS = (1, 2, 5, 10, 20, 50, 100, 256)
GAMMAS = (0.1, 0.5, 0.9, 2, 5, 10)
SAMPLES = 500
#: Results are reported on the first seed. The second only chooses among settings.
SEED, CHOOSING_SEED = 0, 1
TIE_RULES = {"left": "eb:gamma=0.1", "random": "eb:gamma=0.1,ties=random", "right": "eb:gamma=0.1,ties=right"}


def study_grids(quick: bool = False) -> list[Grid]:
    """The 1,236 published cells, or with `quick` a coarse part of them."""
    bounded = [f"eb:gamma={gamma}" for gamma in GAMMAS[:: 2 if quick else 1]]
    return [_grid(label, ["uniform", *_gaussians(quick), *bounded, "ar"], SEED, quick) for label in LENGTHS]


def caveat_grids(quick: bool = False) -> list[Grid]:
    ties = Grid(grammars=["L3"], lengths=[LENGTHS["L3"]], decoders=list(TIE_RULES.values()), samples=_samples(quick))
    return [ties, *(_grid(label, _gaussians(quick), CHOOSING_SEED, quick) for label in LENGTHS)]


def study_cells(quick: bool = False, decoders: Sequence[str] = ()) -> list[Cell]:
    """All that `reproduce` runs. The user's `decoders` get both seeds, so that a held-out one chooses their setting."""
    own = cells_of(study_grids(quick) + caveat_grids(quick))
    seeds, known = (SEED, CHOOSING_SEED) if decoders else (), {(cell.grammar, cell.decoder) for cell in own}
    added = cells_of(_grid(label, list(decoders), seed, quick) for seed in seeds for label in LENGTHS)
    return own + [cell for cell in added if (cell.grammar, cell.decoder) not in known]


def added_earlier(stored: Sequence[Cell], cells: Sequence[Cell]) -> list[Cell]:
    """Those `stored` cells that differ from one of the study's `cells` only in their decoder and its steps."""
    places = {replace(cell, decoder="", steps=None) for cell in cells}
    return [cell for cell in stored if replace(cell, decoder="", steps=None) in places]


def _grid(label: str, decoders: list[str], seed: int, quick: bool) -> Grid:
    most = 1024 if LENGTHS[label] == 128 else 512
    steps = [1, 4, 16, 64, most] if quick else [2**power for power in range(most.bit_length())]
    return Grid(
        grammars=[label],
        lengths=[LENGTHS[label]],
        decoders=[*decoders],
        steps=steps,
        samplers=["categorical", "greedy"],
        samples=_samples(quick),
        seeds=[seed],
    )


def _gaussians(quick: bool) -> list[str]:
    return [f"gaussian:sigma={sigma}" for sigma in SIGMAS[:: 3 if quick else 1]]


def _samples(quick: bool) -> int:
    return 100 if quick else SAMPLES
