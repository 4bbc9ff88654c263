"""The families of automata from which the built-in grammars are made."""

from collections.abc import Mapping

from unmasklab.languages.automaton import Automaton


def finite(moves: Mapping[str, Mapping[str, str]], *accepting: str) -> Automaton:
    """From each state's moves by character. The first state is the start."""
    return Automaton(
        alphabet="".join(sorted({character for row in moves.values() for character in row})),
        start=next(iter(moves)),
        step=lambda state, character: moves[state].get(character),
        accepts=lambda state: state in accepting,
    )


def runs(letters: str) -> Automaton:
    """One run of each letter, all of one length n."""
    last = len(letters) - 1

    def step(state: tuple[int, int, int], character: str) -> tuple[int, int, int] | None:
        run, n, owed = state
        if character == letters[run] and (run == 0 or owed > 0):
            return (0, n + 1, 0) if run == 0 else (run, n, owed - 1)
        if run < last and character == letters[run + 1] and n > 0 and owed == 0:
            # The last run forgets n, so that strings share its states.
            return (run + 1, n if run + 1 < last else 0, n - 1)
        return None

    return Automaton("".join(sorted(set(letters))), (0, 0, 0), step, lambda state: state == (last, 0, 0))


def counters(*pairs: str, exclusive: bool = False) -> Automaton:
    """Each pair of brackets balanced on its own counter. If `exclusive`, a string keeps to one pair."""
    effects = {pair[side]: (kind, 1 - 2 * side) for kind, pair in enumerate(pairs) for side in (0, 1)}

    def step(state: tuple[int | None, tuple[int, ...]], character: str) -> tuple[object, ...] | None:
        (chosen, depths), (kind, change) = state, effects[character]
        if depths[kind] + change < 0 or chosen not in (None, kind):
            return None
        return kind if exclusive else None, (*depths[:kind], depths[kind] + change, *depths[kind + 1 :])

    return Automaton("".join(pairs), (None, (0,) * len(pairs)), step, lambda state: not any(state[1]))


def as_many_a_as_b(*forbidden: str) -> Automaton:
    """#a = #b, with none of the forbidden substrings."""
    memory = max(map(len, forbidden), default=1) - 1

    def step(state: tuple[int, str], character: str) -> tuple[int, str] | None:
        surplus, recent = state[0] + (1 if character == "a" else -1), state[1] + character
        return None if recent.endswith(forbidden) else (surplus, recent[-memory:] if memory else "")

    return Automaton("ab", (0, ""), step, lambda state: state[0] == 0)
