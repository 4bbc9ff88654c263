"""The public functions: from a results frame to a figure, a ranking or LaTeX."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from matplotlib.figure import Figure

from unmasklab.bench import api, scores
from unmasklab.bench.corrections import outdated_notices
from unmasklab.bench.table import FORMAT, Row, merged, parse_row
from unmasklab.core.errors import InputError, match_name
from unmasklab.figures import curves, decay
from unmasklab.figures.panels import (
    COSTS,
    SAMPLERS,
    STEPS,
    Panel,
    arrange,
    cost_of,
    flattery_notice,
    pass_budgets,
    step_budgets,
)
from unmasklab.figures.rankings import UNITS, left_out, left_out_notice, standings, warnings_of
from unmasklab.figures.style import styled
from unmasklab.figures.tables import LATEX, Ranked, latex_table

if TYPE_CHECKING:
    import polars as pl

Results: TypeAlias = "pl.DataFrame | Iterable[Mapping[str, Any]] | str | os.PathLike[str]"
_OTHER_NAMES = {"passes": "nfe", "canvases": "nfe"}
#: A table's budgets by default, which fit a page.
_COLUMNS = 4


def accuracy(results: Results, cost: str | None = None, *, sampler: str | None = None) -> Figure:
    """Draw accuracy against cost, with 95% bands: a panel for each target, and a line for each decoder.

    Where every string is valid, a panel has the error in nats instead, or for greedy cells the output's probability.

    Parameters
    ----------
    results
        The frame from `sweep`, rows from `measure`, or the path of a `results.csv` or its folder.
    cost
        "nfe" (the canvases, or passes), "rounds" or "steps". By default canvases and rounds both.
    sampler
        "categorical" or "greedy". By default categorical, unless the results are all greedy.

    Returns
    -------
    matplotlib.figure.Figure
        Save it with `savefig`.
    """
    return _against_cost(*_panels(results, sampler), None, cost)


def nats(results: Results, cost: str | None = None) -> Figure:
    """Draw the sampling error against cost, with its frontier, and beside it any learning error.

    Parameters
    ----------
    results, cost
        As for `accuracy`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    return _against_cost(*_panels(results, "categorical", scores.NATS), scores.NATS, cost)


def likelihood(results: Results, cost: str | None = None, *, sampler: str | None = None) -> Figure:
    """Draw the outputs' likelihood against cost, beside an exact sampler's and the likeliest completion's.

    Parameters
    ----------
    results, cost
        As for `accuracy`.
    sampler
        As for `accuracy`. Categorical cells show the mean of ln p(output | prompt), and greedy ones the mean of p.

    Returns
    -------
    matplotlib.figure.Figure
    """
    panels, sampler = _panels(results, sampler, scores.PROB)
    score = scores.PROB if sampler == "greedy" else scores.LOG_PROB
    return _against_cost(panels, sampler, score, cost)


def noise(results: Results) -> Figure:
    """Draw how each decoder's score, canvases and rounds change as the oracle is made worse.

    Parameters
    ----------
    results
        As for `accuracy`, with several denoisers, such as "oracle" and "oracle:slip=0.01".

    Returns
    -------
    matplotlib.figure.Figure
    """
    ladders = decay.ladders(_panels(results, "categorical")[0])
    if not ladders:
        raise InputError("these results have no two oracles that differ in one flaw; sweep oracle and oracle:slip=0.01")
    with styled():
        return decay.decay(ladders)


