"""Whose fault, in nats: the cost of revealing dependent slots together, and the denoiser's own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np

from unmasklab.core.arrays import Canvases, Floats, Ints, RowFlags, RowFloats
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder, Denoiser, check_denoiser
from unmasklab.core.sampling import Sampler, as_sampler
from unmasklab.coupling.samplers import check_can_couple, coupled
from unmasklab.decoding.checks import check_decoder
from unmasklab.decoding.loop import Progress
from unmasklab.metrics.intervals import standard_error
from unmasklab.metrics.rare import RareDraws, rare_draws
from unmasklab.metrics.reveals import Revealer, Reveals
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
    _draws: Reveals
    _rare: Reveals
    _rare_weights: RowFloats

    def sampling_error_map(self) -> Annotated[Floats, "step slot"]:
        """Where the sampling error arises. It sums to `sampling_error`.

        A slot is charged what it costs to ignore the slots to its left in the same step. Past 160 steps,
        equal runs of steps share a row.
        """
        draws = self._draws
        steps, oracle = draws.reveal_step, draws.oracle
        per_row = max(1, -(-steps.max() // MAP_ROWS))
        table = np.zeros((-(-steps.max() // per_row), steps.shape[1]))
        canvas, charged = draws.starts.copy(), draws.log_d - draws.sharpening
        before, every = oracle.log_prob(canvas), np.arange(len(steps))
        for slots in np.argsort(steps, axis=1, kind="stable").T:
            rows = every[steps[every, slots] > 0]
            slot = slots[rows]
            canvas[rows, slot] = draws.targets[rows, slot]
            after = oracle.log_prob(canvas[rows])
            cost = draws.sharpening[rows, slot] if draws.guarded else after - before[rows] - charged[rows, slot]
            np.add.at(table, ((steps[rows, slot] - 1) // per_row, slot), cost)
            before[rows] = after
        return table / len(steps)

    @property
    def last_step(self) -> int:
        return int(self._draws.reveal_step.max())


def split_error(
    oracle: Oracle,
    decoder: Decoder,
    *,
    denoiser: Denoiser | None = None,
    guard: bool = False,
    samples: int = 500,
    seed: int = 0,
    prompts: PromptsLike = None,
    sampler: str | Sampler = "categorical",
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
    sampler, temperature, top_p
        As in `decode`, but not greedy. What they cost counts as sampling error, which is infinite if top-k or top-p
        cuts off a draw from p. What a `Sampler`'s `couple` gains comes off the sampling error.
    progress
        Is told how many more samples are finished.

    Returns
    -------
    ErrorSplit
        `sampling_error` and `learning_error` in nats, each with its standard error.
    """
    denoiser = check_stands_in(oracle, denoiser)
    sampler = as_sampler(sampler, temperature, top_p)
    if sampler.name == "greedy":
        raise InputError("the errors in nats need categorical sampling; for a greedy sampler use measure or law")
    if samples < 1:
        raise InputError(f"samples is {samples}, but must be at least 1")
    check_decoder(decoder)
    check_can_couple(sampler, decoder, guarded=guard)
    sampler = coupled(sampler, oracle)
    starts = starting_canvases(oracle, prompts, samples, seed)
    rare = rare_draws(oracle, starts, seed, rule_of(oracle, prompts))
    parts = Revealer(oracle=oracle, denoiser=denoiser, decoder=decoder, seed=seed, guard=guard, sampler=sampler)
    return split_from(parts, starts, rare, progress)


def split_from(
    parts: Revealer, starts: Canvases, rare: RareDraws | None, progress: Progress | None = None
) -> ErrorSplit:
    """`split_error`, for parts that are checked already. Without `rare`, only the means can be trusted."""
    targets = _shared_draws(parts.oracle, starts.astype(np.int64).tobytes(), parts.seed).copy()
    if rare and len(rare.targets):
        draws, branches = parts.reveal_with_rare(starts, targets, rare, progress)
        weights, rare_sampling = rare.weights, branches.sampling_errors()
    else:
        draws = parts.reveal(starts, targets, progress)
        branches, weights, rare_sampling = draws.take(slice(0)), np.empty(0), np.empty(0)
    sampling = _mean_and_error(draws.sampling_errors(), rare_sampling, weights)
    learning = _mean_and_error(draws.learning_errors, branches.learning_errors, weights)
    return ErrorSplit(*sampling, *learning, draws, branches, weights)


class ErrorAmong(NamedTuple):
    #: Of the draws. Where it is 0, the error is None.
    share: float
    error: float | None
    error_se: float | None


def learning_error_among(split: ErrorSplit, chosen: Callable[[Canvases], RowFlags]) -> ErrorAmong:
    """The learning error under p given that the string is one of the `chosen`."""
    among, rare_among = chosen(split._draws.targets), chosen(split._rare.targets)
    if not among.any():
        return ErrorAmong(0.0, None, None)
    share = float(among.mean())
    errors, rare_errors = split._draws.learning_errors[among], split._rare.learning_errors[rare_among]
    return ErrorAmong(share, *_mean_and_error(errors, rare_errors, split._rare_weights[rare_among] / share))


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


def _mean_and_error(values: Floats, rare: Floats, rare_weights: Floats) -> tuple[float, float | None]:
    # One string of p that is ruled out makes the error infinite, however rare it is.
    if np.isposinf(rare).any():
        return np.inf, None
    # Rounding gives an exact decoder exactly 0, and adding 0.0 drops a minus sign from that.
    mean = round(float(values.mean()), 9) + 0.0
    error = standard_error(values, [(rare, rare_weights)]) if np.isfinite(mean) else None
    return mean, None if error is None else round(error, 9)
