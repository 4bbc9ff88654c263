"""The guard of a grammar with a target p: the denoiser supplies the marginals, and the grammar their dependence."""

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints, settle
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import Prediction, TablePrediction
from unmasklab.core.protocols import Denoiser, Guard
from unmasklab.core.sampling import Sampler, sharpen, token_law
from unmasklab.oracle.engine import Tilt
from unmasklab.oracle.kernels import SMALLEST_MARGINAL
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prediction import OraclePrediction
from unmasklab.targets.vocabulary import MASK

# Lowers a greedy score by far less than a tie's width, for each step up in id: ties go to the lowest ids.
TIE_BREAK = 2.0**-40


def choose_guard(guard: bool | Oracle | Guard | None, denoiser: Denoiser) -> Guard | None:
    """The guard that `decode`'s argument asks for."""
    if isinstance(guard, Guard):
        return guard
    if not isinstance(guard, bool | np.bool_ | Oracle | None):
        raise InputError(f"guard is {guard!r}, but must be True, False or an Oracle, or a Guard")
    if not guard:
        return None
    # An imperfect oracle or a trained network keeps its target as `oracle`.
    for oracle in (guard, denoiser, getattr(denoiser, "oracle", None)):
        if isinstance(oracle, Oracle):
            return GrammarGuard(oracle)
    raise InputError(f"a {type(denoiser).__name__} knows no grammar; pass that grammar's Oracle as guard=")


class GrammarGuard(Guard):
    def __init__(self, oracle: Oracle) -> None:
        self.oracle = oracle

    def check(self, denoiser: Denoiser, canvas: Ints) -> None:
        if (denoiser.vocab_size, denoiser.mask_id) != (self.oracle.vocab_size, MASK):
            raise InputError(
                f"the guard's grammar has {self.oracle.vocab_size} token ids with MASK at {MASK}, "
                f"but the denoiser has {denoiser.vocab_size} with MASK at {denoiser.mask_id}"
            )
        dead = np.flatnonzero(~self.can_complete(denoiser, canvas, np.arange(len(canvas))))
        if len(dead):
            raise InputError(
                f"no valid string completes the canvas in row {dead[0]}, so the guard cannot; mask more of its slots"
            )

    def can_complete(self, denoiser: Denoiser, canvas: Ints, samples: Ints) -> Bools:
        return self.oracle.log_count(canvas) > -np.inf

    def restrict(self, prediction: Prediction, canvas: Ints, samples: Ints) -> "GuardedPrediction":
        exact = self.oracle(canvas)
        is_exact = isinstance(prediction, OraclePrediction) and prediction.engine is exact.engine
        return GuardedPrediction(exact if is_exact else prediction, exact)


class GuardedPrediction(TablePrediction):
    """Q restricted to D > 0 and renormalised; D itself where that leaves nothing."""

    mask_id = MASK

    def __init__(self, free: Prediction, exact: OraclePrediction) -> None:
        self._free, self._exact = free, exact
        self._table: Floats | None = None

    def probabilities(self) -> Floats:
        if self._table is None:
            d = self._exact.probabilities()
            q = self._free.probabilities()
            self._table = _restrict(q.reshape(-1, d.shape[2]), d.reshape(-1, d.shape[2])).reshape(d.shape)
        return self._table

    def rows_at(self, where: Bools) -> Floats:
        return self._rows_at(where)[0]

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        engine, canvas = self._exact.engine, self._exact.canvas
        if sampler.name == "greedy":
            q = self.rows_at(where)
            scores = np.where(settle(q) > 0, settle(q), q) * (1 - TIE_BREAK * np.arange(q.shape[1]))
            completed, log_total = engine.likeliest(canvas, Tilt(where, scores))
        elif sampler.sharpens:
            tilt = Tilt(where, sharpen(self.rows_at(where), sampler))
            completed, log_total = engine.sample(canvas, rng, tilt, over_marginals=True)
        elif self._free is self._exact:
            completed, log_total = engine.sample(canvas, rng)
        else:
            # Restricting Q would only scale each slot's weights alike.
            completed, log_total = engine.sample(
                canvas, rng, Tilt(where, self._free.probabilities()), over_marginals=True
            )
        if (unreachable := np.isneginf(log_total)).any():
            completed[unreachable] = engine.sample(canvas[unreachable], rng)[0]
        return completed.take(np.flatnonzero(where))

    def log_normaliser(self, where: Bools, sampler: Sampler) -> Floats:
        """For each row, ln Z: the joint draw at `where` has the probability p(tokens | canvas) · ∏ Q / D / Z."""
        engine, canvas = self._exact.engine, self._exact.canvas
        q, d = self._rows_at(where)
        ratios = token_law(q, sampler) / np.maximum(d, SMALLEST_MARGINAL)
        ratios /= ratios.max(axis=1, keepdims=True)
        scales = np.bincount(where.nonzero()[0], np.log(np.einsum("nv,nv->n", ratios, d)), len(canvas))
        return engine.log_total(canvas, Tilt(where, ratios)) - engine.log_total(canvas) - scales

    def _rows_at(self, where: Bools) -> tuple[Floats, Floats]:
        d = self._exact.rows_at(where)
        if self._free is self._exact:
            return d, d
        return _restrict(self._free.probabilities()[where], d), d


def _restrict(q: Floats, d: Floats) -> Floats:
    kept = np.where(d > SMALLEST_MARGINAL, q, 0)
    total = np.einsum("nv->n", kept)
    if (nothing_left := ~(total > 0)).any():
        kept[nothing_left], total[nothing_left] = d[nothing_left], 1
    return kept / total[:, None]
