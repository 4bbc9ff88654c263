"""A decoder's random choices, answered from a script so that each answer can be tried in turn."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import Prediction
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.core.view import View
from unmasklab.decoding.chance import LEAST_LOG_WEIGHT, Chance
from unmasklab.metrics.law.outcomes import Outcomes, coins, independent, subsets
from unmasklab.targets.vocabulary import MASK


class Unanswered(BaseException):
    """The script has run out. No decoder's `except Exception` may swallow this."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes


class Script(Chance):
    """The last choice of a step, its tokens, is not answered but noted, so that it costs no further pass."""

    def __init__(self, sampler: Sampler, answers: list[Ints]) -> None:
        self.sampler, self._answers = sampler, iter(answers)
        #: The rows that took part in the pass, the slots that they draw, and the denoiser's table.
        self.pending: tuple[Ints, Bools, Floats] | None = None

    def tokens(self, prediction: Prediction, canvas: Ints, samples: Ints, where: Bools) -> Ints:
        self.pending = samples, where, prediction.probabilities()
        return np.full(where.sum(), MASK)

    def proposals(self, prediction: Prediction, where: Bools) -> Ints:
        def outcomes() -> Outcomes:
            laws = token_law(prediction.probabilities()[where], self.sampler)
            return independent(np.zeros(where.shape, np.int64), where, laws)

        return self._answer(outcomes)[where]

    def coins(self, probabilities: Floats) -> Bools:
        return self._answer(lambda: coins(probabilities)) > 0

    def subset(self, view: View, count: ArrayLike, log_weights: ArrayLike | None) -> Bools:
        counts = np.broadcast_to(np.ravel(count), len(view.masked))
        logs = None if log_weights is None else np.maximum(log_weights, np.full(view.masked.shape, LEAST_LOG_WEIGHT))
        return self._answer(lambda: subsets(view.masked, counts, logs)) > 0

    def generator(self) -> NoReturn:
        raise InputError(
            "the exact law cannot follow view.rng, view.noise or ties=random; "
            "make random choices with view.coins, view.random_subset and view.drawn"
        )

    def noise(self, samples: Ints, slots: int, stream: int) -> NoReturn:
        self.generator()

    def _answer(self, outcomes: Callable[[], Outcomes]) -> Ints:
        answer = next(self._answers, None)
        if answer is None:
            raise Unanswered(outcomes())
        return answer
