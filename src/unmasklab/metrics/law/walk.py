"""Probability mass, pushed through a decoder's steps. Equal states merge.

Take the strings `ab` and `ba`, and a decoder that reveals one slot at random. The state `__` has all the mass. The
decoder asks for a random slot, which its `Script` cannot answer, so the state splits in two, and the step is run again
with each answer. Drawing the token splits each once more: `a_`, `b_`, `_a` and `_b` have 1/4 each. In the next step
`a_` and `_b` both become `ab`, and merge. A state without a completion is dropped, unless tokens may be taken back.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from unmasklab.core.arrays import Bools, Canvas, Canvases, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_LAW_SLOTS, MAX_LAW_STATES
from unmasklab.core.predictions import ArrayPrediction, Prediction
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.core.view import Step
from unmasklab.coupling.chains import Chains, linked_slots, log_gains
from unmasklab.decoders.stand_ins import BestDrawn
from unmasklab.decoding.checks import fault
from unmasklab.decoding.loop import Progress
from unmasklab.decoding.processes import PROCESSES
from unmasklab.decoding.stages import Stage, stages
from unmasklab.decoding.state import Batch, Setup, take_rows
from unmasklab.decoding.turn import Turn
from unmasklab.metrics.law.outcomes import ROOM, Outcomes, TooMany, independent, merge
from unmasklab.metrics.law.script import Script, Unanswered
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK

# This many rows of each step are run again, to see that the choice follows from what the decoder sees.
TRIED_AGAIN = 48
Result = TypeVar("Result")


@dataclass
class States:
    canvas: Canvases
    mass: Floats
    #: The decoder's, by name. A lone array or prediction is under None.
    memory: dict[Any, Any]

    def take(self, rows: Ints) -> "States":
        return States(self.canvas[rows], self.mass[rows], take_rows(self.memory, rows))

    def memory_keys(self) -> Ints:
        """A row of numbers for each state, equal where the memories are."""
        return np.hstack([self.canvas[:, :0], *(_as_keys(v) for v in self.memory.values() if v is not None)])


@dataclass
class Walk:
    oracle: Oracle
    denoiser: Denoiser
    decoder: Decoder
    sampler: Sampler
    progress: Progress | None = None
    #: How many merged states there were, over all steps.
    states: int = 0
    slots_seen: int = 0

    def prepare(self, starts: Canvases) -> None:
        """Sees all distinct prompts before any work, and may refuse them."""

    def outputs(self, start: Canvas) -> tuple[Canvases, Floats]:
        """The valid outputs, and their probabilities."""
        states = States(start[None].copy(), np.ones(1), {})
        for stage in stages(self.denoiser, self.decoder, start[None]):
            states = self._through(stage, states, start != MASK)
        valid = self._alive(states.canvas) & (states.mass > 0)
        return states.canvas[valid], states.mass[valid]

    def _through(self, stage: Stage, states: States, given: Bools) -> States:
        """The states once `stage` is over. A `template` is a batch of one row, with all that a step's states share."""
        finished, number = States(states.canvas[:0], states.mass[:0], {}), 1
        while len(states.mass):
            self.states += len(states.mass)
            template = Batch.of(stage, np.where(stage.masked, MASK, 0), given[None], np.zeros(1, int), MASK)
            following: list[States] = []
            for going, full in self._steps(replace(template, number=number), states):
                finished = self._merged([finished, full])
                if len(going.mass):
                    following.append(going)
                if sum(len(part.mass) for part in following) > 2 * MAX_LAW_STATES:
                    following = [self._merged(following)]
            states = self._merged(following) if following else going
            number += 1
            if self.progress:
                self.progress(1)
        return finished

    def _steps(self, template: Batch, states: States) -> Iterator[tuple[States, States]]:
        """One step of as many states at a time as there is room for: those that go on, and those that are full."""
        size = ROOM // 8 // states.canvas.shape[1] // self.decoder.fan_out(states.canvas.shape[1])
        for _, (after, going) in in_parts(states, size, partial(self._step, template)):
            full = States(after.canvas[~going], after.mass[~going], {})
            yield (
                self._living(self._merged([after.take(np.flatnonzero(going))]), self.decoder.takes_back),
                self._living(full, self.decoder.takes_back and self.decoder.block is not None),
            )

    def _step(self, template: Batch, states: States) -> tuple[States, Bools]:
        """The states after one step, and which of them go on."""
        states, script, turn, step = self._chosen(template, states)
        canvas, (row, slot, token) = states.canvas.copy(), turn.writes(step)
        canvas[row, slot] = token
        outcomes = self._with_tokens(canvas, script, turn.batch.masked)
        if not self.decoder.takes_back:
            outcomes = outcomes.take(~turn.dead_end[outcomes.parent])
        self.slots_seen += outcomes.values.size + int(turn.nfe.sum()) * canvas.shape[1]
        if self.slots_seen > MAX_LAW_SLOTS:
            raise too_large(f"{MAX_LAW_SLOTS:,} slots in all its outcomes")
        after = States(canvas, states.mass, memory_of(turn)).take(outcomes.parent)
        after.canvas, after.mass = outcomes.values, after.mass * outcomes.probability
        more = None if step.more is None else step.more[outcomes.parent]
        masked = (after.canvas == MASK) & template.open
        return after, template.going(masked, more, self.decoder.takes_back)

    def _chosen(self, template: Batch, states: States) -> tuple[States, Script, Turn, Step]:
        """The decoder's step. Each random choice splits the states, and starts it anew."""
        answers: list[Ints] = []
        while True:
            script, turn = self._turn(template, states, answers)
            try:
                step = turn.choose()
                break
            except Unanswered as choice:
                parent, values, probability = choice.outcomes
                answers = [*(answer[parent] for answer in answers), values]
                states = states.take(parent)
                states.mass *= probability
        self._check_repeats(template, states, answers, step)
        return states, script, turn, step

    def _turn(self, template: Batch, states: States, answers: list[Ints]) -> tuple[Script, Turn]:
        rows = np.arange(len(states.mass))
        memory = states.take(rows).memory
        batch = replace(template.take(np.zeros_like(rows)), samples=rows, canvas=states.canvas)
        batch.masked, batch.memory = batch.open & (states.canvas == MASK), memory.get(None, memory)
        script = Script(self.sampler, answers)
        setup = Setup(denoiser=self.denoiser, decoder=self.decoder, chance=script, process=self.decoder.made_for)
        return script, PROCESSES[setup.process].turn(setup, batch)

    def _with_tokens(self, canvas: Canvases, script: Script, masked: Bools) -> Outcomes:
        """Every way to draw the tokens that the script has left open."""
        if script.pending is None:
            return Outcomes(np.arange(len(canvas)), canvas, np.ones(len(canvas)))
        rows, drawing, rows_table = script.pending
        where = np.zeros(canvas.shape, bool)
        where[rows] = drawing
        laws = token_law(rows_table[drawing], self.sampler)
        prediction, is_greedy = ArrayPrediction(rows_table, MASK), self.sampler.name == "greedy"
        if self.sampler.couple is not None and is_greedy and (linked := linked_slots(drawing, self.sampler)).any():
            likeliest = Chains(prediction, canvas[rows], linked, self.sampler).likeliest()
            laws[linked[drawing]] = np.arange(laws.shape[1]) == likeliest[:, None]
        outcomes = independent(canvas, where, laws, None if self.decoder.takes_back else self._alive)
        if self.sampler.couple is not None and not is_greedy:
            drew = np.isin(outcomes.parent, rows)
            places = np.searchsorted(rows, outcomes.parent[drew])
            gains = log_gains(prediction, canvas[rows], drawing, self.sampler, outcomes.values[drew], places)
            outcomes.probability[drew] *= np.exp(gains.sum(axis=1))
        if isinstance(self.decoder, BestDrawn):
            table = np.zeros((*canvas.shape, rows_table.shape[2]))
            table[rows] = rows_table
            outcomes.probability[:] *= self.decoder.odds(
                outcomes.parent, outcomes.values, where, masked, table, self.sampler
            )
        return outcomes.take(outcomes.probability > 0)

    def _check_repeats(self, template: Batch, states: States, answers: list[Ints], step: Step) -> None:
        # Rows from all over, in another order and each four times, so that hidden chance shows.
        rows = np.arange(TRIED_AGAIN)[::-1] // 4 * max(1, len(states.mass) // TRIED_AGAIN) % len(states.mass)
        again = self._turn(template, states.take(rows), [answer[rows] for answer in answers])[1].choose()
        if (_changes(step)[rows] != _changes(again)).any() or not _same_chances(step, rows, again):
            raise fault(
                self.decoder,
                "chose differently for the same canvas and state, so it has no exact law here; "
                "make random choices with view.coins, view.random_subset and view.drawn",
            )

    def _merged(self, parts: list[States]) -> States:
        names = parts[0].memory.keys()
        if any(part.memory.keys() != names for part in parts):
            raise fault(self.decoder, "must keep the same entries in its state for all rows")
        memory = {name: _joined([part.memory[name] for part in parts]) for name in names}
        states = States(np.concatenate([p.canvas for p in parts]), np.concatenate([p.mass for p in parts]), memory)
        kept, mass = merge(np.hstack([states.canvas, states.memory_keys()]), states.mass)
        # A lone part has not yet lost its dead ends, so it may be larger.
        if len(kept) > MAX_LAW_STATES * (1 if len(parts) > 1 else 10):
            raise too_large(f"{MAX_LAW_STATES:,} states")
        return replace(states.take(kept), mass=mass)

    def _living(self, states: States, may_recover: bool) -> States:
        return states if may_recover else states.take(np.flatnonzero(self._alive(states.canvas)))

    def _alive(self, canvas: Canvases) -> Bools:
        return np.isfinite(self.oracle.log_count(canvas))


