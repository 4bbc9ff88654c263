"""How likely outputs are under p, given their prompts: the scores of a target on which every string is valid."""

from typing import Annotated

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.metrics.intervals import standard_error
from unmasklab.metrics.rare import RareDraws, rare_draws, rare_swaps
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import PromptRule
from unmasklab.targets.vocabulary import MASK
from unmasklab.targets.weighted import SILENT, HiddenMarkov, NGram, WeightedAutomaton

SCORES = tuple(f"{name}{kind}" for name in ("log_prob", "prob") for kind in ("", "_se", "_exact", "_best"))


def likelihood_scores(
    oracle: Oracle,
    tokens: Annotated[Ints, "sample slot"],
    starts: Annotated[Ints, "sample slot"] | None,
    seed: int,
    greedy: bool = False,
    rule: PromptRule | None = None,
) -> dict[str, float | None]:
    """The means of ln p(output | prompt) and of p(output | prompt), beside an exact sampler's and the likeliest's.

    An invalid sample has the probability 0. It counts so in `prob`, and its prompt is left out of all `log_prob`s.
    Where the oracle is `ambiguous`, the likeliest's scores are lower bounds. `rule` is what made the prompts.
    """
    starts = np.tile(oracle.blank, (len(tokens), 1)) if starts is None else starts
    prompts, of_sample = np.unique(starts, axis=0, return_inverse=True)
    given, best = (oracle.log_prob(canvases)[of_sample] for canvases in (prompts, oracle.likeliest(prompts)))
    drawn = oracle.sample(len(starts), int(np.random.default_rng([seed, 8]).integers(2**63)), prompts=starts)
    completes = (tokens != MASK).all(axis=1) & ((starts == MASK) | (starts == tokens)).all(axis=1)
    ours = np.where(completes, oracle.log_prob(tokens), -np.inf)
    valid, scores = np.isfinite(ours), dict[str, float | None]()
    # Noise must not lift a sure completion above 1.
    logs, exact_logs, best_logs = (np.minimum(joint - given, 0) for joint in (ours, oracle.log_prob(drawn), best))
    for kind, of_kind in {"": logs, "_exact": exact_logs, "_best": best_logs}.items():
        scores[f"log_prob{kind}"] = float(of_kind[valid].mean()) if valid.any() else None
        scores[f"prob{kind}"] = float(np.exp(of_kind).mean())

    # Greedy decoding enters no rare branch, unless a prompt leads there.
    rare = [] if greedy and not rule else [rare_draws(oracle, starts, seed, rule)]
    if not greedy:
        rare.append(rare_swaps(oracle, starts, tokens, seed))
    tails = [_valid_logs(oracle, draws) for draws in rare if len(draws.targets)]
    ends = [] if greedy and len(prompts) == 1 else [0, np.exp(best_logs.max())]
    scores["log_prob_se"] = standard_error(logs[valid], tails)
    scores["prob_se"] = standard_error(np.exp(logs), [(np.exp(far), weights) for far, weights in tails], ends)
    return {name: scores[name] for name in SCORES}


def _valid_logs(oracle: Oracle, draws: RareDraws) -> tuple[Floats, Floats]:
    """ln p(target | prompt) of those that are valid, and their weights."""
    logs = oracle.log_prob(draws.targets) - oracle.log_prob(draws.starts)
    valid = np.isfinite(logs) & (draws.targets != MASK).all(axis=1)
    return logs[valid], draws.weights[valid]


def all_valid(oracle: Oracle) -> bool:
    """Whether a chain, n-gram, HMM or weighted automaton is sure to weigh every string above 0."""
    target, symbols = oracle.grammar.definition, len(oracle.grammar.vocabulary.ids)
    if isinstance(target, NGram):
        # The last context stands before the first symbol, where no string ends.
        return bool(target.table.all() and (target.end is None or target.end.ravel()[:-1].all()))
    if isinstance(target, HiddenMarkov):
        ending = np.ones(len(target.initial), bool) if target.end is None else target.end > 0
        moves, emits = np.vstack([target.transitions, target.initial]) > 0, target.emissions > 0
        return bool(((moves & ending).astype(np.float32) @ emits.astype(np.float32)).all())
    if isinstance(target, WeightedAutomaton):
        return bool(target.initial[_accepting_all(target, symbols)].any())
    return False


def _accepting_all(automaton: WeightedAutomaton, symbols: int) -> Bools:
    """The largest set of states that can stop and read any symbol within the set, or step silently into it."""
    states = len(automaton.initial)
    kept, stops = np.ones(states, bool), np.ones(states, bool) if automaton.end is None else automaton.end > 0
    stops[automaton.source[(automaton.symbol == SILENT) & (automaton.weight > 0) & stops[automaton.target]]] = True
    while True:
        live = kept[automaton.target] & (automaton.weight > 0)
        source, symbol = automaton.source[live], automaton.symbol[live]
        pairs = np.unique((source * symbols + symbol)[symbol != SILENT])
        still = stops & (np.bincount(pairs // symbols, minlength=states) == symbols)
        still[source[symbol == SILENT]] = True
        if (still == kept).all() or not automaton.initial[still].any():
            return still
        kept = still
