"""How each decoder's score and costs change as the oracle is made worse."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unmasklab.bench.scores import ACCURACY, LEARNING, NATS, SAMPLING, Score, differ
from unmasklab.bench.table import Row
from unmasklab.figures.frontier import worth_naming
from unmasklab.figures.labels import LineLabels
from unmasklab.figures.panels import Panel, Setting, cost_of, costs_of
from unmasklab.figures.style import GREY, add_legend, grid_figure, listed, log_cost_axis, look, panel_height, score_axis
from unmasklab.oracle.imperfect import Flaws
from unmasklab.oracle.uniform_state import TIMELESS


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
        flaws = None if panel.setting.denoiser == TIMELESS else Flaws.of_spec(panel.setting.denoiser)
        if flaws is not None and panel.select(sampler="categorical"):
            for flaw, level in flaws:
                found[replace(panel.setting, denoiser=""), flaw, flaws.model_copy(update={flaw: 0})][level] = panel
    return [Ladder(flaw, dict(sorted(rungs.items()))) for (_, flaw, _), rungs in found.items() if len(rungs) > 1]


def decay(ladders: Sequence[Ladder]) -> Figure:
    scores = [[SAMPLING, LEARNING] if ladder.base.all_valid else [ACCURACY] for ladder in ladders]
    costs = costs_of([panel for ladder in ladders for panel in ladder.rungs.values()])
    count = sum(len(shown) + len(costs) for shown in scores)
    figure, axes = grid_figure(count, panel_height([ladder.base for ladder in ladders]))
    grey, absent = list[str](), list[str]()
    for ladder, shown in zip(ladders, scores, strict=True):
        leading = NATS if ladder.base.all_valid else ACCURACY
        followed = {series: _followed(ladder, series, leading) for series in ladder.base.series("categorical")}
        absent += [series for series, rows in followed.items() if not rows]
        followed = {series: rows for series, rows in followed.items() if rows}
        # Those that matter are those that hold up on the worst oracle.
        worst = {series: [row for row in rows if row][-1:] for series, rows in followed.items()}
        named = worth_naming(worst, leading, "rounds")
        grey += [series for series in followed if series not in named]
        for score in shown:
            values = {series: [row and score.value(row) for row in rows] for series, rows in followed.items()}
            _draw_lines(ax := axes.pop(0), ladder, values, named, score.label)
            score_axis(ax, score)
        for cost, label in costs.items():
            values = {series: [row and cost_of(row, cost) for row in rows] for series, rows in followed.items()}
            _draw_lines(ax := axes.pop(0), ladder, values, named, label)
            log_cost_axis(ax, "y")
    add_legend(figure, [], listed("In grey, where not named", grey), listed("Without a score on two oracles", absent))
    return figure


def _draw_lines(ax: Axes, ladder: Ladder, values: Mapping[str, Sequence[object]], named: set[str], label: str) -> None:
    labels = LineLabels(ax)
    for series, found in values.items():
        y = np.array(found, float)
        row = next(row for rung in ladder.rungs.values() for row in rung.select(series=series))
        style = look(row) if series in named else {"color": GREY, "linewidth": 0.6, "zorder": 1.5}
        (line,) = ax.plot(y, label=series, **style)
        if series in named and np.isfinite(y).any():
            labels.add(line, series)
    ax.set(title=ladder.base.title, xlabel=ladder.flaw, ylabel=label)
    ax.set_xticks(range(len(ladder.rungs)), [f"{level:g}" for level in ladder.rungs])


def _followed(ladder: Ladder, series: str, score: Score) -> list[Row | None]:
    """One cell of a series on each rung: the cheapest of those that are level with its best on the lowest rung."""

    def on_each_rung(row: Row) -> list[Row | None]:
        same = {"decoder": row["decoder"], "steps": row["steps"], "sampler": "categorical"}
        return [next(iter(panel.select(**same)), None) for panel in ladder.rungs.values()]

    rows = ladder.base.select(series=series, sampler="categorical")
    rows = [row for row in rows if score.estimate(row) and any(on_each_rung(row)[1:])]
    judged = zip(rows, map(score.estimate, ladder.base.judges(rows)), strict=True)
    scored = [(row, found) for row, found in judged if found]
    if not scored:
        return []
    best = max((found for _, found in scored), key=lambda found: score.sign * found[0])
    level = [row for row, found in scored if not differ(found, best)]
    return on_each_rung(min(level, key=lambda row: (row["collapsed"], cost_of(row, "rounds"))))
