"""From rows of probabilities to tokens. What takes `xp` serves NumPy arrays and torch tensors alike."""

import os
import re
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, field_validator

from unmasklab.core.arrays import Floats, Ints, settle
from unmasklab.core.errors import InputError
from unmasklab.core.settings import SamplerName, Settings
from unmasklab.core.specs import Options

# SplitMix64's constants (Steele, Lea and Flood, 2014), as signed numbers, since torch has no unsigned arithmetic.
_STRIDE, _FIRST, _SECOND = (n - 2**64 for n in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))
#: The sources of pairs that are no file.
CONTEXT, TARGET = "context", "target"


class CoupleSpec(Options):
    """What `Sampler.couple` says, as in `pairs.npz,strength=1`."""

    first: ClassVar[str] = "file"

    #: Or `CONTEXT` or `TARGET`.
    file: str = Field(min_length=1)
    strength: float | None = Field(default=None, ge=0, le=4)
    field: str = "text"

    @classmethod
    def parse(cls, listed: str) -> Self:
        """A path such as `run=3/texts.txt` names no option."""
        key = re.match(r"(\w+)\s*=", listed)
        return super().parse(f"file={listed}" if key and key[1] not in cls.model_fields else listed)

    def __str__(self) -> str:
        listed = self.spec("").removeprefix(":")
        return listed if re.match(r"\w+\s*=", self.file) else listed.removeprefix("file=")


class Sampler(Settings):
    """How a revealed slot gets its token. Temperature applies first, then top-k, then top-p.

    Attributes
    ----------
    name
        "categorical" draws from the slot's row, and "greedy" takes its likeliest token.
    temperature
        Below 1 sharpens the row, and above 1 flattens it.
    top_p
        Draw from the fewest likeliest tokens that have this much probability.
    top_k
        Draw from this many likeliest tokens. Tied ones go to the lowest id.
    couple
        Draw the neighbouring slots of a step together, with the dependence of counted pairs of tokens. Each slot keeps
        its own row. It is a file of texts, a file from `count_pairs`, "context" for the canvas's own pairs, or
        "target" for those of an oracle's own strings. Options may follow, as in "texts.jsonl,strength=1,field=code".
    """

    name: SamplerName = "categorical"
    temperature: float = Field(default=1.0, gt=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=1)
    couple: str | None = None

    @field_validator("temperature", mode="before")
    @classmethod
    def _point_to_greedy(cls, value: object) -> object:
        if isinstance(value, int | float) and value == 0:
            raise ValueError('temperature is 0, but must be greater than 0; the sampler named "greedy" needs none')
        return value

    @field_validator("couple", mode="before")
    @classmethod
    def _spell_couple(cls, value: object) -> object:
        try:
            if isinstance(value, os.PathLike):
                path = os.fspath(value)
                return str(CoupleSpec(file=f"./{path}" if path in (CONTEXT, TARGET) else path))
            return str(CoupleSpec.parse(value)) if isinstance(value, str) else value
        except InputError as error:
            raise ValueError(f"couple {value!r:.80}: {error}") from None

    @property
    def truncates(self) -> bool:
        """Whether top-k or top-p leaves tokens out."""
        return self.top_p < 1 or self.top_k is not None

    @property
    def sharpens(self) -> bool:
        """Whether a categorical draw departs from the slot's row."""
        return self.temperature != 1 or self.truncates


def as_sampler(
    sampler: str | Sampler, temperature: float, top_p: float, top_k: int | None = None, couple: str | None = None
) -> Sampler:
    """The one value that a public function's arguments stand for."""
    if not isinstance(sampler, Sampler):
        return Sampler(name=sampler, temperature=temperature, top_p=top_p, top_k=top_k, couple=couple)
    if (temperature, top_p, top_k, couple) != (1, 1, None, None):
        raise InputError("a Sampler has its own temperature, top_p and top_k; give them to it, not beside it")
    return sampler


def draw_tokens(rows: Floats, sampler: Sampler, rng: np.random.Generator) -> Ints:
    """One token from each row of probabilities, (n, vocab). A row of zeros gives token 0."""
    if sampler.name == "greedy":
        return settle(rows).argmax(axis=1)
    cumulative = np.cumsum(sharpen(rows, sampler).T, axis=0)
    # A point in (0, total] never lands on a token of probability zero.
    point = (1 - rng.random(len(rows))) * cumulative[-1]
    return (cumulative < point).sum(axis=0)


def sharpen(rows: Floats, sampler: Sampler) -> Floats:
    """Weights in proportion to the rows' probabilities after temperature, top-k and top-p."""
    if sampler.top_k is not None:
        # Logs tell rare tokens apart, which a high temperature makes common.
        with np.errstate(divide="ignore"):
            rows = rows * highest(settle(np.log(rows)), sampler.top_k)
    if sampler.temperature != 1:
        rows = _temper(rows, sampler.temperature)
    return rows * nucleus(rows, sampler.top_p) if sampler.top_p < 1 else rows


