"""Draws from the branches of p that a sample is likely to miss, for its standard errors to allow for them.

Say slot 3 holds `c` with probability 0.001. A sample of 500 most likely has no such string, and its spread says nothing
of what they cost. So a few strings are drawn given that `c`, each weighing 0.001 over their number.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from unmasklab.core.arrays import Bools, Canvas, Canvases, Floats, Ints, RowFloats
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import PromptRule
from unmasklab.targets.vocabulary import EOS, MASK, is_content

#: A branch is rare if a sample expects fewer draws from it than this. With more, its own spread can be trusted.
RARE_BELOW = 20
#: Less likely branches move no printed digit, and their rows may underflow.
NEGLIGIBLE = 1e-12
# The draws given a rare token, and given a rare beginning. Together they fill one call of the oracle's kernels.
BY_TOKEN, BY_PREFIX = 24, 8
MOST_PROMPTS = 8


class RareDraws(NamedTuple):
    """Importance samples: `weights @ f(targets)` estimates what the rare branches add to the mean of f."""

    starts: Canvases
    targets: Canvases
    weights: RowFloats


def rare_draws(oracle: Oracle, starts: Canvases, seed: int, rule: PromptRule | None = None) -> RareDraws:
    """For a sample with these prompts, which `rule` has made, if there is one.

    A string is costly where its tokens surprise, or where it is much likelier than its tokens are. So a branch is
    either one rare token at one slot, or a rare beginning of the likeliest string.
    """
    rng = np.random.default_rng([seed, 10])
    if rule:
        return _prompted(oracle, _from_prompt(oracle, oracle.blank.tobytes(), len(starts), 1, seed), rule, rng)
    prompts = _some_prompts(starts, rng)
    parts = [_from_prompt(oracle, one.tobytes(), len(starts), len(prompts), seed + n) for n, one in enumerate(prompts)]
    prompted, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return RareDraws(prompted, targets, weights / len(prompts))


def _some_prompts(starts: Canvases, rng: np.random.Generator) -> Canvases:
    """A few that stand for all, in equal shares."""
    if (starts == starts[0]).all():
        return starts[:1].astype(np.int64)
    ordered = starts[np.lexsort(starts.T)].astype(np.int64)
    return ordered[_evenly(np.ones(len(starts)), MOST_PROMPTS, rng)]


def rare_swaps(oracle: Oracle, starts: Canvases, tokens: Canvases, seed: int) -> RareDraws:
    """Outputs with one rare token put in, as a step that ignores the other slots would write it."""
    rng = np.random.default_rng([seed, 11])
    prompts, parts = _some_prompts(starts, rng), []
    for prompt in prompts:
        table = oracle.marginals(prompt[None])[0]
        slot, token = np.nonzero(_is_rare(table, len(starts)))
        rates, picks = _picked(table[slot, token], BY_TOKEN // len(prompts), rng)
        rows = rng.choice(np.flatnonzero((starts == prompt).all(axis=1)), len(picks))
        swapped = tokens[rows]
        swapped[np.arange(len(picks)), slot[picks]] = token[picks]
        parts.append((starts[rows], swapped, 1 / rates[picks] / len(prompts)))
    return RareDraws(*map(np.concatenate, zip(*parts, strict=True)))


# The cells of a sweep come grouped by target, and share these.
@lru_cache(maxsize=MOST_PROMPTS)
def _from_prompt(oracle: Oracle, prompt: bytes, samples: int, prompts: int, seed: int) -> RareDraws:
    """For one of so many `prompts`, which share the budget of draws."""
    start, rng = np.frombuffer(prompt, np.int64).copy(), np.random.default_rng([seed, 12])
    table, slots = oracle.marginals(start[None])[0], np.arange(len(start))
    slot, token = np.nonzero(_is_rare(table, samples))
    token_rates = np.zeros(table.shape)
    token_rates[slot, token], picks = _picked(table[slot, token], BY_TOKEN // prompts, rng)
    with_token = np.where(slots == slot[picks, None], token[picks, None], start)

    prefixes, chances = _likeliest_prefixes(oracle, start)
    rare = _is_rare(chances, samples)
    prefixes, (prefix_rates, picks) = prefixes[rare], _picked(chances[rare], BY_PREFIX // prompts, rng)

    branches = np.concatenate([with_token, prefixes[picks]])
    targets = oracle.sample(len(branches), int(rng.integers(2**63)), branches) if len(branches) else branches
    # A string may lie in many branches, and each of them could have given it.
    in_prefix = ((prefixes == MASK) | (prefixes == targets[:, None])).all(axis=2)
    rates = token_rates[slots, targets].sum(axis=1) + in_prefix @ prefix_rates
    return RareDraws(np.tile(start, (len(targets), 1)), targets, 1 / rates)


def _likeliest_prefixes(oracle: Oracle, start: Canvas) -> tuple[Canvases, RowFloats]:
    """Some, of lengths that grow by a constant factor, each with its probability given `start`."""
    masked = np.flatnonzero(start == MASK)
    ends = masked[np.unique(np.geomspace(1, len(masked), 31).astype(int)) - 1] if len(masked) else masked
    prefixes = np.where(np.arange(len(start)) <= ends[:, None], oracle.likeliest(start[None]), start)
    logs = oracle.log_prob(np.vstack([start, prefixes]))
    return prefixes, np.exp(logs[1:] - logs[0])


def _is_rare(chances: Floats, samples: int) -> Bools:
    return (chances > NEGLIGIBLE) & (chances < min(RARE_BELOW / samples, 0.5))


def _picked(chances: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """For each branch, the picks that it expects over its probability; and the picks, which favour the rarer."""
    if not len(chances):
        return chances, np.empty(0, np.int64)
    shares = np.sqrt(chances) / np.sqrt(chances).sum()
    return count * shares / chances, _evenly(shares, count, rng)


def _evenly(shares: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Systematic sampling, which misses nothing that has a share of 1 / `count`."""
    totals = shares.cumsum()
    return np.searchsorted(totals, (np.arange(count) + rng.random()) / count * totals[-1])


def _prompted(oracle: Oracle, draws: RareDraws, rule: PromptRule, rng: np.random.Generator) -> RareDraws:
    """A rule's prompts come from draws, so a rare branch brings prompts that the sample lacks too."""
    sizes = is_content(draws.targets).sum(axis=1)
    long = sizes >= rule.shortest
    targets, weights = draws.targets[long], draws.weights[long]
    if not len(targets):
        return RareDraws(targets, targets, weights)
    starts = np.where(rule.hidden(np.arange(len(oracle.blank)), sizes[long, None], rng), MASK, targets)
    suited = rule.suits(oracle, starts, targets)
    long_enough = oracle.marginals(oracle.blank[None])[0, rule.shortest + 1 :, EOS].sum()
    return RareDraws(starts[suited], targets[suited], weights[suited] / long_enough)
