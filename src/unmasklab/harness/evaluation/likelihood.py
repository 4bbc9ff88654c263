"""LLaDA's lower bound on the log-likelihood of some tokens, given those around them.

Mask k of the n tokens, with k uniform on 1…n, and take n/k times their summed log-probabilities. The mean of that is
the mean log-likelihood over all n! orders of revealing them one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from unmasklab.core.sampling import Sampler
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.text import PADDING

#: The slots that are masked, in order.
Masks = tuple[int, ...]


class Seen(NamedTuple):
    """What one canvas tells of its masked tokens."""

    log_prob: float
    surest_slot: int
    is_right_there: bool


@dataclass
class ScoredWindow:
    """Tokens that fit the model, of which those in the slots `scored` count."""

    tokens: list[int]
    scored: range
    #: How many tokens of the text came before these.
    left_out: int
    seen: dict[Masks, Seen] = field(default_factory=dict)
    #: Set by `estimate`.
    bound: float = 0.0
    #: Whether revealing the surest token, pass by pass, writes the scored ones. Set by `check_greedy`.
    is_greedy: bool = False


def windows_of(
    model: PretrainedModel, before: list[int], scored: list[int], framed: bool, slots: int
) -> list[ScoredWindow]:
    """Each token is scored once, after as many earlier ones as fit. A text that is `framed` gets [CLS] and the like."""
    codec = model.codec
    opening, closing = (codec.opening, codec.closing) if framed else ([], [])
    if model.family.shifted and not opening and (not before or len(scored) >= slots):
        # No output of such a model predicts slot 0.
        bos = codec.tokenizer.bos_token_id
        opening = [codec.end_ids[0] if bos is None else bos]
    room = slots - len(opening) - len(closing)
    size = room if len(scored) <= room else (room + 1) // 2
    text, windows = before + scored, []
    for first in range(len(before), len(text), size):
        stop = min(first + size, len(text))
        start = max(0, stop - room)
        tokens = opening + text[start:stop]
        own = range(len(tokens) - (stop - first), len(tokens))
        windows += [ScoredWindow(tokens + closing, part, start) for part in _attention_blocks(own, model.family.block)]
    return windows


def estimate(
    model: PretrainedModel, windows: Sequence[ScoredWindow], draws: int, seeds: Sequence[int], batch_size: int
) -> None:
    weighted = [
        _weighted_masks(window.scored, draws, np.random.default_rng(seed))
        for window, seed in zip(windows, seeds, strict=True)
    ]
    _look(model, [(window, masks) for window, own in zip(windows, weighted, strict=True) for masks in own], batch_size)
    for window, own in zip(windows, weighted, strict=True):
        window.bound = sum(weight * window.seen[masks].log_prob for masks, weight in own.items())


def check_greedy(model: PretrainedModel, windows: Sequence[ScoredWindow], batch_size: int) -> None:
    """A window drops out at its first wrong token, which for most is in the first pass."""
    going = [(window, tuple(window.scored)) for window in windows]
    while going:
        _look(model, going, batch_size)
        right = [
            (window, tuple(slot for slot in masks if slot != window.seen[masks].surest_slot))
            for window, masks in going
            if window.seen[masks].is_right_there
        ]
        for window, left in right:
            window.is_greedy = not left
        going = [(window, left) for window, left in right if left]


def _attention_blocks(slots: range, block: int | None) -> list[range]:
    """A block-causal model only ever sees earlier blocks whole, so each block has a bound of its own."""
    if not block:
        return [slots]
    starts = range(slots.start - slots.start % block, slots.stop, block)
    return [range(max(start, slots.start), min(start + block, slots.stop)) for start in starts]


def _weighted_masks(slots: range, draws: int, rng: np.random.Generator) -> dict[Masks, float]:
    """Every way to mask the slots, if there are no more than `draws`."""
    n = len(slots)
    if 2**n - 1 <= draws:
        return {masks: 1 / (k * comb(n, k)) for k in range(1, n + 1) for masks in combinations(slots, k)}
    weights: dict[Masks, float] = {}
    # Evenly spaced from a random offset, so that each k has the same chance whatever n and `draws` are.
    for k in ((np.arange(draws) * n + rng.integers(n)) // draws + 1).tolist():
        masks = tuple(sorted(rng.choice(slots, k, replace=False).tolist()))
        weights[masks] = weights.get(masks, 0) + n / k / draws
    return weights


def _look(model: PretrainedModel, asked: Sequence[tuple[ScoredWindow, Masks]], batch_size: int) -> None:
    new = [(window, masks) for window, masks in asked if masks not in window.seen]
    for first in range(0, len(new), batch_size):
        batch = new[first : first + batch_size]
        truth = np.full((len(batch), max(len(window.tokens) for window, _ in batch)), PADDING)
        canvas, given = truth.copy(), np.ones(truth.shape, bool)
        for row, (window, masks) in enumerate(batch):
            truth[row, : len(window.tokens)] = canvas[row, : len(window.tokens)] = window.tokens
            canvas[row, masks], given[row, window.scored] = model.mask_id, False
        masked = canvas == model.mask_id
        prediction = model.predict_given(canvas, masked.sum(axis=1) / (~given).sum(axis=1), given)
        log_probs = np.where(masked, prediction.log_prob(np.where(masked, truth, 0)), 0).sum(axis=1, dtype=float)
        surest = np.where(masked, prediction.top_probabilities()[..., 0], -1).argmax(axis=1)
        at_surest = np.arange(canvas.shape[1]) == surest[:, None]
        is_right = prediction.draw(at_surest, Sampler(name="greedy"), np.random.default_rng(0)) == truth[at_surest]
        for (window, masks), *seen in zip(batch, log_probs.tolist(), surest.tolist(), is_right.tolist(), strict=True):
            window.seen[masks] = Seen(*seen)
