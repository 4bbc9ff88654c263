"""What one pass of a denoiser says of each slot."""

from abc import ABC, abstractmethod
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import (
    Canvases,
    Floats,
    Ints,
    RowFlags,
    SlotFlags,
    SlotFloats,
    SlotInts,
    Table,
)
from unmasklab.core.errors import InputError
from unmasklab.core.sampling import Sampler, best_by_noise, divergence, draw_tokens, sharpen, shortlist, token_law


class Prediction(ABC):
    """One pass of a denoiser. Summaries are computed on demand, and hold at masked slots only."""

    #: The token that stands for a masked slot, if the prediction knows it.
    mask_id: int = -1

    @abstractmethod
    def entropy(self) -> SlotFloats:
        """Each slot's entropy, in nats."""

    @abstractmethod
    def top_probabilities(self, k: int = 1) -> Annotated[Floats, "row slot k"]:
        """The `k` largest probabilities of each slot, falling."""

    @abstractmethod
    def draw(self, where: SlotFlags, sampler: Sampler, rng: np.random.Generator) -> Annotated[Ints, "n"]:
        """A token for each true entry of `where`, flat and in row order, drawn by `sampler` from `rng`."""

    @abstractmethod
    def log_prob(self, tokens: Canvases) -> SlotFloats:
        """The natural log of the probability of each of `tokens` at its slot. Slots given as MASK get 0."""

    @abstractmethod
    def probabilities(self) -> Table:
        """The whole table. With a large vocabulary, prefer the summaries."""

    def rows_at(self, where: SlotFlags) -> Annotated[Floats, "n vocab"]:
        """The table's rows at the true entries of `where`."""
        table = self.probabilities()
        return table.reshape(-1, table.shape[2]).take(np.flatnonzero(where), axis=0)

    def dead_end(self) -> RowFlags | None:
        """For each row, whether it has no completion. None from a denoiser that cannot know."""
        return None

    def kl_from(self, earlier: "Prediction") -> SlotFloats:
        """KL(this ‖ `earlier`) in nats, at the slots that are masked in both. The two have the same rows."""
        return divergence(self.probabilities(), earlier.probabilities())

    def at_revealed(self) -> "Prediction":
        """The same pass, with summaries that hold at the revealed slots. The exact oracle is sure of those."""
        return self

    def take(self, rows: Annotated[Ints, "n"]) -> "Prediction":
        """The prediction of these `rows` alone, in their order."""
        dead_end = self.dead_end()
        return ArrayPrediction(self.probabilities()[rows], self.mask_id, None if dead_end is None else dead_end[rows])

    def only_at(self, where: SlotFlags) -> "Prediction":
        """With summaries that hold at the masked slots of `where` alone. A large vocabulary then spares the others."""
        return self

    def sharpened(self, sampler: Sampler) -> "Prediction":
        """With the rows that a categorical draw has after the `sampler`'s temperature, top-k and top-p."""
        if not sampler.sharpens:
            return self
        table = self.probabilities()
        rows = token_law(table.reshape(-1, table.shape[2]), sampler.model_copy(update={"name": "categorical"}))
        return ArrayPrediction(rows.reshape(table.shape), self.mask_id, self.dead_end())

    def restricted_to(self, allowed: ArrayLike) -> "Prediction":
        """Renormalised over the `allowed` tokens: booleans that are broadcast to (row, slot, vocab).

        Where none of them has any probability, they are equally likely.
        """
        table = self.probabilities()
        usable = np.broadcast_to(np.asarray(allowed, bool), table.shape) & (np.arange(table.shape[2]) != self.mask_id)
        if not usable.any(axis=2).all():
            raise InputError("a slot is allowed no token but MASK; allow at least one at every slot")
        kept = np.where(usable, table, 0.0)
        kept = np.where(kept.any(axis=2, keepdims=True), kept, usable)
        return ArrayPrediction(kept / kept.sum(axis=2, keepdims=True), self.mask_id, self.dead_end())

    def best_by_noise(
        self, where: SlotFlags, sampler: Sampler, keys: SlotInts, k: int = 1
    ) -> tuple[Annotated[Ints, "n k"], Annotated[Floats, "n k"]]:
        """The `k` best tokens at `where` by log probability plus Gumbel noise, and their scores, falling.

        The first is a draw by `sampler`. Each slot's noise follows from its entry of `keys`, such as `View.noise`.
        """
        return best_by_noise(self.rows_at(where), sampler, keys[where], k)

    def shortlist(
        self, where: SlotFlags, sampler: Sampler, size: int, mask_id: int
    ) -> tuple[Annotated[Ints, "n size"], Annotated[Floats, "n size"], Annotated[Floats, "n"]]:
        """The `size` likeliest tokens at `where`, in any order, their weights, and the weight of all others.

        Weights are in proportion to the row after the `sampler`'s temperature, top-k and top-p. MASK has none.
        """
        return shortlist(_weights_without(mask_id, self.rows_at(where), sampler), size)

    def draw_unlisted(
        self,
        where: SlotFlags,
        sampler: Sampler,
        listed: Annotated[Ints, "n size"],
        mask_id: int,
        rng: np.random.Generator,
    ) -> Annotated[Ints, "n"]:
        """A categorical draw at `where`, given that it is none of the `listed` tokens."""
        weights = _weights_without(mask_id, self.rows_at(where), sampler)
        np.put_along_axis(weights, listed, 0, axis=1)
        return draw_tokens(weights, Sampler(), rng)


