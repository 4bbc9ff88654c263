"""The report's figures: which there are, when each applies, and how they are saved."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from unmasklab.bench.scores import ACCURACY, LOG_PROB, NATS, PROB, Score
from unmasklab.figures import curves, decay, definitions, maps, scatters
from unmasklab.figures.panels import SAMPLERS, STEPS, Panel, costs_of
from unmasklab.figures.pictures import figure_files
from unmasklab.figures.series import is_users
from unmasklab.study import figures as study

PANELS_PER_FIGURE, LADDERS_PER_FIGURE = 12, 3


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
    most_panels: int = PANELS_PER_FIGURE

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
        partial(curves.against_cost, costs=STEPS),
    ),
    *_for_each_sampler(
        "accuracy_vs_nfe",
        "Accuracy against canvases and rounds",
        "A step that reveals nothing needs no pass. Passes are averaged over valid samples, or over all "
        "where there is none and in the process uniform.",
        curves.against_cost,
    ),
    FigureKind(
        "frontier_accuracy",
        "The frontier in accuracy",
        "The yellow staircase is the best cell, not collapsed, within each number of passes. Of many decoders, those "
        "that hold it longest are named, with your own and the study's two schedules.",
        partial(curves.against_cost, with_frontier=True),
        (_TELLING,),
        with_flaws=True,
    ),
    FigureKind(
        "frontier_nats",
        "The frontier in nats",
        "Sampling error, and beside it any learning error. Their sum bounds the KL from the target to the output. The "
        "scale is linear below 0.1. It is not defined for a decoder that looks at drawn tokens or takes them back, "
        "such as llada. An infinite error is left out.",
        partial(curves.against_cost, score=NATS, with_frontier=True),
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
        partial(curves.against_cost, sampler="categorical", score=LOG_PROB),
        (_CATEGORICAL,),
        shows=LOG_PROB,
    ),
    FigureKind(
        "likelihood_greedy",
        "The likelihood of greedy outputs",
        "The mean log probability of the valid outputs, with its 95% band. Higher is better. With prompts, a cell "
        "that has invalid outputs is left out.",
        partial(curves.against_cost, sampler="greedy", score=LOG_PROB),
        ({"sampler": "greedy"},),
        shows=LOG_PROB,
    ),
    FigureKind(
        "likelihood_greedy_mean",
        "The chance that a greedy output is the very text that was hidden",
        "The mean probability that the target gives the output, with its 95% band. A few easy prompts can decide it.",
        partial(curves.against_cost, sampler="greedy", score=PROB),
        ({"sampler": "greedy"},),
        shows=PROB,
    ),
    FigureKind(
        "marginal_tv",
        "Valid is not the same as right",
        "How far the valid samples' token frequencies lie from the target's, as a multiple of an exact sampler's "
        "distance at the same count. A point far above 1 is biased, however accurate. Cells need 30 valid samples.",
        scatters.marginal_distance,
        (_TELLING,),
    ),
    FigureKind(
        "best_decoders",
        "The best decoder at each budget",
        "The first of each ranking by accuracy. Blank where that is collapsed or has no valid sample.",
        maps.best_decoders,
        (_TELLING,),
        most_panels=maps.MOST_ACROSS,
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
        most_panels=2,
    ),
    FigureKind(
        "oracle_marginals",
        "The oracle's marginals by position",
        "The exact probability of each token at each slot of a blank canvas.",
        definitions.oracle_marginals,
    ),
)


NATS_BY_STEPS = FigureKind(
    "nats_vs_steps",
    "The error in nats against steps",
    "Every string is valid here, so accuracy says nothing. Bands are 95% intervals.",
    partial(curves.against_cost, score=NATS, costs=STEPS),
    (_CATEGORICAL | {"all_valid": True},),
    shows=NATS,
)
DECAY = FigureKind(
    "decay",
    "Decay with noise",
    "Categorical sampling on an oracle that is made worse, with the exact one at 0. A line follows one "
    "setting of each decoder: the cheapest in rounds that is within the noise of its best on the least flawed oracle.",
    decay.decay,
)


def _schedule_kinds(panels: Sequence[Panel]) -> Iterator[FigureKind]:
    """The figures that the Gaussian has to itself, and the same for each of the user's decoders that takes steps."""
    own = [row for panel in panels for row in panel.rows if is_users(row) and row["steps"]]
    stems = {"gaussian": "gaussian"}
    for series in sorted({row["series"] for row in own}):
        stem = re.sub(r"\W+", "_", series).strip("_")[:40]
        # Some file systems take no notice of letter case.
        stems[series] = f"{stem}_{len(stems)}" if stem.lower() in map(str.lower, stems.values()) else stem
    for series, stem in stems.items():
        suffix, family = "" if series == "gaussian" else f"_{stem}", series.partition(":")[0]
        yield from _for_each_sampler(
            f"heat_map{suffix}",
            f"Accuracy of {series} by T and setting",
            "A dot marks a collapsed cell.",
            partial(study.setting_heat_maps, series=series),
            [series],
        )
        yield from _for_each_sampler(
            f"{stem}_minus_uniform",
            f"Accuracy of {series} minus uniform's",
            f"Red favours {series}, at the same T. A dot marks a collapsed cell.",
            partial(study.minus_uniform, series=series),
            [series, "uniform"],
        )
        if series == "gaussian" or any(row["masking_profile"] for row in own if row["series"] == series):
            yield FigureKind(
                f"masking_profiles{suffix}",
                f"The masking profiles of {series}",
                "A narrow front decodes in order; a wide one treats all slots nearly alike.",
                partial(study.masking_profiles, family=family),
                ({"family": family},),
            )


def plan_drawings(panels: Sequence[Panel]) -> list[Drawing]:
    """Every figure that the results have data for; several of a kind where the panels are many."""
    ladders, drawings = decay.ladders(panels), []
    flawed = {panel.setting for ladder in ladders for level, panel in ladder.rungs.items() if level}
    for kind in (*KINDS, NATS_BY_STEPS, *_schedule_kinds(panels)):
        fitting = [panel for panel in panels if kind.fits(panel) and (kind.with_flaws or panel.setting not in flawed)]
        drawings += _pages(kind, fitting, min(kind.most_panels, PANELS_PER_FIGURE // len(costs_of(fitting))))
        if kind.name == "frontier_nats":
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
