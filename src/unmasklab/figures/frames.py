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
from unmasklab.figures import curves, decay, frontier
from unmasklab.figures.panels import COSTS, SAMPLERS, Panel, arrange, pass_budgets, passes
from unmasklab.figures.rankings import standings, warnings_of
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
    panels, sampler = _panels(results, sampler)
    with styled():
        return curves.accuracy_against(panels, sampler, _costs(cost, curves.STEPS))


def nats(results: Results, cost: str | None = None) -> Figure:
    """Draw the sampling error plus the learning error against cost, with the frontier of the least error.

    Parameters
    ----------
    results
        As for `accuracy`.
    cost
        "nfe" or "rounds". By default both.

    Returns
    -------
    matplotlib.figure.Figure
    """
    panels, _ = _panels(results, "categorical", scores.NATS)
    with styled():
        return frontier.frontier(panels, scores.NATS, _costs(cost))


def likelihood(results: Results, cost: str | None = None, *, sampler: str | None = None) -> Figure:
    """Draw the outputs' likelihood against cost, beside an exact sampler's and the likeliest completion's.

    Parameters
    ----------
    results, cost
        As for `nats`.
    sampler
        As for `accuracy`. Categorical cells show the mean of ln p(output | prompt), and greedy ones the mean of p.

    Returns
    -------
    matplotlib.figure.Figure
    """
    panels, sampler = _panels(results, sampler, scores.PROB)
    score = scores.PROB if sampler == "greedy" else scores.LOG_PROB
    with styled():
        return curves.likelihood_against(panels, sampler, score, _costs(cost))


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
    """Rank the decoders on each target, each by its best cell within a budget. Warns where the tie rule matters.

    Parameters
    ----------
    results, sampler
        As for `accuracy`.
    budget
        The most that a sample may cost on average. By default there is no limit.
    cost
        What the budget counts: "nfe" or "rounds".
    by
        "accuracy", "nats", "prob" or "log_prob". By default accuracy, but where every string is valid, nats, or
        "prob" for greedy cells. A decoder that lacks the score is left out.

    Returns
    -------
    polars.DataFrame
        A row for each target and decoder, with `rank`, the `score`, its `value` and 95% interval (`low`, `high`),
        `nfe`, `rounds`, and the `samples` and `seeds` that the value pools.
        `within_noise_of` lists the decoders that the samples cannot tell from this one.
    """
    import polars as pl

    rows = [
        {
            "target": panel.name,
            "rank": standing.rank,
            "decoder": standing.row["decoder"],
            "steps": standing.row["steps"],
        }
        | {"score": score.name, **dict(zip(("value", "low", "high"), standing.estimate, strict=True))}
        | {name: standing.row[name] for name in ("nfe", "rounds", "collapsed", "samples", "seeds")}
        | {"within_noise_of": standing.level_with, "tie_warning": standing.warning}
        for panel, score, by_budget in _ranked(*_panels(results, sampler), [budget], _cost(cost), by)
        for standing in by_budget[budget]
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def latex(
    results: Results,
    path: str | os.PathLike[str] | None = None,
    *,
    budgets: Sequence[float] | None = None,
    cost: str = "nfe",
    by: str | None = None,
    sampler: str | None = None,
) -> str:
    """Write the rankings as a LaTeX `tabular`, with a row for each decoder and a column for each budget.

    Each entry has the score, its noise, and its canvases and rounds. Bold marks the best and all within the noise of
    it, and a dagger a score that the tie rule changes.

    Parameters
    ----------
    results, cost, by, sampler
        As for `ranking`.
    path
        A file to write the table to.
    budgets
        By default the largest four of the results' step budgets, and more if a decoder keeps to none of those.

    Returns
    -------
    str
        The table.
    """
    (panels, sampler), cost = _panels(results, sampler), _cost(cost)
    budgets = sorted(set(_usual_budgets(panels, cost) if budgets is None else np.atleast_1d(budgets).tolist()))
    text = latex_table(_ranked(panels, sampler, budgets, cost, by), budgets, cost)
    if path is not None:
        LATEX.write(Path(path), text.encode())
    return text


def _usual_budgets(panels: Sequence[Panel], cost: str) -> list[float]:
    rows = [row for panel in panels for row in panel.rows]
    step_budgets = {row["steps"] for row in rows if row["steps"]}
    budgets: list[float] = sorted(step_budgets or pass_budgets(panels, cost))[-_COLUMNS:]
    fitting = {row["series"] for row in rows if passes(row, cost) <= budgets[-1]}
    return budgets if fitting == {row["series"] for row in rows} else [*budgets, inf]


def _ranked(panels: Sequence[Panel], sampler: str, budgets: Sequence[float], cost: str, by: str | None) -> list[Ranked]:
    ranked: list[Ranked] = []
    for panel in panels:
        leading = scores.leading_score(panel.select(sampler=sampler)[0])
        score = leading if by is None else scores.BY_NAME[match_name("score", by, scores.BY_NAME)]
        by_budget = {budget: standings(panel, score, budget, cost, sampler) for budget in budgets}
        for warning in warnings_of(list(by_budget.values())):
            warnings.warn(f"{panel.name}: {warning}", stacklevel=3)
        ranked.append((panel, score, by_budget))
    if not any(found for _, _, by_budget in ranked for found in by_budget.values()):
        raise InputError(f"no {sampler} cell has that score within {max(budgets):g} {COSTS[cost]}")
    return ranked


def _panels(results: Any, sampler: str | None, score: scores.Score = scores.ACCURACY) -> tuple[list[Panel], str]:
    """Those that have cells of the sampler with the score, and the sampler."""
    rows = _rows(results)
    for notice in outdated_notices(rows):
        warnings.warn(notice, stacklevel=3)
    if any(row["steps_run"] is None for row in rows):
        warnings.warn("rows of samples that came from elsewhere have no cost, and are left out", stacklevel=3)
    panels = arrange(row for row in rows if row["steps_run"] is not None)
    usual = next((name for name in SAMPLERS if any(row["sampler"] == name for row in rows)), SAMPLERS[0])
    sampler = match_name("sampler", sampler or usual, SAMPLERS)
    if fitting := [panel for panel in panels if any(map(score.estimate, panel.select(sampler=sampler)))]:
        return fitting, sampler
    raise InputError(f"these results have no {sampler} cell with a cost and the score {score.name!r}")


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


def _cost(name: str, more: Iterable[str] = ()) -> str:
    name = match_name("cost", name, [*COSTS, *more, *_OTHER_NAMES])
    return _OTHER_NAMES.get(name, name)


def _costs(name: str | None, more: Mapping[str, str] = COSTS) -> dict[str, str] | None:
    """That one cost with its label, or None for the figure's own choice."""
    if name is None:
        return None
    cost = _cost(name, more)
    return {cost: {**COSTS, **more}[cost]}
