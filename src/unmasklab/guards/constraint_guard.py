"""The loop's guard for constraints: in each hole, the product of the model's rows, restricted to valid texts.

Under the pattern `ab|ba`, rows that give `a` 0.9 at the first slot and 0.6 at the second weigh `ab` by 0.9 · 0.4 and
`ba` by 0.1 · 0.6. A draw completes the whole hole by these weights, and the decoder keeps some of its slots. The guard
remembers that completion: the next step's search is a beam, and might otherwise find none.

Text that is on the canvas from the start is *given*, and no end token goes before it. A token that the decode reveals
is not: it may have been drawn for a slot after the end.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from unmasklab.constraints.tokens.lattice import MAX_LATTICE_EDGES, Lattice, WeighedSlots
from unmasklab.constraints.tokens.writer import DeadEnd
from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Denoiser, Guard
from unmasklab.core.sampling import Sampler, kept_by
from unmasklab.guards.token_guard import (
    LEAST_TEMPERATURE,
    TokenGuard,
    draw_freely,
    latest_completion,
    log_probabilities,
)

# In nats, for a token outside top-p: it is drawn only where those inside make no valid text together.
OUTSIDE_NUCLEUS = 200.0
# Completions remembered for each hole. More than one, since a decoder may also draw on drafts.
REMEMBERED = 16

#: For each sample and the number of its hole, valid texts as tokens, the latest first.
Completions = dict[tuple[int, int], tuple[Ints, ...]]


class GuardedSpan(NamedTuple):
    """The columns that hold one text, and its constraint. Slots there may be given."""

    span: slice
    guard: TokenGuard


class ConstraintGuard(Guard):
    """Holds the text of each sample's holes to their constraints. Masks outside the holes are drawn freely.

    With `hints`, it takes over a decode that began from blank holes, so none of their tokens are given. They are
    that decode's completions, which are tried where a search finds none.
    """

    #: Whether, where a search without weights may have missed a text, `check` leaves the verdict to the first draw.
    _waits_for_model = False

    def __init__(self, holes: Sequence[Sequence[GuardedSpan]], hints: Completions | None = None) -> None:
        self._holes, self._hints = holes, dict(hints or {})
        self._takes_over = hints is not None
        #: The canvases that `check` saw: one for each sample, or one for all.
        self._starts: Ints | None = None
        #: All that changes after `check`.
        self.completions: Completions = {}
        for own in holes:
            for span, guard in own:
                guard.check_fits(span.stop - span.start)

    def copy(self) -> Self:
        other = copy(self)
        other.completions = dict(self.completions)
        return other

    def holes(self, sample: int) -> Sequence[GuardedSpan]:
        return self._holes[sample]

    def check(self, denoiser: Denoiser, canvas: Ints) -> None:
        self.completions, self._starts = {}, canvas.astype(np.int64)
        for row, (span, guard), dead_end in self._dead_ends(canvas, np.arange(len(canvas))):
            if dead_end.certain or not self._waits_for_model:
                raise guard.no_completion(row, canvas[row, span], dead_end, span.start)

    def can_complete(self, denoiser: Denoiser, canvas: Ints, samples: Ints) -> Bools:
        completed = np.ones(len(canvas), bool)
        completed[[row for row, _, _ in self._dead_ends(canvas, samples)]] = False
        return completed

    def start_of(self, sample: int, row: Ints) -> Ints:
        """The sample's canvas before any step. Until `check` has seen it, `row` stands in."""
        return row if self._starts is None else self._starts[sample if len(self._starts) > 1 else 0]

    def reach(self, sample: int, hole: GuardedSpan, row: Ints) -> int:
        """The slots of a hole that its text must fill, to hold all that is given."""
        return 0 if self._takes_over else hole.guard.writer.lexicon.reach(self.start_of(sample, row)[hole.span])

    def _dead_ends(self, canvas: Ints, samples: Ints) -> Iterator[tuple[int, GuardedSpan, DeadEnd]]:
        """Each row and hole for which no completion is found. Those of the others are remembered."""
        # Samples often have the same text so far, which is searched once.
        searched: dict[tuple[TokenGuard, bytes, int], Ints | DeadEnd] = {}
        for index, (row, sample) in enumerate(zip(canvas, samples.tolist(), strict=True)):
            for number, hole in enumerate(self.holes(sample)):
                guard, tokens, reach = hole.guard, row[hole.span].astype(np.int64), self.reach(sample, hole, row)
                if self.known(sample, number, tokens) is not None:
                    continue
                if (key := (guard, tokens.tobytes(), reach)) not in searched:
                    searched[key] = guard.writer.any_completion(tokens, tokens == guard.mask_id, reach)
                if not isinstance(found := searched[key], DeadEnd):
                    self.remember(sample, number, found)
                elif (hint := latest_completion(self._hints.get((sample, number), ()), tokens, guard.mask_id)) is None:
                    yield index, hole, found
                else:
                    self.remember(sample, number, hint)

    def restrict(self, prediction: Prediction, canvas: Ints, samples: Ints) -> "ConstrainedPrediction":
        if not isinstance(prediction, LogitsPrediction):
            mask_id = next(hole.guard.mask_id for own in self._holes for hole in own)
            masked = canvas == mask_id
            logits = torch.as_tensor(prediction.probabilities()[masked]).log().float()
            prediction = LogitsPrediction(logits, masked, mask_id)
        return ConstrainedPrediction(self, prediction, canvas.astype(np.int64), samples.copy())

    def known(self, sample: int, hole: int, given: Ints) -> Ints | None:
        mask_id = self.holes(sample)[hole].guard.mask_id
        return latest_completion(self.completions.get((sample, hole), ()), given, mask_id)

    def remember(self, sample: int, hole: int, completion: Ints) -> None:
        self.completions[sample, hole] = (completion, *self.completions.get((sample, hole), ()))[:REMEMBERED]


