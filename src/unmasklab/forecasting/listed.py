"""The profiled oracles of many prompts as one denoiser, so that the loop decodes them all at once.

Its rows are those of a `ProfiledOracle` over each prompt's answers. A circuit for each prompt would take a call for
each row of each step, and a fit runs a million of those.
"""

from collections.abc import Sequence

import numpy as np

from unmasklab.core.arrays import Bools, Canvases, Floats, Ints, RowFlags, RowFloats, Table
from unmasklab.core.compiling import compiled
from unmasklab.core.predictions import ArrayPrediction
from unmasklab.core.protocols import Denoiser
from unmasklab.oracle.profiles import Profile
from unmasklab.targets.vocabulary import EOS, MASK, PAD, SOS

#: The ids that no answer uses.
DIGITS = np.array([0, 1, SOS, PAD])


class ListedOracle(Denoiser):
    """A canvas opens with its prompt's number, written in `DIGITS`. Each prompt has tastes of its own."""

    mask_id = MASK
    end_ids = (EOS,)
    reads_time = False

    def __init__(self, prompts: Sequence[Ints], profile: Profile, rng: np.random.Generator) -> None:
        self._prompts, self._profile, self._seed = prompts, profile, int(rng.integers(2**62))
        self._answers = np.concatenate(prompts)
        self._starts = np.cumsum([0, *map(len, prompts)])
        self._varies = np.array([(answers != answers[0]).any(axis=0) for answers in prompts])
        self.vocab_size = max(int(self._answers.max()), MASK) + 1
        self._weights = np.concatenate([self._tastes(answers, rng) for answers in prompts])
        self._place_values = len(DIGITS) ** np.arange(len(np.base_repr(len(prompts) - 1, len(DIGITS))))

    def canvases(self) -> Canvases:
        """The starting canvas of each prompt."""
        digits = np.arange(len(self._prompts))[:, None] // self._place_values % len(DIGITS)
        return np.hstack([DIGITS[digits], np.full(self._varies.shape, MASK)])

    def is_right(self, tokens: Canvases) -> RowFlags:
        """Whether each prompt's output, up to its first end token, is one of its answers."""
        written = tokens[:, len(self._place_values) :]
        texts = np.where(np.logical_or.accumulate(written == EOS, axis=1), EOS, written)
        pairs = zip(self._prompts, texts, strict=True)
        return np.array([(answers == text).all(axis=1).any() for answers, text in pairs])

    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> ArrayPrediction:
        prompts = DIGITS.searchsorted(canvas[:, : len(self._place_values)]) @ self._place_values
        table = np.zeros((*canvas.shape, self.vocab_size))
        lists = self._answers, self._starts, self._varies, self._weights
        _fill_rows(table, np.ascontiguousarray(canvas), prompts, *lists, self._profile.lapse)
        return self._profile.blurred(table, canvas, self._seed)

    def _tastes(self, answers: Ints, rng: np.random.Generator) -> Floats:
        slots = answers.shape[1]
        leaves = answers + np.arange(slots) * self.vocab_size
        marginals = np.bincount(leaves.ravel(), minlength=slots * self.vocab_size) / len(answers)
        logs = self._profile.log_tastes(marginals.reshape(slots, -1), rng).take(leaves).sum(axis=1)
        return np.maximum(np.exp(logs - logs.max()), np.finfo(float).tiny)


@compiled()
def _fill_rows(
    table: Table,
    canvas: Canvases,
    prompts: Ints,
    answers: Ints,
    starts: Ints,
    varies: Bools,
    weights: Floats,
    lapse: float,
) -> None:
    """An answer's weight falls by `lapse` for each written token that it lacks."""
    opening = canvas.shape[1] - answers.shape[1]
    powers = np.array([lapse**count for count in range(answers.shape[1] + 1)])
    for row, prompt in enumerate(prompts):
        first, last = starts[prompt], starts[prompt + 1]
        written, rows = canvas[row, opening:], table[row, opening:]
        for place, token in enumerate(canvas[row]):
            if token != MASK:
                table[row, place, token] = 1
            elif not varies[prompt, place - opening]:
                table[row, place, answers[first, place - opening]] = 1
        seen = np.flatnonzero(varies[prompt] & (written != MASK))
        hidden = np.flatnonzero(varies[prompt] & (written == MASK))
        if not len(hidden):
            continue
        misses = np.zeros(last - first, np.int64)
        for answer in range(first, last):
            for slot in seen:
                misses[answer - first] += answers[answer, slot] != written[slot]
        shares = weights[first:last] * powers[misses - misses.min()]
        shares /= shares.sum()
        for answer in range(first, last):
            for slot in hidden:
                rows[slot, answers[answer, slot]] += shares[answer - first]
