"""Training strings: exact draws from p, from which a share of the strings may be held out."""

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.networks.holdout import Holdout


class Strings(Holdout):
    def draw(self, count: int, rng: np.random.Generator, held_out: bool = False) -> Ints:
        """Draws from p, given the side. Without a split, both sides are all of p."""
        kept, asked = np.empty((0, len(self._oracle.blank)), np.int64), count
        while len(kept) < count:
            drawn = self._oracle.sample(asked, int(rng.integers(2**63)))
            if self.holds_out:
                drawn = drawn[self.seen(drawn) != held_out]
            kept, asked = np.concatenate([kept, drawn]), min(2 * asked, self.pool)
        return kept[:count]
