"""From a cell to its row of results."""

from contextlib import suppress
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from unmasklab.bench.cell import Cell
from unmasklab.bench.held_out import learning_error_by_side
from unmasklab.bench.objects import NamedObject, split_name, value_of
from unmasklab.bench.profiles import profile_column
from unmasklab.bench.table import COLUMNS, ERRORS, FORMAT_VERSION, TIE_RULES, Row, tie_samples
from unmasklab.core.arrays import Canvases
from unmasklab.core.protocols import Denoiser
from unmasklab.decoders.schedules import Schedule
from unmasklab.decoding.forced import LooksAtDraws
from unmasklab.decoding.loop import Progress, decode
from unmasklab.decoding.processes import process_named
from unmasklab.decoding.run import Run
from unmasklab.metrics.accuracy import Verdicts, judge
from unmasklab.metrics.batching import chooses_by_canvas, in_proportion
from unmasklab.metrics.diversity import MEASURES, measure_diversity
from unmasklab.metrics.error_split import ErrorSplit, check_stands_in, exact_draws, split_from
from unmasklab.metrics.likelihood import all_valid, likelihood_scores
from unmasklab.metrics.marginal_distance import marginal_tv
from unmasklab.metrics.rare import RareDraws, rare_draws
from unmasklab.metrics.reveals import Revealer
from unmasklab.metrics.total_variation import tv_at_least
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import PromptRule, rule_of
from unmasklab.runtime.files import digest

#: Decoders whose choice of slots meets no ties, unless they are told to go by confidence alone.
_WITHOUT_TIES = (
    *("uniform", "gaussian", "ar", "random", "halton", "plan", "dus", "remdm", "maskgit", "speculative"),
    # Their slots tie only where the noise has made them alike.
    *("ancestral", "renoise"),
)
#: An exact sampler's measures, which many cells of a sweep share: by its count, seed and prompts.
_EXACT: WeakKeyDictionary[Oracle, dict[object, Row]] = WeakKeyDictionary()


@dataclass(frozen=True)
class MeasuredCell:
    run: Run
    verdicts: Verdicts
    #: None where the errors are not defined.
    split: ErrorSplit | None
    row: Row


def decode_cell(
    cell: Cell, denoiser: Denoiser, canvas: Canvases | None = None, progress: Progress | None = None
) -> Run:
    with cell.explaining_errors():
        decoder, canvas = cell.load_decoder(), cell.starts() if canvas is None else canvas
        # With nothing left to chance, every sample from the blank canvas is the same.
        alike = cell.sampler == "greedy" and canvas is None and not cell.guard and chooses_by_canvas(denoiser, decoder)
        rows = 1 if alike else cell.samples
        run = decode(
            denoiser,
            decoder,
            samples=rows,
            seed=cell.seed,
            canvas=canvas,
            sampler=cell.load_sampler(),
            guard=cell.guard and cell.oracle(),
            process=cell.process,
            progress=in_proportion(progress, rows, cell.samples),
        )
    return _repeated(run, cell.samples) if alike else run


def _repeated(run: Run, samples: int) -> Run:
    """Of a run with one sample, which took nothing back."""
    by_row = ("tokens", "dead_end", "reveal_step", "nfe", "rounds")
    return replace(run, **{name: getattr(run, name).repeat(samples, axis=0) for name in by_row})


def may_have_errors(cell: Cell) -> bool:
    """The errors in nats follow categorical draws at masked slots."""
    return cell.sampler == "categorical" and process_named(cell.process).has_errors_in_nats


def split_cell(cell: Cell, denoiser: Denoiser, progress: Progress | None = None) -> ErrorSplit | None:
    """None where the errors are not defined."""
    if not may_have_errors(cell):
        return None
    starts = _or_blanks(cell, cell.starts())
    return _split(cell, denoiser, starts, rare_draws(cell.oracle(), starts, cell.seed, _rule(cell)), progress)


