"""Simulated annealing over fixed plans, which give each slot one step.

Take 2 steps for two words, each aabb or bbaa by a coin of its own. The plan 11112222 reveals a whole word at once, and
so draws its letters apart: that costs 3 ln 2 nats in each step. The plan 12221222 costs nothing.

1. Start from the best of a few regular plans.
2. Anneal, in rounds that grow cooler: propose a move, such as putting slot 2 off to step 2, and work out what the steps
   that it touches now cost on draws from p. Keep it if the error falls, and at times if it rises a little.
3. After each round, judge its plan on one large sample that all rounds share, and keep the best.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.oracle.oracle import Oracle
from unmasklab.planning.effort import Effort
from unmasklab.targets.vocabulary import MASK

#: Each round draws afresh, so that the plan cannot fit one sample. Late rounds must see rare failures.
ROUNDS = (256, 256, 256, 512, 512, 512, 1024, 1024, 2048, 4096)
#: The numbers of draws after which a move may be dropped early.
EARLY_LOOKS = (64, 256, 1024)
#: The most moves of a round, for each slot and step.
MOVES = 20
#: Over the slots squared, the first round's temperature as a share of the error: few slots make high barriers.
HEAT = 40
#: So many starting plans are tried, however short the time.
FEWEST_STARTS = 3
NO_ERROR = 1e-9


def search_fixed(oracle: Oracle, steps: int, rng: np.random.Generator, effort: Effort, until: float) -> Ints:
    """The step of each slot, 0 for SOS. Stops when `effort` reaches `until`."""
    sizes = [effort.affordable(size, steps) for size in ROUNDS]
    judge = _Draws(oracle, sizes[-1], rng, effort)
    # There are many starting plans, so on a costly target each gets a briefer look.
    plan = _best_start(_Draws(oracle, effort.affordable(sizes[0], 8 * steps), rng, effort), steps, until / 10)
    best, least = plan, judge.error(plan)
    for number, size in enumerate(sizes):
        if least < NO_ERROR or steps == 1 or effort.done >= until:
            break
        draws = judge if judge.is_everything else _Draws(oracle, size, rng, effort)
        heat = HEAT / len(plan) ** 2 * (1 - number / (len(ROUNDS) - 1)) ** 2
        plan = _anneal(draws, plan, steps, heat, rng, until * (number + 1) / len(ROUNDS))
        if (error := judge.error(plan)) < least:
            best, least = plan, error
    return best


def _best_start(draws: "_Draws", steps: int, until: float) -> Ints:
    slots, tried = len(draws.oracle.blank), []
    # In text, dependence fades with distance.
    combs = [_comb(slots, steps)] if draws.oracle.weighted else []
    for plan in chain(combs, _starting_plans(slots, steps)):
        tried.append((draws.error(plan), plan))
        if draws.effort.done > until and len(tried) >= FEWEST_STARTS:
            break
    return min(tried, key=lambda pair: pair[0])[1]


class _Draws:
    """Distinct draws from p, with their shares. If they are all of p's strings, the shares are exact."""

    def __init__(self, oracle: Oracle, size: int, rng: np.random.Generator, effort: Effort) -> None:
        canvases, counts = np.unique(oracle.sample(size, int(rng.integers(2**62))), axis=0, return_counts=True)
        order = rng.permutation(len(canvases))
        self.oracle, self.effort, self.canvases = oracle, effort, canvases[order]
        self.log_p = oracle.log_prob(self.canvases)
        self.is_everything = len(order) <= ROUNDS[0] and np.exp(self.log_p).sum() > 1 - NO_ERROR
        self.shares = np.exp(self.log_p) if self.is_everything else counts[order] / size

    def costs(self, plan: Ints, steps: Ints, rows: slice = slice(None)) -> Floats:
        """(step, draw): −Σ ln D over the slots that each of `steps` reveals."""
        tokens = self.canvases[rows]
        costs = np.zeros((len(steps), len(tokens)))
        for index, step in enumerate(steps):
            if len(slots := np.flatnonzero(plan == step)):
                canvas, where = tokens.copy(), np.zeros(tokens.shape, bool)
                canvas[:, plan >= step], where[:, slots] = MASK, True
                table = self.oracle(canvas).rows_at(where)
                chances = table[np.arange(len(table)), tokens[:, slots].ravel()]
                costs[index] = -np.log(chances).reshape(len(tokens), -1).sum(axis=1)
                self.effort.spend(len(tokens), overhead=4e-5)
        return costs

    def error(self, plan: Ints) -> float:
        return float(self.shares @ (self.log_p + self.costs(plan, np.unique(plan[1:])).sum(axis=0)))


