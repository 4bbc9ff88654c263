"""Finding how long a constrained text is, while it is decoded.

A model that sees text after its masks writes exactly as many tokens as there are masks. So a round looks at several
lengths at once, and the decode goes on with the one whose likeliest valid text the model is surest of.

Take a span of 64 slots, four steps, and the answer `{"name": "Ada", "age": 36}`, which has 12 tokens.

1. Before the first step, one round tries a *ladder* of lengths: 64, and ..., 8, 11, 15, 20, .... Say that 11 wins.
2. A step reveals `{"name░░░░░░░}`. After each quarter of the decode, a *look* tries more or fewer masks in the longest
   runs of them, and 12 slots win. Tokens that the guard forced on the model are masked again first.
3. The loop goes on from the changed canvas, with the steps that are left. The winner's pass serves its next step.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, groupby, takewhile
from typing import NamedTuple

import numpy as np

from unmasklab.constraints.tokens.writer import DeadEnd
from unmasklab.core.arrays import Bools, Canvases, Ints
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.protocols import Decoder, Guard
from unmasklab.core.sampling import Sampler
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.loop import begin_revised, finish
from unmasklab.decoding.run import GIVEN, UNREVEALED, Run
from unmasklab.decoding.state import Pass, Restart, Reviser, Revision, Setup, State
from unmasklab.generation.requests import NoEarlyEnd, Request, guard_of, set_up
from unmasklab.guards.constraint_guard import Completions, ConstraintGuard
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.prompts import stack
from unmasklab.pretrained.text import PADDING, Codec

#: Each of the first round's lengths is this many times the one before, and the default span is among them.
RUNG, ANCHOR = 4 / 3, 64
#: For the longest run of masks, the second longest and so on: the masks to add, for every `TYPICAL` slots.
Look = Sequence[Sequence[int]]
#: The look after each quarter of the decode. The first round favours short texts.
LOOKS: Sequence[Look] = (
    [(-2, 2, 4)],
    [(-3, -1, 1, 2), (-1, 1)],
    [(-3, -2, -1, 1), (-1, 1), (-1, 1)],
)
TYPICAL = 30
#: A token was forced on the model if it had less than this share of the likeliest token's probability. It is masked
#: again, with the neighbours that had less than `UNSURE`, since they are what left no room for a better one.
FORCED, UNSURE = 0.25, 0.5
#: Below this score the model has not taken up the format, and the forced tokens are all that shows it the way.
LOST = -4.0
GREEDY = Sampler(name="greedy")

#: The tokens of one hole, masks included.
Fill = list[int]


@dataclass(frozen=True)
class Decoded:
    """One request's result. `request` has the lengths that were found, and the rows are as long as its tokens."""

    request: Request
    tokens: Ints
    reveal_step: Ints
    nfe: int
    rounds: int


class _Round(NamedTuple):
    """The result of trying several canvases in one call of the model."""

    #: For each hole, its best option and that one's score.
    fills: list[Fill]
    scores: list[float]
    canvases: int = 0
    #: The pass on the canvas of all the best options, if that was among those tried.
    ready: Pass | None = None

    def revision(self, restart: Restart | None) -> Revision:
        return Revision(self.canvases, min(self.canvases, 1), self.ready, restart)


