"""What an investigation of a denoiser finds."""

from dataclasses import dataclass

from unmasklab.bench.cell import Cell
from unmasklab.bench.table import Row
from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.metrics.error_split import ErrorSplit
from unmasklab.training.noise import Profile


@dataclass(frozen=True)
class Reveal:
    """One step of one sample."""

    number: int
    canvas: Ints
    slots: Ints
    #: The oracle's and the denoiser's rows for `slots`, before the step: (slot, vocab).
    d: Floats
    q: Floats
    #: For each of `slots`, whether its token was impossible even alone, if this step left no completion.
    impossible: Bools | None


@dataclass(frozen=True)
class Findings:
    cell: Cell
    #: The denoiser's architecture.
    network: str
    summary: Row
    split: ErrorSplit | None
    #: The errors under the config's schedule, by step budget.
    splits_by_steps: dict[int, ErrorSplit]
    #: Their learning errors on seen and on held-out strings. A row is empty where no string is held out.
    sides_by_steps: dict[int, Row]
    schedule: str | None
    #: The noise that trained the network, and the one that masks the draws behind the KL.
    trained_under: Profile | None
    masked_by: Profile | None
    kl_sums: Floats
    kl_counts: Floats
    valid_stories: list[list[Reveal]]
    invalid_stories: list[list[Reveal]]
    #: A canvas, and the attention over it: (layer, head, query, key). The oracle has none.
    attention: tuple[Ints, Floats] | None
