"""The search from left to right, and the lattice of token strings that it leaves.

Paths that reach one configuration are merged, so while no slot has more configurations than the beam is wide, the
lattice holds every text, and its sums, draws and maximum are exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unmasklab.constraints.terms.terms import NEVER
from unmasklab.constraints.tokens.graph import ANY_TOKEN, Graph
from unmasklab.constraints.tokens.graph_kernels import DEAD, ENDED
from unmasklab.constraints.tokens.token_sets import pick, spread, weigh
from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.compiling import compiled

# Edges in one lattice. Past them, even a regex's search narrows its beam.
MAX_LATTICE_EDGES = 10_000_000
NARROWED = 64
# The beam is this many times as wide before a given token, which is cheap to try and rules most nodes out.
BEFORE_GIVEN = 4
# In nats: what is this far below another weight adds nothing to it that the model's float32 could show.
NEGLIGIBLE = 24.0
# Configurations that owe more bytes than this beyond the least are ranked as if they owed alike.
OWED_RANKS = 1024
# The two kinds of weight: of all strings together, and of the best.
SUM, TOP = range(2)


class WeighedSlots(NamedTuple):
    """The slots that hold one text."""

    tokens: Ints
    masked: Bools
    #: For each masked slot, every token's log-probability in float32. Without any, the shortest text wins.
    logs: Any


class _Layer(NamedTuple):
    """One slot's edges. Each leads from a node before the slot to one after it, and reads a set of tokens."""

    sources: Any
    targets: Any
    sets: Any
    #: The log of each set's summed probability, and of its largest: (2, edge).
    weights: Floats
    #: The same for the paths to each node before the slot: (2, node).
    before: Floats


@dataclass(frozen=True)
class Lattice:
    graph: Graph
    span: WeighedSlots
    #: Fewer than the slots, where every text has ended before the span does.
    layers: list[_Layer]
    #: As `_Layer.before`, after the last layer.
    ends: Floats
    #: Whether the beam left nothing out.
    complete: bool

    @property
    def found(self) -> bool:
        return self.ends.size > 0

    def draw(self, greedy: bool, rng: np.random.Generator) -> Ints:
        """The span's tokens: the best string, or one in proportion to its weight."""

        def choose(scores: Floats) -> int:
            return int((scores if greedy else scores + rng.gumbel(size=len(scores))).argmax())

        kind = TOP if greedy else SUM
        sets, node = np.full(len(self.span.tokens), ANY_TOKEN), choose(self.ends[kind])
        for slot, layer in reversed(list(enumerate(self.layers))):
            (edges,) = (layer.targets == node).nonzero()
            edge = edges[choose(layer.before[kind, layer.sources[edges]] + layer.weights[kind, edges])]
            sets[slot], node = layer.sets[edge], layer.sources[edge]
        tokens = self.span.tokens.copy()
        for row, slot in enumerate(np.flatnonzero(self.span.masked)):
            logs = self.span.logs[row] if len(self.span.logs) else None
            tokens[slot] = pick(self.graph, logs, sets[slot], None if greedy else rng.random())
        return tokens

    def write_marginals(self, out: Any) -> None:
        """For each masked slot, each token's log-probability among the lattice's strings."""
        after = np.full(self.ends.shape[1], -np.logaddexp.reduce(self.ends[SUM]))
        rows = np.pad(self.span.masked.cumsum(), (1, 0))
        out[rows[len(self.layers)] :] = self.span.logs[rows[len(self.layers)] :]
        for slot, layer in reversed(list(enumerate(self.layers))):
            onward, after = after, np.full(layer.before.shape[1], -np.inf)
            factors = np.zeros(len(layer.sets))
            _back(layer.sources, layer.targets, layer.weights, layer.before, onward, after, factors)
            if self.span.masked[slot]:
                spread(self.graph, self.span.logs[rows[slot]], layer.sets, factors, out[rows[slot]])


