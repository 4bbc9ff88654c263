"""The oracle of uniform-state diffusion, in which any slot but a prompt's may hold noise in place of its token."""

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Canvas, Canvases, RowFloats, SlotFlags, Table
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import ArrayPrediction
from unmasklab.core.protocols import Denoiser
from unmasklab.oracle.engine import Tilt
from unmasklab.oracle.exact import ExactDenoiser
from unmasklab.oracle.shortcuts import merged
from unmasklab.targets.vocabulary import MASK

#: The denoiser spec of the oracle that never reads the time.
TIMELESS = "oracle:timeless"
#: It belongs beside every verdict on this process.
CAVEAT = "DiffusionGemma also sees its own last prediction, which this oracle does not."
#: An unknown time is one of these, each as likely: the midpoints of 16 equal parts.
MIDPOINTS = (np.arange(16) + 0.5) / 16
# In place of 0, so that at t = 0 an invalid canvas has the posterior's limit, which is the nearest valid strings.
LEAST_FACTOR = 1e-300


class UniformStateOracle(Denoiser):
    """Made by `Oracle.uniform_state`."""

    blank: Canvas

    def __init__(self, oracle: ExactDenoiser, timeless: bool = False) -> None:
        self.oracle, self.timeless = oracle, timeless
        self.mask_id, self.vocab_size, self.blank = oracle.mask_id, oracle.vocab_size, oracle.blank

    def __repr__(self) -> str:
        return f"{self.oracle!r}.uniform_state(timeless={self.timeless})"

    @property
    def reads_time(self) -> bool:
        return not self.timeless

    def posterior(self, canvas: ArrayLike, t: ArrayLike | None = None, given: ArrayLike | None = None) -> Table:
        """Each slot's probability of each clean token, given a noisy canvas.

        Parameters
        ----------
        canvas
            Token ids, (row, slot). A masked slot says nothing.
        t
            The chance, from 0 to 1, that a slot holds noise: one for all rows, or one for each. None if unknown.
        given
            Booleans for the slots that are never noised, (slot,) or (row, slot). By default only SOS.

        Returns
        -------
        numpy.ndarray
            Probabilities, (row, slot, vocab). They are all 0 if no valid string has the given tokens.
        """
        canvases = self.checked_canvases(canvas)
        try:
            times = None if t is None else np.broadcast_to(np.asarray(t, np.float64), len(canvases))
            fixed = np.broadcast_to(np.asarray(self.blank != MASK if given is None else given, bool), canvases.shape)
        except ValueError:
            raise InputError("`t` must be a number or one for each row, and `given` a boolean for each slot") from None
        return self.predict_for_loop(canvases, times, fixed).probabilities()

    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> ArrayPrediction:
        return ArrayPrediction(self.posterior(canvas, t), MASK)

    def predict_given(self, canvas: Canvases, t: RowFloats, given: SlotFlags) -> ArrayPrediction:
        return self.predict_for_loop(canvas, t, given)

    def predict_for_loop(self, canvas: Canvases, t: RowFloats | None, given: SlotFlags) -> ArrayPrediction:
        if t is not None and (outside := t[~((t >= 0) & (t <= 1))]).size:
            raise InputError(f"the time t is {outside[0]:g}, but must be from 0 to 1")
        noisy = ~given & (canvas != MASK)
        if t is None or self.timeless:
            table, log_evidence = self._over_all_times(canvas, noisy)
        else:
            table, log_evidence = self._at_time(canvas, noisy, t)
        return ArrayPrediction(table, MASK, log_evidence == -np.inf)

    def _at_time(self, canvas: Canvases, noisy: SlotFlags, t: RowFloats) -> tuple[Table, RowFloats]:
        """The posterior, and ln P(canvas | t) up to a constant. A noisy slot is a masked one with weighted leaves."""
        # The chance to see a token if the clean one is another, and if it is the same.
        if_other = t / (self.vocab_size - 1)
        if_same = 1 - t + if_other
        row, slot = np.nonzero(noisy)
        factors = np.maximum(if_other / if_same, LEAST_FACTOR)[row, None].repeat(self.vocab_size, axis=1)
        factors[np.arange(len(row)), canvas[row, slot]] = 1
        hidden = self.oracle(np.where(noisy, MASK, canvas))
        table, log_total = hidden.engine.marginals(hidden.canvas, Tilt(noisy, factors))
        return table, log_total + noisy.sum(axis=1) * np.log(if_same)

    def _over_all_times(self, canvas: Canvases, noisy: SlotFlags) -> tuple[Table, RowFloats]:
        """Each time's posterior, weighed by how well that time explains the canvas. Equal rows are computed once."""
        distinct, kinds = merged(2 * canvas + noisy)
        canvas, noisy = distinct // 2, distinct % 2 == 1
        mean, log_sum = np.zeros((*canvas.shape, self.vocab_size)), np.full(len(canvas), -np.inf)
        for t in MIDPOINTS:
            table, log_evidence = self._at_time(canvas, noisy, np.full(len(canvas), t))
            log_sum = np.logaddexp(log_sum, log_evidence)
            share = np.exp(log_evidence - np.where(log_sum > -np.inf, log_sum, 0))[:, None, None]
            mean *= 1 - share
            mean += share * table
        return mean[kinds], log_sum[kinds]
