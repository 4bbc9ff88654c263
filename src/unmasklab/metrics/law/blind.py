"""The law of a decoder that chooses its slots blindly, whatever the tokens and predictions, string by string.

On the way to one string, a canvas is just a set of revealed slots. So no invalid canvas is ever met, and a step is a
sum over pairs of sets.

On the way to `ab` the canvases are `__`, `a_`, `_b` and `ab`. The pair (`__`, `a_`) moves the mass of `__`, times the
chance that a step picks the first slot alone, times the chance that it draws `a` there. The result is the
mass that reaches `ab`.
"""

from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import comb

from unmasklab.core.arrays import Canvas, Canvases, Floats, Ints
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.coupling.chains import log_gains
from unmasklab.coupling.samplers import lift_of
from unmasklab.decoders.stand_ins import AnySlots, Stepwise
from unmasklab.decoding.loop import Progress
from unmasklab.decoding.stages import Stage
from unmasklab.targets.vocabulary import MASK

# Pairs of sets, times strings: at once, and over all steps.
AT_ONCE, MOST_WORK = 2**20, 2**32
MOST_SLOTS = 13


def most_strings(decoder: Decoder, sampler: Sampler, stages: list[Stage]) -> int:
    """How many strings this way can take on; 0 for a decoder or a canvas that it does not suit."""
    sizes = [int(stage.masked.sum()) for stage in stages]
    if not isinstance(decoder, Stepwise | AnySlots) or not 0 < max(sizes, default=0) <= MOST_SLOTS:
        return 0
    # A chain's chance must be a product over neighbours, which that of its likeliest path is not.
    if sampler.couple is not None and (sampler.name == "greedy" or lift_of(sampler).reach > 1):
        return 0
    # A pass over a set costs about as much as a hundred pairs.
    return MOST_WORK // sum(
        3**n * (stage.steps or 1) + 100 * 2**n * stage.masked.size for n, stage in zip(sizes, stages, strict=True)
    )


def probabilities(
    denoiser: Denoiser,
    decoder: Decoder,
    sampler: Sampler,
    start: Canvas,
    stages: list[Stage],
    strings: Canvases,
    progress: Progress | None,
) -> Floats:
    """The probability that the output is each of `strings`."""
    result, canvas = np.ones(len(strings)), np.tile(start, (len(strings), 1))
    # Where the denoiser reads the schedule's time, each step needs passes of its own.
    timed = isinstance(decoder, Stepwise) and decoder.block is None and not denoiser.gives_exact_rows()
    for stage in stages:
        slots = np.flatnonzero(stage.masked[0])
        source, target = _pairs(len(slots))
        assert stage.steps is not None
        # A schedule may take one step more, to reveal what it has left masked.
        numbers = range(1, stage.steps + 2)
        moves_fit = stage.steps * len(source) < 2**25
        kept_moves = {step: _moves(decoder, stage, step) for step in numbers} if moves_fit else {}
        for rows in np.array_split(np.arange(len(strings)), -(-len(strings) // max(1, AT_ONCE // len(source)))):
            mass, drawn = np.zeros((target.max() + 1, len(rows))), None
            mass[0] = 1
            for step in numbers:
                if drawn is None or timed:
                    t = Stepwise.time_of(step, stage.steps) if timed else None
                    drawn = _drawn(denoiser, sampler, canvas[rows], strings[rows], slots, t, start != MASK)
                moves = kept_moves[step] if moves_fit else _moves(decoder, stage, step)
                mass = moves @ (mass[source] * drawn)
            result[rows] *= mass[-1]
            if progress:
                progress(1)
        canvas[:, slots] = strings[:, slots]
    return result


@lru_cache(maxsize=2)
def _pairs(size: int) -> tuple[Ints, Ints]:
    """Each set of slots, as bits, with each set that contains it."""
    source = target = np.zeros(1, np.int64)
    for bit in 1 << np.arange(size):
        source, target = (
            np.concatenate([source, source, source | bit]),
            np.concatenate([target, target | bit, target | bit]),
        )
    return source, target


def _moves(decoder: Decoder, stage: Stage, step: int) -> csr_array:
    """The chance of each pair at `step`, as a matrix that sums pairs into their larger sets."""
    assert stage.steps is not None
    slots = np.flatnonzero(stage.masked[0])
    source, target = _pairs(len(slots))
    if isinstance(decoder, Stepwise):
        # In the order of `_pairs`, each slot stays masked, is revealed now, or was revealed before.
        chance = np.ones(1)
        for now in decoder.chance_at(step, stage.steps, stage.span[0], stage.masked.shape[1])[slots]:
            chance = np.concatenate([chance * (1 - now), chance * now, chance])
    else:
        left = len(slots) - np.bitwise_count(source).astype(int)
        quota = np.minimum(left, len(slots) // stage.steps + (step <= len(slots) % stage.steps))
        chance = (np.bitwise_count(source ^ target) == quota) / comb(left, quota)
    return csr_array((chance, (target, np.arange(len(source)))))


def _drawn(
    denoiser: Denoiser, sampler: Sampler, canvas: Canvases, strings: Canvases, slots: Ints, t: float | None, given: Ints
) -> Floats:
    """For each pair and string, the chance that the slots which the pair adds draw that string's tokens."""
    source, target = _pairs(len(slots))
    revealed = np.arange(2 ** len(slots))[:, None] >> np.arange(len(slots)) & 1 > 0
    canvases = np.tile(canvas, (len(revealed), 1, 1))
    canvases[:, :, slots] = np.where(revealed[:, None], strings[:, slots], MASK)
    flat = canvases.reshape(-1, canvas.shape[1])
    chances, gains = np.empty((2, len(flat), len(slots)))
    tokens = np.tile(strings[:, slots], (len(revealed), 1))
    for rows in np.array_split(np.arange(len(flat)), -(-flat.size * denoiser.vocab_size // 2**23)):
        times = None if t is None else np.full(len(rows), t)
        prediction = denoiser.predict_for_loop(flat[rows], times, np.broadcast_to(given, flat[rows].shape))
        table = prediction.probabilities()[:, slots]
        laws = token_law(table.reshape(-1, table.shape[2]), sampler).reshape(table.shape)
        chances[rows] = np.take_along_axis(laws, tokens[rows, :, None], axis=2)[:, :, 0]
        if sampler.couple is not None:
            # What a slot gains from its left neighbour does not depend on which other slots are drawn with them.
            drawing, outcomes = np.zeros(flat[rows].shape, bool), flat[rows]
            drawing[:, slots], outcomes[:, slots] = outcomes[:, slots] == MASK, tokens[rows]
            gains[rows] = np.exp(log_gains(prediction, flat[rows], drawing, sampler, outcomes)[:, slots])
    by_set, gains_by_set = (part.reshape(len(revealed), len(strings), len(slots)) for part in (chances, gains))
    drawn = np.ones((len(source), len(strings)))
    for bit in range(len(slots)):
        adds = (source ^ target) >> bit & 1 > 0
        drawn[adds] *= by_set[:, :, bit][source[adds]]
        if sampler.couple is not None and bit:
            adds_both = (source ^ target) >> bit - 1 & 3 == 3
            drawn[adds_both] *= gains_by_set[:, :, bit][source[adds_both]]
    return drawn