def token_law(rows: Floats, sampler: Sampler) -> Floats:
    """The probability that `draw_tokens` gives each token."""
    if sampler.name == "greedy":
        return (np.arange(rows.shape[1]) == settle(rows).argmax(axis=1)[:, None]).astype(np.float64)
    weights = sharpen(rows, sampler)
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)


def shortlist(weights: Floats, size: int) -> tuple[Ints, Floats, Floats]:
    """Each row's `size` heaviest tokens, their weights, and the weight of the rest. Ties go to the lowest id."""
    if size >= weights.shape[1]:
        return np.broadcast_to(np.arange(weights.shape[1]), weights.shape), weights, np.zeros(len(weights))
    with np.errstate(divide="ignore"):
        listed = highest(settle(np.log(weights)), size)
    return np.nonzero(listed)[1].reshape(-1, size), weights[listed].reshape(-1, size), weights.sum(1, where=~listed)


def kept_by(rows: Any, sampler: Sampler, xp: Any = np) -> Any:
    """Which tokens top-k and then top-p keep in each row of probabilities, (n, vocab)."""
    kept = highest(rows, sampler.top_k, xp) if sampler.top_k else rows >= 0
    return kept & nucleus(rows * kept, sampler.top_p, xp) if sampler.top_p < 1 else kept


def highest(scores: Any, k: int, xp: Any = np) -> Any:
    """Which tokens top-k keeps in each row of scores, (n, vocab). Tied tokens go to the lowest id."""
    k = min(k, scores.shape[1])
    least = np.partition(scores, -k, axis=1)[:, [-k]] if xp is np else scores.topk(k).values[:, -1:]
    above, tied = scores > least, scores == least
    return above | tied & (tied.cumsum(1) <= k - above.sum(1)[:, None])


def nucleus(rows: Any, top_p: float, xp: Any = np) -> Any:
    """Which tokens top-p keeps in each row of probabilities, (n, vocab). Tied tokens go to the lowest id."""
    order = xp.argsort(-xp.round(rows, decimals=9), stable=True)
    index = xp.ones_like(order[:, :1]).cumsum(0) - 1
    # Whole numbers add up exactly on every device.
    ranked = xp.asarray(rows[index, order] * 2.0**60, dtype=xp.int64)
    running = ranked.cumsum(1)
    kept = xp.zeros_like(rows, dtype=xp.bool)
    kept[index, order] = (running == ranked) | (running - ranked < (top_p - 5e-10) * running[:, -1:])
    return kept


def best_by_noise(rows: Floats, sampler: Sampler, keys: Ints, k: int) -> tuple[Ints, Floats]:
    """Each row's `k` best tokens and their scores, under Gumbel noise that follows from its key. Greedy has none."""
    if sampler.name == "greedy":
        weights = settle(rows)
    else:
        weights = sharpen(rows, sampler) / waiting_times(keys, np.arange(rows.shape[1]))
    tokens = weights.argmax(axis=1)[:, None] if k == 1 else np.argsort(-weights, axis=1, kind="stable")[:, :k]
    with np.errstate(divide="ignore"):
        return tokens, np.log(np.take_along_axis(weights, tokens, axis=1))


def waiting_times(keys: Any, tokens: Any, xp: Any = np) -> Any:
    """Exponential noise, (key, token). The largest weight over its time is the largest log-weight plus Gumbel noise.

    Small times win, and those keep their precision in float32, so no tail is cut off.
    """
    uniform = ((mix(keys[:, None], tokens) & 2**62 - 1) + 0.5) * 2.0**-62
    return -xp.log1p(-uniform.clip(max=1 - 2.0**-24))


def mix(keys: Any, numbers: Any) -> Any:
    """New 64-bit keys, each as good as random, from int64 `keys` and `numbers`."""
    bits = keys + (numbers + 1) * _STRIDE
    bits = (bits ^ (bits >> 30 & 2**34 - 1)) * _FIRST
    bits = (bits ^ (bits >> 27 & 2**37 - 1)) * _SECOND
    return bits ^ (bits >> 31 & 2**33 - 1)


def divergence(rows: Floats, others: Floats) -> Floats:
    """KL(rows ‖ others), over the last axis."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(rows > 0, rows * (np.log(rows) - np.log(others)), 0).sum(axis=-1)


def _temper(rows: Floats, temperature: float) -> Floats:
    # Relative to the likeliest token, so that a tiny temperature leaves that one, and its ties, at 1.
    top = rows.max(axis=1, keepdims=True)
    relative = np.where(settle(rows) == settle(top), 1.0, rows / np.where(top > 0, top, 1))
    weights = relative ** (1 / temperature)
    return weights / weights.sum(axis=1, keepdims=True)
