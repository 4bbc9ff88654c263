"""How each decoder's score and costs change as the oracle is made worse."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from matplotlib.figure import Figure

from unmasklab.bench.scores import ACCURACY, NATS, Score, differ
from unmasklab.bench.table import Row
from unmasklab.figures.panels import COSTS, Panel, Setting, passes
from unmasklab.figures.style import add_legend, blank_figure, key, log_cost_axis, look, score_axis
from unmasklab.oracle.imperfect import Flaws


@dataclass(frozen=True)
class Ladder:
    """Panels that differ only in the level of one flaw."""

    flaw: str
    #: By rising level.
    rungs: dict[float, Panel]

    @property
    def base(self) -> Panel:
        return next(iter(self.rungs.values()))


def ladders(panels: Sequence[Panel]) -> list[Ladder]:
    found: dict[tuple[Setting, str, Flaws], dict[float, Panel]] = defaultdict(dict)
    for panel in panels:
        flaws = Flaws.of_spec(panel.setting.denoiser)
        if flaws is not None and panel.select(sampler="categorical"):
            for flaw, level in flaws:
                found[replace(panel.setting, denoiser=""), flaw, flaws.model_copy(update={flaw: 0})][level] = panel
    return [Ladder(flaw, dict(sorted(rungs.items()))) for (_, flaw, _), rungs in found.items() if len(rungs) > 1]


def decay(ladders: Sequence[Ladder]) -> Figure:
    figure, keys = blank_figure(len(ladders), 2.6), {}
    for axes, ladder in zip(figure.subplots(len(ladders), 3, squeeze=False), ladders, strict=True):
        score = NATS if ladder.base.all_valid else ACCURACY
        values = {score.label: score.value} | {label: itemgetter(cost) for cost, label in COSTS.items()}
        for series in ladder.base.series():
            if rows := _followed(ladder, series, score):
                keys[series] = key(series, **look(series))
                for ax, value in zip(axes, values.values(), strict=True):
                    ax.plot(np.array([row and value(row) for row in rows], float), linewidth=1, **look(series))
        for ax, label in zip(axes, values, strict=True):
            ax.set(xlabel=ladder.flaw, ylabel=label)
            ax.set_xticks(range(len(ladder.rungs)), [f"{level:g}" for level in ladder.rungs])
        axes[1].set_title(ladder.base.title)
        score_axis(axes[0], score)
        for ax in axes[1:]:
            log_cost_axis(ax, "y")
    if keys:
        add_legend(figure, list(keys.values()))
    return figure


def _followed(ladder: Ladder, series: str, score: Score) -> list[Row | None]:
    """One cell of a series on each rung: the cheapest of those that are level with its best on the lowest rung."""

    def on_each_rung(row: Row) -> list[Row | None]:
        same = {"decoder": row["decoder"], "steps": row["steps"], "sampler": "categorical"}
        return [next(iter(panel.select(**same)), None) for panel in ladder.rungs.values()]

    scored = [
        (row, found)
        for row in ladder.base.select(series=series, sampler="categorical")
        if (found := score.estimate(row)) and any(on_each_rung(row)[1:])
    ]
    if not scored:
        return []
    best = max((found for _, found in scored), key=lambda found: score.sign * found[0])
    level = [row for row, found in scored if not differ(found, best)]
    return on_each_rung(min(level, key=lambda row: (row["collapsed"], passes(row, "rounds"))))
