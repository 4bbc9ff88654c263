"""A denoiser's rates on a prompt set."""

from dataclasses import replace

import numpy as np

from unmasklab.bench.cell import Cell
from unmasklab.bench.measure import decode_cell
from unmasklab.bench.table import Row
from unmasklab.core.arrays import Ints
from unmasklab.core.protocols import Denoiser
from unmasklab.decoding.loop import Progress
from unmasklab.decoding.run import Run
from unmasklab.decoding.stages import stages
from unmasklab.metrics.accuracy import judge
from unmasklab.metrics.error_split import exact_draws
from unmasklab.metrics.likelihood import likelihood_scores
from unmasklab.oracle.prompts import PROMPT_SETS, count_prompts, starting_canvases
from unmasklab.runtime.progress import progress_bar
from unmasklab.training.config import Config
from unmasklab.training.data import Strings
from unmasklab.training.prompts import canvas_length, make_prompts
from unmasklab.training.subject import Subject


class Exam:
    """One prompt set at one length. Making it refuses one that cannot be sat."""

    def __init__(self, config: Config, name: str, length: int, trained_with: Config | None = None) -> None:
        self.name = name
        self.cell = config.cell().changed(length=canvas_length(name, length), prompts=config.prompts_of(name)).checked()
        self.oracle = self.cell.oracle()
        rng, samples = np.random.default_rng([config.seed, 3]), config.evaluation.n_samples
        if name in PROMPT_SETS:
            strings = Strings(self.oracle, config.data.train_split, (trained_with or config).seed)
            self.prompts = make_prompts(name, self.oracle, strings, samples, rng)
        else:
            count = max(count_prompts(self.oracle, name) or 0, samples)
            self.prompts = starting_canvases(self.oracle, name, count, config.seed)
        if config.evaluation.eval_type == "random":
            self.prompts = rng.choice(self.prompts, samples, replace=samples > len(self.prompts))
        list(stages(self.oracle, self.cell.load_decoder(), self.prompts))

    def sit(self, denoiser: Denoiser, progress: Progress | None = None) -> Row:
        cell = replace(self.cell, samples=len(self.prompts))
        return scores(self.name, cell, self.prompts, decode_cell(cell, denoiser, self.prompts, progress))


def scores(name: str, cell: Cell, prompts: Ints, run: Run) -> Row:
    """Of a run on the prompt set `name`."""
    oracle = cell.oracle()
    verdicts = judge(oracle, run.tokens, run.dead_end)
    valid = run.tokens[verdicts.valid]
    exact = exact_draws(oracle, len(valid), cell.seed) if name == "unconditional" else None
    row = {
        "prompts": name,
        "length": oracle.length,
        "decoder": cell.decoder,
        "steps": cell.steps,
        "samples": len(prompts),
        **verdicts.rates(),
        "both": float((verdicts.rule1 & verdicts.rule2).mean()),
        "distinct": len(np.unique(valid, axis=0)),
        "distinct_exact": None if exact is None else len(np.unique(exact, axis=0)),
    }
    if oracle.weighted:
        is_greedy = cell.sampler == "greedy"
        row |= likelihood_scores(oracle, run.tokens, prompts, cell.seed, is_greedy)
    return row


def examine(subject: Subject) -> list[Row]:
    """A row for each prompt set and length of the config."""
    config = subject.config
    names, lengths = config.evaluation.eval_dataset, config.evaluation.lengths or [config.data.l]
    exams = [Exam(config, name, length, subject.trained_with) for name in names for length in lengths]
    with progress_bar("prompts", sum(len(exam.prompts) for exam in exams)) as advance:
        return [exam.sit(subject.denoiser(exam.oracle), advance) for exam in exams]


def sample_prompt_set(cell: Cell, name: str) -> tuple[Cell, Row, Run]:
    """Decode the cell's samples from a prompt set. A finite set is taken in turn, in a random order."""
    # The sets start from a blank canvas, even in a task that has prompts of its own.
    cell = cell.changed(length=canvas_length(name, cell.length), prompts=cell.prompts and "canvas:").checked()
    oracle, rng = cell.oracle(), np.random.default_rng([cell.seed, 3])
    listed = make_prompts(name, oracle, Strings(oracle, 1, cell.seed), cell.samples, rng)
    prompts = np.resize(rng.permutation(listed), (cell.samples, listed.shape[1]))
    with progress_bar("prompts", cell.samples) as advance:
        run = decode_cell(cell, cell.load_denoiser(), prompts, advance)
    return cell, scores(name, cell, prompts, run), run
