"""From a grammar and a step budget to a plan."""

import numpy as np
from pydantic import Field

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_PLAN_LENGTH, MAX_PLAN_STEPS
from unmasklab.core.settings import Settings
from unmasklab.decoders.plans import PlanFile
from unmasklab.oracle.oracle import Oracle
from unmasklab.planning.adaptive import search_adaptive
from unmasklab.planning.effort import Effort
from unmasklab.planning.fixed import search_fixed
from unmasklab.runtime.progress import progress_bar

#: An adaptive search gives this share of its effort to the fixed plan that it starts from.
FIXED_SHARE = 0.35


class PlanSearch(Settings):
    steps: int = Field(ge=1, le=MAX_PLAN_STEPS)
    adaptive: bool = False
    seconds: float = Field(default=110, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**63)


def search_plan(oracle: Oracle, search: PlanSearch) -> PlanFile:
    """The plan with the least sampling error that the search finds. Its draws are not those of any cell's seed."""
    if oracle.length > MAX_PLAN_LENGTH:
        raise InputError(f"the length is {oracle.length:,}, but the limit for a plan is {MAX_PLAN_LENGTH:,}")
    rng, weights = np.random.default_rng([search.seed, 1]), None
    with progress_bar("searching, %", 100) as advance:
        effort = Effort(oracle, search.seconds, advance)
        fixed = search_fixed(oracle, search.steps, rng, effort, until=FIXED_SHARE if search.adaptive else 1)
        if search.adaptive:
            policy = search_adaptive(oracle, fixed, search.steps, rng, effort)
            weights = {name: array.astype(float).round(3).tolist() for name, array in policy._asdict().items()}
    return PlanFile(
        grammar=oracle.grammar.name,
        prior=oracle.prior,
        length=oracle.length,
        vocab_size=oracle.vocab_size,
        steps=search.steps,
        reveal_step=fixed.tolist(),
        weights=weights,
    )
