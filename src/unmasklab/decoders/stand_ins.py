"""Decoders with the same law as some built-in ones, in a form whose outcomes can be listed."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints, settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.core.view import Step, View


class StandIn(Decoder):
    takes_steps: ClassVar[bool] = True

    @classmethod
    def of(cls, decoder: Decoder, **own: Any) -> Self:
        return cls(steps=decoder.steps, ties=decoder.ties, block=decoder.block, **own)


class Stepwise(StandIn):
    """A schedule that tosses its coins step by step, and not all at the start."""

    #: The schedule's own `chance_at`.
    chance_at: Callable[[int, int, Ints, int], Floats]

    def step(self, view: View) -> Step:
        assert view.steps is not None
        chance = self.chance_at(view.step, view.steps, view.span[0], view.masked.shape[1])
        return Step(
            reveal=view.coins(chance * view.masked), t=np.full(len(view.masked), self.time_of(view.step, view.steps))
        )

    @staticmethod
    def time_of(step: int, steps: int) -> float:
        return 1 - (step - 1) / steps


class AnySlots(StandIn):
    """`random`, whatever the tie rule."""

    def step(self, view: View) -> Step:
        return Step(reveal=view.random_subset(view.quota))


class BestDrawn(StandIn):
    """`llada` draws at every slot, which has too many outcomes. This draws at random slots, and corrects the odds."""

    def step(self, view: View) -> Step:
        return Step(reveal=view.random_subset(view.quota))

    def odds(self, parent: Ints, tokens: Ints, chosen: Bools, masked: Bools, table: Floats, sampler: Sampler) -> Floats:
        """What corrects each outcome, which has `tokens` at the `chosen` slots of its row `parent`.

        That is the number of choices of slots, times the chance that every other masked slot draws a token that
        ranks below the chosen ones.
        """
        # SciPy is slow to import, and most commands do without it.
        from scipy.special import comb

        scores = settle(table)
        laws = token_law(table.reshape(-1, table.shape[2]), sampler).reshape(table.shape)
        slots = np.arange(masked.shape[1])
        turn_in_a_tie = slots if self.ties == "left" else slots[::-1]
        chosen_scores = np.where(chosen[parent], scores[parent[:, None], slots, tokens], np.inf)
        least = chosen_scores.min(axis=1, keepdims=True)
        last_turn = np.where(chosen_scores == least, turn_in_a_tie, -1).max(axis=1, keepdims=True)
        odds = comb(masked.sum(axis=1), chosen.sum(axis=1))[parent]
        for slot in slots:
            rivals = scores[parent, slot]
            below = (rivals < least) | (rivals == least) & (turn_in_a_tie[slot] > last_turn)
            odds *= np.where((masked & ~chosen)[parent, slot], (laws[parent, slot] * below).sum(axis=1), 1)
        return odds
