"""An oracle that errs in known ways, to stand in for a network."""

from functools import cached_property

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import Bools, Canvases, Floats, Ints, RowFloats, SlotFlags
from unmasklab.core.compiling import compiled
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_NOISE
from unmasklab.core.predictions import TablePrediction
from unmasklab.core.protocols import Denoiser
from unmasklab.core.sampling import mix
from unmasklab.core.specs import Options
from unmasklab.oracle.engine import Tilt
from unmasklab.oracle.exact import ExactDenoiser
from unmasklab.oracle.prediction import OraclePrediction
from unmasklab.oracle.shortcuts import entropies
from unmasklab.targets.vocabulary import MASK


class Flaws(Options):
    """The options of the spec `oracle:slip=…,smoothing=…,noise=…`. `Oracle.imperfect` says what they mean."""

    slip: float = Field(default=0.0, ge=0, le=1)
    smoothing: float = Field(default=0.0, ge=0, le=1)
    noise: float = Field(default=0.0, ge=0, le=MAX_NOISE)

    @classmethod
    def of_spec(cls, spec: str) -> "Flaws | None":
        """None for a spec that names no oracle, such as a checkpoint's path."""
        name, _, listed = spec.partition(":")
        if name.strip().lower() != "oracle":
            return None
        try:
            return cls.parse(listed)
        except InputError as error:
            raise InputError(f"denoiser {spec!r}: {error}") from None

    def applied_to(self, oracle: ExactDenoiser, seed: int) -> Denoiser:
        """The oracle itself where there are no flaws."""
        return ImperfectOracle(oracle, self, seed) if any(dict(self).values()) else oracle


class ImperfectOracle(Denoiser):
    """Made by `Oracle.imperfect`."""

    blank: Ints
    reads_time = False

    def __init__(self, oracle: ExactDenoiser, flaws: Flaws, seed: int) -> None:
        self.oracle, self.flaws, self.seed = oracle, flaws, seed
        self.mask_id, self.vocab_size, self.blank = oracle.mask_id, oracle.vocab_size, oracle.blank

    def __repr__(self) -> str:
        return f"<{self.flaws.spec('oracle')} on {self.oracle!r}, seed {self.seed}>"

    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> "ImperfectPrediction":
        """Without a prompt, only SOS is given."""
        return ImperfectPrediction(self.oracle(canvas), self.blank != MASK, self.flaws, self.seed)

    def predict_given(self, canvas: Canvases, t: RowFloats, given: SlotFlags) -> "ImperfectPrediction":
        return ImperfectPrediction(self.oracle(canvas), given, self.flaws, self.seed)


class ImperfectPrediction(TablePrediction):
    """Its rows hold at revealed slots too."""

    mask_id = MASK

    def __init__(self, exact: OraclePrediction, given: Bools, flaws: Flaws, seed: int) -> None:
        self._exact, self._flaws, self._seed = exact, flaws, seed
        self._may_slip = (exact.canvas != MASK) & ~given
        self._table: Floats | None = None

    def probabilities(self) -> Floats:
        if self._table is None:
            shape = self._may_slip.shape
            self._table = self.rows_at(np.ones(shape, bool)).reshape(*shape, self._exact.engine.vocab)
        return self._table

    def entropy(self) -> Floats:
        table = self.probabilities()
        return entropies(table.reshape(-1, table.shape[2])).reshape(table.shape[:2])

    def rows_at(self, where: Bools) -> Floats:
        if self._table is not None:
            return super().rows_at(where)
        flaws, places = self._flaws, np.flatnonzero(where)
        if flaws.slip:
            rows, dead_end = self._slipped(places)
        else:
            rows, dead_end = self._exact.rows_at(where), self._exact.dead_end()
        if flaws.slip or flaws.smoothing:
            uniform = (np.arange(rows.shape[1]) != MASK) / (rows.shape[1] - 1)
            rows *= 1 - flaws.smoothing
            rows += flaws.smoothing * uniform
            rows[dead_end[places // where.shape[1]]] = uniform
        if flaws.noise:
            row, slot = np.divmod(places, where.shape[1])
            add_noise(rows, mix(self._keys[row], slot).view(np.uint64), flaws.noise)
        return rows

    def dead_end(self) -> Bools | None:
        """Noise alone leaves the oracle's dead ends. The other flaws go on, as a network does."""
        return None if self._flaws.slip or self._flaws.smoothing else self._exact.dead_end()

    def _slipped(self, places: Ints) -> tuple[Floats, Bools]:
        """A token that may have slipped is a masked slot, whose leaves weigh the chance of seeing that token."""
        canvas, engine, slip = self._exact.canvas, self._exact.engine, self._flaws.slip
        # Relative to the token seen, and never 0, so that no slip is too small to count.
        other = max(slip / (slip + (1 - slip) * (engine.vocab - 1)), np.finfo(float).smallest_subnormal)
        factors = np.full((np.count_nonzero(self._may_slip), engine.vocab), other)
        factors[np.arange(len(factors)), canvas[self._may_slip]] = 1
        hidden = np.where(self._may_slip, MASK, canvas)
        rows, log_total = engine.marginals_at(hidden, places, Tilt(self._may_slip, factors))
        return rows, log_total == -np.inf

    @cached_property
    def _keys(self) -> Ints:
        return canvas_keys(self._exact.canvas, self._seed)


def canvas_keys(canvas: Canvases, seed: int) -> Ints:
    """For each row, 64 bits that follow from the seed and the canvas."""
    return mix(mix(mix(np.array([seed]), np.array([-2])), np.arange(canvas.shape[1])), canvas).sum(axis=1)


@compiled()
def add_noise(rows: Floats, keys: Ints, sigma: float) -> None:
    """Add normal noise to the log of each positive entry, and renormalise.

    Each token has two outputs of SplitMix64 from its row's key, which Box and Muller's rule turns into its noise.
    """
    logs, shares = np.empty(rows.shape[1]), np.empty(2)
    for index in range(len(rows)):
        row = rows[index]
        if np.count_nonzero(row) < 2:
            continue
        logs[:] = -np.inf
        for token in range(len(row)):
            if row[token] > 0:
                for half in range(2):
                    bits = keys[index] + np.uint64(2 * token + half + 1) * np.uint64(0x9E3779B97F4A7C15)
                    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
                    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
                    shares[half] = ((bits >> np.uint64(11)) + 0.5) * 2.0**-53
                normal = np.sqrt(-2 * np.log(shares[0])) * np.cos(2 * np.pi * shares[1])
                logs[token] = np.log(row[token]) + sigma * normal
        top, total = logs.max(), 0.0
        for token in range(len(row)):
            row[token] = np.exp(logs[token] - top)
            total += row[token]
        for token in range(len(row)):
            row[token] /= total
