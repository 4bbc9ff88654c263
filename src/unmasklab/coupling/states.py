"""A slot's row, cut down to a few *states*: its likeliest tokens, and a last one, the *lump*, for all others."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from unmasklab.core.arrays import Floats, Ints

#: How many of a slot's tokens are states of their own.
LISTED = 256


@dataclass(frozen=True, eq=False)
class States:
    #: The listed tokens by rising id, so that rounding cannot reorder them; then the lump's likeliest token.
    tokens: Annotated[Ints, "slot state"]
    probabilities: Annotated[Floats, "slot state"]
    #: The share of the lump that its likeliest token has.
    best_in_lump: Annotated[Floats, "slot"]

    @classmethod
    def of(cls, tokens: Ints, weights: Floats, rest: Floats) -> Self:
        """From a `Prediction.shortlist` of one token more than `LISTED`."""
        is_whole = tokens.shape[1] <= LISTED
        order = tokens.argsort(axis=1) if is_whole else _unlikeliest_last(tokens, weights)
        tokens, weights = np.take_along_axis(tokens, order, axis=1), np.take_along_axis(weights, order, axis=1)
        if is_whole:
            # A small vocabulary is listed whole, and its lump is empty.
            tokens, weights = np.pad(tokens, ((0, 0), (0, 1))), np.pad(weights, ((0, 0), (0, 1)))
        best_in_lump = _ratio(weights[:, -1], weights[:, -1] + rest)
        weights[:, -1] += rest
        return cls(tokens, _ratio(weights, weights.sum(axis=1, keepdims=True)), best_in_lump)

    @property
    def lump(self) -> int:
        return self.tokens.shape[1] - 1

    def holding(self, slots: Ints, tokens: Ints) -> Ints:
        """The state of each of `tokens`, at its entry of `slots`."""
        is_state = self.tokens[slots] == tokens[:, None]
        is_state[:, self.lump] = True
        return is_state.argmax(axis=1)


def _unlikeliest_last(tokens: Ints, weights: Floats) -> Ints:
    """The order by rising id, but with each row's unlikeliest token at its end. Of tied ones, that is the highest."""
    is_least = weights == weights.min(axis=1, keepdims=True)
    unlikeliest = np.where(is_least, tokens, -1).max(axis=1, keepdims=True)
    return np.where(tokens == unlikeliest, np.iinfo(np.int64).max, tokens).argsort(axis=1)


def _ratio(parts: Floats, wholes: Floats) -> Floats:
    """A row without a completion is all zeros, and stays so."""
    return parts / np.where(wholes > 0, wholes, 1)
