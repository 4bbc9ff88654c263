"""The one decoding loop, for every denoiser, decoder and sampler.

`start` cuts the canvases into stages. Each `step` gives the current stage's unfinished rows a `Turn`, in which the
decoder chooses slots and the sampler draws their tokens, and writes the result into the `State`. A `Reviser`, if there
is one, then looks at the canvas, and may change it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Canvas, Canvases
from unmasklab.core.errors import InputError
from unmasklab.core.matrices import put_at
from unmasklab.core.protocols import Decoder, Denoiser, Guard, check_denoiser
from unmasklab.core.sampling import Sampler, as_sampler
from unmasklab.core.settings import Draws
from unmasklab.core.view import Step
from unmasklab.coupling.samplers import check_can_couple, coupled
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.checks import check_decoder
from unmasklab.decoding.processes import PROCESSES, process_named
from unmasklab.decoding.run import GIVEN, UNREVEALED, Run
from unmasklab.decoding.stages import Stage, stages
from unmasklab.decoding.state import Batch, Reviser, Revision, Setup, State
from unmasklab.decoding.turn import Turn, Writes
from unmasklab.guards.grammar import choose_guard
from unmasklab.oracle.oracle import Oracle

# Rows are decoded in batches of about this many slots, which bounds a prediction's memory.
BATCH_SLOTS = 2**17
# A target whose vocabulary is larger than any alphabet has a batch of this many entries of its table.
LARGE_VOCABULARY, BATCH_ENTRIES = 1_024, 2**23

Progress = Callable[[int], object]


def decode(
    denoiser: Denoiser,
    decoder: Decoder,
    *,
    samples: int | None = None,
    seed: int = 0,
    canvas: ArrayLike | None = None,
    sampler: str | Sampler = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    guard: bool | Oracle | Guard | None = False,
    process: str = "masked",
    progress: Progress | None = None,
) -> Run:
    """Reveal every masked slot, step by step.

    Parameters
    ----------
    denoiser
        Says what each slot may hold.
    decoder
        Chooses the slots to reveal.
    samples
        How many samples to decode; by default one for each canvas.
    seed
        The seed of every random choice.
    canvas
        One partial canvas for all samples, (slot,), or one for each, (sample, slot). By default the denoiser's blank.
        A pretrained model's rows may be padded, or differ in length.
    sampler
        "categorical" or "greedy"; or a `Sampler`, which brings its own `temperature`, `top_p` and `top_k`, and may
        `couple` the draws of neighbouring slots.
    temperature
        Below 1 sharpens categorical draws.
    top_p
        Draw from the fewest likeliest tokens that have this much probability.
    top_k
        Draw from this many likeliest tokens. It applies before `top_p`.
    guard
        Keeps every sample valid: True for the denoiser's own grammar, the oracle of any grammar, a
        `constraint_guard`, or a `Guard` of your own.
    process
        "masked", or "uniform" for uniform-state diffusion, in which the masked slots of `canvas` start as random
        tokens. That needs an `Oracle` and a `UniformStateDecoder`, and takes no guard.
    progress
        Is told how many more samples are finished.

    Returns
    -------
    Run
        The samples, with the history and the cost of each.
    """
    state = start(
        denoiser,
        decoder,
        samples=samples,
        seed=seed,
        canvas=canvas,
        sampler=sampler,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        guard=guard,
        process=process,
    )
    return finish(state, progress)


def start(
    denoiser: Denoiser,
    decoder: Decoder,
    *,
    samples: int | None = None,
    seed: int = 0,
    canvas: ArrayLike | None = None,
    sampler: str | Sampler = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    guard: bool | Oracle | Guard | None = False,
    process: str = "masked",
) -> State:
    """Begin a decode that goes by `step`. The arguments are those of `decode`, and no pass is made yet.

    Returns
    -------
    State
        The state before the first step.
    """
    check_denoiser(denoiser)
    diffusion = process_named(process)
    check_decoder(decoder, diffusion.name)
    diffusion.check_draws(guarded=bool(guard))
    denoiser = diffusion.denoiser_from(denoiser)
    given = denoiser.blank if canvas is None else canvas
    if given is None:
        raise InputError("this denoiser has no blank canvas; pass canvas=")
    starts = denoiser.checked_canvases(given)
    draws = Draws(samples=len(starts) if samples is None else samples, seed=seed)
    sampler = as_sampler(sampler, temperature, top_p, top_k)
    check_can_couple(sampler, decoder, guarded=bool(guard))
    chance = Chance(coupled(sampler, denoiser), draws.seed, denoiser.mask_id)
    guarding = choose_guard(guard, denoiser)
    if guarding is not None:
        guarding = guarding.copy()
        guarding.check(denoiser, starts)
    setup = Setup(denoiser=denoiser, decoder=decoder, chance=chance, guard=guarding, process=diffusion.name)
    return begin(setup, draws.repeat(starts))


def step(state: State, *, in_place: bool = False) -> State:
    """Take one step of the decoder.

    Many samples are decoded a batch at a time, and a step then advances only the current batch.

    Parameters
    ----------
    state
        From `start` or `step`. It stays as it is, so one state can be stepped again.
    in_place
        Change `state` itself, which spares a copy.

    Returns
    -------
    State
        The next state. One that is `done` stays the same.
    """
    if not isinstance(state, State):
        raise InputError(f"step needs the State that start or step returned, not a {type(state).__name__}")
    state = state if in_place else state.copy()
    if state._batch is None:
        return state
    if state._setup.decoder.takes_back:
        state._batch = _without_spent_rows(state, state._batch)
    turn = PROCESSES[state._setup.process].turn(state._setup, state._batch, state._ready)
    choice = turn.choose()
    _write(state, turn, choice, turn.writes(choice))
    going = turn.going(choice)
    turn.batch.number += 1
    state._steps_taken += 1
    if not going.all():
        state._batch = turn.batch.take(np.flatnonzero(going)) if going.any() else _next_batch(state)
    state._ready = turn.ready
    if state._reviser and not state.done:
        _apply(state, state._reviser.revise(state._setup, state.run, turn.latest))
    return state


def begin(setup: Setup, canvas: Canvases, batch_size: int | None = None) -> State:
    """`start`, for parts and canvases that are checked already."""
    record = _blank_record(canvas, setup)
    PROCESSES[setup.process].stop_hopeless(setup.denoiser, record)
    state = State(_setup=setup, _record=record, _stages=_every_stage(setup, canvas, batch_size))
    state._batch = _next_batch(state)
    return state


def begin_revised(reviser: Reviser, first: Revision) -> State:
    """`begin`, for one sample whose canvas a reviser chooses."""
    assert first.restart, "the first revision gives the canvas"
    setup, canvas, *_ = first.restart
    state = State(_setup=setup, _record=_blank_record(canvas, setup), _stages=(), _reviser=reviser)
    _apply(state, first)
    return state


def finish(state: State, progress: Progress | None = None, watch: Callable[[State], object] | None = None) -> Run:
    """Step in place until done. `watch` is called after each step."""
    reported, stage = 0, state._stages_begun
    while not state.done:
        step(state, in_place=True)
        if watch:
            watch(state)
        if progress and stage != state._stages_begun:
            stage = state._stages_begun
            full = _finished_samples(state)
            progress(max(0, full - reported))
            reported = max(full, reported)
    if progress:
        progress(len(state._record.tokens) - reported)
    return state.run


def _finished_samples(state: State) -> int:
    full = (state._record.tokens != state._record.mask_id).all(axis=1)
    if state._batch is not None:
        full[state._batch.samples] = False
    return int(full.sum())


def _blank_record(canvas: Canvases, setup: Setup) -> Run:
    mask_id = setup.denoiser.mask_id
    return Run(
        tokens=canvas.copy(),
        dead_end=np.zeros(len(canvas), bool),
        reveal_step=np.where(canvas == mask_id, UNREVEALED, GIVEN),
        mask_id=mask_id,
        nfe=np.zeros(len(canvas), np.int64),
        rounds=np.zeros(len(canvas), np.int64),
        process=setup.process,
    )


def _every_stage(setup: Setup, canvas: Canvases, batch_size: int | None, steps_before: int = 0) -> tuple[Stage, ...]:
    denoiser, slots = setup.denoiser, max(1, canvas.shape[1])
    wordy = denoiser.blank is not None and denoiser.vocab_size > LARGE_VOCABULARY
    room = BATCH_ENTRIES // denoiser.vocab_size if wordy else BATCH_SLOTS
    room = PROCESSES[setup.process].slots_in_a_batch(room, denoiser.vocab_size)
    size = batch_size or max(1, room // slots // setup.decoder.fan_out(slots))
    return tuple(
        replace(stage, rows=top + stage.rows, steps_before=steps_before + stage.steps_before)
        for top in range(0, len(canvas), size)
        for stage in stages(denoiser, setup.decoder, canvas[top : top + size].copy())
    )


def _apply(state: State, revision: Revision | None) -> None:
    if revision is None:
        return
    record, state._ready = state._record, revision.ready
    state._record = replace(record, nfe=record.nfe + revision.nfe, rounds=record.rounds + revision.rounds)
    if restart := revision.restart:
        state._setup = restart.setup
        state._record = replace(state._record, tokens=restart.canvas.copy(), reveal_step=restart.reveal_step.copy())
        state._stages, state._stages_begun = _every_stage(restart.setup, restart.canvas, None, restart.steps_before), 0
        state._batch = _next_batch(state)


def _next_batch(state: State) -> Batch | None:
    record = state._record
    while state._stages_begun < len(state._stages):
        stage = state._stages[state._stages_begun]
        state._stages_begun += 1
        steps = record.reveal_step[stage.rows]
        before = steps.max(axis=1, initial=stage.steps_before)
        batch = Batch.of(stage, record.tokens[stage.rows], steps == GIVEN, before, record.mask_id)
        going = (batch.masked_at_start > 0) & ~record.dead_end[stage.rows]
        if going.any():
            batch = batch if going.all() else batch.take(np.flatnonzero(going))
            PROCESSES[state._setup.process].start_canvas(state._setup, batch, record)
            return batch.opened(state._setup.denoiser)
    return None


def _without_spent_rows(state: State, batch: Batch) -> Batch:
    """Shorter rows run out of steps first. Each then gets the last pass that it would get alone."""
    spent = batch.out_of_steps()
    if spent.all() or not spent.any():
        return batch
    turn = PROCESSES[state._setup.process].turn(state._setup, batch.take(np.flatnonzero(spent)))
    choice = turn.choose()
    _write(state, turn, choice, turn.writes(choice))
    return batch.take(np.flatnonzero(~spent))


def _write(state: State, turn: Turn, choice: Step, writes: Writes) -> None:
    setup, batch, record = state._setup, turn.batch, state._record
    if setup.decoder.stops_at_end and setup.denoiser.end_ids:
        writes = _spread_ends(setup, batch, writes)
    if setup.ending and not setup.decoder.takes_back:
        writes = _with_endings(setup.ending, batch, writes)
    row, slot, token = writes
    sample = batch.samples[row]
    number = batch.steps_before[row] + (batch.number if choice.number is None else choice.number[row])
    if setup.decoder.takes_back:
        old = batch.canvas[row, slot]
        lines = np.column_stack([sample, slot, old, record.reveal_step[sample, slot], number]).astype(np.int64)
        state._keep_taken_back(lines[old != record.mask_id], PROCESSES[setup.process].most_taken_back)
        number = np.where(token == record.mask_id, UNREVEALED, number)
    else:
        record.dead_end[batch.samples] = turn.dead_end
    put_at(batch.canvas, row, slot, token)
    put_at(batch.masked, row, slot, token == record.mask_id)
    put_at(record.tokens, sample, slot, token)
    put_at(record.reveal_step, sample, slot, number)
    record.nfe[batch.samples] += turn.nfe
    record.rounds[batch.samples] += turn.rounds


def _with_endings(ending: Callable[[int, Canvas], Canvas | None], batch: Batch, writes: Writes) -> Writes:
    """With the other slots of each row whose text is now settled, in every block."""
    after = writes.applied_to(batch.canvas)
    for row in np.unique(writes.row):
        if (ended := ending(int(batch.samples[row]), after[row])) is not None:
            after[row] = ended
    row, slot = np.nonzero(after != batch.canvas)
    return Writes(row, slot, after[row, slot])


def _spread_ends(setup: Setup, batch: Batch, writes: Writes) -> Writes:
    """With each end token repeated over the masked slots of its text that come right after it."""
    denoiser, after = setup.denoiser, writes.applied_to(batch.canvas)
    fillable = after == denoiser.mask_id
    if setup.text_starts is not None:
        fillable &= ~setup.text_starts[batch.samples]
    for row, slot, token in zip(*writes, strict=True):
        if token in denoiser.end_ids:
            after[row, slot + 1 :][np.logical_and.accumulate(fillable[row, slot + 1 :])] = token
    row, slot = np.nonzero(after != batch.canvas)
    return Writes(row, slot, after[row, slot])
