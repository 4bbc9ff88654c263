"""The exact law of a decoder's output, and how far it is from p."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Canvas, Canvases, Floats
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_LAW_SLOTS, MAX_LAW_STATES
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler, as_sampler
from unmasklab.coupling.samplers import check_can_couple, coupled
from unmasklab.decoders.remdm import Remdm
from unmasklab.decoders.stand_ins import AnySlots
from unmasklab.decoding.checks import check_decoder
from unmasklab.decoding.loop import Progress
from unmasklab.decoding.processes import process_named
from unmasklab.decoding.stages import stages
from unmasklab.metrics.error_split import check_stands_in
from unmasklab.metrics.law import blind, remasking
from unmasklab.metrics.law.uniform_state import UniformWalk
from unmasklab.metrics.law.walk import Walk, too_large
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import PromptsLike, each_prompt
from unmasklab.targets.vocabulary import MASK

LISTED = 10
# Differences below this are rounding.
NOISE = 1e-12
_WALKS = {"masked": Walk, "uniform": UniformWalk}


class Drawn(NamedTuple):
    """A valid string, its probability as an output, and its probability under p."""

    text: str
    output: float
    target: float


@dataclass(frozen=True, kw_only=True)
class Law:
    """A decoder's output law. With several prompts, each figure is the mean over them.

    Attributes
    ----------
    accuracy
        The probability of a valid output.
    tv
        The total variation from p. Dead ends and invalid outputs are mass outside p.
    kl
        KL(p ‖ output) in nats; infinite if some valid string is never drawn.
    probabilities
        The probability of each valid output, by its text.
    over_drawn, under_drawn
        The ten valid strings whose probability lies furthest above p's, and below it. Each has `text`, `output`
        and `target`.
    states
        How many states the computation went through.
    """

    accuracy: float
    tv: float
    kl: float
    probabilities: dict[str, float]
    over_drawn: list[Drawn]
    under_drawn: list[Drawn]
    states: int

    def __repr__(self) -> str:
        return f"Law(accuracy={self.accuracy:.6g}, tv={self.tv:.6g}, kl={self.kl:.6g}, states={self.states})"


def law(
    oracle: Oracle,
    decoder: Decoder,
    *,
    denoiser: Denoiser | None = None,
    sampler: str | Sampler = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    prompts: PromptsLike = None,
    samples: int = 20,
    seed: int = 0,
    process: str = "masked",
    progress: Progress | None = None,
) -> Law:
    """Compute the law of a decoder's output, with no sampling noise.

    Parameters
    ----------
    oracle
        Holds the target distribution p.
    decoder
        Any whose choice follows from what it sees, and from `view.coins`, `view.random_subset` and `view.drawn`.
    denoiser
        What the decoder runs on; by default the oracle.
    sampler, temperature, top_p, top_k
        As in `decode`.
    prompts
        Partial canvases, or a rule that makes them. Each output is then compared with p given its prompt.
    samples, seed
        How many prompts a rule makes, and from which seed. The law is exact for those.
    process
        As in `decode`. "uniform" goes through every noisy canvas, so it allows about seven open slots.
    progress
        Is told 1 after each piece of the work.

    Returns
    -------
    Law
        `accuracy`, `tv`, `kl`, and the strings most over- and under-drawn.
    """
    denoiser = check_stands_in(oracle, denoiser)
    diffusion = process_named(process)
    check_decoder(decoder, diffusion.name)
    denoiser = diffusion.denoiser_from(denoiser)
    if decoder.stops_at_end and denoiser.end_ids:
        raise InputError("the exact law takes no denoiser with end_ids, since a grammar's PAD must be right too")
    sampler = as_sampler(sampler, temperature, top_p, top_k)
    check_can_couple(sampler, decoder)
    walk = _WALKS[diffusion.name](oracle, denoiser, decoder.stand_in_for_law(), coupled(sampler, oracle), progress)
    starts = each_prompt(oracle, prompts, samples, seed)
    decoder.check(denoiser, starts.copy())
    outputs: Counter[str] = Counter()
    targets: Counter[str] = Counter()
    accuracy = overlap = kl = 0.0
    distinct, counts = np.unique(starts, axis=0, return_counts=True)
    walk.prepare(distinct)
    for start, count in zip(distinct, counts, strict=True):
        strings, q = _outputs(walk, start)
        p, share = np.exp(oracle.log_prob(strings) - oracle.log_prob(start[None])), count / len(starts)
        accuracy, overlap = accuracy + share * q.sum(), overlap + share * np.minimum(p, q).sum()
        with np.errstate(divide="ignore"):
            kl += share * (p[p > 0] * (np.log(p[p > 0]) - np.log(q[p > 0]))).sum()
        texts = oracle.grammar.vocabulary.contents(strings)
        for text, output, target in zip(texts, q.tolist(), p.tolist(), strict=True):
            outputs[text] += share * output
            targets[text] += share * target
    drawn = sorted(
        (Drawn(text, float(outputs[text]), float(p)) for text, p in targets.items()),
        key=lambda one: (round(one.target - one.output, 14), one.text),
    )
    return Law(
        accuracy=_rounded(accuracy),
        tv=_rounded(1 - overlap),
        kl=_rounded(kl),
        probabilities={text: float(output) for text, output in outputs.most_common() if output > 0},
        over_drawn=[one for one in drawn[:LISTED] if one.output > one.target + NOISE],
        under_drawn=[one for one in drawn[::-1][:LISTED] if one.output < one.target - NOISE],
        states=walk.states,
    )


def _outputs(walk: Walk, start: Canvas) -> tuple[Canvases, Floats]:
    """Valid strings and their chances as outputs: all that are drawn, and at least one that is not, if any is not."""
    every_stage = list(stages(walk.denoiser, walk.decoder, start[None]))
    if most := min(blind.most_strings(walk.decoder, walk.sampler, every_stage), MAX_LAW_STATES):
        strings = _likeliest_completions(walk.oracle, start, most + 1)
        if len(strings) <= most:
            walk.states += len(strings) * sum(2 ** int(stage.masked.sum()) for stage in every_stage)
            return strings, blind.probabilities(
                walk.denoiser, walk.decoder, walk.sampler, start, every_stage, strings, walk.progress
            )
    is_exact = walk.denoiser is walk.oracle and walk.denoiser.gives_exact_rows()
    if (
        is_exact
        and isinstance(walk.decoder, Remdm)
        and (most := remasking.most_strings(walk.oracle, walk.decoder, start))
    ):
        strings = _likeliest_completions(walk.oracle, start, most + 1)
        if len(strings) <= most:
            walk.states += len(strings) * 2 ** int((start == MASK).sum())
            return strings, remasking.probabilities(
                walk.oracle, walk.decoder, walk.sampler, start, strings, walk.progress
            )
    subsets = [2 ** int(stage.masked.sum()) for stage in every_stage if stage.steps != 1]
    if isinstance(walk.decoder, AnySlots) and max(subsets, default=0) > MAX_LAW_SLOTS:
        raise too_large(f"{MAX_LAW_SLOTS:,} slots, by a random choice among so many")
    drawn, chances = walk.outputs(start)
    seen = set(map(bytes, drawn))
    others = _likeliest_completions(walk.oracle, start, len(drawn) + 10 * LISTED)
    missed = others[[bytes(string) not in seen for string in others]]
    return np.concatenate([drawn, missed]), np.concatenate([chances, np.zeros(len(missed))])


def _likeliest_completions(oracle: Oracle, start: Canvas, most: int) -> Canvases:
    """All of them if they are at most `most`, and else that many, by a beam search."""
    canvas, log_p = start[None].copy(), np.zeros(1)
    for slot in np.flatnonzero(start == MASK):
        rows = oracle(canvas).rows_at(np.broadcast_to(np.arange(len(start)) == slot, canvas.shape))
        parent, token = np.nonzero(rows)
        log_p = log_p[parent] + np.log(rows[parent, token])
        best = np.argsort(-log_p, kind="stable")[:most]
        canvas, log_p = canvas[parent[best]], log_p[best]
        canvas[:, slot] = token[best]
    return canvas


def _rounded(value: float) -> float:
    """So that an exact decoder has exactly 0 or 1."""
    return max(0.0, round(float(value), 12)) if value < NOISE or abs(value - 1) < NOISE else float(value)
