"""From a cell to its row of results."""

from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from unmasklab.bench.cell import Cell
from unmasklab.bench.held_out import learning_error_by_side
from unmasklab.bench.objects import Named, split_name, value_of
from unmasklab.bench.table import COLUMNS, ERRORS, FORMAT_VERSION, TIE_RULES, Row, cell_columns, tie_samples
from unmasklab.core.arrays import Canvases
from unmasklab.core.protocols import Denoiser, Sampler
from unmasklab.decoding.loop import Progress, decode
from unmasklab.decoding.run import Run
from unmasklab.metrics.accuracy import Verdicts, judge
from unmasklab.metrics.diversity import MEASURES, measure_diversity
from unmasklab.metrics.error_split import ErrorSplit, LooksAtDraws, check_stands_in, exact_draws, split_from
from unmasklab.metrics.likelihood import all_valid, likelihood_scores
from unmasklab.metrics.marginal_distance import marginal_tv
from unmasklab.metrics.rare import rare_draws
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import Rule, rule_of
from unmasklab.runtime.files import digest

#: Decoders whose choice of slots meets no ties, unless they are told to go by confidence alone.
_WITHOUT_TIES = ("uniform", "gaussian", "ar", "random", "halton", "plan", "dus", "remdm", "maskgit", "speculative")
#: An exact sampler's measures, which many cells of a sweep share: by its count, seed and prompts.
_EXACT: WeakKeyDictionary[Oracle, dict[object, Row]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Outcome:
    run: Run
    verdicts: Verdicts
    #: None where the errors are not defined.
    split: ErrorSplit | None
    row: Row


def decode_cell(
    cell: Cell, denoiser: Denoiser, canvas: Canvases | None = None, progress: Progress | None = None
) -> Run:
    with cell.explaining_errors():
        return decode(
            denoiser,
            cell.load_decoder(),
            samples=cell.samples,
            seed=cell.seed,
            canvas=cell.starts() if canvas is None else canvas,
            sampler=cell.sampler,
            temperature=cell.temperature,
            top_p=cell.top_p,
            guard=cell.guard and cell.oracle(),
            progress=progress,
        )


def split_cell(
    cell: Cell,
    denoiser: Denoiser,
    progress: Progress | None = None,
    prompts: Canvases | None = None,
    means_only: bool = False,
) -> ErrorSplit | None:
    """None where the errors are not defined."""
    if cell.sampler == "categorical":
        oracle, starts = cell.oracle(), _starts(cell) if prompts is None else prompts
        rare = None if means_only else rare_draws(oracle, starts, cell.seed, _rule(cell) if prompts is None else None)
        sampler = Sampler(temperature=cell.temperature, top_p=cell.top_p)
        with cell.explaining_errors(), suppress(LooksAtDraws):
            check_stands_in(oracle, denoiser)
            decoder = cell.load_decoder()
            return split_from(oracle, denoiser, decoder, starts, rare, cell.seed, cell.guard, sampler, progress)
    return None


def _starts(cell: Cell) -> Canvases:
    starts = cell.starts()
    return np.tile(cell.oracle().blank, (cell.samples, 1)) if starts is None else starts


def _rule(cell: Cell) -> Rule | None:
    return rule_of(cell.oracle(), value_of(cell.prompts)) if cell.prompts else None


def run_cell(cell: Cell, progress: Progress | None = None) -> Outcome:
    """Decode and measure a checked cell. Under categorical sampling, `progress` counts each sample twice."""
    oracle, inputs, denoiser = cell.oracle(), cell.inputs(), cell.load_denoiser()
    run, split = decode_cell(cell, denoiser, None, progress), split_cell(cell, denoiser, progress)
    verdicts = judge(oracle, run.tokens, run.dead_end)
    row = sample_columns(cell, run.tokens, verdicts) | cost_columns(run, verdicts) | {"inputs": inputs}
    row |= error_columns(split) | learning_error_by_side(denoiser, split)
    return Outcome(run, verdicts, split, row | _under_other_ties(cell, denoiser, row))


def measure_cell(cell: Cell) -> Row:
    return run_cell(cell).row


def sample_columns(cell: Cell, tokens: Canvases, verdicts: Verdicts) -> Row:
    """A row with all that the finished canvases tell. Its other columns are empty."""
    oracle, starts, valid = cell.oracle(), cell.starts(), verdicts.valid
    prompts = np.tile(oracle.blank, (len(tokens), 1)) if starts is None else starts
    # Where all valid strings are equally likely, the scores would only repeat the accuracy.
    uniform = not oracle.weighted and cell.prior == "strings"
    greedy = cell.sampler == "greedy"
    return {
        **dict.fromkeys(COLUMNS),
        **cell_columns(cell),
        **verdicts.rates(),
        "valid": int(valid.sum()),
        **_beside_an_exact_sampler(oracle, tokens[valid], None if starts is None else starts[valid], cell.seed),
        **(
            {}
            if uniform and starts is None
            else likelihood_scores(oracle, tokens, prompts, cell.seed, greedy, _rule(cell))
        ),
        "all_valid": all_valid(oracle),
        "format_version": FORMAT_VERSION,
    }


def cost_columns(run: Run, verdicts: Verdicts) -> Row:
    valid = verdicts.valid
    return {
        "dead_ends": int(run.dead_end.sum()),
        "nfe": float(run.nfe[valid].mean()) if valid.any() else None,
        "rounds": float(run.rounds[valid].mean()) if valid.any() else None,
        "nfe_all": float(run.nfe.mean()),
        "rounds_all": float(run.rounds.mean()),
        "steps_run": float(run.steps_run.mean()),
    }


def error_columns(split: ErrorSplit | None) -> Row:
    return {name: getattr(split, name, None) for name in ERRORS}


def _beside_an_exact_sampler(oracle: Oracle, valid: Canvases, starts: Canvases | None, seed: int) -> Row:
    """The measures that depend on the number of samples, for `valid` and for as many exact draws."""
    known, key = _EXACT.setdefault(oracle, {}), (len(valid), seed, starts is not None and digest(starts.tobytes()))
    if key not in known:
        known[key] = _spread(oracle, exact_draws(oracle, len(valid), seed, starts) if len(valid) else valid, starts)
    ours, exact = _spread(oracle, valid, starts), known[key]
    return {
        **ours,
        **{f"{name}_exact": exact[name] for name in MEASURES},
        "collapsed": ours["distinct"] < exact["distinct"] / 2,
        "marginal_tv_floor": exact["marginal_tv"],
    }


def _spread(oracle: Oracle, tokens: Canvases, starts: Canvases | None) -> Row:
    diversity = measure_diversity(oracle.grammar, oracle.length, oracle.grammar.vocabulary.contents(tokens))
    return {**diversity, "marginal_tv": marginal_tv(oracle, tokens, starts)}


def _under_other_ties(cell: Cell, denoiser: Denoiser, row: Row) -> Row:
    """The score that leads the rankings, from a few samples under each other tie rule."""
    name, options = split_name(cell.decoder)
    meets_ties = name not in _WITHOUT_TIES or options.get("order") == "confidence" or options.get("noise") == "0"
    if cell.guard or not meets_ties:
        return {}
    decoder, starts, columns = cell.load_decoder(), cell.starts(), {}
    # A list of prompts may be sorted, so its first ones would not stand for it.
    starts = None if starts is None else np.random.default_rng(cell.seed).permutation(starts)[: tie_samples(row)]
    for rule in TIE_RULES:
        if rule != decoder.ties:
            other = Named(cell.decoder, decoder.model_copy(update={"ties": rule}))
            probe = replace(cell, decoder=other, samples=tie_samples(row))
            with cell.explaining_errors():
                if not row["all_valid"]:
                    run = decode_cell(probe, denoiser, starts)
                    columns[f"accuracy_ties_{rule}"] = float(
                        judge(cell.oracle(), run.tokens, run.dead_end).valid.mean()
                    )
                elif split := split_cell(probe, denoiser, prompts=starts, means_only=True):
                    columns[f"error_ties_{rule}"] = split.sampling_error + split.learning_error
    return columns
