"""One pass of the oracle, computed only as far as it is asked for."""

from functools import cached_property

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.matrices import flat_places
from unmasklab.core.predictions import TablePrediction
from unmasklab.core.sampling import Sampler, sharpen
from unmasklab.oracle.dense.engine import DenseEngine
from unmasklab.oracle.engine import Engine
from unmasklab.oracle.shortcuts import entropies, merged, tokens_at
from unmasklab.targets.vocabulary import MASK


class OraclePrediction(TablePrediction):
    """Computes the whole table only if asked, since a schedule needs just the slots that it reveals.

    Equal rows are computed once. The prediction keeps `canvas`, which must not change.
    """

    mask_id = MASK

    def __init__(self, engine: Engine | DenseEngine, canvas: Ints) -> None:
        self.engine, self.canvas = engine, canvas
        #: The table of the distinct rows, and each row's place in it.
        self._merged: tuple[Floats, Ints] | None = None
        self._dead_end: Bools | None = None

    def probabilities(self) -> Floats:
        return self._table

    def entropy(self) -> Floats:
        table, kinds = self._merged_table()
        return entropies(table.reshape(-1, table.shape[2])).reshape(table.shape[:2]).take(kinds, axis=0)

    def top_probabilities(self, k: int = 1) -> Floats:
        table, kinds = self._merged_table()
        top = table.max(axis=2, keepdims=True) if k == 1 else np.sort(table, axis=2)[:, :, : -k - 1 : -1]
        return top.take(kinds, axis=0)

    def rows_at(self, where: Bools) -> Floats:
        places = flat_places(where)
        if self._merged is None:
            rows, self._dead_end = self.engine.rows_at(self.canvas, places)
            return rows
        table, kinds = self._merged
        row, slot = np.divmod(places, where.shape[1])
        return table.reshape(-1, table.shape[2]).take(kinds[row] * where.shape[1] + slot, axis=0)

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        if sampler.name == "greedy":
            return super().draw(where, sampler, rng)
        rows = sharpen(self.rows_at(where), sampler)
        return tokens_at(rows, 1 - rng.random(len(rows)))

    def dead_end(self) -> Bools:
        if self._dead_end is None:
            self._dead_end = self.engine.log_total(self.canvas) == -np.inf
        return self._dead_end

    def take(self, rows: Ints) -> "OraclePrediction":
        taken = OraclePrediction(self.engine, self.canvas[rows])
        taken._merged = self._merged and (self._merged[0], self._merged[1][rows])
        taken._dead_end = None if self._dead_end is None else self._dead_end[rows]
        return taken

    @cached_property
    def _table(self) -> Floats:
        table, kinds = self._merged_table()
        return table if np.array_equal(kinds, np.arange(len(table))) else table.take(kinds, axis=0)

    def _merged_table(self) -> tuple[Floats, Ints]:
        if self._merged is None:
            distinct, kinds = merged(self.canvas)
            table, log_total = self.engine.marginals(distinct)
            self._merged, self._dead_end = (table, kinds), (log_total == -np.inf)[kinds]
        return self._merged
