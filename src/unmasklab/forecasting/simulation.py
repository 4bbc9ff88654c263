"""Greedy decodes of every prompt under one profile."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import Draws
from unmasklab.decoding.loop import BATCH_ENTRIES, decode
from unmasklab.forecasting.listed import ListedOracle
from unmasklab.oracle.profiles import Profile


class Simulated(NamedTuple):
    """An entry for each decoder."""

    accuracy: Floats
    tokens_per_step: Floats


def simulate(prompts: list[Ints], decoders: Sequence[Decoder], profile: Profile, draws: Draws) -> Simulated:
    """Every prompt is decoded equally often, so there may be more samples than `draws` asks for."""
    slots = prompts[0].shape[1]
    draws.check_fits(slots)
    samples = prompts * ceil(draws.samples / len(prompts))
    rng = np.random.default_rng(draws.seed)
    right, rounds = np.zeros((2, len(decoders)))
    for batch in _batches(samples):
        oracle, seed = ListedOracle(batch, profile, rng), int(rng.integers(2**62))
        for index, decoder in enumerate(decoders):
            run = decode(oracle, decoder, canvas=oracle.canvases(), sampler="greedy", seed=seed)
            right[index] += oracle.is_right(run.tokens).sum()
            rounds[index] += run.rounds.sum()
    return Simulated(right / len(samples), slots * len(samples) / rounds)


def _batches(samples: list[Ints]) -> Iterator[list[Ints]]:
    """Each bounds the size of a table, and that of its copies of the answers."""
    widest = max(max(len(answers), int(answers.max())) for answers in samples)
    size = max(1, BATCH_ENTRIES // (widest * samples[0].shape[1]))
    return (samples[first : first + size] for first in range(0, len(samples), size))