def in_parts(states: States, size: int, work: Callable[[States], Result]) -> Iterator[tuple[States, Result]]:
    """Each part with what `work` makes of it. Parts have `size` states, or fewer once one has too many outcomes."""
    top, size = 0, max(1, size)
    while top < len(states.mass):
        part = states.take(np.arange(top, min(top + size, len(states.mass))))
        try:
            result = work(part)
        except TooMany:
            if len(part.mass) == 1:
                raise too_large(f"{ROOM // states.canvas.shape[1]:,} outcomes of one state") from None
            size = -(-len(part.mass) // 4)
            continue
        top += size
        yield part, result


def memory_of(turn: Turn) -> dict[Any, Any]:
    return turn.batch.memory if isinstance(turn.batch.memory, dict) else {None: turn.batch.memory}


def too_large(limit: str) -> InputError:
    return InputError(
        f"the exact law passes the limit of {limit}; shorten the length, give a prompt, or estimate it with `sample`"
    )


def _changes(step: Step) -> Ints:
    """For each slot, the token that a step writes or MASK for one to be drawn; −1 for none, and −2 for a remask."""
    written = np.where(step.reveal, MASK if step.tokens is None else step.tokens, -1)
    return written if step.remask is None else np.where(step.remask, -2, written)


def _same_chances(step: Step, rows: Ints, again: Step) -> bool:
    if step.chances is None or again.chances is None:
        return step.chances is again.chances
    return np.allclose(step.chances[rows], again.chances)


def _joined(values: list[Any]) -> Any:
    if isinstance(values[0], Prediction):
        return ArrayPrediction(np.concatenate([value.probabilities() for value in values]), MASK)
    return None if values[0] is None else np.concatenate(values)


def _as_keys(value: Any) -> Ints:
    array = value.probabilities() if isinstance(value, Prediction) else value
    array = array.reshape(len(array), int(np.prod(array.shape[1:])))
    return array.astype(np.float64).view(np.int64) if array.dtype.kind == "f" else array.astype(np.int64)
