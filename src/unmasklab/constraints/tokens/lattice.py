"""The search from left to right, and the lattice of token strings that it leaves.

Take the pattern `a+b?`, three masked slots, and the tokens `a`, `b` and END. A *node* is where the parser stands
between two slots: S at the start, A after some `a`, B after the `b`, and E after an end token. A *layer* is one slot's
edges:

    slot 0      slot 1        slot 2
    S -a-> A    A -a-> A      A -a-> A    A -b-> B    A -END-> E
                A -b-> B      B -END-> E
                A -END-> E    E -any-> E

An edge weighs what the model gives its tokens at that slot, and a given token weighs 1. Were `b` given at slot 2, no
text could end before it: slot 1 would lose its END, and `aab` alone would be left.

A layer is made in three steps: list the edges that leave the nodes, merge those that reach the same node, and cut the
nodes down to the beam. While the beam cuts nothing, the lattice holds every text, and its sums, draws and maximum are
exact. A draw then walks it from right to left.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unmasklab.constraints.tokens import lattice_kernels as kernels
from unmasklab.constraints.tokens.graph import ANY_TOKEN, Graph
from unmasklab.constraints.tokens.graph_kernels import DEAD, ENDED
from unmasklab.constraints.tokens.lattice_kernels import OWED_RANKS, STAYS, SUM, TOP, USELESS
from unmasklab.constraints.tokens.token_sets import pick, spread, weigh
from unmasklab.core.arrays import Bools, Floats, Ints

# Edges in one lattice. Past them, even a regex's search narrows its beam.
MAX_LATTICE_EDGES = 10_000_000
NARROWED = 64
# The beam is this many times as wide before a given token, which is cheap to try and rules most nodes out.
BEFORE_GIVEN = 4
# The tries at one dead end: how many slots the search goes back, and how wide its beam is from there.
RETRIES = ((6, 128), (24, 512), (96, 512), (100_000, 512), (24, 4_096))
# Nodes that one search may go through in all its tries.
MAX_RETRIED_NODES = 400_000


class WeighedSlots(NamedTuple):
    """The slots that hold one text."""

    tokens: Ints
    masked: Bools
    #: For each masked slot, every token's log-probability in float32. Without any, the shortest text wins.
    logs: Any
    #: The text fills at least so many slots, so that it holds all its given tokens.
    reach: int = 0


class Beam(NamedTuple):
    #: The nodes that it keeps at a slot.
    width: int
    #: It drops nothing at all until a slot has more nodes than this.
    whole: int = 0
    #: Whether it goes back from a dead end, and tries again with more nodes.
    retries: bool = False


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
            kernels.back(layer.sources, layer.targets, layer.weights, layer.before, onward, after, factors)
            if self.span.masked[slot]:
                spread(self.graph, self.span.logs[rows[slot]], layer.sets, factors, out[rows[slot]])


def search(graph: Graph, span: WeighedSlots, greedy: bool, beam: Beam, guides: Sequence[Ints] = ()) -> Lattice:
    """A `greedy` one serves only the best string. The beam never drops `guides`, which complete the span."""
    walk = _Walk(graph, span, greedy, beam.whole, guides)
    walk.go_on(beam.width, len(span.tokens))
    return _past_dead_ends(walk, beam.width) if beam.retries else walk.lattice()


def _past_dead_ends(walk: "_Walk", width: int) -> Lattice:
    """A given token may need a node that the beam dropped, most often just before it. Gives the furthest try."""
    furthest, tries, budget = walk.lattice(), 0, walk.visited + MAX_RETRIED_NODES
    while not furthest.found and not furthest.complete and tries < len(RETRIES) and walk.visited < budget:
        dead_end, (back, wider) = len(furthest.layers), RETRIES[tries]
        walk.go_back(max(dead_end - back, 0))
        walk.go_on(max(width, wider), dead_end)
        walk.go_on(width, len(walk.span.tokens))
        tried = walk.lattice()
        tries = 0 if len(tried.layers) > dead_end else tries + 1
        if tried.found or len(tried.layers) >= dead_end:
            furthest = tried
    return furthest


class _Front(NamedTuple):
    """Where the search stands between two slots."""

    nodes: Ints
    #: As `_Layer.before`.
    scores: Floats
    #: The node that each guide has reached.
    guided: Ints
    #: Of all the layers so far.
    edges: int
    complete: bool


class _Walk:
    """Makes one layer after another. `fronts[i]` is the front before slot i."""

    def __init__(self, graph: Graph, span: WeighedSlots, greedy: bool, whole: int, guides: Sequence[Ints]) -> None:
        self.graph, self.span, self.greedy, self.whole = graph, span, greedy, whole
        #: For each slot, the place in the lexicon of its own token, and then that of each guide's.
        self.places = graph.lexicon.places_of(np.array([span.tokens, *guides]).T)
        self.row_of_slot = span.masked.cumsum() - 1
        self.layers: list[_Layer] = []
        self.fronts = [_Front(np.array([graph.start]), np.zeros((2, 1)), np.full(len(guides), graph.start), 0, True)]
        self.visited = 0

    def lattice(self) -> Lattice:
        return Lattice(self.graph, self.span, list(self.layers), self.fronts[-1].scores, self.fronts[-1].complete)

    def go_on(self, width: int, stop: int) -> None:
        """Up to the slot `stop`, unless no text is left before it, or all have ended."""
        while len(self.layers) < stop and (self.fronts[-1].nodes != ENDED).any():
            self._add_layer(len(self.layers), self.fronts[-1], width)

    def go_back(self, slot: int) -> None:
        slot = min(slot, len(self.layers) - 1)
        del self.layers[slot:], self.fronts[slot + 1 :]

    def _add_layer(self, slot: int, front: _Front, width: int) -> None:
        sources, sets, configurations, weights = self._edges(slot, front.nodes)
        nodes, scores, targets = self._merged(sources, configurations, weights, front.scores)
        guided = self.graph.follow(front.guided, self.places[slot, 1:]) if len(front.guided) else front.guided
        if slot == len(self.span.tokens) - 1:
            kept, is_all = self.graph.may_end(nodes), True
        else:
            kept, is_all = self._beam(nodes, scores, guided, self._room(slot, front, len(nodes), width))
        used, alive, new_number = np.flatnonzero(kept[targets]), np.flatnonzero(kept), kept.cumsum() - 1
        kept_edges = np.array([sources[used], new_number[targets[used]], sets[used]], np.int32)
        self.layers.append(_Layer._make([*kept_edges, weights.take(used, axis=1), front.scores]))
        edges, complete = front.edges + len(used), front.complete and is_all
        self.fronts.append(_Front(nodes[alive], scores.take(alive, axis=1), guided, edges, complete))
        self.visited += len(alive)

    def _edges(self, slot: int, nodes: Ints) -> tuple[Ints, Ints, Ints, Floats]:
        """Each edge's source among `nodes`, its set of tokens, the configuration that it leads to, and its weights."""
        graph, span = self.graph, self.span
        if not span.masked[slot]:
            targets = graph.follow(nodes, self.places[slot, 0])
            sources = np.flatnonzero((targets != DEAD) & ((targets != ENDED) | (slot >= span.reach)))
            return sources, np.zeros_like(sources), targets[sources], np.zeros((2, len(sources)))
        sources, arcs = graph.arcs(nodes)
        if slot < span.reach:
            goes_on = arcs[:, 1] != ENDED
            sources, arcs = sources[goes_on], arcs[goes_on]
        sets, targets = arcs.T.copy()
        if len(span.logs):
            return sources, sets, targets, weigh(graph, span.logs[self.row_of_slot[slot]], sets)
        return sources, sets, targets, np.tile(np.where(sets == ANY_TOKEN, 0.0, -1.0), (2, 1))

    def _merged(self, sources: Ints, targets: Ints, weights: Floats, before: Floats) -> tuple[Ints, Floats, Ints]:
        """The distinct targets, their scores, and for each edge its target's number among them."""
        nodes, scores = np.empty_like(targets), np.empty_like(weights)
        table = np.zeros(2 << len(targets).bit_length(), np.int32)
        count = kernels.merge(sources, targets, weights, before, self.greedy, table, nodes, scores)
        return nodes[:count], scores, targets

    def _room(self, slot: int, front: _Front, nodes: int, width: int) -> int:
        """How many nodes may compete their way into the beam after this slot."""
        room = width if front.edges < MAX_LATTICE_EDGES else NARROWED
        if not self.span.masked[slot + 1]:
            room *= BEFORE_GIVEN
        return max(room, nodes) if front.complete and nodes <= self.whole else room

    def _beam(self, nodes: Ints, scores: Floats, guided: Ints, room: int) -> tuple[Bools, bool]:
        """Which nodes to keep, and whether those are all that matter."""
        ranks, regrets, best = np.empty_like(nodes), np.empty(len(nodes)), np.full(OWED_RANKS + 1, -np.inf)
        kernels.rank_by_debt(nodes, scores, self.graph.owed(nodes), self.greedy, ranks)
        if kernels.find_regrets(nodes, scores[TOP if self.greedy else SUM], ranks, guided, best, regrets) <= room:
            return regrets < USELESS, True
        kept = regrets == STAYS
        room += int(np.count_nonzero(kept))
        # A tie goes to the first.
        near = np.flatnonzero(regrets <= np.partition(regrets, room)[room])
        kept[near[regrets[near].argsort(kind="stable")[:room]]] = True
        return kept, False
