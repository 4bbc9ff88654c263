"""A decode in which the decoder chooses the slots, but a target's own tokens are revealed."""

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints, RowInts, SlotFlags
from unmasklab.core.errors import InputError
from unmasklab.core.matrices import places_of
from unmasklab.core.predictions import Prediction, TablePrediction
from unmasklab.core.protocols import Decoder, Denoiser, Guard, check_denoiser
from unmasklab.core.sampling import Sampler
from unmasklab.coupling.chains import log_gains
from unmasklab.coupling.samplers import check_can_couple
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.checks import check_decoder
from unmasklab.decoding.loop import Progress, begin, finish
from unmasklab.decoding.run import Run
from unmasklab.decoding.state import Setup


class LooksAtDraws(InputError):
    """The errors are not defined for a decoder whose choice depends on the tokens drawn."""


def log_prob_at(prediction: Prediction, where: SlotFlags, tokens: Ints, mask_id: int) -> Floats:
    """Of the flat `tokens`, at the true entries of `where`."""
    if isinstance(prediction, TablePrediction):
        with np.errstate(divide="ignore"):
            rows = prediction.rows_at(where)
            return np.log(rows.take(rows.shape[1] * np.arange(len(tokens)) + tokens))
    asked = np.full(where.shape, mask_id)
    asked[where] = tokens
    return prediction.log_prob(asked)[where]


class Forced(Chance):
    """Notes in `log_q` the log probability of each token of `target`, at the step that reveals it.

    That is by the denoiser's own row. `gains` has what a `sampler` that is coupled adds to it.
    """

    def __init__(
        self, denoiser: Denoiser, decoder: Decoder, target: Canvases, seed: int, sampler: Sampler | None = None
    ) -> None:
        check_denoiser(denoiser)
        check_decoder(decoder)
        super().__init__(sampler or Sampler(), seed, denoiser.mask_id)
        check_can_couple(self.sampler, decoder)
        self.denoiser, self.decoder, self.target = denoiser, decoder.serial(), target
        self._name = type(decoder).__name__
        self.log_q, self.gains = np.zeros(target.shape), np.zeros(target.shape)

    def follow(
        self,
        canvas: Canvases,
        guard: Guard | None = None,
        progress: Progress | None = None,
        batch_size: int | None = None,
    ) -> Run:
        """Fill `canvas`, which is the target with some slots masked."""
        if self.decoder.takes_back:
            self.allow_own_tokens()
        setup = Setup(denoiser=self.denoiser, decoder=self.decoder, chance=self, guard=guard)
        return finish(begin(setup, canvas, batch_size), progress)

    def tokens(self, prediction: Prediction, canvas: Canvases, samples: RowInts, where: SlotFlags) -> Ints:
        row, slot = places_of(where)
        places = samples[row] * where.shape[1] + slot
        tokens = self.target.take(places)
        self.log_q.put(places, log_prob_at(prediction, where, tokens, self.mask_id))
        if self.sampler.couple is not None:
            self.gains[samples] += log_gains(prediction, canvas, where, self.sampler, self.target[samples])
        return tokens

    def proposals(self, prediction: Prediction, where: SlotFlags) -> Ints:
        raise self._refusal("looks at drawn tokens")

    def allow_own_tokens(self) -> None:
        raise self._refusal("takes tokens back or writes its own")

    def _refusal(self, deed: str) -> LooksAtDraws:
        return LooksAtDraws(
            f"the decoder {self._name} {deed}, so its error in nats is not defined; judge it by tv_at_least or by `law`"
        )
