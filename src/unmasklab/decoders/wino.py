"""Wide in, narrow out: reveal boldly, and take back what no longer fits."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import Bools, Floats, Ints, settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import drawn_confidence

#: The authors' bound on a step's slots: 70% of the masked ones, but from 5 to 20.
SHARE, FEWEST, MOST = 0.7, 5, 20


class Wino(Decoder):
    """Reveals confident slots, and takes back tokens that are unlikely given all the others. Spec: `wino`.

    A step that reveals one slot takes nothing back, and none takes back as many as the step before it revealed, so
    decoding ends. From `decoding_wino` in github.com/Feng-Hong/WINO-DLLM. The authors get the leave-one-out
    probabilities within the same pass, from a shadow block with its own attention mask. Here any denoiser will do,
    and they are counted as they are called: one canvas for each token, in a second round.

    Attributes
    ----------
    theta
        The probability that a drawn token must exceed. If none does, the best one is revealed.
    back
        A token is taken back if its probability, with its own slot masked, is below this.
    """

    takes_back: ClassVar[bool] = True
    synonyms: ClassVar[dict[str, str]] = {"threshold": "theta", "threshold_back": "back"}

    theta: float = Field(default=0.6, ge=0, le=1)
    back: float = Field(default=0.9, ge=0, le=1)

    def fan_out(self, slots: int) -> int:
        return min(slots, self.block or slots)

    def start(self, view: View) -> Ints:
        """How many tokens the next step may take back."""
        return np.zeros(len(view.masked), np.int64)

    def step(self, view: View) -> Step:
        confidence = drawn_confidence(view)
        bound = np.clip(settle(SHARE * view.masked.sum(axis=1)).astype(np.int64), FEWEST, MOST)
        count = (view.masked & (settle(confidence) > self.theta)).sum(axis=1).clip(1, bound)
        checked = view.open & ~view.masked & ((count > 1) & (view.state > 0) & (self.back > 0))[:, None]
        fit = settle(_left_out(view, checked))
        place = fit.argsort(axis=1, kind="stable").argsort(axis=1, kind="stable")
        remask = (fit < self.back) & (place < view.state[:, None])
        view.state[:] = count - 1
        return Step(reveal=view.best(confidence, count), remask=remask)


def _left_out(view: View, where: Bools) -> Floats:
    """The probability of each token at `where` given all the others; infinite elsewhere."""
    fit = np.full(where.shape, np.inf)
    row, slot = np.nonzero(where)
    if len(row):
        canvases, own = view.canvas[row], np.arange(where.shape[1]) == slot[:, None]
        prediction = view.predict(np.where(own, view.mask_id, canvases), row)
        fit[where] = np.exp(prediction.log_prob(np.where(own, canvases, view.mask_id))[own])
    return fit
