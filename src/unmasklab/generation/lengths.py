"""Finding how long a constrained text is, while it is decoded.

A model that sees text after its masks writes exactly as many tokens as there are masks. So a round looks at several
lengths at once, and the decode goes on with the one whose likeliest valid text the model is surest of.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, groupby, takewhile

import numpy as np
from numpy.typing import NDArray

from unmasklab.core.arrays import Canvases, Ints, RowFloats
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.protocols import Decoder, Denoiser, Guard
from unmasklab.core.sampling import Sampler
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.loop import begin, step
from unmasklab.decoding.state import State
from unmasklab.generation.requests import NoEarlyEnd, Request, guard_of, set_up
from unmasklab.guards.constraint_guard import Completions, ConstraintGuard
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.prompts import stack
from unmasklab.pretrained.text import PADDING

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
#: For each slot, the step that revealed it and what the model then thought of its token.
Notes = NDArray[np.void]
NO_NOTE = np.zeros((), [("step", np.int64), ("unsure", bool), ("forced", bool)])


@dataclass(frozen=True)
class Decoded:
    """One request's result. `request` has the lengths that were found, and the rows are as long as its tokens."""

    request: Request
    tokens: Ints
    reveal_step: Ints
    nfe: int
    rounds: int


class Counted(Denoiser):
    """Counts the model's work. The decoder's next pass is free if the search has just made it."""

    def __init__(self, model: PretrainedModel) -> None:
        self.model, self.codec, self.nfe, self.rounds = model, model.codec, 0, 0
        self.mask_id, self.vocab_size, self.end_ids = model.mask_id, model.vocab_size, model.end_ids
        self.kept: tuple[Canvases, LogitsPrediction] | None = None
        self.latest: LogitsPrediction | None = None

    def __call__(self, canvas: Canvases, t: RowFloats) -> LogitsPrediction:
        kept, self.kept = self.kept, None
        if kept and np.array_equal(kept[0], canvas):
            self.latest = kept[1]
        else:
            self.nfe, self.rounds = self.nfe + len(canvas), self.rounds + 1
            self.latest = self.model(canvas, t)
        return self.latest

    def note_doubts(self, row: Ints, notes: Notes) -> None:
        """Of the tokens that `row` has gained since the latest pass."""
        latest, self.latest = self.latest, None
        if latest is not None and latest.masked.shape == (1, len(row)):
            new = latest.masked[0] & (row != self.mask_id)
            own, likeliest = np.exp(latest.log_prob(row[None]))[0, new], latest.top_probabilities()[0, new, 0]
            notes["unsure"][new], notes["forced"][new] = own < UNSURE, own < FORCED * likeliest