class SpanGuard(ConstraintGuard):
    """What `constraint_guard` makes for a user's own canvas: every sample has one hole, with all its masks."""

    _waits_for_model = True

    def __init__(self, span: slice, guard: TokenGuard) -> None:
        super().__init__([[GuardedSpan(span, guard)]])
        self._span, self._guard = span, guard

    def holes(self, sample: int) -> Sequence[GuardedSpan]:
        return self._holes[0]

    def check(self, denoiser: Denoiser, canvas: Ints) -> None:
        span, guard = self._span, self._guard
        tokenizer = getattr(getattr(denoiser, "codec", None), "tokenizer", guard.tokenizer)
        if tokenizer is not guard.tokenizer or denoiser.mask_id != guard.mask_id:
            raise InputError("the guard was made for another model; make one for this model")
        guard.check_width(denoiser.vocab_size)
        masked = canvas == guard.mask_id
        if canvas.shape[1] < span.stop or masked.sum() > masked[:, span].sum():
            raise InputError(
                f"the guard's span, slots {span.start} to {span.stop - 1}, must lie on the canvas "
                "and hold all its masks; give the guard another span"
            )
        super().check(denoiser, canvas)

    def text(self, row: Annotated[Ints, "slot"]) -> str:
        """The text in the span of one canvas, up to its first end token."""
        return self._guard.text(row[self._span])


class _Open(NamedTuple):
    """A hole of one row that still has masks."""

    row: int
    #: Its sample, and its number among that sample's holes.
    key: tuple[int, int]
    hole: GuardedSpan
    given: Ints
    #: Its rows among the logits.
    rows: slice
    reach: int

    def span(self, logs: Any) -> WeighedSlots:
        return WeighedSlots(self.given, self.given == self.hole.guard.mask_id, logs, self.reach)


