"""One pass for each canvas of a text, however many decoders and orders reach it."""

from collections.abc import MutableMapping
from functools import cached_property

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Denoiser
from unmasklab.core.sampling import Sampler

#: What is kept of each masked slot. A whole row of a large vocabulary would take thousands of times the memory.
SUMMARY = np.dtype([("entropy", float), ("top", float, 2), ("likeliest", np.int64), ("log_prob", float)])
GREEDY = Sampler(name="greedy")
SlotSummaries = np.ndarray[tuple[int, ...], np.dtype[np.void]]


class Memo(Denoiser):
    """A denoiser that ignores time, on canvases of the one text `target`. `seen` may outlive it."""

    reads_time = False

    def __init__(self, denoiser: Denoiser, target: Ints, seen: MutableMapping[bytes, bytes] | None = None) -> None:
        self.denoiser, self.target, self.seen = denoiser, target, {} if seen is None else seen
        self.mask_id, self.vocab_size = denoiser.mask_id, denoiser.vocab_size
        self.blank, self.end_ids = denoiser.blank, denoiser.end_ids

    def __call__(self, canvas: Ints, t: Floats) -> Prediction:
        keys = [row.tobytes() + self.target.tobytes() for row in canvas]
        whole = None
        if new := [row for row, key in enumerate(keys) if key not in self.seen]:
            whole = self.denoiser(canvas[new], t[new])
            for row, summaries in zip(new, self._summarise(whole, canvas[new]), strict=True):
                self.seen[keys[row]] = summaries[canvas[row] == self.mask_id].tobytes()
        summaries = np.zeros(canvas.shape, SUMMARY)
        summaries[canvas == self.mask_id] = np.frombuffer(b"".join(self.seen[key] for key in keys), SUMMARY)
        return _Recalled(self, canvas.copy(), t, summaries, whole if len(new) == len(keys) else None)

    def attention_blocks_of(self, canvas: Ints) -> Ints | None:
        return self.denoiser.attention_blocks_of(canvas)

    def _summarise(self, prediction: Prediction, canvas: Ints) -> SlotSummaries:
        masked = canvas == self.mask_id
        summaries = np.zeros(canvas.shape, SUMMARY)
        summaries["entropy"], summaries["top"] = prediction.entropy(), prediction.top_probabilities(2)
        summaries["likeliest"][masked] = prediction.draw(masked, GREEDY, np.random.default_rng(0))
        summaries["log_prob"] = prediction.log_prob(np.where(masked, self.target, self.mask_id))
        return summaries


class _Recalled(Prediction):
    """Answers from the summaries where they suffice, and else from the pass, which it may have to make again."""

    def __init__(self, memo: Memo, canvas: Ints, t: Floats, summaries: SlotSummaries, made: Prediction | None) -> None:
        self.memo, self.canvas, self.t, self.summaries, self._made = memo, canvas, t, summaries, made

    @cached_property
    def whole(self) -> Prediction:
        return self._made or self.memo.denoiser(self.canvas, self.t)

    def entropy(self) -> Floats:
        return self.summaries["entropy"].copy()

    def top_probabilities(self, k: int = 1) -> Floats:
        return self.summaries["top"][:, :, :k].copy() if k <= 2 else self.whole.top_probabilities(k)

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        return self.summaries["likeliest"][where] if sampler.name == "greedy" else self.whole.draw(where, sampler, rng)

    def log_prob(self, tokens: Ints) -> Floats:
        asked = (tokens != self.memo.mask_id) & (self.canvas == self.memo.mask_id)
        if (asked & (tokens != self.memo.target)).any():
            return self.whole.log_prob(tokens)
        return np.where(asked, self.summaries["log_prob"], 0)

    def probabilities(self) -> Floats:
        return self.whole.probabilities()

    def kl_from(self, earlier: Prediction) -> Floats:
        return self.whole.kl_from(earlier.whole if isinstance(earlier, _Recalled) else earlier)

    def at_revealed(self) -> Prediction:
        return self.whole.at_revealed()

    def take(self, rows: Ints) -> Prediction:
        return self.whole.take(rows)

    def best_by_noise(self, where: Bools, sampler: Sampler, keys: Ints, k: int = 1) -> tuple[Ints, Floats]:
        return self.whole.best_by_noise(where, sampler, keys, k)

    def shortlist(self, where: Bools, sampler: Sampler, size: int, mask_id: int) -> tuple[Ints, Floats, Floats]:
        return self.whole.shortlist(where, sampler, size, mask_id)