class LengthSearch:
    """Decodes one request. `searched` says which holes may change their length, up to the one that they have."""

    def __init__(self, model: PretrainedModel, request: Request, searched: Sequence[bool], min_new_tokens: int) -> None:
        self.model, self.request, self.min_new_tokens = Counted(model), request, min_new_tokens
        self.mask_id, self.block_causal = model.mask_id, model.family.block is not None
        self.most = [span.stop - span.start for span in request.prompt.spans]
        self.least = {
            hole: max(1, guard.fewest_tokens, min_new_tokens)
            for hole, guard in enumerate(request.guards)
            if guard and searched[hole]
        }
        #: What its guards have found so far, for the next guard: each changed canvas starts a decode anew.
        self.hints: Completions = {}

    def decode(self, decoder: Decoder, chance: Chance, watch: Callable[[Request, Ints], object]) -> Decoded:
        fills, scores = self._best([list(self._ladder(hole)) for hole in range(len(self.most))], first_round=True)
        # Where the model's own likeliest text is valid as the span stands, there is nothing to mend.
        self.least = {hole: least for hole, least in self.least.items() if scores[hole] < np.inf}
        # A changed canvas starts the decoder anew, which would lose its blocks or what it may take back.
        looks = [] if decoder.block or decoder.takes_back or self.block_causal else list(LOOKS)
        request, budget, steps_before, quarter = self.request.refilled(fills), decoder.steps or np.inf, 0, 0
        state, notes = self._begin(request, decoder, chance, 0), np.full(len(request.prompt.tokens), NO_NOTE)
        while not state.done:
            run = step(state, in_place=True).run
            row, steps, taken = run.tokens[0], run.reveal_step[0], steps_before + int(run.steps_run[0])
            watch(request, row)
            notes["step"][steps > 0] = steps_before + steps[steps > 0]
            if state.done or not looks or taken >= budget:
                continue
            self.model.note_doubts(row, notes)
            fills = request.prompt.fills(row)
            if (reached := int(4 * max(np.mean(np.concatenate(fills) != self.mask_id), taken / budget))) <= quarter:
                continue
            self._keep_completions(self.guard)
            opened, look, quarter = self._reopened(request, row, notes, scores), looks.pop(0), reached
            better, scores = self._best([[own, *self._stretched(hole, own, look)] for hole, own in enumerate(opened)])
            if better != fills:
                notes = self._moved(notes, request.refilled(opened), request.refilled(better))
                request, steps_before = request.refilled(better), taken
                state = self._begin(request, decoder, chance, taken)
        return Decoded(request, state.tokens[0], notes["step"], self.model.nfe, self.model.rounds)

    def _reopened(self, request: Request, row: Ints, notes: Notes, scores: list[float]) -> list[Fill]:
        """The holes, with each run of unsure tokens masked again if it holds a forced one. Each is judged once."""
        unsure = np.zeros(len(row), bool)
        for hole in self.least:
            span = request.prompt.spans[hole]
            unsure[span] = notes["unsure"][span] & (scores[hole] > LOST)
        runs = np.cumsum(~unsure)
        notes["unsure"] = False
        again = unsure & np.isin(runs, runs[unsure & notes["forced"]])
        return request.prompt.fills(np.where(again, self.mask_id, row))

    def _begin(self, request: Request, decoder: Decoder, chance: Chance, steps_taken: int) -> State:
        if decoder.steps and steps_taken:
            decoder = decoder.model_copy(update={"steps": decoder.steps - steps_taken})
        setup, canvas = set_up(self.model, [request], decoder, chance, self.min_new_tokens, self.hints)
        self.guard = setup.guard
        return begin(setup, canvas)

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
            lengths = {len(self.model.codec.encode(space + label)) for label in choices for space in ("", " ")}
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
                    if guard.writer.any_completion(changed, changed == self.mask_id) is not None:
                        yield changed.tolist()

    def _runs(self, fill: Fill) -> list[tuple[int, int]]:
        """The start and the length of each run of masks before any end token, the longest first."""
        runs, start = [], 0
        for token, run in groupby(self.model.codec.until_end(fill)):
            length = len(list(run))
            runs += [(start, length)] * (token == self.mask_id)
            start += length
        return sorted(runs, key=lambda run: -run[1])

    def _moved(self, notes: Notes, old: Request, new: Request) -> Notes:
        """Each revealed token's note where the token now stands."""
        moved = np.full(len(new.prompt.tokens), NO_NOTE)
        moved[np.not_equal(new.prompt.tokens, self.mask_id)] = notes[np.not_equal(old.prompt.tokens, self.mask_id)]
        return moved

    def _best(self, options: list[list[Fill]], first_round: bool = False) -> tuple[list[Fill], list[float]]:
        """Each hole's best option and its score, from one round. Canvas i has every hole's option i, or its first."""
        tried = [[own[i if i < len(own) else 0] for own in options] for i in range(max(map(len, options)))]
        if len(tried) == 1:
            return tried[0], [0.0] * len(options)
        requests = [self.request.refilled(fills) for fills in tried]
        canvas = stack([request.prompt for request in requests])
        prediction = self.model(canvas, (canvas == self.mask_id).mean(axis=1))
        alone = [_row_of(prediction, canvas, row) for row in range(len(canvas))]
        scores = np.array([self._scores(request, *own) for request, own in zip(requests, alone, strict=True)])
        for hole, own in enumerate(options if first_round else ()):
            # A lost model's scores are mostly noise. Among the rungs alone, the result does not hang on the span.
            if scores[0, hole] < LOST and len(own) > 1 and not self.request.holes[hole].choices:
                scores[0, hole] = -np.inf
        chosen = [own[int(scores[: len(own), hole].round(3).argmax())] for hole, own in enumerate(options)]
        if chosen in tried:
            self.model.kept = alone[tried.index(chosen)]
        return chosen, scores.max(axis=0).tolist()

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


def _row_of(prediction: LogitsPrediction, canvas: Canvases, row: int) -> tuple[Canvases, LogitsPrediction]:
    """One row and its prediction, without the padding."""
    own, padding = prediction.take(np.array([row])), int((canvas[row] == PADDING).sum())
    trimmed = LogitsPrediction(
        own.logits, own.masked[:, padding:], own.mask_id, lambda: own.at_revealed().logits[padding:]
    )
    return canvas[row : row + 1, padding:], trimmed