class TablePrediction(Prediction):
    """Every summary, from `probabilities()`, as suits a small vocabulary. A subclass says where that comes from."""

    def entropy(self) -> SlotFloats:
        table = self.probabilities()
        return -np.einsum("rsv,rsv->rs", table, np.log(np.maximum(table, np.finfo(float).tiny)))

    def top_probabilities(self, k: int = 1) -> Floats:
        if k == 1:
            return self.probabilities().max(axis=2, keepdims=True)
        return np.sort(self.probabilities(), axis=2)[:, :, : -k - 1 : -1]

    def draw(self, where: SlotFlags, sampler: Sampler, rng: np.random.Generator) -> Ints:
        return draw_tokens(self.rows_at(where), sampler, rng)

    def log_prob(self, tokens: Canvases) -> SlotFloats:
        asked = tokens != self.mask_id
        rows = self.rows_at(asked)
        log_prob = np.zeros(tokens.shape)
        with np.errstate(divide="ignore"):
            log_prob[asked] = np.log(rows[np.arange(len(rows)), tokens[asked]])
        return log_prob


class ArrayPrediction(TablePrediction):
    """A table that is already computed."""

    def __init__(self, table: Table, mask_id: int, dead_end: RowFlags | None = None) -> None:
        self._table, self.mask_id, self._dead_end = table, mask_id, dead_end

    def probabilities(self) -> Table:
        return self._table

    def dead_end(self) -> RowFlags | None:
        return self._dead_end


def _weights_without(mask_id: int, rows: Floats, sampler: Sampler) -> Floats:
    return sharpen(np.where(np.arange(rows.shape[1]) == mask_id, 0.0, rows), sampler)


def without_mask(prediction: Prediction, where: SlotFlags, mask_id: int) -> Prediction:
    """The prediction, renormalised over the other tokens if it gives MASK some probability at `where`."""
    table = np.asarray(prediction.probabilities())
    if not (table[where] >= 0).all() or np.isinf(table[where]).any():
        raise InputError("the denoiser gave a probability that is negative, infinite or NaN")
    if mask_id >= table.shape[2] or not table[:, :, mask_id][where].any():
        return prediction
    kept = np.where(np.arange(table.shape[2]) == mask_id, 0.0, table)
    total = kept.sum(axis=2, keepdims=True)
    if (where & (total[:, :, 0] == 0) & (table[:, :, mask_id] > 0)).any():
        raise InputError("the denoiser gave a masked slot no token but MASK, so there is nothing to draw")
    return ArrayPrediction(kept / np.where(total > 0, total, 1), mask_id, prediction.dead_end())
