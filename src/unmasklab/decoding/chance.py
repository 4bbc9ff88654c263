"""Where a decode's random choices come from."""

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Canvases, Ints, RowInts, SlotFlags, SlotFloats, SlotInts
from unmasklab.core.predictions import Prediction, without_mask
from unmasklab.core.sampling import Sampler, mix
from unmasklab.core.view import View
from unmasklab.coupling.chains import Chains, linked_slots

# Slots of weight 0 come last, and at random among themselves.
LEAST_LOG_WEIGHT = -1e6


class Chance:
    """Draws from a seed. Subclasses reveal a given text instead, or go through every outcome."""

    def __init__(self, sampler: Sampler, seed: int, mask_id: int, rng: np.random.Generator | None = None) -> None:
        self.sampler, self.seed, self.mask_id = sampler, seed, mask_id
        self._rng = rng or np.random.default_rng(seed)

    def of_rows(self, samples: RowInts) -> "Chance":
        """For a step whose rows are these samples."""
        return self

    def generator(self) -> np.random.Generator:
        return self._rng

    def tokens(self, prediction: Prediction, canvas: Canvases, samples: RowInts, where: SlotFlags) -> Ints:
        """The tokens of the slots that are being revealed, flat."""
        if self.sampler.couple is None or not (linked := linked_slots(where, self.sampler)).any():
            return self.proposals(prediction, where)
        drawn = canvas.copy()
        drawn[linked] = Chains(prediction, canvas, linked, self.sampler).draw(self._rng)
        if (alone := where & ~linked).any():
            drawn[alone] = self.proposals(prediction, alone)
        return drawn[where]

    def proposals(self, prediction: Prediction, where: SlotFlags) -> Ints:
        """Tokens for the decoder to look at, flat."""
        tokens = np.array(prediction.draw(where.copy(), self.sampler, self._rng))
        if not (tokens == self.mask_id).any():
            return tokens
        # A large vocabulary's rows may still hold MASK. Those slots draw again without it.
        again = where.copy()
        again[where] = tokens == self.mask_id
        if (dead_end := prediction.dead_end()) is not None:
            again[dead_end] = False
        if again.any():
            tokens[again[where]] = without_mask(prediction, again, self.mask_id).draw(again, self.sampler, self._rng)
        return tokens

    def allow_own_tokens(self) -> None:
        """Called when a decoder writes tokens itself, or takes some back."""

    def uniform(self, shape: tuple[int, ...]) -> SlotFloats:
        return self.generator().random(shape)

    def gumbel(self, shape: tuple[int, ...]) -> SlotFloats:
        return self.generator().gumbel(size=shape)

    def shuffled_slots(self, shape: tuple[int, ...]) -> SlotInts:
        return self.generator().permuted(np.broadcast_to(np.arange(shape[1]), shape), axis=1)

    def coins(self, probabilities: SlotFloats) -> SlotFlags:
        return self.uniform(probabilities.shape) < probabilities

    def subset(self, view: View, count: ArrayLike, log_weights: ArrayLike | None) -> SlotFlags:
        if log_weights is None:
            return view.best(self.uniform(view.masked.shape), count)
        return view.best(np.maximum(log_weights, LEAST_LOG_WEIGHT) + self.gumbel(view.masked.shape), count)

    def noise(self, samples: RowInts, slots: int, stream: int) -> SlotInts:
        # Counted from the right, since prompts of a batch are padded on the left.
        seed = np.array([self.seed], np.uint64).view(np.int64)
        return mix(mix(mix(seed, np.array([stream])), samples)[:, None], np.arange(slots)[::-1])
