"""An automaton, unrolled over the slots into a circuit."""

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.languages.automaton import Automaton
from unmasklab.oracle.circuit import Circuit, CircuitBuilder, check_size, no_string
from unmasklab.targets.vocabulary import Vocabulary


class _Transitions:
    """An automaton as the list of its moves, by rising source. State 0 is the start."""

    def __init__(self, automaton: Automaton, vocabulary: Vocabulary, length: int) -> None:
        table = automaton.tabulate(length)
        self.source, column = np.nonzero(table.moves >= 0)
        self.token = np.array([vocabulary.ids[character] for character in automaton.alphabet])[column]
        self.target, self.accepting = table.moves[self.source, column], table.accepting
        self.needed = self._tokens_needed()

    def _tokens_needed(self) -> Floats:
        """The fewest tokens that take each state to acceptance; infinite where none do."""
        by_target = np.argsort(self.target, kind="stable")
        targets, sources = self.target[by_target], self.source[by_target]
        needed = np.where(self.accepting, 0, np.inf)
        frontier = np.flatnonzero(self.accepting)
        while len(frontier):
            earlier = sources[places_of(targets, frontier)]
            frontier, tokens = np.unique(earlier[np.isinf(needed[earlier])]), needed[frontier[0]] + 1
            needed[frontier] = tokens
        return needed

    def leaving(self, states: Ints, tokens_left: int) -> Ints:
        """The arcs from `states` after which `tokens_left` more are enough to accept."""
        arcs = places_of(self.source, states)
        return arcs[self.needed[self.target[arcs]] <= tokens_left]


def places_of(rising: Ints, values: Ints) -> Ints:
    """Every index at which `rising` holds one of `values`."""
    first, stop = np.searchsorted(rising, [values, values + 1])
    counts = stop - first
    return np.repeat(stop - counts.cumsum(), counts) + np.arange(counts.sum())


def compile_automaton(automaton: Automaton, vocabulary: Vocabulary, length: int) -> Circuit:
    """A node for each (tokens read, state) on some valid string: the weight of its completions."""
    arcs, builder = _Transitions(automaton, vocabulary, length), CircuitBuilder(length, vocabulary.size)
    layers = _live_states(arcs, length, leaves=builder.one)
    if len(layers) == 1:
        raise no_string(length)

    def key(read: int, states: Ints) -> Ints:
        return builder.first_free + (length - read) * len(arcs.accepting) + states

    for read, states in enumerate(layers):
        if read and arcs.accepting[states].any():
            builder.add_ending(key(read, states[arcs.accepting[states]]), read)
        if read + 1 < len(layers):
            taken = arcs.leaving(states, length - read - 1)
            leaves = builder.leaf(read + 1, arcs.token[taken])
            builder.add(key(read, arcs.source[taken]), leaves, key(read + 1, arcs.target[taken]))
    return builder.finish(int(key(0, layers[0])[0]))


def _live_states(arcs: _Transitions, length: int, leaves: int) -> list[Ints]:
    """For each count of tokens read, the states that can still accept in time."""
    layers, nodes, edges = [np.array([0])], leaves, 0
    for read in range(1, length + 1):
        targets = arcs.target[arcs.leaving(layers[-1], length - read)]
        if not len(targets):
            break
        layers.append(np.unique(targets))
        nodes, edges = nodes + len(layers[-1]), edges + len(targets)
        check_size(nodes, edges, length)
    return layers
