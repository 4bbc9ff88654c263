import numpy as np

import unmasklab as ul


class Comb(ul.Schedule):
    """Even slots go first, and the odd slots between them follow `lag` later."""

    lag: float = 0.5

    def masked_probability(self, t, slot, slots):
        clean_at = self.lag * (slot % 2 == 0)
        return np.clip((t - clean_at) / (1 - self.lag), 0, 1)
