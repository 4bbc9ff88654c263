"""Whose fault a denoiser's failures are, and where it departs from the oracle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from unmasklab.bench.cell import Cell
from unmasklab.bench.held_out import learning_error_by_side
from unmasklab.bench.measure import decode_cell, split_cell
from unmasklab.bench.table import ERRORS
from unmasklab.core.protocols import Denoiser
from unmasklab.decoders.schedules import Schedule
from unmasklab.decoding.run import Run
from unmasklab.metrics.accuracy import judge
from unmasklab.metrics.blame import Blame, assign_blame
from unmasklab.metrics.divergence import TIMES, kl_table
from unmasklab.metrics.likelihood import likelihood_scores
from unmasklab.runtime.progress import progress_bar
from unmasklab.targets.vocabulary import MASK
from unmasklab.training.config import Config, trained_profile
from unmasklab.training.findings import Findings, Reveal
from unmasklab.training.noise import Profile
from unmasklab.training.subject import subject_of

STORIES = 2
BUDGETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def investigate(config: Config, outputs: Path, checkpoint: Path | None = None) -> Findings:
    subject = subject_of(config, outputs, checkpoint)
    config = subject.config
    cell = config.cell().checked()
    oracle, causal = cell.oracle(), config.model.causal
    denoiser, budgets = subject.denoiser(oracle), () if causal else BUDGETS
    trained_under = trained_profile(subject.checkpoint) if subject.checkpoint else None
    masked_by = None if causal else _noise_to_mask_by(config, trained_under, len(oracle.blank))
    noise = masked_by.at(TIMES) if masked_by else None
    # The errors are defined for plain categorical sampling alone.
    plain = replace(cell, sampler="categorical", temperature=1.0)
    scheduled = dict(_at_each_budget(replace(plain, decoder=config.schedule.spec), budgets))
    with progress_bar("decodes", cell.samples * (2 + len(scheduled) + len(TIMES))) as advance:
        run, split = decode_cell(cell, denoiser, None, advance), split_cell(plain, denoiser, advance)
        splits = {steps: split_cell(other, denoiser, advance) for steps, other in scheduled.items()}
        kl_sums, kl_counts = kl_table(oracle, denoiser, noise, run.canvas_after(0), cell.seed, advance)
    verdicts, blame = judge(oracle, run.tokens, run.dead_end), assign_blame(oracle, run)
    rates = verdicts.rates()
    summary = {
        **{name: rates[name] for name in ("accuracy", "accuracy_low", "accuracy_high")},
        **{name: getattr(split, name, None) for name in ERRORS},
        **learning_error_by_side(denoiser, split),
        "samples": cell.samples,
        "blamed_on_denoiser": int(blame.on_denoiser.sum()),
        "blamed_on_sampler": int(blame.on_sampler.sum()),
    }
    if oracle.weighted or cell.prompts:
        summary |= likelihood_scores(oracle, run.tokens, cell.starts(), cell.seed, cell.sampler == "greedy")
    # One failure of each kind comes first.
    failures = [np.flatnonzero(blamed)[:STORIES] for blamed in (blame.on_denoiser, blame.on_sampler)]
    invalid = [indices[rank] for rank in range(STORIES) for indices in failures if rank < len(indices)][:STORIES]
    valid = np.flatnonzero(verdicts.valid & (run.steps_run > 0))[:STORIES]
    half_masked = run.canvas_after(int(np.median(run.reveal_step[0])))[0]
    attention = getattr(denoiser, "attention", None)
    return Findings(
        cell=cell,
        network=config.model.architecture,
        summary=summary,
        split=split,
        splits_by_steps={steps: found for steps, found in splits.items() if found},
        sides_by_steps={steps: learning_error_by_side(denoiser, found) for steps, found in splits.items() if found},
        schedule=None if causal else config.schedule.spec,
        trained_under=trained_under,
        masked_by=masked_by,
        kl_sums=kl_sums,
        kl_counts=kl_counts,
        valid_stories=[_story(cell, denoiser, run, blame, index) for index in valid],
        invalid_stories=[_story(cell, denoiser, run, blame, index) for index in invalid],
        attention=attention and (half_masked, attention(half_masked, (half_masked == MASK).mean())),
    )


def _noise_to_mask_by(config: Config, trained_under: Profile | None, slots: int) -> Profile:
    """The one that the config states, or else that of training, which a checkpoint knows at its own length."""
    if trained_under and not config.schedule.is_stated and trained_under.table.shape[1] == slots:
        return trained_under
    return config.schedule.profile(slots)


def _at_each_budget(cell: Cell, budgets: Sequence[int]) -> Iterator[tuple[int, Cell]]:
    """But for those that are too small for the schedule's blocks."""
    for steps in budgets:
        block = replace(cell, steps=steps).load_decoder().block
        if block is None or steps * block > cell.length:
            yield steps, replace(cell, steps=steps)


def _story(cell: Cell, denoiser: Denoiser, run: Run, blame: Blame, index: int) -> list[Reveal]:
    """One sample's steps, up to the one that killed it."""
    steps = np.append(run.reveal_step[index], run.taken_back[run.taken_back[:, 0] == index, 3])
    fatal, decoder = blame.fatal_step[index], cell.load_decoder()
    numbers = np.unique(steps[(steps > 0) & ((steps <= fatal) | (fatal < 0))])
    before = np.array([run.canvas_after(number - 1)[index] for number in numbers])
    after = np.array([run.canvas_after(number)[index] for number in numbers])
    written = (before != after) & (after != MASK)
    # A token that is rewritten is shown with the rows that its slot has when masked.
    before = np.where(before != after, MASK, before)
    on_a_clock = isinstance(decoder, Schedule) and decoder.block is None
    t = 1 - (numbers - 1) / (decoder.steps or 1) if on_a_clock else (before == MASK).mean(axis=1)
    d, q = cell.oracle().marginals(before), denoiser(before, t).probabilities()
    return [
        Reveal(
            number=int(number),
            canvas=after[row],
            slots=np.flatnonzero(written[row]),
            d=d[row, written[row]],
            q=q[row, written[row]],
            impossible=blame.impossible[index, written[row]] if number == fatal else None,
        )
        for row, number in enumerate(numbers)
    ]
