"""The loop's guard for constraints: in each hole, the product of the model's rows, restricted to valid texts.

Under the pattern `ab|ba`, rows that give `a` 0.9 at the first slot and 0.6 at the second weigh `ab` by 0.9 · 0.4 and
`ba` by 0.1 · 0.6. A draw completes the whole hole by these weights, and the decoder keeps some of its slots. The guard
remembers that completion: the next step's search is a beam, and might otherwise find none.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from unmasklab.constraints.tokens.lattice import MAX_LATTICE_EDGES, Lattice, WeighedSlots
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
    no_completion,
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

    `hints` are completions from earlier decodes, which are tried where a search finds none.
    """

    def __init__(self, holes: Sequence[Sequence[GuardedSpan]], hints: Completions | None = None) -> None:
        self._holes, self._hints = holes, dict(hints or {})
        #: All that changes.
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
        self.completions = {}
        if not (completed := self.can_complete(denoiser, canvas, np.arange(len(canvas)))).all():
            raise no_completion(int(completed.argmin()))

    def can_complete(self, denoiser: Denoiser, canvas: Ints, samples: Ints) -> Bools:
        # Samples often have the same text so far, which is searched once.
        searched: dict[tuple[TokenGuard, bytes], Ints | None] = {}
        completed = np.ones(len(canvas), bool)
        for index, (row, sample) in enumerate(zip(canvas, samples.tolist(), strict=True)):
            for number, (span, guard) in enumerate(self.holes(sample)):
                given = row[span].astype(np.int64)
                if self.known(sample, number, given) is not None:
                    continue
                if (key := (guard, given.tobytes())) not in searched:
                    searched[key] = guard.writer.any_completion(given, given == guard.mask_id)
                if (completion := searched[key]) is None:
                    completion = latest_completion(self._hints.get((sample, number), ()), given, guard.mask_id)
                if completion is None:
                    completed[index] = False
                    break
                self.remember(sample, number, completion)
        return completed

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

    def span(self, logs: Any) -> WeighedSlots:
        return WeighedSlots(self.given, self.given == self.hole.guard.mask_id, logs)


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
            if asked.any() and (filled := self._fill(one, asked, sampler, rng)) is not None:
                tokens[one.row, span], free[one.row, span] = filled, False
                self._guard.remember(*one.key, filled)
        if free.any():
            tokens[free] = self._free.draw(free, sampler, rng)
        return tokens[where]

    def _open(self) -> Iterator[_Open]:
        # For each slot of the flattened canvas, how many rows of the logits come before it.
        before = np.pad(self._free.masked.cumsum(), (1, 0))
        for row, sample in enumerate(self._samples.tolist()):
            for number, hole in enumerate(self._guard.holes(sample)):
                row_start = row * self._canvas.shape[1]
                first, stop = int(before[row_start + hole.span.start]), int(before[row_start + hole.span.stop])
                if first < stop:
                    yield _Open(row, (sample, number), hole, self._canvas[row, hole.span], slice(first, stop))

    def _fill(self, one: _Open, asked: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints | None:
        writer = one.hole.guard.writer
        greedy = sampler.name == "greedy" or sampler.temperature < LEAST_TEMPERATURE
        plain = greedy or not sampler.sharpens
        logits = self._free.logits[one.rows] if plain else self._sharpened(one, asked, sampler)
        if writer.is_valid(tokens := draw_freely(logits, one.given, self.mask_id, greedy, rng)):
            return tokens
        first = self._lattices.get(one.rows.start) if plain else None
        span = first.span if first else one.span(log_probabilities(logits))
        return writer.complete(span, greedy, rng, self._guard.known(*one.key, one.given), first)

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
