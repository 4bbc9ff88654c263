"""Whose fault, in nats: the cost of revealing dependent slots together, and the denoiser's own."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints, RowFloats, RowInts, SlotFlags
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder, Denoiser, Prediction, check_denoiser
from unmasklab.core.sampling import Sampler, token_law
from unmasklab.decoding.forced import Forced, log_prob_at
from unmasklab.decoding.forced import LooksAtDraws as LooksAtDraws
from unmasklab.decoding.loop import Progress
from unmasklab.guards.grammar import GrammarGuard, GuardedPrediction
from unmasklab.metrics.intervals import standard_error
from unmasklab.metrics.rare import RareDraws, rare_draws
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import PromptsLike, rule_of, starting_canvases
from unmasklab.targets.vocabulary import MASK

MAP_ROWS = 160


@dataclass(frozen=True, eq=False)
class ErrorSplit:
    """The two errors, in nats a sample. Their sum bounds KL(p ‖ output) from above.

    Attributes
    ----------
    sampling_error
        The cost of revealing dependent slots together, and of any temperature or top-p.
    learning_error
        The denoiser's own cost; 0 for the oracle.
    sampling_error_se, learning_error_se
        Their standard errors, which allow for rare branches of p that the draws missed. 1.96 of them to each side make
        a 95% interval. None for one sample, or beside an infinite error.
    """

    sampling_error: float
    sampling_error_se: float | None
    learning_error: float
    learning_error_se: float | None
    _forced: "ForcedLoop"

    def sampling_error_map(self) -> Annotated[Floats, "step slot"]:
        """Where the sampling error arises. It sums to `sampling_error`.

        A slot is charged what it costs to ignore the slots to its left in the same step. Past 160 steps,
        equal runs of steps share a row.
        """
        forced = self._forced
        steps, oracle = forced.reveal_step, forced.oracle
        per_row = max(1, -(-steps.max() // MAP_ROWS))
        table = np.zeros((-(-steps.max() // per_row), steps.shape[1]))
        canvas, charged = forced.starts.copy(), forced.log_d - forced.sharpening
        before, every = oracle.log_prob(canvas), np.arange(len(steps))
        for slots in np.argsort(steps, axis=1, kind="stable").T:
            rows = every[steps[every, slots] > 0]
            slot = slots[rows]
            canvas[rows, slot] = forced.target[rows, slot]
            after = oracle.log_prob(canvas[rows])
            cost = forced.sharpening[rows, slot] if forced.guard else after - before[rows] - charged[rows, slot]
            np.add.at(table, ((steps[rows, slot] - 1) // per_row, slot), cost)
            before[rows] = after
        return table / len(steps)

    @property
    def last_step(self) -> int:
        return int(self._forced.reveal_step.max())


class ForcedLoop(Forced):
    """Beside the denoiser's log probabilities of the target's tokens, notes the oracle's."""

    def __init__(
        self,
        oracle: Oracle,
        denoiser: Denoiser,
        decoder: Decoder,
        target: Canvases,
        seed: int,
        guard: bool = False,
        starts: Canvases | None = None,
    ) -> None:
        super().__init__(denoiser, decoder, target, seed)
        self.oracle, self.guard = oracle, GrammarGuard(oracle) if guard else None
        self.starts = np.tile(oracle.blank, (len(target), 1)) if starts is None else starts
        self.log_d = self.log_q if denoiser is oracle else np.zeros(target.shape)
        self.log_normalisers = np.zeros(len(target))
        #: What temperature and top-p take from each token's log probability.
        self.sharpening = np.zeros(target.shape)

    def run(self, progress: Progress | None = None) -> None:
        self.reveal_step = self.follow(self.starts, self.guard, progress).reveal_step

    def tokens(self, prediction: Prediction, canvas: Canvases, samples: RowInts, where: SlotFlags) -> Ints:
        tokens = super().tokens(prediction, canvas, samples, where)
        sharpened = (self.sampler.temperature, self.sampler.top_p) != (1, 1)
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

    def sampling_errors(self) -> RowFloats:
        """The guard draws the slots of a step with their true dependence, which then costs nothing."""
        if self.guard:
            return self.sharpening.sum(axis=1)
        log_p = self.oracle.log_prob(self.target) - self.oracle.log_prob(self.starts)
        return log_p - self.log_d.sum(axis=1) + self.sharpening.sum(axis=1)

    def learning_errors(self) -> RowFloats:
        if self.denoiser is self.oracle:
            return np.zeros(len(self.target))
        return (self.log_d - self.log_q).sum(axis=1) + self.log_normalisers


