"""The report's figures: which there are, when each applies, and how they are saved."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from unmasklab.bench.scores import ACCURACY, LOG_PROB, NATS, PROB, Score
from unmasklab.figures import curves, decay, definitions, frontier, maps, scatters
from unmasklab.figures.panels import SAMPLERS, Panel, costs_of
from unmasklab.figures.pictures import figure_files
from unmasklab.study import figures as study

PANELS_PER_FIGURE, LADDERS_PER_FIGURE = 12, 6


@dataclass(frozen=True)
class FigureKind:
    name: str
    title: str
    caption: str
    draw: Callable[[Sequence[Any]], Figure]
    #: A panel takes part when it has a row like each of these.
    needs: tuple[dict[str, Any], ...] = ()
    #: One of those rows must have this score.
    shows: Score = ACCURACY
    #: Whether it also draws the imperfect oracles that a figure of decay covers, which can be many.
    with_flaws: bool = False

    def fits(self, panel: Panel) -> bool:
        return all(any(map(self.shows.estimate, panel.select(**need))) for need in self.needs)


@dataclass(frozen=True)
class Drawing:
    name: str
    kind: FigureKind
    #: Panels, or their ladders.
    panels: Sequence[Any]


def _for_each_sampler(
    name: str, title: str, caption: str, draw: Callable[..., Figure], series: Sequence[str] = ()
) -> list[FigureKind]:
    return [
        FigureKind(
            f"{name}_{sampler}",
            f"{title}, {sampler}",
            caption,
            partial(draw, sampler=sampler),
            ({"sampler": sampler, "all_valid": False}, *({"sampler": sampler, "series": needed} for needed in series)),
        )
        for sampler in SAMPLERS
    ]


_CATEGORICAL: dict[str, Any] = {"sampler": "categorical"}
#: Where accuracy tells decoders apart.
_TELLING = _CATEGORICAL | {"all_valid": False}
KINDS = (
    *_for_each_sampler(
        "accuracy_vs_steps",
        "Accuracy against steps",
        "Bands are 95% Wilson intervals. A decoder without a step budget stands at the mean steps that it ran, "
        "with a point for each setting of its option.",
        partial(curves.accuracy_against, costs=curves.STEPS),
    ),
    *_for_each_sampler(
        "accuracy_vs_nfe",
        "Accuracy against canvases and rounds",
        "A step that reveals nothing needs no pass. Passes are averaged over valid samples, so a cell with "
        "none is left out.",
        curves.accuracy_against,
    ),
    FigureKind(
        "frontier_accuracy",
        "The frontier in accuracy",
        "The grey staircase is the best cell, not collapsed, within each number of passes. A cell without a valid "
        "sample has no nfe, and stands at its steps.",
        partial(frontier.frontier, score=ACCURACY),
        (_TELLING,),
        with_flaws=True,
    ),
    FigureKind(
        "frontier_nats",
        "The frontier in nats",
        "Sampling error, plus any learning error: a bound on the KL from the target to the output. The "
        "scale is linear below 0.1. It is not defined for a decoder that looks at drawn tokens or takes them back, "
        "such as llada. An infinite error is left out.",
        partial(frontier.frontier, score=NATS),
        (_CATEGORICAL,),
        shows=NATS,
        with_flaws=True,
    ),
    FigureKind(
        "likelihood_categorical",
        "The likelihood of the samples",
        "The mean log probability of the valid samples, with its 95% band. A faithful decoder lies on the exact "
        "sampler's line: below it the samples are too unlikely, and above it too plain. With prompts, a cell that "
        "has invalid samples is left out.",
        partial(curves.likelihood_against, sampler="categorical", score=LOG_PROB),
        (_CATEGORICAL,),
        shows=LOG_PROB,
    ),
    FigureKind(
        "likelihood_greedy",
        "The likelihood of greedy outputs",
        "The mean log probability of the valid outputs, with its 95% band. Higher is better. With prompts, a cell "
        "that has invalid outputs is left out.",
        partial(curves.likelihood_against, sampler="greedy", score=LOG_PROB),
        ({"sampler": "greedy"},),
        shows=LOG_PROB,
    ),
    FigureKind(
        "likelihood_greedy_mean",
        "The chance that a greedy output is the very text that was hidden",
        "The mean probability that the target gives the output, with its 95% band. A few easy prompts can decide it.",
        partial(curves.likelihood_against, sampler="greedy", score=PROB),
        ({"sampler": "greedy"},),
        shows=PROB,
    ),
    FigureKind(
        "marginal_tv",
        "Valid is not the same as right",
        "How far the valid samples' token frequencies lie from the target's, as a multiple of an exact sampler's "
        "distance at the same count. A point far above 1 is biased, however accurate. Cells need 30 valid samples.",
        frontier.marginal_distance,
        (_TELLING,),
    ),
    FigureKind(
        "best_decoders",
        "The best decoder at each budget",
        "The most accurate categorical cell that is not collapsed. Blank where there is none.",
        maps.best_decoders,
        (_TELLING,),
    ),
    FigureKind(
        "steps_to_90",
        "The cost of 90% accuracy",
        "Categorical sampling. Between two step budgets, the cost is interpolated on a log scale. Collapsed cells do "
        "not count.",
        curves.steps_to_90,
        (_TELLING,),
    ),
    *_for_each_sampler(
        "diversity_vs_accuracy",
        "Diversity against accuracy",
        "A point for each cell. Diversity depends on the number of valid samples, so "
        "the grey line gives an exact sampler's at that number.",
        scatters.diversity_against_accuracy,
    ),
    FigureKind(
        "greedy_vs_categorical",
        "Greedy against categorical",
        "A point for each decoder and budget. Above the diagonal, greedy is the more accurate.",
        scatters.greedy_against_categorical,
        (_TELLING, {"sampler": "greedy"}),
    ),
    FigureKind(
        "parity",
        "Parity on L1",
        "Parity is right by design only when the last free slot is revealed alone. A dead end fails every rule.",
        study.parity,
        ({"grammar": "baN"},),
    ),
    *_for_each_sampler(
        "heat_map",
        "The Gaussian schedule by T and σ",
        "A dot marks a collapsed cell.",
        study.sigma_heat_maps,
        ["gaussian"],
    ),
    *_for_each_sampler(
        "gaussian_minus_uniform",
        "Gaussian minus uniform",
        "Red favours the Gaussian, at the same T. A dot marks a collapsed Gaussian cell.",
        study.gaussian_minus_uniform,
        ["gaussian", "uniform"],
    ),
    FigureKind(
        "masking_profiles",
        "The Gaussian's masking profiles",
        "A narrow front decodes from left to right; a wide one treats all slots nearly alike.",
        study.masking_profiles,
        ({"family": "gaussian"},),
    ),
    FigureKind(
        "oracle_marginals",
        "The oracle's marginals by position",
        "The exact probability of each token at each slot of a blank canvas.",
        definitions.oracle_marginals,
    ),
)


DECAY = FigureKind(
    "decay",
    "Decay with noise",
    "Categorical sampling on an oracle that is made worse, with the exact one at 0. A line follows one "
    "setting of each decoder: the cheapest in rounds that is within the noise of its best on the least flawed oracle.",
    decay.decay,
)


def plan_drawings(panels: Sequence[Panel]) -> list[Drawing]:
    """Every figure that the results have data for; several of a kind where the panels are many."""
    ladders, drawings = decay.ladders(panels), []
    flawed = {panel.setting for ladder in ladders for level, panel in ladder.rungs.items() if level}
    for kind in KINDS:
        fitting = [panel for panel in panels if kind.fits(panel) and (kind.with_flaws or panel.setting not in flawed)]
        drawings += _pages(kind, fitting, PANELS_PER_FIGURE // len(costs_of(fitting)))
        if kind.shows is NATS:
            drawings += _pages(DECAY, ladders, LADDERS_PER_FIGURE)
    if any(panel.all_valid for panel in panels):
        drawings.sort(key=lambda drawing: drawing.kind.shows is ACCURACY)
    return drawings


def _pages(kind: FigureKind, parts: Sequence[Any], most: int) -> list[Drawing]:
    return [
        Drawing(f"{kind.name}_{page + 1}" if page else kind.name, kind, parts[first : first + most])
        for page, first in enumerate(range(0, len(parts), most))
    ]


def render(drawing: Drawing) -> tuple[str, dict[str, bytes]]:
    """The drawing's name, and its file for each format."""
    return drawing.name, figure_files(partial(drawing.kind.draw, drawing.panels))
