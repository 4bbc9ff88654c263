"""The engine of n-grams and hidden Markov models: forward and backward passes by matrix products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_DENSE_SLOT_STATES
from unmasklab.oracle.arithmetic import workspace
from unmasklab.oracle.circuit import no_string
from unmasklab.oracle.dense.models import Chain
from unmasklab.oracle.dense.numbers import Best, Logs, Scaled, System, Underflow, finite, log
from unmasklab.oracle.engine import Tilt
from unmasklab.oracle.kernels import SMALLEST_MARGINAL
from unmasklab.oracle.shortcuts import merged, merged_with_places, tokens_at
from unmasklab.targets.vocabulary import EOS, MASK, PAD, SOS
from unmasklab.targets.weighted import HiddenMarkov, NGram

# Canvases go in groups whose states are about this many numbers over all slots, and this many at one slot.
GROUP_NUMBERS, GROUP_STATES = 2**25, 2**17
# The terms of a matrix product that cost as much as one edge of a circuit.
TERMS_AN_EDGE = 8


@dataclass(frozen=True)
class DenseEngine:
    """Answers as `Engine` does."""

    chain: Chain
    vocab: int
    #: The log weight of each length of content, from 1.
    log_lengths: Floats

    @classmethod
    def counting(cls, model: NGram | HiddenMarkov, vocab: int, length: int) -> "DenseEngine":
        log_lengths = np.where((np.arange(length) == length - 1) | (model.end is not None), 0, -np.inf)
        engine = cls(Chain.of(model, vocab), vocab, log_lengths)
        if (size := max(engine.states, vocab)) * length > MAX_DENSE_SLOT_STATES:
            raise InputError(
                f"{size:,} states or symbols times the length {length} pass the limit of {MAX_DENSE_SLOT_STATES:,}; "
                "use a shorter length or a smaller model"
            )
        if not (engine._blank_stops > -np.inf).any():
            raise no_string(length, exactly=model.end is None)
        return engine

    @property
    def states(self) -> int:
        return self.chain.ends[-1].values.size

    @property
    def edges(self) -> int:
        return self.chain.tables[-1].values.size * len(self.log_lengths) // TERMS_AN_EDGE

    def with_equal_lengths(self) -> "DenseEngine":
        return replace(self, log_lengths=self.log_lengths - finite(self._blank_stops))

    def log_total(self, canvas: Ints, tilt: Tilt | None = None) -> Floats:
        distinct, kinds = _distinct(canvas, tilt)
        log_total = np.empty(len(distinct))
        for top, forward in self._groups(distinct, tilt, Scaled):
            log_total[top : top + len(forward.canvas)] = forward.log_total
        return log_total[kinds]

    def marginals(self, canvas: Ints, tilt: Tilt | None = None) -> tuple[Floats, Floats]:
        rows, log_total = self.marginals_at(canvas, np.arange(canvas.size), tilt)
        return rows.reshape(*canvas.shape, self.vocab), log_total

    def marginals_at(self, canvas: Ints, places: Ints, tilt: Tilt | None = None) -> tuple[Floats, Floats]:
        out, log_total = np.zeros((len(places), self.vocab)), np.empty(len(canvas))
        row, slot = np.divmod(places, canvas.shape[1])
        for top, forward in self._groups(canvas, tilt, Scaled):
            asked = np.flatnonzero((top <= row) & (row < top + len(forward.canvas)))
            forward.write_marginals(row[asked] - top, slot[asked], out, asked)
            log_total[top : top + len(forward.canvas)] = forward.log_total
        return out, log_total

    def rows_at(self, canvas: Ints, places: Ints) -> tuple[Floats, Bools]:
        distinct, kinds, moved, _ = merged_with_places(canvas, np.ones(len(canvas), bool), places)
        rows, log_total = self.marginals_at(distinct, moved)
        return rows, (log_total == -np.inf)[kinds]

    def sample(
        self, canvas: Ints, rng: np.random.Generator, tilt: Tilt | None = None, *, over_marginals: bool = False
    ) -> tuple[Ints, Floats]:
        if over_marginals and tilt is not None:
            marginals = self.marginals_at(canvas, np.flatnonzero(tilt.where))[0]
            factors = tilt.factors[tilt.where] if tilt.factors.ndim == 3 else tilt.factors
            ratios = np.divide(factors, marginals, where=marginals > SMALLEST_MARGINAL, out=np.zeros(factors.shape))
            largest = ratios.max(axis=1, keepdims=True)
            tilt = Tilt(tilt.where, np.divide(ratios, largest, where=largest > 0, out=np.ones(ratios.shape)))
        return self._walk(canvas, tilt, Scaled, partial(_draw, rng=rng))

    def likeliest(self, canvas: Ints, tilt: Tilt | None = None) -> tuple[Ints, Floats]:
        engine = self if tilt is None else self._unweighted
        return engine._walk(canvas, tilt, Best, lambda scores: scores.argmax(axis=1))

    @cached_property
    def _unweighted(self) -> "DenseEngine":
        log_lengths = np.where(self.log_lengths > -np.inf, 0, -np.inf)
        return replace(self, chain=self.chain.unweighted(), log_lengths=log_lengths)

    @cached_property
    def _blank_stops(self) -> Floats:
        return next(self._groups(np.full((1, len(self.log_lengths) + 2), MASK), None, Scaled))[1].stops[0]

    def _walk(
        self, canvas: Ints, tilt: Tilt | None, system: System, choose: Callable[[Floats], Ints]
    ) -> tuple[Ints, Floats]:
        distinct, kinds = _distinct(canvas, tilt)
        completed, log_total = canvas.copy(), np.empty(len(distinct))
        size = max(1, 8 * GROUP_STATES // max(self.vocab, *self.chain.tables[-1].values.shape[::2], canvas.shape[1]))
        for top, forward in self._groups(distinct, tilt, system):
            log_total[top : top + len(forward.canvas)] = forward.log_total
            rows = np.flatnonzero(np.isin(kinds, top + np.flatnonzero(forward.log_total > -np.inf)))
            for first in range(0, len(rows), size):
                some = rows[first : first + size]
                completed[some] = forward.walk_back(kinds[some] - top, choose)
        return completed, log_total[kinds]

    def _groups(self, canvas: Ints, tilt: Tilt | None, system: System) -> Iterator[tuple[int, "_Forward"]]:
        """Each group's first row and its forward pass, which holds until the next."""
        sources, factors = np.full(canvas.shape, -1), np.empty((0, self.vocab))
        if tilt is not None:
            places, factors = np.flatnonzero(tilt.where), tilt.factors.reshape(-1, self.vocab)
            sources.flat[places] = places if tilt.factors.ndim == 3 else np.arange(len(places))
        size = max(1, min(GROUP_NUMBERS // canvas.shape[1], GROUP_STATES) // self.states)
        for top in range(0, len(canvas), size):
            inputs = self, canvas[top : top + size], sources[top : top + size], factors
            try:
                forward = _Forward(*inputs, system)
            except Underflow:
                forward = _Forward(*inputs, Logs)
            yield top, forward


class _Forward:
    """The forward pass of some canvases. Step s, from 0, fills slot s + 1."""

    def __init__(self, engine: DenseEngine, canvas: Ints, sources: Ints, factors: Floats, system: System) -> None:
        """`sources` has each (row, slot)'s row of `factors`, or −1."""
        self.chain, self.vocab, self.system = engine.chain, engine.vocab, system
        self.canvas, self.sources, self.factors = canvas, sources, factors
        rows, length = len(canvas), len(engine.log_lengths)
        # After each step: the log weight of PAD in every slot that follows its EOS.
        padding = np.c_[self._log_leaf(PAD)[:, 3:], np.zeros(rows)][:, ::-1].cumsum(axis=1)[:, ::-1]
        #: (row, step): what ending after a step weighs, besides the state's own weight of ending.
        self.endings = self._log_leaf(SOS)[:, :1] + self._log_leaf(EOS)[:, 2:] + padding + engine.log_lengths
        self.stops, self.log_scales = np.full((rows, length), -np.inf), np.empty((rows, length))

        memory = workspace("states", length * rows * engine.states, 1).values.reshape(length, -1)
        #: Before each step, and after the last.
        self.states = [np.full((rows, 1), system.one)]
        for step, may_end in enumerate((self.endings > -np.inf).any(axis=0)):
            table, end = self.chain.table(step), self.chain.end(step)
            states = memory[step, : rows * end.values.size].reshape(rows, -1)
            self.log_scales[:, step] = system.advance(self.states[-1], table, self._log_seen(step + 1), states)
            self.states.append(states)
            if may_end:
                self.stops[:, step] = system.stop(states, end)
        if system is Scaled and not all(end.is_tame for end in self.chain.ends):
            raise Underflow
        self.endings += self.log_scales.cumsum(axis=1)
        self.stops += self.endings
        self.log_total = system.total(self.stops, 1)

    def write_marginals(self, row: Ints, slot: Ints, out: Floats, targets: Ints) -> None:
        """Write the marginals at each (row, slot) to out[targets], which holds zeros."""
        tokens, alive = self.canvas[row, slot], self.log_total[row] > -np.inf
        is_open = alive & (tokens == MASK) & (slot > 0)
        sure = alive & ~is_open
        out[targets[sure], np.where(slot == 0, SOS, tokens)[sure]] = 1
        row, slot, targets = row[is_open], slot[is_open], targets[is_open]
        if not len(row):
            return
        # By slot: the probabilities of EOS and of PAD.
        eos = np.pad(np.exp(self.stops - finite(self.log_total)[:, None]), ((0, 0), (2, 0)))
        pad = np.pad(eos.cumsum(axis=1)[:, :-1], ((0, 0), (1, 0)))
        posteriors, size = self._posteriors(row, slot), max(1, 2 * GROUP_STATES // self.vocab)
        is_tilted = self.sources[row, slot] >= 0
        for tilted in (False, True):
            alike = np.flatnonzero(is_tilted == tilted)
            # In parts that stay in the cache.
            for some in (alike[first : first + size] for first in range(0, len(alike), size)):
                place, posterior = (row[some], slot[some]), posteriors[some]
                total = posterior.sum(axis=1) + eos[place] + pad[place]
                posterior /= total[:, None]
                rows = self.chain.output.marginals(posterior, self.vocab, self._log_leaves(*place) if tilted else None)
                rows[:, EOS], rows[:, PAD] = eos[place] / total, pad[place] / total
                out[targets[some]] = rows

    def _posteriors(self, row: Ints, slot: Ints) -> Floats:
        """The backward pass: at each (row, slot), the probability of each new value."""
        posteriors = np.zeros((len(row), self.chain.tables[-1].values.shape[2]))
        order = np.argsort(slot, kind="stable")
        bounds = np.searchsorted(slot[order], np.arange(self.canvas.shape[1] + 1))
        log_stops = np.where(self.stops > -np.inf, self.endings - finite(self.log_total)[:, None], -np.inf)
        futures = np.full(self.states[-1].shape, self.system.zero)
        for step in reversed(range(slot.min() - 1, self.stops.shape[1])):
            log_ratios = self._log_seen(step + 1) - self.log_scales[:, step, None]
            weights = self.chain.table(step), self.chain.end(step)
            posterior, futures = self.system.retreat(
                self.states[step], self.states[step + 1], futures, *weights, log_stops[:, step], log_ratios
            )
            asked = order[bounds[step + 1] : bounds[step + 2]]
            posteriors[asked] = posterior[row[asked]]
        return posteriors

    def walk_back(self, rows: Ints, choose: Callable[[Floats], Ints]) -> Ints:
        """A completion for each of `rows`, from its end to its start. `choose` picks from rows of log weights."""
        last = choose(self.stops[rows])
        slots = np.arange(self.canvas.shape[1])
        completed = np.where(slots == last[:, None] + 2, EOS, PAD)
        completed[:, 0] = SOS
        state = np.zeros(len(rows), np.int64)
        for step in reversed(range(last.max() + 1)):
            table, going = self.chain.table(step), np.flatnonzero(last >= step)
            ending = np.flatnonzero(last == step)
            for some in np.array_split(ending, 1 + len(ending) * self.states[-1].shape[1] // (8 * GROUP_STATES)):
                logs = self.system.logs_of(self.states[step + 1][rows[some]])
                state[some] = choose(logs + self.chain.end(step).logs)
            kept, new = np.divmod(state[going], table.values.shape[2])
            completed[going, step + 1] = self.canvas[rows[going], step + 1]
            masked = completed[going, step + 1] == MASK
            leaves = self._log_leaves(rows[going[masked]], np.full(masked.sum(), step + 1))
            completed[going[masked], step + 1] = choose(leaves + self.chain.output.log_emitted(new[masked], self.vocab))
            earlier = self.system.logs_of(table.before(self.states[step])[rows[going], :, kept])
            state[going] = choose(earlier + table.reversed.logs[new, kept]) * table.values.shape[1] + kept
        return completed

    def _log_seen(self, slot: int) -> Floats:
        log_seen = self.chain.output.log_seen(self.canvas[:, slot], self.system)
        if len(self.factors) and len(tilted := np.flatnonzero(self.sources[:, slot] >= 0)):
            leaves = self._log_leaves(tilted, np.full(len(tilted), slot))
            log_seen[tilted] = self.chain.output.log_seen_under(leaves, self.system)
        return log_seen

    def _log_leaves(self, row: Ints, slot: Ints) -> Floats:
        """Every token's log weight at each (row, slot)."""
        tokens, sources = self.canvas[row, slot, None], self.sources[row, slot]
        logs = np.where((tokens == MASK) | (tokens == np.arange(self.vocab)), 0, -np.inf)
        logs[sources >= 0] += log(self.factors[sources[sources >= 0]])
        return logs

    def _log_leaf(self, token: int) -> Floats:
        """One token's log weight at every (row, slot)."""
        logs = np.where((self.canvas == token) | (self.canvas == MASK), 0, -np.inf)
        logs[self.sources >= 0] += log(self.factors[self.sources[self.sources >= 0], token])
        return logs


def _distinct(canvas: Ints, tilt: Tilt | None) -> tuple[Ints, Ints]:
    return merged(canvas) if tilt is None else (canvas, np.arange(len(canvas)))


def _draw(logs: Floats, rng: np.random.Generator) -> Ints:
    return tokens_at(np.exp(logs - logs.max(axis=1, keepdims=True)), 1 - rng.random(len(logs)))