def ranking(
    results: Results, budget: float = inf, cost: str = "nfe", *, by: str | None = None, sampler: str | None = None
) -> "pl.DataFrame":
    """Rank the decoders on each target, each by its best cell within a budget.

    It warns of each decoder that it cannot rank, of a setting that no held-out seed chose, and of the tie rule.

    Parameters
    ----------
    results, sampler
        As for `accuracy`.
    budget
        The most that a sample may cost on average. By default there is no limit.
    cost
        What the budget counts: "nfe" (the canvases, or passes), "rounds" or "steps".
    by
        "accuracy", "sampling_error", "learning_error", "nats" (their sum), "prob" or "log_prob". By default accuracy,
        but where every string is valid, nats, or "prob" for greedy cells.

    Returns
    -------
    polars.DataFrame
        A row for each target and decoder, with `rank`, the `score`, its `value` and 95% interval (`low`, `high`),
        `nfe`, `rounds`, the two errors, and the `samples` and `seeds` that the value pools. `name` is the decoder's
        name in figures, and `flattered` says that the reported samples chose its setting.
        `within_noise_of` lists the decoders that the samples cannot tell from this one.
    """
    import polars as pl

    score = _score(by)
    copied = "nfe", "rounds", "sampling_error", "learning_error", "collapsed", "samples", "seeds"
    rows = [
        {"target": each.panel.name, "rank": standing.rank, "name": standing.series}
        | {"decoder": standing.row["decoder"], "steps": standing.row["steps"], "score": each.score.name}
        | dict(zip(("value", "low", "high"), standing.estimate, strict=True))
        | {name: standing.row[name] for name in copied}
        | {"within_noise_of": standing.level_with, "tie_warning": standing.warning, "flattered": standing.is_flattered}
        for each in _ranked(*_panels(results, sampler, score), [budget], _cost(cost), score)
        for standing in each.by_budget[budget]
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def latex(
    results: Results,
    path: str | os.PathLike[str] | None = None,
    *,
    budgets: Sequence[float] | None = None,
    cost: str | None = None,
    by: str | None = None,
    sampler: str | None = None,
) -> str:
    """Write the rankings as a LaTeX `tabular`, with a row for each decoder and a column for each budget.

    Each entry has the score, its noise, its cost and its setting. The best is bold, and those within the noise of it
    are underlined. The table's first lines explain its other marks.

    Parameters
    ----------
    results, by, sampler
        As for `ranking`.
    path
        A file to write the table to.
    budgets
        By default the largest four of the results' step budgets, and more if a decoder keeps to none of those.
    cost
        As for `ranking`. By default "steps" where the budgets are the results' own, and else "nfe".

    Returns
    -------
    str
        The table.
    """
    panels, sampler = _panels(results, sampler, _score(by))
    cost = _cost(cost or ("steps" if budgets is None and step_budgets(panels) else "nfe"))
    budgets = sorted(set(_usual_budgets(panels, cost) if budgets is None else np.atleast_1d(budgets).tolist()))
    text = latex_table(_ranked(panels, sampler, budgets, cost, _score(by)), budgets, cost)
    if path is not None:
        LATEX.write(Path(path), text.encode())
    return text


def _against_cost(panels: Sequence[Panel], sampler: str, score: scores.Score | None, cost: str | None) -> Figure:
    if flattered := [series for panel in panels for series in panel.flattered_curves(sampler)]:
        warnings.warn(flattery_notice(flattered), stacklevel=3)
    costs = None if cost is None else {_cost(cost): (COSTS | STEPS)[_cost(cost)]}
    with styled():
        return curves.against_cost(panels, sampler, score, costs, with_frontier=score is scores.NATS)


def _usual_budgets(panels: Sequence[Panel], cost: str) -> list[float]:
    budgets: list[float] = [*(step_budgets(panels) or pass_budgets(panels, cost))[-_COLUMNS:]]
    all_fit = all(
        min(cost_of(row, cost) for row in panel.select(series=series)) <= budgets[-1]
        for panel in panels
        for series in panel.series()
    )
    return budgets if all_fit else [*budgets, inf]


def _ranked(
    panels: Sequence[Panel], sampler: str, budgets: Sequence[float], cost: str, by: scores.Score | None
) -> list[Ranked]:
    ranked, notices = [], []
    for panel in panels:
        score = by or scores.leading_score(panel.select(sampler=sampler)[0])
        by_budget = {budget: standings(panel, score, budget, cost, sampler) for budget in budgets}
        reasons = left_out(panel, score, max(budgets), cost, sampler)
        ranked.append(Ranked(panel, score, by_budget, reasons))
        own = warnings_of(list(by_budget.values()))
        if reasons:
            would_fit = reasons.keys() - left_out(panel, score, max(budgets), "steps", sampler).keys()
            own.append(left_out_notice(reasons) + (' To compare at equal steps, give cost="steps".' * bool(would_fit)))
        if flattered := [each.series for found in by_budget.values() for each in found if each.is_flattered]:
            own.append(flattery_notice(flattered))
        notices += [f"{panel.name}: {notice}" for notice in own]
    if not any(found for each in ranked for found in each.by_budget.values()):
        raise InputError(f"no {sampler} cell has that score within {max(budgets):g} {UNITS[cost]}. {notices[0]}")
    for notice in notices:
        warnings.warn(notice, stacklevel=3)
    return ranked


def _panels(results: Any, sampler: str | None, score: scores.Score | None = None) -> tuple[list[Panel], str]:
    """Those that have cells of the sampler, with the score, by default their leading one; and the sampler."""
    rows = _rows(results)
    for notice in outdated_notices(rows):
        warnings.warn(notice, stacklevel=3)
    if any(row["steps_run"] is None for row in rows):
        warnings.warn("rows of samples that came from elsewhere have no cost, and are left out", stacklevel=3)
    panels = arrange(row for row in rows if row["steps_run"] is not None)
    usual = next((name for name in SAMPLERS if any(row["sampler"] == name for row in rows)), SAMPLERS[0])
    sampler = match_name("sampler", sampler or usual, SAMPLERS)
    fitting = [
        panel
        for panel in panels
        if any((score or scores.leading_score(row)).estimate(row) for row in panel.select(sampler=sampler))
    ]
    wanted = f"{sampler} cell with a cost and " + (f"the score {score.name!r}" if score else "a telling score")
    if not fitting:
        raise InputError(f"these results have no {wanted}")
    if others := [panel.name for panel in panels if panel not in fitting]:
        warnings.warn(f"Left out, with no {wanted}: {'; '.join(others)}", stacklevel=3)
    return fitting, sampler


def _rows(results: Any) -> list[Row]:
    given = api.read_results(results) if isinstance(results, str | os.PathLike) else results
    if isinstance(given, Mapping):
        given = [given]
    elif hasattr(given, "to_dicts"):
        given = given.to_dicts()
    try:
        return merged(parse_row(dict.fromkeys(FORMAT.since) | dict(row))[1] for row in given)
    except KeyError as error:
        raise InputError(f"these results lack the column {error}; give the frame that sweep returns") from None
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"a {type(results).__name__} is no results table; give the frame that sweep returns") from None


def _score(name: str | None) -> scores.Score | None:
    return None if name is None else scores.BY_NAME[match_name("score", name, scores.BY_NAME)]


def _cost(name: str) -> str:
    name = match_name("cost", name, [*UNITS, *_OTHER_NAMES])
    return _OTHER_NAMES.get(name, name)
