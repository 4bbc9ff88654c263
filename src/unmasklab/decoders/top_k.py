"""The field's top-k decoders: each step reveals an equal share of the slots, the best by some score."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Decoder
from unmasklab.core.view import Step, View
from unmasklab.decoders.orders import first_visits, turns
from unmasklab.decoders.stand_ins import AnySlots, BestDrawn


def open_prediction(view: View) -> Prediction:
    """The pass, summarised only where a slot may be revealed now, which spares the later blocks."""
    return view.prediction.only_at(view.masked)


def top_confidence(view: View) -> Floats:
    """The probability of the likeliest token at each masked slot."""
    return open_prediction(view).top_probabilities()[:, :, 0]


def drawn_confidence(view: View) -> Floats:
    """The untempered probability of the token drawn at each masked slot."""
    return np.exp(view.prediction.log_prob(view.drawn))


class TopK(Decoder):
    takes_steps: ClassVar[bool] = True

    @abstractmethod
    def scores(self, view: View) -> Floats | Ints:
        """Higher is sooner."""

    def step(self, view: View) -> Step:
        return Step(reveal=view.best(self.scores(view), view.quota))


class Random(Decoder):
    """Top-k in `steps` equal shares, at random, as in the baselines of MDLM. Spec: `random`."""

    takes_steps: ClassVar[bool] = True

    def step(self, view: View) -> Step:
        return Step(reveal=view.random_subset(view.quota))

    def stand_in_for_law(self) -> Decoder:
        return AnySlots.of(self) if self._steps_like(Random) else self.serial()


class Left(TopK):
    """Top-k in `steps` equal shares, from left to right. Spec: `left`."""

    def scores(self, view: View) -> Ints:
        return np.broadcast_to(-np.arange(view.masked.shape[1]), view.masked.shape)


class Confidence(TopK):
    """Top-k in `steps` equal shares, by the likeliest token's probability, before drawing. Spec: `confidence`.

    Under greedy sampling this is Dream's `maskgit_plus`. MaskGIT's own rule is `MaskGit`.
    """

    def scores(self, view: View) -> Floats:
        return top_confidence(view)


class Llada(TopK):
    """Top-k in `steps` equal shares, by the untempered probability of each drawn token, as in LLaDA. Spec: `llada`.

    It keeps the likeliest of its draws, so it favours likely tokens even at one slot a pass.
    """

    def scores(self, view: View) -> Floats:
        return drawn_confidence(view)

    def looks_at_draws(self) -> bool:
        return self._steps_like(Llada, "scores")

    def stand_in_for_law(self) -> Decoder:
        return BestDrawn.of(self) if self._steps_like(Llada, "scores") and self.ties != "random" else self.serial()


class Entropy(TopK):
    """Top-k in `steps` equal shares, by lowest entropy, as in Dream and CoDA. Spec: `entropy`."""

    def scores(self, view: View) -> Floats:
        return -open_prediction(view).entropy()


class Margin(TopK):
    """Top-k in `steps` equal shares, by the gap between the two likeliest tokens, as in Dream. Spec: `margin`."""

    def scores(self, view: View) -> Floats:
        top = open_prediction(view).top_probabilities(2)
        return top[:, :, 0] - top[:, :, 1]


class Halton(TopK):
    """Top-k in `steps` equal shares, in an order that spreads out, as in Halton-MaskGIT. Spec: `halton`.

    The masked slots come in the order in which the points 1/2, 1/4, 3/4, 1/8, … first fall on them.
    """

    def start(self, view: View) -> Ints:
        return turns(view, first_visits)

    def scores(self, view: View) -> Ints:
        return -view.state
