"""A weighted automaton, unrolled over the slots into a circuit."""

import numpy as np

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.compiling import compiled
from unmasklab.core.errors import InputError
from unmasklab.oracle.circuit import Circuit, CircuitBuilder, check_size, no_string
from unmasklab.oracle.trellis import places_of
from unmasklab.targets.weighted import SILENT, WeightedAutomaton, token_ids

# A run of silent arcs may be as long as the automaton, so the walks along them are compiled.
kernel = compiled()


class _Arcs:
    """Some arcs of positive weight, by rising source."""

    def __init__(self, automaton: WeightedAutomaton, chosen: Bools, builder: CircuitBuilder) -> None:
        arcs = np.flatnonzero(chosen & (automaton.weight > 0))
        arcs = arcs[np.argsort(automaton.source[arcs], kind="stable")]
        self.source, self.target = automaton.source[arcs], automaton.target[arcs]
        self.token, self.weight = token_ids(automaton.symbol[arcs]), builder.weights(automaton.weight[arcs])
        #: The arcs from state s are starts[s]:starts[s + 1].
        self.starts = np.searchsorted(self.source, np.arange(len(automaton.initial) + 1))


def compile_weighted_automaton(automaton: WeightedAutomaton, vocab: int, length: int) -> Circuit:
    """A node for each (tokens read, state) on some path: the weight of its completions."""
    builder, states = CircuitBuilder(length, vocab), len(automaton.initial)
    reading, silent = (_Arcs(automaton, (automaton.symbol == SILENT) == kind, builder) for kind in (False, True))
    depth = _silent_depths(silent, states)
    rank = np.argsort(np.argsort(depth, kind="stable"))
    end = np.ones(states) if automaton.end is None else automaton.end
    end_weight = _numbered(builder, end)

    def key(read: int, state: Ints) -> Ints:
        return builder.first_free + (length - read) * states + rank[state]

    # From the last slot back, keeping what leads to an ending. `lives_at` is the last such layer of each state.
    layers = _reached_states(reading, silent, np.flatnonzero(automaton.initial), length, builder.one)
    lives_at = np.full(states, -1)
    for read, layer in reversed(list(enumerate(layers))):
        arcs = places_of(reading.source, layer)
        arcs = arcs[lives_at[reading.target[arcs]] == read + 1]
        leaves = builder.leaf(read + 1, reading.token[arcs])
        builder.add(key(read, reading.source[arcs]), leaves, key(read + 1, reading.target[arcs]), reading.weight[arcs])
        lives_at[reading.source[arcs]] = read
        if read >= (length if automaton.end is None else 1) and len(ending := layer[end[layer] > 0]):
            builder.add_ending(key(read, ending), read, end_weight[ending])
            lives_at[ending] = read
        leaving = places_of(silent.source, layer if read < length or automaton.end is not None else layer[:0])
        arcs = leaving[np.argsort(depth[silent.source[leaving]], kind="stable")]
        if len(arcs):
            arcs = arcs[_spread_life(silent.source[arcs], silent.target[arcs], lives_at, read)]
            sources, targets = key(read, silent.source[arcs]), key(read, silent.target[arcs])
            builder.add(sources, builder.one, targets, silent.weight[arcs])

    starts = np.flatnonzero((lives_at == 0) & (automaton.initial > 0))
    if not len(starts):
        raise no_string(length, exactly=automaton.end is None)
    whole = builder.first_free + (length + 1) * states
    builder.add(whole, builder.one, key(0, starts), builder.weights(automaton.initial[starts]))
    return builder.finish(whole)


def is_deterministic(automaton: WeightedAutomaton) -> bool:
    """Whether no string can have two paths, by the look of the arcs alone."""
    used = automaton.weight > 0
    choices = automaton.symbol[used] * len(automaton.initial) + automaton.source[used]
    return bool(
        np.count_nonzero(automaton.initial) == 1 and (choices >= 0).all() and len(np.unique(choices)) == len(choices)
    )


def _numbered(builder: CircuitBuilder, weights: Floats) -> Ints:
    numbers = np.zeros(len(weights), np.int64)
    numbers[weights > 0] = builder.weights(weights[weights > 0])
    return numbers


def _silent_depths(silent: _Arcs, states: int) -> Ints:
    """For each state, the longest run of silent arcs from it."""
    by_target = np.argsort(silent.target, kind="stable")
    starts = np.searchsorted(silent.target[by_target], np.arange(states + 1))
    waiting, depth = np.diff(silent.starts), np.zeros(states, np.int64)
    if len(by_target):
        _settle(starts, silent.source[by_target], waiting, depth)
    if waiting.any():
        raise InputError(f"the silent arcs from state {waiting.argmax()} lead into a cycle; break it")
    return depth


def _reached_states(reading: _Arcs, silent: _Arcs, starts: Ints, length: int, leaves: int) -> list[Ints]:
    """For each count of tokens read, the states that some path reaches."""
    layers: list[Ints] = []
    layer, nodes, edges, seen_at = starts, leaves, 0, np.full(len(silent.starts), -1)
    while len(layer) and len(layers) <= length:
        if len(silent.source):
            states, steps = _closure(silent.starts, silent.target, layer, seen_at, len(layers))
            layer = states[np.lexsort((states, steps))]
            edges += len(places_of(silent.source, layer))
        layers.append(layer)
        arcs = places_of(reading.source, layer)
        nodes += len(layer)
        if len(layers) <= length:
            edges += len(arcs)
        check_size(nodes, edges, length)
        layer = np.flatnonzero(np.bincount(reading.target[arcs]))
    return layers


@kernel
def _settle(starts: Ints, sources: Ints, waiting: Ints, depth: Ints) -> None:
    """Kahn's walk back along the arcs. `waiting` counts each state's arcs to states whose depth is still open."""
    settled = [state for state in range(len(waiting)) if waiting[state] == 0]
    while settled:
        state = settled.pop()
        for source in sources[starts[state] : starts[state + 1]]:
            depth[source] = max(depth[source], depth[state] + 1)
            waiting[source] -= 1
            if waiting[source] == 0:
                settled.append(source)


@kernel
def _closure(starts: Ints, targets: Ints, layer: Ints, seen_at: Ints, read: int) -> tuple[Ints, Ints]:
    """The layer with all that its silent arcs lead to, and the fewest such arcs to each."""
    states, steps, count = np.empty_like(seen_at), np.empty_like(seen_at), 0
    for state in layer:
        states[count], steps[count], seen_at[state], count = state, 0, read, count + 1
    done = 0
    while done < count:
        for target in targets[starts[states[done]] : starts[states[done] + 1]]:
            if seen_at[target] != read:
                states[count], steps[count], seen_at[target], count = target, steps[done] + 1, read, count + 1
        done += 1
    return states[:count], steps[:count]


@kernel
def _spread_life(sources: Ints, targets: Ints, lives_at: Ints, read: int) -> Bools:
    """Which silent arcs, given by rising depth, lead to a live state. Their sources then live too."""
    useful = np.zeros(len(sources), np.bool_)
    for arc in range(len(sources)):
        if lives_at[targets[arc]] == read:
            useful[arc], lives_at[sources[arc]] = True, read
    return useful
