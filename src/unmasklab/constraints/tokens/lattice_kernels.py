"""The loops of `lattice.py`, over arrays that the caller makes."""

import math
from typing import Any

from unmasklab.constraints.terms.terms import NEVER
from unmasklab.constraints.tokens.graph_kernels import ENDED
from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.compiling import compiled

# In nats: what is this far below another weight adds nothing to it that the model's float32 could show.
NEGLIGIBLE = 24.0
# Configurations that owe more bytes than this beyond the least are ranked as if they owed alike.
OWED_RANKS = 1024
# The two kinds of weight: of all strings together, and of the best.
SUM, TOP = range(2)
# The regrets of a node that stays however narrow the beam, and of one that is of no use.
STAYS, USELESS = -1.0, math.inf


@compiled()
def rank_by_debt(nodes: Ints, reached: Floats, owed: Ints, greedy: bool, ranks: Ints) -> None:
    """Write each node's rank: 1 if it owes the fewest bytes, and so on. It is 0 for a node that is of no use.

    That is one that cannot finish, or that has fallen behind the texts which have ended, since those lose no more.
    """
    least, ended_sum, ended_top = NEVER, -math.inf, -math.inf
    for node in range(len(nodes)):
        least = owed[node] if owed[node] < least else least
        if nodes[node] == ENDED:
            ended_sum, ended_top = reached[SUM, node], reached[TOP, node]
    for node in range(len(nodes)):
        matters = reached[TOP, node] >= ended_top or (not greedy and reached[SUM, node] >= ended_sum - NEGLIGIBLE)
        rank = owed[node] - least + 1 if owed[node] - least < OWED_RANKS else OWED_RANKS
        ranks[node] = rank if matters and owed[node] < NEVER else 0


@compiled()
def find_regrets(nodes: Ints, scores: Floats, ranks: Ints, guided: Ints, best: Floats, regrets: Floats) -> int:
    """Write how far each node is behind the best one that owes no more. Counts those that compete for the beam.

    By score alone a beam would fill with texts that put off what they owe, such as a required key. So each node that
    beats all those that owe less stays. `best` starts as -inf, and gains the best score up to each rank.
    """
    for node in range(len(nodes)):
        if ranks[node] and scores[node] > best[ranks[node]]:
            best[ranks[node]] = scores[node]
    for rank in range(1, len(best)):
        best[rank] = best[rank] if best[rank] > best[rank - 1] else best[rank - 1]
    competing = 0
    for node in range(len(nodes)):
        score, rank = scores[node], ranks[node]
        if not rank:
            regrets[node] = USELESS
            continue
        stays = best[rank - 1] < score == best[rank]
        if stays:
            # So that no other node leads with the same score.
            best[rank] += 1e-9
        for guide in guided:
            stays |= nodes[node] == guide
        if stays or nodes[node] == ENDED:
            regrets[node] = STAYS
        else:
            # A tie goes to the node that owes less.
            regrets[node] = best[rank] - score + 1e-6 * rank
            competing += 1
    return competing


@compiled()
def _added(one: float, other: float) -> float:
    """The log of a sum of exponentials."""
    larger, gap = (one, other - one) if one > other else (other, one - other)
    return larger + math.log(1 + math.exp(gap)) if gap > -NEGLIGIBLE else larger


@compiled()
def merge(
    sources: Ints,
    targets: Ints,
    weights: Floats,
    before: Floats,
    greedy: bool,
    table: Any,
    nodes: Ints,
    reached: Floats,
) -> int:
    """Write the distinct targets in their first order, with their scores. `targets` become indices among them.

    `table` is a hash table of those indices plus one, whose size is a power of two.
    """
    count = 0
    for edge in range(len(targets)):
        total, top = before[SUM, sources[edge]] + weights[SUM, edge], before[TOP, sources[edge]] + weights[TOP, edge]
        entry = (targets[edge] * 0x2545F4914F6CDD1D >> 36) & (len(table) - 1)
        while table[entry] and nodes[table[entry] - 1] != targets[edge]:
            entry = (entry + 1) & (len(table) - 1)
        node = table[entry] - 1
        if node < 0:
            node, count = count, count + 1
            table[entry], nodes[node], reached[SUM, node], reached[TOP, node] = count, targets[edge], total, top
        else:
            reached[SUM, node] = total if greedy else _added(reached[SUM, node], total)
            reached[TOP, node] = top if top > reached[TOP, node] else reached[TOP, node]
        targets[edge] = node
    return count


@compiled()
def back(
    sources: Any, targets: Any, weights: Floats, before: Floats, after: Floats, earlier: Floats, factors: Floats
) -> None:
    """Write the backward weights before a layer, and each edge's probability over its own weight."""
    for edge in range(len(sources)):
        if after[targets[edge]] > -math.inf:
            earlier[sources[edge]] = _added(earlier[sources[edge]], weights[SUM, edge] + after[targets[edge]])
            factors[edge] = math.exp(before[SUM, sources[edge]] + after[targets[edge]])