class ConstrainedPrediction(Prediction):
    """Summaries are those of the constrained marginals, which are computed only if a decoder asks.

    A hole for which no completion is found, as in a decoder's draft, keeps the model's own rows.
    """

    def __init__(self, guard: ConstraintGuard, free: LogitsPrediction, canvas: Ints, samples: Ints) -> None:
        self._guard, self._free, self._canvas, self._samples = guard, free, canvas, samples
        self.mask_id = free.mask_id
        self._lattices: dict[int, Lattice] = {}

    def entropy(self) -> Floats:
        return self._marginals.entropy()

    def top_probabilities(self, k: int = 1) -> Floats:
        if k > 1:
            return self._marginals.top_probabilities(k)
        # The marginals add up to 1 already.
        tops = np.zeros((*self._canvas.shape, 1))
        tops[self._free.masked, 0] = self._marginals.logits.amax(dim=1).exp().clamp_(max=1).cpu().numpy()
        return tops

    def log_prob(self, tokens: Ints) -> Floats:
        return self._marginals.log_prob(tokens)

    def probabilities(self) -> Floats:
        return self._marginals.probabilities()

    def kl_from(self, earlier: Prediction) -> Floats:
        return self._marginals.kl_from(earlier._marginals if isinstance(earlier, ConstrainedPrediction) else earlier)

    def best_by_noise(self, where: Bools, sampler: Sampler, keys: Ints, k: int = 1) -> tuple[Ints, Floats]:
        return self._marginals.best_by_noise(where, sampler, keys, k)

    def at_revealed(self) -> Prediction:
        return self._free.at_revealed()

    def take(self, rows: Ints) -> "ConstrainedPrediction":
        # A decoder may keep it from one state to the next, so it must not share the first one's memory.
        taken = ConstrainedPrediction(
            self._guard.copy(), self._free.take(rows), self._canvas[rows], self._samples[rows]
        )
        if "_marginals" in vars(self):
            taken._marginals = self._marginals.take(rows)
        return taken

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        """Each hole that has a slot at `where` is completed as a whole."""
        tokens, free = self._canvas.copy(), where.copy()
        for one in self._open():
            span = one.hole.span
            asked = where[one.row, span]
            if not asked.any():
                continue
            if isinstance(filled := self._fill(one, asked, sampler, rng), DeadEnd):
                self._refuse_unless_draft(one, filled)
            else:
                tokens[one.row, span], free[one.row, span] = filled, False
                self._guard.remember(*one.key, filled)
        if free.any():
            tokens[free] = self._free.draw(free, sampler, rng)
        return tokens[where]

    def _refuse_unless_draft(self, one: _Open, dead_end: DeadEnd) -> None:
        """A decode leaves its first canvas only for one with a known completion, so any other is a decoder's draft."""
        (sample, _), (span, guard) = one.key, one.hole
        if np.array_equal(one.given, self._guard.start_of(sample, self._canvas[one.row])[span]):
            raise guard.no_completion(sample, one.given, dead_end, span.start)

    def _open(self) -> Iterator[_Open]:
        # For each slot of the flattened canvas, how many rows of the logits come before it.
        before = np.pad(self._free.masked.cumsum(), (1, 0))
        for row, sample in enumerate(self._samples.tolist()):
            for number, hole in enumerate(self._guard.holes(sample)):
                row_start = row * self._canvas.shape[1]
                first, stop = int(before[row_start + hole.span.start]), int(before[row_start + hole.span.stop])
                if first < stop:
                    tokens, reach = self._canvas[row, hole.span], self._guard.reach(sample, hole, self._canvas[row])
                    yield _Open(row, (sample, number), hole, tokens, slice(first, stop), reach)

    def _fill(self, one: _Open, asked: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints | DeadEnd:
        writer = one.hole.guard.writer
        greedy = sampler.name == "greedy" or sampler.temperature < LEAST_TEMPERATURE
        plain = greedy or not sampler.sharpens
        logits = self._free.logits[one.rows] if plain else self._sharpened(one, asked, sampler)
        if writer.is_valid(tokens := draw_freely(logits, one.given, self.mask_id, greedy, rng), one.reach):
            return tokens
        first = self._lattices.get(one.rows.start) if plain else None
        span = first.span if first else one.span(log_probabilities(logits))
        return one.hole.guard.complete(span, greedy, rng, self._guard.known(*one.key, one.given), first)

    @cached_property
    def _marginals(self) -> LogitsPrediction:
        logs = log_probabilities(self._free.logits)
        marginals, unguarded, edges = np.empty_like(logs), np.ones(len(logs), bool), 0
        for one in self._open():
            known = self._guard.known(*one.key, one.given)
            lattice = one.hole.guard.writer.lattice(one.span(logs[one.rows]), False, [] if known is None else [known])
            # A draw can use it too.
            if (edges := edges + sum(len(layer.sets) for layer in lattice.layers)) < MAX_LATTICE_EDGES:
                self._lattices[one.rows.start] = lattice
            if lattice.found:
                lattice.write_marginals(marginals[one.rows])
                unguarded[one.rows] = False
        marginals[unguarded] = logs[unguarded]
        on_device = torch.as_tensor(marginals, device=self._free.logits.device)
        return LogitsPrediction(on_device, self._free.masked, self.mask_id)

    def _sharpened(self, one: _Open, asked: Bools, sampler: Sampler) -> Tensor:
        """Temperature acts on every masked slot; top-k and top-p on those being revealed, by guarded marginals."""
        # Past float32's range a banned token's logit would be NaN.
        temperature = min(sampler.temperature, 1e30)
        logits = self._free.logits[one.rows].float() / temperature
        if sampler.truncates:
            rows = torch.as_tensor(np.flatnonzero(asked[one.given == self.mask_id]), device=logits.device)
            marginals = (self._marginals.logits[one.rows][rows] / temperature).softmax(dim=1)
            logits[rows] -= OUTSIDE_NUCLEUS * ~kept_by(marginals, sampler, torch)
        return logits