def _split(
    cell: Cell, denoiser: Denoiser, starts: Canvases, rare: RareDraws | None = None, progress: Progress | None = None
) -> ErrorSplit | None:
    with cell.explaining_errors(), suppress(LooksAtDraws):
        parts = Revealer(
            oracle=cell.oracle(),
            denoiser=check_stands_in(cell.oracle(), denoiser),
            decoder=cell.load_decoder(),
            seed=cell.seed,
            guard=cell.guard,
            sampler=cell.load_sampler(),
        )
        return split_from(parts, starts, rare, progress)
    return None


def _or_blanks(cell: Cell, starts: Canvases | None) -> Canvases:
    return np.tile(cell.oracle().blank, (cell.samples, 1)) if starts is None else starts


def _rule(cell: Cell) -> PromptRule | None:
    return rule_of(cell.oracle(), value_of(cell.given("prompts"))) if cell.prompts else None


def run_cell(cell: Cell, progress: Progress | None = None, *, with_tv: bool = False) -> MeasuredCell:
    """Decode and measure a checked cell. If it `may_have_errors`, `progress` counts each sample twice."""
    oracle, inputs, denoiser = cell.oracle(), cell.inputs(), cell.load_denoiser()
    run, split = decode_cell(cell, denoiser, None, progress), split_cell(cell, denoiser, progress)
    verdicts = judge(oracle, run.tokens, run.dead_end)
    row = sample_columns(cell, run.tokens, verdicts) | cost_columns(run, verdicts) | {"inputs": inputs}
    row |= error_columns(split) | learning_error_by_side(denoiser, split) | {"masking_profile": profile_column(cell)}
    if with_tv:
        row |= tv_column(cell, run.tokens)
    return MeasuredCell(run, verdicts, split, row | _under_other_ties(cell, denoiser, row))


def measure_cell(cell: Cell, *, with_tv: bool = False) -> Row:
    return run_cell(cell, with_tv=with_tv).row


def tv_column(cell: Cell, tokens: Canvases) -> Row:
    return {"tv_at_least": tv_at_least(cell.oracle(), tokens, cell.starts(), cell.seed)}


def sample_columns(cell: Cell, tokens: Canvases, verdicts: Verdicts) -> Row:
    """A row with all that the finished canvases tell. Its other columns are empty."""
    oracle, starts, valid = cell.oracle(), cell.starts(), verdicts.valid
    # Where all valid strings are equally likely, the scores would only repeat the accuracy.
    uniform = not oracle.weighted and cell.prior == "strings"
    scores = {}
    if not uniform or starts is not None:
        scores = likelihood_scores(oracle, tokens, starts, cell.seed, cell.sampler == "greedy", _rule(cell))
    return {
        **dict.fromkeys(COLUMNS),
        **cell.columns(),
        **verdicts.rates(),
        "valid": int(valid.sum()),
        **_beside_an_exact_sampler(oracle, tokens[valid], None if starts is None else starts[valid], cell.seed),
        **scores,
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
    decoder = cell.load_decoder()
    if cell.guard or not meets_ties or type(decoder).step is Schedule.step:
        return {}
    samples, starts, columns = tie_samples(row), cell.starts(), {}
    if starts is not None:
        # A list of prompts may be sorted, so its first ones would not stand for it.
        starts = np.random.default_rng(cell.seed).permutation(starts)[:samples]
    for rule in TIE_RULES:
        if rule == decoder.ties:
            continue
        other = NamedObject(cell.decoder, decoder.model_copy(update={"ties": rule}))
        probe = cell.changed(decoder=other, samples=samples)
        if not row["all_valid"]:
            run = decode_cell(probe, denoiser, starts)
            with cell.explaining_errors():
                columns[f"accuracy_ties_{rule}"] = float(judge(cell.oracle(), run.tokens, run.dead_end).valid.mean())
        elif may_have_errors(cell) and (split := _split(probe, denoiser, _or_blanks(probe, starts))):
            columns[f"error_ties_{rule}"] = split.sampling_error + split.learning_error
    return columns
