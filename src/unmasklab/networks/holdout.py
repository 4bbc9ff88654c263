"""Which strings a network is trained on, and which are held out."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_RUN_SLOTS
from unmasklab.core.settings import Settings
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import PAD

#: The draws from which the split's threshold is set. A small language is all among them, and is split exactly.
POOL = 20_000


class Holdout:
    """A string's hash says which side it is on, so none is on both, however large the language."""

    def __init__(self, oracle: Oracle, train_split: float, seed: int) -> None:
        rng = np.random.default_rng([seed, 2])
        self._oracle, self._threshold = oracle, None
        self._codes = rng.integers(2**64, size=(len(oracle.blank), oracle.vocab_size), dtype=np.uint64)
        self.pool = min(POOL, MAX_RUN_SLOTS // len(oracle.blank))
        if train_split < 1:
            hashes = np.unique(self._hashes(oracle.sample(self.pool, int(rng.integers(2**63)))))
            if len(hashes) < 2:
                raise InputError("the language has one string, so none can be held out; set data.train_split to 1")
            self._threshold = hashes[np.clip(round(train_split * len(hashes)), 1, len(hashes) - 1)]

    @property
    def holds_out(self) -> bool:
        return self._threshold is not None

    def seen(self, strings: Ints) -> Bools:
        """Which of these valid strings are on the training side. They may be on canvases of another length."""
        slots, given = len(self._oracle.blank), strings.shape[1]
        seen = (strings[:, slots:] == PAD).all(axis=1)
        if given != slots:
            strings = np.pad(strings[:, :slots], ((0, 0), (0, max(0, slots - given))), constant_values=PAD)
            seen &= np.isfinite(self._oracle.log_prob(strings))
        return seen if self._threshold is None else seen & (self._hashes(strings) < self._threshold)

    def _hashes(self, strings: Ints) -> NDArray[np.uint64]:
        return self._codes[np.arange(strings.shape[1]), strings].sum(axis=1)


class Lessons(Settings):
    """What says, beside the target, which strings a network was trained on."""

    length: int
    train_split: float = Field(gt=0, le=1)
    seed: int = Field(ge=0)

    def holdout(self, oracle: Oracle) -> Holdout:
        """`oracle` is of the target that it was trained on, at any length."""
        return _holdout(self, oracle)


@lru_cache(maxsize=2)
def _holdout(lessons: Lessons, oracle: Oracle) -> Holdout:
    if oracle.length != lessons.length:
        oracle = Oracle(oracle.grammar, lessons.length, oracle.prior)
    return Holdout(oracle, lessons.train_split, lessons.seed)
