"""Policy gradient for adaptive plans, which start from a fixed plan and learn when to depart from it.

Say the fixed plan reveals slots 3 and 4 in step 2, which costs nothing on most draws, and 0.7 nats where slot 2 holds
`(`. The search repeats three steps:

1. Attempt: reveal each draw from p several times, taking each masked slot with the chance that the policy gives it.
2. Compare: on a draw with `(`, the attempts that happened to put slot 4 off have less error than the others.
3. Update: lower the score of what the worse attempts chose. The policy learns to put slot 4 off after `(` alone.

At each of a few checks the policy is judged without chance, on draws that it has not learnt from, and the best is kept.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.view import Step, View
from unmasklab.decoders.plans import PolicyDecoder
from unmasklab.decoders.policy import Candidates, Policy, Singles, feature_count
from unmasklab.decoding.loop import BATCH_SLOTS
from unmasklab.metrics.reveals import Revealer, Reveals
from unmasklab.oracle.oracle import Oracle
from unmasklab.planning.effort import Effort
from unmasklab.planning.fixed import NO_ERROR

UNITS = 48
#: Each draw is decoded several times, and those attempts are judged against one another.
DRAWS, ATTEMPTS = 32, 8
#: The score that the fixed plan gives its own choices at first.
TRUST = 2.0
#: For each array of a Policy.
LEARNING_RATES = (0.05, 0.01, 0.01, 0.01)
CHECKS, CHECK_DRAWS = 8, 2048
#: A step of a policy takes about as long as so many passes of the oracle.
STEP_COST = 14


class _RandomReveal(NamedTuple):
    #: From 0, as the arrays of a policy count.
    step: int
    #: For each candidate slot, the attempt that it belongs to.
    attempt: Ints
    candidates: Candidates
    activations: Singles
    #: The derivative of the choice's log probability by its score.
    surprise: Singles


class _Learner(PolicyDecoder):
    policy: Any
    #: Where to note the choices, if they are to be random.
    choices: Any = None

    def step(self, view: View) -> Step:
        return self.follow(self.policy, view)

    def choose(self, view: View, candidates: Candidates, activations: Singles, scores: Singles) -> Bools:
        if self.choices is None:
            return super().choose(view, candidates, activations, scores)
        chance = expit(scores)
        chosen = view.rng.random(len(scores)) < chance
        self.choices.append(
            _RandomReveal(view.step - 1, view.samples[candidates.row], candidates, activations, chosen - chance)
        )
        return chosen


def search_adaptive(oracle: Oracle, fixed: Ints, steps: int, rng: np.random.Generator, effort: Effort) -> Policy:
    """The best of the policies seen on the way, which begins at `fixed`."""
    policy = _policy_of(fixed, steps, oracle.vocab_size, rng)
    held_out = oracle.sample(effort.affordable(CHECK_DRAWS, steps), int(rng.integers(2**62)))

    def error(candidate: Policy) -> float:
        reveals = _attempt(oracle, _Learner(policy=candidate, steps=steps), held_out, 0, effort)
        return float(reveals.sampling_errors().mean())

    best, least, optimiser, start = policy, error(policy), _Adam(policy), effort.done
    for checkpoint in np.linspace(start, 1, CHECKS + 1)[1:]:
        if least < NO_ERROR or steps == 1 or effort.done >= 1:
            break
        while effort.done < checkpoint:
            gradient = _gradient(oracle, policy, steps, int(rng.integers(2**62)), effort)
            # The pace falls to 0 over the second half.
            pace = np.clip(2 * (1 - effort.done) / (1 - start), 0, 1)
            policy = optimiser.update(policy, gradient, pace)
        if (current := error(policy)) < least:
            best, least = policy, current
    return best


def _policy_of(fixed: Ints, steps: int, vocab_size: int, rng: np.random.Generator) -> Policy:
    """One that follows `fixed`, since its hidden units have no say yet."""
    features = feature_count(vocab_size)
    is_due = fixed <= np.arange(1, steps + 1)[:, None]
    return Policy(
        prior=np.where(is_due, TRUST, -TRUST).astype(np.float32),
        hidden=(rng.normal(size=(features, UNITS)) / np.sqrt(features)).astype(np.float32),
        shift=np.zeros((steps, UNITS), np.float32),
        out=np.zeros(UNITS, np.float32),
    )


def _attempt(oracle: Oracle, learner: _Learner, targets: Ints, seed: int, effort: Effort) -> Reveals:
    blanks = np.tile(oracle.blank, (len(targets), 1))
    reveals = Revealer(oracle=oracle, denoiser=oracle, decoder=learner, seed=seed).reveal(blanks, targets)
    effort.spend(len(targets) * int(reveals.reveal_step.max()) * STEP_COST, overhead=0)
    return reveals


def _gradient(oracle: Oracle, policy: Policy, steps: int, seed: int, effort: Effort) -> Policy:
    """Of the sampling error, by REINFORCE. The mean of a draw's attempts is the baseline for each."""
    choices: list[_RandomReveal] = []
    draws = max(1, min(DRAWS, BATCH_SLOTS // len(oracle.blank) // ATTEMPTS))
    target = oracle.sample(draws, seed).repeat(ATTEMPTS, axis=0)
    reveals = _attempt(oracle, _Learner(policy=policy, steps=steps, choices=choices), target, seed + 1, effort)
    gradient = Policy(*map(np.zeros_like, policy))
    for step, attempt, candidates, activations, surprise in choices:
        errors = _error_after(reveals, step).reshape(draws, ATTEMPTS)
        regret = (errors - errors.mean(axis=1, keepdims=True)).ravel()
        by_score = (surprise * regret[attempt]).astype(np.float32)
        # Back through the policy's one hidden layer.
        by_unit = (activations > 0) * policy.out * by_score[:, None]
        gradient.prior[step] += np.bincount(candidates.slot, by_score, len(oracle.blank))
        gradient.hidden[:] += candidates.features.T @ by_unit
        gradient.shift[step] += by_unit.sum(axis=0)
        gradient.out[:] += by_score @ activations
    return gradient


def _error_after(reveals: Reveals, step: int) -> Floats:
    """A choice answers only for the error that is still to come."""
    later, oracle = reveals.reveal_step > step, reveals.oracle
    log_p = oracle.log_prob(reveals.targets) - oracle.log_prob(np.where(later, oracle.mask_id, reveals.targets))
    return log_p - (reveals.log_d * later).sum(axis=1)


class _Adam:
    def __init__(self, policy: Policy) -> None:
        self.means, self.squares = ([np.zeros_like(array) for array in policy] for _ in range(2))
        self.updates = 0

    def update(self, policy: Policy, gradient: Policy, pace: float) -> Policy:
        self.updates += 1
        arrays = []
        for array, slope, mean, square, rate in zip(
            policy, gradient, self.means, self.squares, LEARNING_RATES, strict=True
        ):
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope**2 - square)
            spread = np.sqrt(square / (1 - 0.999**self.updates)) + 1e-6
            arrays.append((array - rate * pace * mean / (1 - 0.9**self.updates) / spread).astype(np.float32))
        return Policy(*arrays)
