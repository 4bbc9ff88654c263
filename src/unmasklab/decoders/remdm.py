"""Remasking diffusion: a schedule that also takes tokens back at random."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from unmasklab.core.arrays import Bools, Floats, settle
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import one_of
from unmasklab.core.view import Step, View
from unmasklab.decoders.top_k import drawn_confidence

#: The options that each variant reads.
VARIANTS = {"cap": {"eta"}, "rescale": {"eta"}, "conf": set(), "loop": {"eta", "t_on", "t_off", "alpha_on"}}


class Remdm(Decoder):
    """Remasks each token with probability σ at every step, and reveals enough to stay on schedule. Spec: `remdm`.

    While the unmasked share goes from αₜ to αₛ, a masked slot is revealed with probability
    (αₛ − (1 − σ)αₜ) / (1 − αₜ). That bounds σ by σₘₐₓ = min(1, (1 − αₛ) / αₜ). From `_ddpm_caching_update` in
    github.com/kuleshov-group/remdm. Slots that `loop` leaves masked get one more pass, which the authors take greedily.

    Attributes
    ----------
    steps
        The number of steps. One that reveals nothing costs no pass, except under `conf`.
    variant
        `cap`: σ = min(η, σₘₐₓ). `rescale`: σ = η σₘₐₓ. `conf`: the tokens share σₘₐₓ by a softmax of minus the
        probability that each was drawn with. `loop`: σ = η while α is held at `alpha_on`, and 0 before and after.
    eta
        The rate η. At 0, `cap` and `rescale` are `uniform`.
    t_on, t_off, alpha_on
        The loop lasts from time `t_on` down to `t_off`, with the share `alpha_on` unmasked.
    """

    takes_steps: ClassVar[bool] = True
    takes_back: ClassVar[bool] = True

    variant: Annotated[str, one_of("variant", *VARIANTS)] = "cap"
    eta: float = Field(default=0.02, ge=0, le=1)
    t_on: float = Field(default=0.55, gt=0, lt=1)
    t_off: float = Field(default=0.05, ge=0, lt=1)
    alpha_on: float = Field(default=0.9, gt=0, lt=1)

    @model_validator(mode="after")
    def _check_variant(self) -> Self:
        for option in sorted(VARIANTS["loop"] - VARIANTS[self.variant]):
            if getattr(self, option) != Remdm.model_fields[option].default:
                raise ValueError(f"the variant {self.variant} does not use `{option}`; leave it out")
        if self.t_off > self.t_on:
            raise ValueError("time runs from 1 to 0, so `t_off` must not be above `t_on`")
        return self

    def start(self, view: View) -> Floats | None:
        """Under `conf`, the probability that each token was drawn with."""
        return np.zeros(view.masked.shape) if self.variant == "conf" else None

    def step(self, view: View) -> Step:
        assert view.steps is not None
        written = view.open & ~view.masked
        now, then, _ = self._schedule(view.step, view.steps)
        reveal_chance, sigma = self.chances(view.step, view.steps)
        remask_chance = _most_sigma(now, then) * _shares(view.state, written) if self.variant == "conf" else sigma
        flips = view.coins(np.where(view.masked, reveal_chance, written * remask_chance))
        reveal, remask = flips & view.masked, flips & written
        if self.variant != "conf":
            return Step(reveal=reveal, remask=remask, t=np.full(len(flips), 1 - now))
        view.state = np.where(reveal, settle(drawn_confidence(view)), view.state * ~remask)
        return Step(reveal=reveal, remask=remask)

    def moves_slots_apart(self) -> bool:
        """Whether `chances` says all there is to a step, over the whole canvas. `law` then has a shorter way."""
        return self._steps_like(Remdm) and self.variant != "conf" and self.block is None

    def chances(self, step: int, steps: int) -> tuple[float, float]:
        """The chance that `step` of `steps` reveals a masked slot, and that it remasks a token.

        Under `conf` the second is given as 0, since it differs from token to token.
        """
        now, then, sigma = self._schedule(step, steps)
        return min(1, (then - (1 - sigma) * now) / (1 - now)), sigma

    def _schedule(self, step: int, steps: int) -> tuple[float, float, float]:
        """αₜ, αₛ, and the σ that the revealing makes up for."""
        t, s = (steps - step + 1) / steps, (steps - step) / steps
        if self.variant != "loop":
            most = _most_sigma(1 - t, 1 - s)
            return 1 - t, 1 - s, {"cap": min(self.eta, most), "rescale": self.eta * most, "conf": 0}[self.variant]
        if t >= self.t_on:
            speed = self.alpha_on / (1 - self.t_on)
            return (1 - t) * speed, (1 - s) * speed, 0
        if t < self.t_off:
            speed = (1 - self.alpha_on) / self.t_off
            return 1 - t * speed, 1 - s * speed, 0
        return self.alpha_on, self.alpha_on, min(self.eta, _most_sigma(self.alpha_on, self.alpha_on))


def _shares(confidence: Floats, written: Bools) -> Floats:
    weights = written * np.exp(-confidence)
    return weights / weights.sum(axis=1, keepdims=True).clip(min=1e-300)


def _most_sigma(now: float, then: float) -> float:
    return min(1, (1 - then) / now) if now > 0 else 1
