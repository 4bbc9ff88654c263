"""Deterministic automata, with finitely many states or with counters."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_EDGES, MAX_STATES


@dataclass(frozen=True)
class StateTable:
    """An automaton with numbered states, of which 0 is the start."""

    #: (state, character) -> the next state, or -1.
    moves: Ints
    accepting: Bools


@dataclass(frozen=True)
class Automaton:
    """A deterministic machine. A state is any hashable value but None, so it may hold counters.

    Parameters
    ----------
    alphabet
        Its characters, each once.
    start
        The state before the first character.
    step
        From a state and a character to the next state, or to None where the string is rejected.
    accepts
        Whether a string may end in a state.
    """

    alphabet: str
    start: Hashable
    step: Callable[[Any, str], Hashable | None]
    accepts: Callable[[Any], bool]

    def __post_init__(self) -> None:
        if not isinstance(self.alphabet, str) or not 0 < len(self.alphabet) == len(set(self.alphabet)):
            raise InputError(f"the alphabet {self.alphabet!r} must be a string with each character once")

    def tabulate(self, length: int, most_states: int = MAX_STATES) -> StateTable:
        """The states that strings of up to `length` characters reach."""
        numbers: dict[Hashable, int] = {self.start: 0}
        states = [self.start]
        moves: list[list[int]] = []
        most = min(most_states, MAX_EDGES // len(self.alphabet))
        for _ in range(length):
            for state in states[len(moves) :]:
                row = []
                for character in self.alphabet:
                    target = self.step(state, character)
                    if not isinstance(target, Hashable):
                        raise InputError(f"the state {target!r} cannot be hashed; use a number, a string or a tuple")
                    if target is not None and target not in numbers:
                        numbers[target] = len(states)
                        states.append(target)
                    row.append(-1 if target is None else numbers[target])
                moves.append(row)
                if len(states) > most:
                    raise InputError(
                        f"the automaton has more than {most:,} states, "
                        "which is the limit; use a shorter length or a simpler grammar"
                    )
        moves += [[-1] * len(self.alphabet)] * (len(states) - len(moves))
        return StateTable(np.array(moves), np.array([bool(self.accepts(state)) for state in states]))
