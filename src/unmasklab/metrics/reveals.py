"""Draws from p, revealed in the order that a decoder chooses, and what each of their tokens cost."""

from dataclasses import dataclass, field, replace

import numpy as np

from unmasklab.core.arrays import Canvases, Ints, RowFloats, RowInts, SlotFlags, SlotFloats, SlotInts
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.decoding.forced import Forced, log_prob_at
from unmasklab.decoding.loop import Progress
from unmasklab.guards.grammar import GrammarGuard, GuardedPrediction
from unmasklab.metrics.batching import chooses_by_canvas, draws_row_by_row, in_proportion
from unmasklab.metrics.rare import RareDraws
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.shortcuts import merged
from unmasklab.targets.vocabulary import MASK


@dataclass(frozen=True, eq=False, kw_only=True)
class Reveals:
    """A row for each draw."""

    oracle: Oracle
    guarded: bool
    starts: Canvases
    targets: Canvases
    reveal_step: SlotInts
    #: The oracle's log probability of each token, at the step that reveals it.
    log_d: SlotFloats
    #: What temperature and top-p take from each token's log probability, less what a coupled draw adds to it.
    sharpening: SlotFloats
    learning_errors: RowFloats

    def sampling_errors(self) -> RowFloats:
        """The guard draws the slots of a step with their true dependence, which then costs nothing."""
        if self.guarded:
            return self.sharpening.sum(axis=1)
        log_p = self.oracle.log_prob(self.targets) - self.oracle.log_prob(self.starts)
        return log_p - self.log_d.sum(axis=1) + self.sharpening.sum(axis=1)

    def take(self, rows: Ints | slice) -> "Reveals":
        by_row = ("starts", "targets", "reveal_step", "log_d", "sharpening", "learning_errors")
        return replace(self, **{name: getattr(self, name)[rows] for name in by_row})


@dataclass(frozen=True, eq=False, kw_only=True)
class Revealer:
    """The parts of a decode whose error is wanted. They are checked already."""

    oracle: Oracle
    denoiser: Denoiser
    decoder: Decoder
    seed: int
    guard: bool = False
    sampler: Sampler = field(default_factory=Sampler)

    def reveal(self, starts: Canvases, targets: Canvases, progress: Progress | None = None) -> Reveals:
        """Let the decoder fill each of `starts` with its target."""
        if not chooses_by_canvas(self.denoiser, self.decoder):
            return self._follow(starts, targets, progress)
        pairs, kinds = merged(np.hstack([starts, targets]))
        distinct_starts, distinct_targets = (half.copy() for half in np.hsplit(pairs, 2))
        progress = in_proportion(progress, len(pairs), len(starts))
        return self._follow(distinct_starts, distinct_targets, progress).take(kinds)

    def reveal_with_rare(
        self, starts: Canvases, targets: Canvases, rare: RareDraws, progress: Progress | None = None
    ) -> tuple[Reveals, Reveals]:
        """A step costs a few rows nearly as much as many. So the rare draws join the others if that changes none."""
        if not (chooses_by_canvas(self.denoiser, self.decoder) or draws_row_by_row(self.denoiser, self.decoder)):
            return self.reveal(starts, targets, progress), self.reveal(rare.starts, rare.targets)
        samples = len(starts)
        progress = in_proportion(progress, samples + len(rare.starts), samples)
        both = self.reveal(np.vstack([starts, rare.starts]), np.vstack([targets, rare.targets]), progress)
        return both.take(slice(samples)), both.take(slice(samples, None))

    def _follow(self, starts: Canvases, targets: Canvases, progress: Progress | None) -> Reveals:
        notes = _Notes(self, targets)
        run = notes.follow(starts, GrammarGuard(self.oracle) if self.guard else None, progress)
        return Reveals(
            oracle=self.oracle,
            guarded=self.guard,
            starts=starts,
            targets=targets,
            reveal_step=run.reveal_step,
            log_d=notes.log_d,
            sharpening=notes.sharpening - notes.gains,
            learning_errors=notes.learning_errors(),
        )


class _Notes(Forced):
    """Beside the denoiser's log probabilities of the target's tokens, notes the oracle's."""

    def __init__(self, parts: Revealer, targets: Canvases) -> None:
        super().__init__(parts.denoiser, parts.decoder, targets, parts.seed, parts.sampler)
        self.oracle = parts.oracle
        self.log_d = self.log_q if parts.denoiser is parts.oracle else np.zeros(targets.shape)
        self.log_normalisers = np.zeros(len(targets))
        self.sharpening = np.zeros(targets.shape)

    def tokens(self, prediction: Prediction, canvas: Canvases, samples: RowInts, where: SlotFlags) -> Ints:
        tokens = super().tokens(prediction, canvas, samples, where)
        sharpened = self.sampler.sharpens
        if self.denoiser is self.oracle and not sharpened:
            return tokens
        row, slot = np.nonzero(where)
        if self.denoiser is not self.oracle:
            self.log_d[samples[row], slot] = log_prob_at(self.oracle(canvas), where, tokens, MASK)
        if sharpened:
            drawn = token_law(prediction.probabilities()[where], self.sampler)[np.arange(len(row)), tokens]
            log_q = self.log_q[samples[row], slot]
            with np.errstate(divide="ignore", invalid="ignore"):
                self.sharpening[samples[row], slot] = np.where(np.isneginf(log_q), 0, log_q - np.log(drawn))
        if isinstance(prediction, GuardedPrediction):
            plain = prediction.log_normaliser(where, Sampler())
            self.log_normalisers[samples] += plain
            if sharpened:
                change = prediction.log_normaliser(where, self.sampler) - plain
                self.sharpening[samples[row], slot] += np.nan_to_num(change[row], neginf=0) / where.sum(axis=1)[row]
        return tokens

    def learning_errors(self) -> RowFloats:
        if self.denoiser is self.oracle:
            return np.zeros(len(self.target))
        return (self.log_d - self.log_q).sum(axis=1) + self.log_normalisers
