"""From a cell to its row of results."""

from dataclasses import asdict, dataclass

from unmasklab.arrays import Ints
from unmasklab.decoding.loop import Progress, decode
from unmasklab.decoding.run import Run
from unmasklab.decoding.specs import load_decoder
from unmasklab.experiments.cell import Cell
from unmasklab.experiments.table import COLUMNS, FORMAT_VERSION, Row
from unmasklab.metrics.accuracy import Verdicts, judge
from unmasklab.metrics.diversity import Measures, measure_diversity
from unmasklab.oracle.oracle import Oracle


@dataclass(frozen=True)
class Outcome:
    run: Run
    verdicts: Verdicts
    row: Row


def run_cell(cell: Cell, progress: Progress | None = None) -> Outcome:
    """Decode and measure a checked cell."""
    oracle = cell.oracle()
    run = decode(
        oracle,
        load_decoder(cell.decoder, cell.steps),
        samples=cell.samples,
        seed=cell.seed,
        sampler=cell.sampler,
        temperature=cell.temperature,
        top_p=cell.top_p,
        progress=progress,
    )
    verdicts = judge(oracle.grammar, run.tokens, run.dead_end)
    valid = verdicts.valid
    strings = [text for text, is_valid in zip(verdicts.contents, valid, strict=True) if is_valid]
    diversity = measure_diversity(oracle.grammar, oracle.length, strings)
    exact = _exact_diversity(oracle, len(strings), cell.seed)
    row: Row = {
        **asdict(cell),
        **verdicts.rates(),
        "valid": len(strings),
        "dead_ends": int(run.dead_end.sum()),
        "nfe": float(run.nfe[valid].mean()) if strings else None,
        "steps_run": float(run.steps_run.mean()),
        **diversity,
        **{f"{name}_exact": value for name, value in exact.items()},
        "collapsed": len(set(strings)) < (exact["distinct"] or 0) / 2,
        "format_version": FORMAT_VERSION,
    }
    return Outcome(run, verdicts, {column: row[column] for column in COLUMNS})


def measure_cell(cell: Cell) -> Row:
    return run_cell(cell).row


def _exact_draws(oracle: Oracle, samples: int, seed: int) -> Ints:
    # The far end of the seed range keeps these draws apart from the decode's.
    return oracle.sample(samples, seed=2**63 - 1 - seed)


def _exact_diversity(oracle: Oracle, samples: int, seed: int) -> Measures:
    strings = oracle.grammar.vocabulary.contents(_exact_draws(oracle, samples, seed))
    return measure_diversity(oracle.grammar, oracle.length, strings)