def split_error(
    oracle: Oracle,
    decoder: Decoder,
    *,
    denoiser: Denoiser | None = None,
    guard: bool = False,
    samples: int = 500,
    seed: int = 0,
    prompts: PromptsLike = None,
    temperature: float = 1.0,
    top_p: float = 1.0,
    progress: Progress | None = None,
) -> ErrorSplit:
    """Split the error of a decoder under categorical sampling into the sampler's part and the denoiser's.

    Parameters
    ----------
    oracle
        Holds the target distribution p.
    decoder
        One that neither looks at drawn tokens nor takes tokens back.
    denoiser
        What the decoder runs on; by default the oracle.
    guard
        Draw the slots of each step together.
    samples
        How many draws from p the errors are averaged over.
    seed
        The seed of those draws, and of the decoder's random choices.
    prompts
        Partial canvases, or a rule that makes them. The errors are then taken against p given the prompt.
    temperature, top_p
        As in `decode`. What they cost counts as sampling error, which is infinite if top-p cuts off a draw from p.
    progress
        Is told how many more samples are finished.

    Returns
    -------
    ErrorSplit
        `sampling_error` and `learning_error` in nats, each with its standard error.
    """
    denoiser = check_stands_in(oracle, denoiser)
    if samples < 1:
        raise InputError(f"samples is {samples}, but must be at least 1")
    starts = starting_canvases(oracle, prompts, samples, seed)
    rare = rare_draws(oracle, starts, seed, rule_of(oracle, prompts))
    sampler = Sampler(temperature=temperature, top_p=top_p)
    return split_from(oracle, denoiser, decoder, starts, rare, seed, guard, sampler, progress)


def split_from(
    oracle: Oracle,
    denoiser: Denoiser,
    decoder: Decoder,
    starts: Canvases,
    rare: RareDraws | None,
    seed: int,
    guard: bool,
    sampler: Sampler,
    progress: Progress | None = None,
) -> ErrorSplit:
    """`split_error`, for parts that are checked already. Without `rare`, only the means can be trusted."""

    def followed(targets: Canvases, prompts: Canvases, progress: Progress | None = None) -> ForcedLoop:
        forced = ForcedLoop(oracle, denoiser, decoder, targets, seed, guard, prompts)
        forced.sampler = sampler
        forced.run(progress)
        return forced

    forced = followed(_shared_draws(oracle, starts.astype(np.int64).tobytes(), seed).copy(), starts, progress)
    rare_sampling, rare_learning = [], []
    if rare and len(rare.targets):
        branches = followed(rare.targets, rare.starts)
        rare_sampling.append((branches.sampling_errors(), rare.weights))
        rare_learning.append((branches.learning_errors(), rare.weights))
    return ErrorSplit(
        *_mean_and_error(forced.sampling_errors(), rare_sampling),
        *_mean_and_error(forced.learning_errors(), rare_learning),
        forced,
    )


def check_stands_in(oracle: Oracle, denoiser: Denoiser | None) -> Denoiser:
    """The denoiser, by default the oracle, once it is known to work on the oracle's canvases."""
    if not isinstance(oracle, Oracle):
        raise InputError(f"the first argument must be an Oracle, not a {type(oracle).__name__}; give that as denoiser=")
    if denoiser is None:
        return oracle
    check_denoiser(denoiser)
    if (denoiser.vocab_size, denoiser.mask_id) != (oracle.vocab_size, MASK):
        raise InputError(
            f"the oracle has {oracle.vocab_size} token ids with MASK at {MASK}, "
            f"but the denoiser has {denoiser.vocab_size} with MASK at {denoiser.mask_id}"
        )
    return denoiser


def exact_draws(oracle: Oracle, samples: int, seed: int, starts: Canvases | None = None) -> Ints:
    """Draws from p that are independent of a decode with the same seed."""
    return oracle.sample(samples, seed=2**63 - 1 - seed if 0 <= seed < 2**63 else seed, prompts=starts)


# Most cells of a sweep have the same draws as the one before.
@lru_cache(maxsize=1)
def _shared_draws(oracle: Oracle, prompts: bytes, seed: int) -> Ints:
    starts = np.frombuffer(prompts, np.int64).reshape(-1, len(oracle.blank))
    return exact_draws(oracle, len(starts), seed, starts)


def _mean_and_error(values: Floats, rare: list[tuple[Floats, Floats]]) -> tuple[float, float | None]:
    # One string of p that is ruled out makes the error infinite, however rare it is.
    if any(np.isposinf(costs).any() for costs, _ in rare):
        return np.inf, None
    # Rounding gives an exact decoder exactly 0, and adding 0.0 drops a minus sign from that.
    mean = round(float(values.mean()), 9) + 0.0
    error = standard_error(values, rare) if np.isfinite(mean) else None
    return mean, None if error is None else round(error, 9)
