"""The loop's guard for constraints: in each hole, the product of the model's rows, restricted to valid texts."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from unmasklab.constraints.tokens.lattice import MAX_LATTICE_EDGES, Lattice, WeighedSlots
from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Denoiser, Guard
from unmasklab.core.sampling import Sampler, nucleus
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


class Hole(NamedTuple):
    """The columns that hold one text, and its constraint. Slots there may be given."""

    span: slice
    guard: TokenGuard


class ConstraintGuard(Guard):
    """Holds the text of each hole to its constraint. Give one list of holes for all samples, or a list for each.

    Masks outside the holes are drawn freely, unless the holes must be `covering` them all.
    """

    def __init__(self, holes: Sequence[Hole] | Sequence[Sequence[Hole]], covering: bool = False) -> None:
        self._shared = all(isinstance(hole, Hole) for hole in holes)
        self._holes = cast(Sequence[Sequence[Hole]], [holes] if self._shared else holes)
        self._covering = covering
        #: For each sample and hole, the latest valid completions.
        self._known: dict[tuple[int, int], deque[Ints]] = defaultdict(lambda: deque(maxlen=REMEMBERED))
        for own in self._holes:
            spans = sorted(hole.span.indices(2**62) for hole in own)
            if any(one[1] > other[0] for one, other in pairwise(spans)):
                raise InputError("a guard's holes must not overlap")
            for span, guard in own:
                guard.check_fits(span.stop - span.start)

    def holes(self, sample: int) -> Sequence[Hole]:
        return self._holes[0 if self._shared else sample]

    def check(self, denoiser: Denoiser, canvas: Ints) -> None:
        if not self._shared and len(canvas) != len(self._holes):
            raise InputError(f"the guard has holes for {len(self._holes)} samples, but there are {len(canvas)}")
        self._known.clear()
        if not (completed := self.can_complete(denoiser, canvas, np.arange(len(canvas)))).all():
            raise no_completion(int(completed.argmin()))

    def can_complete(self, denoiser: Denoiser, canvas: Ints, samples: Ints) -> Bools:
        found: dict[tuple[TokenGuard, bytes], Ints | None] = {}
        completed = np.ones(len(canvas), bool)
        for index, (row, sample) in enumerate(zip(canvas, samples.tolist(), strict=True)):
            for number, (span, guard) in enumerate(self.holes(sample)):
                self._check_place(denoiser, row, span, guard)
                given = row[span].astype(np.int64)
                if self.known(sample, number, given) is None:
                    if (key := (guard, given.tobytes())) not in found:
                        found[key] = guard.writer.any_completion(given, given == guard.mask_id)
                    # A search may miss what an earlier decode with the same guard has found.
                    if (completion := found[key]) is None:
                        completion = latest_completion(guard._remembered, given, guard.mask_id)
                    if completion is None:
                        completed[index] = False
                        break
                    self.remember(sample, number, completion)
        return completed

    def restrict(self, prediction: Prediction, canvas: Ints, samples: Ints | None = None) -> "ConstrainedPrediction":
        samples = np.arange(len(canvas)) if samples is None else samples.copy()
        if not isinstance(prediction, LogitsPrediction):
            mask_id = next((hole.guard.mask_id for own in self._holes for hole in own), None)
            masked = canvas == mask_id
            logits = torch.as_tensor(prediction.probabilities()[masked]).log().float()
            prediction = LogitsPrediction(logits, masked, mask_id or 0)
        return ConstrainedPrediction(self, prediction, canvas.astype(np.int64), samples)

    def text(self, row: Annotated[Ints, "slot"], sample: int = 0, hole: int = 0) -> str:
        """The text in a hole of one canvas, up to its first end token."""
        span, guard = self.holes(sample)[hole]
        return guard.text(row[span])

    def known(self, sample: int, hole: int, given: Ints) -> Ints | None:
        return latest_completion(self._known[sample, hole], given, self.holes(sample)[hole].guard.mask_id)

    def remember(self, sample: int, hole: int, completion: Ints) -> None:
        self._known[sample, hole].appendleft(completion)
        self.holes(sample)[hole].guard._remembered.appendleft(completion)

    def _check_place(self, denoiser: Denoiser, row: Ints, span: slice, guard: TokenGuard) -> None:
        tokenizer = getattr(getattr(denoiser, "codec", None), "tokenizer", guard.tokenizer)
        if tokenizer is not guard.tokenizer or denoiser.mask_id != guard.mask_id:
            raise InputError("the guard was made for another model; make one for this model")
        guard.check_width(denoiser.vocab_size)
        masked = row == guard.mask_id
        if len(row) < span.stop or (self._covering and masked.sum() > masked[span].sum()):
            raise InputError(
                f"the guard's span, slots {span.start} to {span.stop - 1}, must lie on the canvas"
                f"{' and hold all its masks' * self._covering}; give the guard another span"
            )


class _Open(NamedTuple):
    """A hole of one row that still has masks."""

    row: int
    #: Its sample, and its number among that sample's holes.
    key: tuple[int, int]
    hole: Hole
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
        taken = ConstrainedPrediction(self._guard, self._free.take(rows), self._canvas[rows], self._samples[rows])
        if "_marginals" in vars(self):
            taken._marginals = self._marginals.take(rows)
        return taken

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        """Each hole that has a slot at `where` is completed as a whole."""
        tokens, free = self._canvas.copy(), where.copy()
        for one in self._open():
            span = one.hole.span
            if (
                where[one.row, span].any()
                and (filled := self._fill(one, where[one.row, span], sampler, rng)) is not None
            ):
                tokens[one.row, span], free[one.row, span] = filled, False
                self._guard.remember(*one.key, filled)
        if free.any():
            tokens[free] = self._free.draw(free, sampler, rng)
        return tokens[where]

    def _open(self) -> Iterator[_Open]:
        before = np.pad(self._free.masked.cumsum(), (1, 0))
        for row, sample in enumerate(self._samples.tolist()):
            for number, hole in enumerate(self._guard.holes(sample)):
                first, stop = (
                    int(before[row * self._canvas.shape[1] + end]) for end in (hole.span.start, hole.span.stop)
                )
                if first < stop:
                    yield _Open(row, (sample, number), hole, self._canvas[row, hole.span], slice(first, stop))

    def _fill(self, one: _Open, asked: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints | None:
        writer = one.hole.guard.writer
        greedy = sampler.name == "greedy" or sampler.temperature < LEAST_TEMPERATURE
        plain = greedy or sampler.temperature == sampler.top_p == 1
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
        """Temperature acts on every masked slot; top-p on those being revealed, by their constrained marginals."""
        # Past float32's range a banned token's logit would be NaN.
        temperature = min(sampler.temperature, 1e30)
        logits = self._free.logits[one.rows].float() / temperature
        if sampler.top_p < 1:
            rows = torch.as_tensor(np.flatnonzero(asked[one.given == self.mask_id]), device=logits.device)
            marginals = (self._marginals.logits[one.rows][rows] / temperature).softmax(dim=1)
            logits[rows] -= OUTSIDE_NUCLEUS * ~nucleus(marginals, sampler.top_p, torch)
        return logits
