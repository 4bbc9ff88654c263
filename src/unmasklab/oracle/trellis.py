"""An automaton, unrolled over the slots into a circuit."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from unmasklab.arrays import Floats, Ints
from unmasklab.grammars.automaton import Automaton, StateTable
from unmasklab.grammars.vocabulary import Vocabulary
from unmasklab.oracle.circuit import Circuit, CircuitBuilder, check_size, no_string


def compile_automaton(automaton: Automaton, vocabulary: Vocabulary, length: int) -> Circuit:
    """A node for each (characters read, state) on some valid string: the weight of its completions."""
    table = automaton.tabulate(length)
    layers = _live_states(table, length, leaves=(length + 2) * vocabulary.size)
    tokens = np.array([vocabulary.ids[character] for character in automaton.alphabet])
    builder = CircuitBuilder(length, vocabulary.size)

    def key(read: int, states: Ints) -> Ints:
        return builder.first_free + (length - read) * len(table.moves) + states

    for read, states in enumerate(layers):
        if read and table.accepting[states].any():
            builder.add_ending(key(read, states[table.accepting[states]]), read)
        if read + 1 < len(layers):
            targets = table.moves[states]
            source, character = np.nonzero(np.isin(targets, layers[read + 1]))
            leaves = builder.leaf(read + 1, tokens[character])
            builder.add(key(read, states[source]), leaves, key(read + 1, targets[source, character]))
    return builder.finish(int(key(0, layers[0])[0]))


def _live_states(table: StateTable, length: int, leaves: int) -> list[Ints]:
    """For each count of characters read, the states that can still accept in time."""
    needed = _characters_needed(table)
    layers, nodes, edges = [np.array([0])], leaves, 0
    for read in range(1, length + 1):
        targets = table.moves[layers[-1]]
        targets = targets[needed[targets] <= length - read]
        if not len(targets):
            break
        layers.append(np.unique(targets))
        nodes, edges = nodes + len(layers[-1]), edges + len(targets)
        check_size(nodes, edges, length)
    if len(layers) == 1:
        raise no_string(length)
    return layers


def _characters_needed(table: StateTable) -> Floats:
    """Each state's distance from acceptance, and last an infinite one for the move -1."""
    states = len(table.moves)
    source, character = np.nonzero(table.moves >= 0)
    arrows = (table.moves[source, character].astype(np.int32), source.astype(np.int32))
    backward = csr_array((np.ones(len(source)), arrows), shape=(states + 1, states + 1))
    distances: Floats = dijkstra(backward, indices=np.flatnonzero(table.accepting), unweighted=True, min_only=True)
    return distances
