"""What stands between a denoiser's prediction and a decoder."""

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.predictions import ArrayPrediction, Prediction, without_mask
from unmasklab.core.sampling import Sampler


def uniform_at_dead_ends(prediction: Prediction, mask_id: int) -> Prediction:
    dead_end = prediction.dead_end()
    if dead_end is None or not dead_end.any():
        return prediction
    table = prediction.probabilities()
    uniform = np.arange(table.shape[2]) != mask_id
    return ArrayPrediction(np.where(dead_end[:, None, None], uniform / uniform.sum(), table), mask_id, dead_end)


class Shown(Prediction):
    """Hands out copies, so that nothing that a decoder does to them can change a result."""

    def __init__(self, prediction: Prediction, mask_id: int) -> None:
        self._inner, self.mask_id = prediction, mask_id

    def __getattr__(self, name: str) -> object:
        """A user's prediction may offer more to the same user's decoder."""
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self._inner, name)
        return value.copy() if isinstance(value, np.ndarray) else value

    def entropy(self) -> Floats:
        return np.array(self._inner.entropy())

    def top_probabilities(self, k: int = 1) -> Floats:
        return np.array(self._inner.top_probabilities(k))

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        return np.array(self._inner.draw(where, sampler, rng))

    def log_prob(self, tokens: Ints) -> Floats:
        return np.where(tokens == self.mask_id, 0.0, self._inner.log_prob(tokens))

    def probabilities(self) -> Floats:
        return np.array(self._inner.probabilities())

    def dead_end(self) -> Bools | None:
        dead_end = self._inner.dead_end()
        return None if dead_end is None else np.array(dead_end)

    def kl_from(self, earlier: Prediction) -> Floats:
        return self._inner.kl_from(earlier._inner if isinstance(earlier, Shown) else earlier)

    def at_revealed(self) -> "Shown":
        return Shown(self._inner.at_revealed(), self.mask_id)

    def take(self, rows: Ints) -> "Shown":
        return Shown(self._inner.take(rows), self.mask_id)

    def only_at(self, where: Bools) -> "Shown":
        return Shown(self._inner.only_at(where), self.mask_id)

    def sharpened(self, sampler: Sampler) -> "Shown":
        return Shown(self._inner.sharpened(sampler), self.mask_id)

    def best_by_noise(self, where: Bools, sampler: Sampler, keys: Ints, k: int = 1) -> tuple[Ints, Floats]:
        tokens, scores = self._inner.best_by_noise(where, sampler, keys, k)
        if ((tokens == self.mask_id) & (scores > -np.inf)).any():
            return without_mask(self._inner, where, self.mask_id).best_by_noise(where, sampler, keys, k)
        return tokens, scores