def _anneal(draws: _Draws, plan: Ints, steps: int, heat: float, rng: np.random.Generator, until: float) -> Ints:
    """The best plan on a walk that accepts a rise in error by Metropolis's rule, at `heat` times the error."""
    costs = draws.costs(plan, np.arange(1, steps + 1))
    error = float(draws.shares @ (draws.log_p + costs.sum(axis=0)))
    best, least = plan, error
    for _ in range(MOVES * len(plan) * steps):
        if draws.effort.done >= until or error < NO_ERROR:
            break
        proposal = _propose(plan, steps, rng)
        if (proposal == plan).all():
            continue
        changed = _changed_steps(plan, proposal)
        allowed_rise = heat * error * rng.exponential() + NO_ERROR / 1000
        if accepted := _try_move(draws, proposal, changed, costs[changed - 1], allowed_rise):
            costs[changed - 1], rise = accepted
            plan, error = proposal, error + rise
            if error < least:
                best, least = plan, error
    return best


def _changed_steps(plan: Ints, proposal: Ints) -> Ints:
    """A moved slot changes its old step, its new one, and the canvas of each step between them."""
    touched = np.stack([plan, proposal])[:, proposal != plan]
    return np.arange(touched.min(), touched.max() + 1)


def _try_move(draws: _Draws, plan: Ints, steps: Ints, old: Floats, allowed_rise: float) -> tuple[Floats, float] | None:
    """The new costs of `steps` and the error's rise, or None if it rises too far.

    Most moves are plainly bad, so each is tried on few draws first, with one standard error in its favour.
    """
    new = np.empty((len(steps), 0))
    for start, stop in pairwise([0, *(size for size in EARLY_LOOKS if size < old.shape[1]), None]):
        new = np.hstack([new, draws.costs(plan, steps, slice(start, stop))])
        rises = (new - old[:, :stop]).sum(axis=0)
        rise = float(np.average(rises, weights=draws.shares[:stop]))
        if rise - (0 if stop is None else rises.std() / np.sqrt(stop)) > allowed_rise:
            return None
    return new, rise


def _propose(plan: Ints, steps: int, rng: np.random.Generator) -> Ints:
    """Swap two nearby slots, or move one slot or an evenly spaced run of them."""
    slot, kind = int(rng.integers(1, len(plan))), rng.random()
    if kind < 0.3:
        return _swapped(plan, slot, rng)
    count = 1 if kind < 0.75 else round(len(plan) ** rng.random())
    onward = np.arange(slot, 0, -1) if rng.random() < 0.5 else np.arange(slot, len(plan))
    spacing = rng.choice([1, 1, 2, 4])
    return _moved(plan, onward[::spacing][:count], steps, rng)


def _swapped(plan: Ints, slot: int, rng: np.random.Generator) -> Ints:
    other = np.clip(slot + rng.choice([-1, 1]) * rng.geometric(0.3), 1, len(plan) - 1)
    proposal = plan.copy()
    proposal[[slot, other]] = plan[[other, slot]]
    return proposal


def _moved(plan: Ints, slots: Ints, steps: int, rng: np.random.Generator) -> Ints:
    """Each by one step the same way, or all into one step."""
    proposal = plan.copy()
    if rng.random() < 0.6:
        proposal[slots] = (plan[slots] + rng.choice([-1, 1])).clip(1, steps)
    else:
        proposal[slots] = rng.integers(1, steps + 1)
    return proposal


def _comb(slots: int, steps: int) -> Ints:
    """Each step takes every `steps`-th slot, halfway between those of the steps before."""
    # Sorted by their binary digits read backward, the offsets of 4 steps come as 0, 2, 1, 3.
    turns = np.argsort([f"{offset:016b}"[::-1] for offset in range(steps)]).argsort()
    slot = np.arange(slots)
    return np.where(slot > 0, 1 + turns[slot % steps], 0)


def _starting_plans(slots: int, steps: int) -> Iterator[Ints]:
    """Left to right, and rulers: the marks of a binary search, coarse ones first or fine ones first."""
    slot = np.arange(slots)
    yield np.ceil(slot * steps / (slots - 1)).astype(np.int64)
    for spacing in (1, 2, 3):
        for shift in range(2 * spacing):
            for position in (slot + shift, slots - slot + shift):
                height = _ruler(position, spacing)
                for plan in (steps - height, 1 + height):
                    yield np.where(slot > 0, plan.clip(1, steps), 0)


def _ruler(position: Ints, spacing: int) -> Ints:
    """The marks 1, 2, 3, 4, … have the heights 0, 1, 0, 2, …, or one more if slots of height 0 lie between them."""
    mark = position // spacing
    lowest_bit = (mark & -mark).clip(1)
    height = np.log2(lowest_bit).astype(int) + (1 if spacing > 1 else 0)
    return np.where(position % spacing, 0, height)