def search(
    graph: Graph, span: WeighedSlots, greedy: bool, width: int, guides: Sequence[Ints] = (), whole: int = 0
) -> Lattice:
    """A `greedy` one serves only the best string. The beam never drops `guides`, which complete the span.

    It drops nothing at all until a slot has more than `whole` nodes.
    """
    nodes, scores, layers = np.array([graph.start]), np.zeros((2, 1)), list[_Layer]()
    places, logs = graph.lexicon.places_of(np.array([span.tokens, *guides]).T), iter(span.logs)
    guided, edges, complete = np.full(len(guides), graph.start), 0, True
    for slot, masked in enumerate(span.masked.tolist()):
        if masked:
            sources, arcs = graph.arcs(nodes)
            sets, targets = arcs.T.copy()
            weights = weigh(graph, next(logs), sets) if len(span.logs) else np.full((2, len(sets)), -1.0) * (sets >= 0)
        else:
            targets = graph.follow(nodes, places[slot, 0])
            (sources,) = (targets != DEAD).nonzero()
            sets, targets, weights = np.zeros_like(sources), targets[sources], np.zeros((2, len(sources)))
        guided = graph.follow(guided, places[slot, 1:]) if guides else guided
        nodes, reached = np.empty_like(targets), np.empty_like(weights)
        table = np.zeros(2 << len(targets).bit_length(), np.int32)
        nodes = nodes[: _merge(sources, targets, weights, scores, greedy, table, nodes, reached)]
        if slot == len(span.masked) - 1:
            kept = graph.may_end(nodes)
        else:
            room = (width if edges < MAX_LATTICE_EDGES else NARROWED) * (1 if span.masked[slot + 1] else BEFORE_GIVEN)
            room = len(nodes) if complete and room < len(nodes) <= whole else room
            kept, is_all = _beam(nodes, reached, graph.owed(nodes), guided, greedy, room)
            complete &= is_all
        (used,), (alive,), numbers = kept[targets].nonzero(), kept.nonzero(), kept.cumsum() - 1
        ends = (part.astype(np.int32) for part in (sources[used], numbers[targets[used]], sets[used]))
        layers.append(_Layer(*ends, weights.take(used, axis=1), scores))  # type: ignore[call-arg]
        nodes, scores, edges = nodes[alive], reached.take(alive, axis=1), edges + len(used)
        if not len(nodes) or (len(nodes) == 1 and nodes[0] == ENDED):
            break
    return Lattice(graph, span, layers, scores, complete)


def _beam(nodes: Ints, reached: Floats, owed: Ints, guided: Ints, greedy: bool, width: int) -> tuple[Bools, bool]:
    """Which nodes to keep, and whether those are all that matter."""
    regrets, best = np.empty(len(nodes)), np.empty(OWED_RANKS + 1)
    if _rank(nodes, reached, owed, guided, greedy, best, regrets) <= width:
        return regrets < np.inf, True
    kept = regrets < 0
    room = width + np.count_nonzero(kept)
    # A tie goes to the first.
    (near,) = (regrets <= np.partition(regrets, room)[room]).nonzero()
    kept[near[regrets[near].argsort(kind="stable")[:room]]] = True
    return kept, False


@compiled()
def _rank(nodes: Ints, reached: Floats, owed: Ints, guided: Ints, greedy: bool, best: Floats, regrets: Floats) -> int:
    """Write each node's regret: below 0 if it must stay, and infinite if it is of no use. Counts the others.

    By score alone a beam would fill with texts that put off what they owe, such as a required key. So a node is
    measured against the best one that owes no more, and each that beats all those stays, however narrow the beam.
    """
    kind, least, ended_sum, ended_top = TOP if greedy else SUM, NEVER, -math.inf, -math.inf
    for node in range(len(nodes)):
        least = owed[node] if owed[node] < least else least
        if nodes[node] == ENDED:
            ended_sum, ended_top = reached[SUM, node], reached[TOP, node]
    for rank in range(len(best)):
        best[rank] = -math.inf
    for node in range(len(nodes)):
        matters = reached[TOP, node] >= ended_top or (not greedy and reached[SUM, node] >= ended_sum - NEGLIGIBLE)
        regrets[node] = 0.0 if matters and owed[node] < NEVER else math.inf
        # From here on it is a rank.
        owed[node] = owed[node] - least + 1 if owed[node] - least < OWED_RANKS else OWED_RANKS
        if regrets[node] == 0 and reached[kind, node] > best[owed[node]]:
            best[owed[node]] = reached[kind, node]
    for rank in range(1, len(best)):
        best[rank] = best[rank] if best[rank] > best[rank - 1] else best[rank - 1]
    count = 0
    for node in range(len(nodes)):
        if regrets[node] == 0:
            score, rank = reached[kind, node], owed[node]
            leads = best[rank - 1] < score == best[rank]
            if leads:
                # So that no other node leads with the same score.
                best[rank] += 1e-9
            for guide in guided:
                leads |= nodes[node] == guide
            # A tie goes to the node that owes less.
            regrets[node] = -1.0 if leads or nodes[node] == ENDED else best[rank] - score + 1e-6 * rank
            count += regrets[node] >= 0
    return count


@compiled()
def _added(one: float, other: float) -> float:
    """The log of a sum of exponentials."""
    larger, gap = (one, other - one) if one > other else (other, one - other)
    return larger + math.log(1 + math.exp(gap)) if gap > -NEGLIGIBLE else larger


@compiled()
def _merge(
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
def _back(
    sources: Any, targets: Any, weights: Floats, before: Floats, after: Floats, earlier: Floats, factors: Floats
) -> None:
    """Write the backward weights before a layer, and each edge's probability over its own weight."""
    for edge in range(len(sources)):
        if after[targets[edge]] > -math.inf:
            earlier[sources[edge]] = _added(earlier[sources[edge]], weights[SUM, edge] + after[targets[edge]])
            factors[edge] = math.exp(before[SUM, sources[edge]] + after[targets[edge]])