class LengthSearch(Reviser):
    """For one request. `searched` says which holes may change their length, up to the one that they have."""

    def __init__(
        self,
        model: PretrainedModel,
        request: Request,
        searched: Sequence[bool],
        min_new_tokens: int,
        early_exit: bool = False,
    ) -> None:
        self.model, self.mask_id, self.min_new_tokens = model, model.mask_id, min_new_tokens
        self.early_exit = early_exit
        self.most = [span.stop - span.start for span in request.prompt.spans]
        #: The least length of each hole that is searched.
        self.least = {
            hole: max(1, guard.fewest_tokens, min_new_tokens)
            for hole, guard in enumerate(request.guards)
            if guard and searched[hole]
        }
        #: With the lengths as they now are.
        self.request = request
        #: What its guards have found so far, for the next guard: each changed canvas gets its own.
        self.hints: Completions = {}
        #: The looks that are left, the quarters of the decode that are over, and each hole's latest score.
        self.looks: Sequence[Look] = ()
        self.quarter, self.scores = 0, list[float]()
        #: The steps before the latest change of the canvas.
        self.steps_before = 0
        #: For each slot, what the model thought of its token, if that was revealed since the latest look.
        self.unsure = self.forced = np.zeros(0, bool)

    def copy(self) -> "LengthSearch":
        # All else is replaced, and never changed in place.
        other = copy(self)
        other.hints = dict(self.hints)
        return other

    def decode(self, decoder: Decoder, chance: Chance, watch: Callable[[Request, Ints], object]) -> Decoded:
        run = finish(self.begin(decoder, chance), watch=lambda state: watch(self.request, state.tokens[0]))
        return Decoded(self.request, run.tokens[0], run.reveal_step[0], int(run.nfe[0]), int(run.rounds[0]))

    def begin(self, decoder: Decoder, chance: Chance) -> State:
        """The state before the first step, on the best rung of the ladder."""
        best = self._best([list(self._ladder(hole)) for hole in range(len(self.most))], first_round=True)
        self.request, self.scores = self.request.refilled(best.fills), best.scores
        # Where the model's own likeliest text is valid as the span stands, there is nothing to mend.
        self.least = {hole: least for hole, least in self.least.items() if best.scores[hole] < np.inf}
        # A changed canvas starts the decoder anew, which would lose its blocks or what it may take back.
        self.looks = () if decoder.block or decoder.takes_back or self.model.family.block else LOOKS
        self.unsure = self.forced = np.zeros(len(self.request.prompt.tokens), bool)
        return begin_revised(self, best.revision(self._restart(decoder, chance, GIVEN)))

    def revise(self, setup: Setup, run: Run, latest: Pass | None) -> Revision | None:
        decoder, row, taken = setup.decoder, run.tokens[0], max(int(run.steps_run[0]), self.steps_before)
        budget = self.steps_before + (decoder.steps or np.inf)
        if not self.looks or taken >= budget:
            return None
        self._note_doubts(row, latest)
        fills = self.request.prompt.fills(row)
        quarter = int(4 * max(np.mean(np.concatenate(fills) != self.mask_id), taken / budget))
        if quarter <= self.quarter:
            return None
        look, self.looks, self.quarter = self.looks[0], self.looks[1:], quarter
        self._keep_completions(setup.guard)
        row = np.where(self._doubted(), self.mask_id, row)
        opened = self.request.prompt.fills(row)
        best = self._best([[own, *self._stretched(hole, own, look)] for hole, own in enumerate(opened)])
        self.request, self.scores = self.request.refilled(best.fills), best.scores
        self.unsure = self.forced = np.zeros(len(self.request.prompt.tokens), bool)
        if best.fills == fills:
            return best.revision(None)
        if decoder.steps:
            decoder = decoder.model_copy(update={"steps": int(budget) - taken})
        self.steps_before = taken
        return best.revision(self._restart(decoder, setup.chance, run.reveal_step[0, row != self.mask_id]))

    def _restart(self, decoder: Decoder, chance: Chance, steps: Ints | int) -> Restart:
        """On the request as it stands. `steps` revealed its tokens, which have kept their order."""
        # A look may mask an end token again.
        early_exit = self.early_exit and not self.looks
        setup, canvas = set_up(self.model, [self.request], decoder, chance, self.min_new_tokens, self.hints, early_exit)
        reveal_step = np.full(canvas.shape, UNREVEALED)
        reveal_step[canvas != self.mask_id] = steps
        return Restart(setup, canvas, reveal_step, self.steps_before)

    def _note_doubts(self, row: Ints, latest: Pass | None) -> None:
        """Of the tokens that `row` has gained since the latest pass."""
        if latest is None:
            return
        new, prediction = (latest.canvas[0] == self.mask_id) & (row != self.mask_id), latest.prediction
        own, likeliest = np.exp(prediction.log_prob(row[None]))[0], prediction.top_probabilities()[0, :, 0]
        self.unsure = np.where(new, own < UNSURE, self.unsure)
        self.forced = np.where(new, own < FORCED * likeliest, self.forced)

    def _doubted(self) -> Bools:
        """The slots to mask again: each run of unsure tokens that holds a forced one."""
        unsure = np.zeros_like(self.unsure)
        for hole in self.least:
            span = self.request.prompt.spans[hole]
            unsure[span] = self.unsure[span] & (self.scores[hole] > LOST)
        runs = np.cumsum(~unsure)
        return unsure & np.isin(runs, runs[unsure & self.forced])

    def _keep_completions(self, guard: Guard | None) -> None:
        inner = guard.inner if isinstance(guard, NoEarlyEnd) else guard
        assert isinstance(inner, ConstraintGuard), "only constrained holes are searched"
        for key, latest in inner.completions.items():
            self.hints[key] = latest + self.hints.get(key, ())

    def _ladder(self, hole: int) -> Iterator[Fill]:
        """The whole span first. The shorter lengths do not depend on it, so neither does the result."""
        most, choices = self.most[hole], self.request.holes[hole].choices
        yield [self.mask_id] * most
        if hole not in self.least:
            return
        if choices:
            lengths = _lengths_of(self.model.codec, tuple(choices))
        else:
            # A long rung is costly, so one near the whole span is left out.
            rungs = (round(ANCHOR * RUNG**power) for power in count(-14))
            lengths = set(takewhile(lambda length: length * (RUNG**0.5 if length > ANCHOR else 1) <= most, rungs))
        yield from ([self.mask_id] * length for length in sorted(lengths) if self.least[hole] <= length < most)

    def _stretched(self, hole: int, fill: Fill, look: Look) -> Iterator[Fill]:
        """`fill` with more or fewer masks in one of its runs of them, where a valid text still completes it."""
        guard = self.request.guards[hole]
        if guard is None or hole not in self.least or self.request.holes[hole].choices:
            return
        # The last look is for single tokens, however long the text.
        scale = 1 if look is LOOKS[-1] else max(1, round(len(fill) / TYPICAL))
        for (start, masks), changes in zip(self._runs(fill), look, strict=False):
            for length in dict.fromkeys(min(len(fill) + scale * change, self.most[hole]) for change in changes):
                if length != len(fill) and length >= self.least[hole] and (left := masks + length - len(fill)) > 0:
                    changed = np.array(fill[:start] + [self.mask_id] * left + fill[start + masks :])
                    if not isinstance(guard.writer.any_completion(changed, changed == self.mask_id, 0), DeadEnd):
                        yield changed.tolist()

    def _runs(self, fill: Fill) -> list[tuple[int, int]]:
        """The start and the length of each run of masks before any end token, the longest first."""
        runs, start = [], 0
        for token, run in groupby(self.model.codec.until_end(fill)):
            length = len(list(run))
            if token == self.mask_id:
                runs.append((start, length))
            start += length
        return sorted(runs, key=lambda run: -run[1])

    def _best(self, options: list[list[Fill]], first_round: bool = False) -> _Round:
        """Canvas i has every hole's option i, or its first."""
        tried = [[own[i if i < len(own) else 0] for own in options] for i in range(max(map(len, options)))]
        if len(tried) == 1:
            return _Round(tried[0], [0.0] * len(options))
        requests = [self.request.refilled(fills) for fills in tried]
        canvas = stack([request.prompt for request in requests])
        emptied = (self.request.refilled([[self.mask_id] * len(fill) for fill in fills]) for fills in tried)
        given = stack([request.prompt for request in emptied]) != self.mask_id
        prediction = self.model.predict_given(canvas, (canvas == self.mask_id).mean(axis=1), given)
        alone = [_row_of(prediction, canvas, row) for row in range(len(canvas))]
        scores = np.array([self._scores(request, *own) for request, own in zip(requests, alone, strict=True)])
        for hole, own in enumerate(options if first_round else ()):
            # A lost model's scores are mostly noise. Among the rungs alone, the result does not hang on the span.
            if scores[0, hole] < LOST and len(own) > 1 and not self.request.holes[hole].choices:
                scores[0, hole] = -np.inf
        chosen = [own[int(scores[: len(own), hole].round(3).argmax())] for hole, own in enumerate(options)]
        ready = Pass(*alone[tried.index(chosen)]) if chosen in tried else None
        return _Round(chosen, scores.max(axis=0).tolist(), len(tried) * self.model.canvases_per_row, ready)

    def _scores(self, request: Request, canvas: Canvases, free: LogitsPrediction) -> list[float]:
        """For each hole, the mean log-probability of the likeliest valid text, over its masks and its end."""
        guard, rng, masked = guard_of([request], self.min_new_tokens, self.hints), np.random.default_rng(0), free.masked
        assert guard is not None
        guard.check(self.model, canvas)
        draft, unguarded = canvas.copy(), canvas.copy()
        draft[masked] = guard.restrict(free, canvas, np.zeros(1, np.int64)).draw(masked, GREEDY, rng)
        self._keep_completions(guard)
        unguarded[masked] = free.draw(masked, GREEDY, rng)
        logs, scores = free.log_prob(draft)[0], []
        for span, most in zip(request.prompt.spans, self.most, strict=True):
            written = len(self.model.codec.until_end(draft[0, span].tolist()))
            text = slice(span.start, min(span.start + written + 1, span.stop))
            as_given = masked[0, span].sum() == most and np.array_equal(draft[0, text], unguarded[0, text])
            scores.append(np.inf if as_given else logs[text].sum() / max(1, masked[0, text].sum()))
        return scores


@lru_cache(maxsize=8)
def _lengths_of(codec: Codec, labels: tuple[str, ...]) -> set[int]:
    """In tokens, with and without a space before them. It is kept, since a long list takes seconds."""
    return set(map(len, codec.encode_all([space + label for label in labels for space in ("", " ")])))


def _row_of(prediction: LogitsPrediction, canvas: Canvases, row: int) -> tuple[Canvases, LogitsPrediction]:
    """One row and its prediction, without the padding."""
    own, padding = prediction.take(np.array([row])), int((canvas[row] == PADDING).sum())
    trimmed = LogitsPrediction(
        own.logits, own.masked[:, padding:], own.mask_id, lambda: own.at_revealed().logits[padding:]
    )
    return canvas[row : row + 1, padding:], trimmed
