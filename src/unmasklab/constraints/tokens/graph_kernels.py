"""The loops of `graph.py`, over tables that Python fills. One that meets a gap returns, and goes on once it is filled.

They are plain loops over arrays that the caller makes, since Numba takes seconds to compile NumPy's functions.
"""

from typing import Any

from unmasklab.constraints.terms.terms import NEVER
from unmasklab.constraints.tokens.lexicon import Trie
from unmasklab.core.arrays import Ints
from unmasklab.core.compiling import compiled

#: The configuration after an end token.
ENDED = -1
# In place of a state or a context. From the last down, a move holds the number of the label that ends its lexeme.
DEAD, UNKNOWN, FIRST_LABEL = -2, -3, -4
# The columns of a state's row that follow its 256 moves. Its STATUS is one of the three below.
STATUS, ACCEPTS, NEEDS_FROM, NEEDS_TO, COLUMNS = range(256, 261)
UNREAD, READ, LOOPS = range(3)
# The columns of a context's row: its lexeme's first state, its first entry in `rests`, and its last in `exits`.
START, RESTS_FROM, LAST_EXIT = range(3)
STATE_BITS = 32
STATE_MASK = 2**STATE_BITS - 1


@compiled()
def walk(trie: Trie, states: Any, path: Ints, runs: Any, place: int, count: int) -> tuple[int, int, int]:
    """Read the tokens from `place` on into `runs` of (first, stop, next state). The last result is a state to read.

    `path` starts with the state, and holds the one after each byte of the last token, as far as that was read.
    """
    text, starts, shared, skip, plain, _ = trie
    depth = 0
    while place < len(starts) - 1:
        depth, length = shared[place] if shared[place] < depth else depth, starts[place + 1] - starts[place]
        while depth < length and path[depth] >= 0:
            if states[path[depth], STATUS] == UNREAD:
                return place, count, path[depth]
            if states[path[depth], STATUS] == LOOPS and place < plain:
                break
            path[depth + 1] = states[path[depth], text[starts[place] + depth]]
            depth += 1
        stop, target = place + 1, UNKNOWN if path[depth] <= FIRST_LABEL else path[depth]
        # All tokens that begin alike fare alike.
        if depth < length or target < 0:
            while depth and shared[stop] >= depth:
                stop = skip[stop]
            stop = stop if depth else plain
        if count and runs[count - 1, 1] == place and runs[count - 1, 2] == target:
            runs[count - 1, 1] = stop
        elif target != DEAD:
            runs[count, 0], runs[count, 1], runs[count, 2] = place, stop, target
            count += 1
        place = stop
    return place, count, -1


@compiled()
def group(runs: Any, arc_of: Any, arcs: Ints, grouped: Any) -> int:
    """Write an arc for each next state, and for each token that leaves the lexeme. `arc_of` starts as -1.

    An arc is (first token, next state, first, stop). Its runs are `grouped[first:stop]`; one token has none.
    """
    count = 0
    for run in range(len(runs)):
        first, stop, target = runs[run, 0], runs[run, 1], runs[run, 2]
        if target == UNKNOWN:
            for place in range(first, stop):
                arcs[count, 0], arcs[count, 1], arcs[count, 3] = place, target, 0
                count += 1
        elif arc_of[target] < 0:
            arcs[count, 0], arcs[count, 1], arcs[count, 3], arc_of[target] = first, target, 1, count
            count += 1
        else:
            arcs[arc_of[target], 3] += 1
    taken = 0
    for arc in range(count):
        arcs[arc, 2], arcs[arc, 3], taken = taken, taken, taken + arcs[arc, 3]
    for run in range(len(runs)):
        if runs[run, 2] != UNKNOWN:
            arc = arc_of[runs[run, 2]]
            grouped[arcs[arc, 3], 0], grouped[arcs[arc, 3], 1] = runs[run, 0], runs[run, 1]
            arcs[arc, 3] += 1
    for arc in range(count):
        if arcs[arc, 3] == arcs[arc, 2] + 1 and grouped[arcs[arc, 2], 1] == arcs[arc, 0] + 1:
            arcs[arc, 3] = arcs[arc, 2]
    return count


@compiled()
def resolve(
    states: Any, contexts: Any, exits: Any, text: Any, starts: Ints, sources: Ints, arcs: Ints, done: int
) -> tuple[int, int, int]:
    """Read the token of each (place, UNKNOWN) in `arcs` from its source, and write where it leads, or DEAD.

    Gives how many are done and, at a gap, a context and the state or label that it lacks.
    """
    for arc in range(done, len(arcs)):
        if arcs[arc, 1] != UNKNOWN:
            continue
        source, place = sources[arc], arcs[arc, 0]
        context, state = source >> STATE_BITS, source & STATE_MASK
        if source < 0 or place < 0 or place >= len(starts) - 1:
            ends = source == ENDED or (source >= 0 and place >= 0 and states[state, ACCEPTS] > 0)
            arcs[arc, 1] = ENDED if ends else DEAD
            continue
        for byte in range(starts[place], starts[place + 1]):
            if states[state, STATUS] == UNREAD:
                return arc, context, state
            state = states[state, text[byte]]
            if state <= FIRST_LABEL:
                entry = contexts[context, LAST_EXIT]
                while entry >= 0 and exits[entry, 0] != state:
                    entry = exits[entry, 2]
                if entry < 0:
                    return arc, context, state
                context = exits[entry, 1]
                state = DEAD if context == DEAD else contexts[context, START]
            if state == DEAD:
                break
        arcs[arc, 1] = DEAD if state == DEAD else context << STATE_BITS | state
    return len(arcs), 0, 0


@compiled()
def find_owed(states: Any, contexts: Any, needs: Any, rests: Any, configurations: Ints, owed: Ints) -> None:
    for row in range(len(owed)):
        owed[row] = 0 if configurations[row] == ENDED else NEVER
        if configurations[row] != ENDED:
            state, first = configurations[row] & STATE_MASK, contexts[configurations[row] >> STATE_BITS, RESTS_FROM]
            for need in range(states[state, NEEDS_FROM], states[state, NEEDS_TO]):
                total = needs[need, 1] + rests[first + needs[need, 0]]
                owed[row] = total if total < owed[row] else owed[row]
