"""A profile: four numbers that make an oracle err as a real model does. It is the denoiser spec `profile:…`."""

import numpy as np
from pydantic import Field

from unmasklab.core.arrays import Canvases, Floats, Ints, RowFloats, SlotFlags, Table
from unmasklab.core.errors import InputError, match_name
from unmasklab.core.limits import MAX_NOISE, MAX_TASTE
from unmasklab.core.predictions import ArrayPrediction
from unmasklab.core.protocols import Denoiser
from unmasklab.core.sampling import mix
from unmasklab.core.specs import Options
from unmasklab.oracle.engine import Tilt
from unmasklab.oracle.exact import ExactDenoiser
from unmasklab.oracle.imperfect import add_noise, canvas_keys
from unmasklab.targets.vocabulary import MASK


class Profile(Options):
    """How a model differs from the oracle. Its `str` is a denoiser spec, such as `profile:taste=1,noise=0.5`.

    Attributes
    ----------
    taste
        It prefers some right answers. Each token has a random weight at each slot, and the log of an answer's weight
        has about this standard deviation.
    lapse
        It overlooks what it wrote. An answer keeps this share of its weight for each revealed token that it lacks.
    noise
        The standard deviation of normal noise on each log probability, anew for each canvas.
    fade
        It is less sure far from text. At d slots from the nearest revealed one, 1 − exp(−fade · d) of a row is uniform.
    """

    taste: float = Field(default=0.0, ge=0, le=MAX_TASTE)
    lapse: float = Field(default=0.0, ge=0, le=1)
    noise: float = Field(default=0.0, ge=0, le=MAX_NOISE)
    fade: float = Field(default=0.0, ge=0, le=1)

    def __str__(self) -> str:
        return self.spec("profile")

    @classmethod
    def of(cls, like: "str | Profile") -> "Profile":
        """From the name of a fitted profile, or from its numbers as in a spec. `profile:` may stand before either."""
        if isinstance(like, Profile):
            return like
        if not isinstance(like, str):
            raise InputError(f"a profile is {', '.join(FITTED)}, a spec or what fit_profile gives, not {like!r:.80}")
        listed = like.partition(":")[2] if _is_spec(like) else like
        if "=" in listed or (_is_spec(like) and not listed):
            return cls.parse(listed)
        return FITTED[match_name("profile", listed.strip(), FITTED)]

    @classmethod
    def of_spec(cls, spec: str) -> "Profile | None":
        """None for a spec that names no profile, such as a checkpoint's path."""
        return cls.of(spec) if _is_spec(spec) else None

    def log_tastes(self, marginals: Floats, rng: np.random.Generator) -> Floats:
        """The log weight of each token at each slot, for a target with these `marginals`, (slot, vocab)."""
        variance = (1 - (marginals**2).sum(axis=1)).sum()
        return self.taste / np.sqrt(max(variance, 1)) * rng.standard_normal(marginals.shape)

    def blurred(self, table: Table, canvas: Canvases, seed: int) -> ArrayPrediction:
        """Apply `noise` and `fade` to `table`, in place."""
        if self.noise:
            keys = mix(canvas_keys(canvas, seed)[:, None], np.arange(canvas.shape[1]))
            add_noise(table.reshape(-1, table.shape[2]), keys.ravel().view(np.uint64), self.noise)
        if self.fade:
            kept = np.exp(-self.fade * _distances(canvas != MASK))[:, :, None]
            table *= kept
            table += (1 - kept) / (table.shape[2] - 1)
            table[:, :, MASK] = 0
        return ArrayPrediction(table, MASK)


#: From scripts/forecast/published.py.
FITTED = {
    "llada": Profile(taste=0.3, lapse=0.02, noise=0.6, fade=0.005),
    "dream": Profile(taste=0.3, lapse=0.003, noise=0.6, fade=0.005),
}


class ProfiledOracle(Denoiser):
    """Any oracle under a profile. The seed fixes its tastes and its noise, as training fixes a network's."""

    blank: Ints
    reads_time = False

    def __init__(self, oracle: ExactDenoiser, profile: Profile, seed: int) -> None:
        self.oracle, self.profile, self.seed = oracle, profile, seed
        self.mask_id, self.vocab_size, self.blank = oracle.mask_id, oracle.vocab_size, oracle.blank
        log_tastes = profile.log_tastes(oracle.marginals(self.blank[None])[0], np.random.default_rng(seed))
        self._tastes = np.exp(log_tastes - log_tastes.max(axis=1, keepdims=True))

    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> ArrayPrediction:
        return self.predict_given(canvas, t, np.broadcast_to(self.blank != MASK, canvas.shape))

    def predict_given(self, canvas: Canvases, t: RowFloats | None, given: SlotFlags) -> ArrayPrediction:
        """A written token is a masked slot, whose other leaves weigh `lapse`. Given tokens are never overlooked."""
        row, slot = np.nonzero(~given)
        tokens = canvas[row, slot, None]
        fits = (tokens == MASK) | (tokens == np.arange(self.vocab_size))
        # Never 0, so that past a fault it follows the nearest strings, as a network goes on.
        factors = np.maximum(self._tastes[slot] * np.where(fits, 1, self.profile.lapse), np.finfo(float).tiny)
        engine = self.oracle(canvas).engine
        table, log_total = engine.marginals(np.where(given, canvas, MASK), Tilt(~given, factors))
        table[log_total == -np.inf] = (np.arange(self.vocab_size) != MASK) / (self.vocab_size - 1)
        return self.profile.blurred(np.ascontiguousarray(table), canvas, self.seed)


def _is_spec(text: str) -> bool:
    return text.partition(":")[0].strip().lower() == "profile"


def _distances(revealed: SlotFlags) -> Ints:
    """From each slot to the nearest revealed one."""
    slots, far = np.arange(revealed.shape[1]), 2 * revealed.shape[1]
    before = np.maximum.accumulate(np.where(revealed, slots, -far), axis=1)
    after = np.minimum.accumulate(np.where(revealed, slots, far)[:, ::-1], axis=1)[:, ::-1]
    return np.minimum(slots - before, after - slots)
