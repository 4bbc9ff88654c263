"""Targets with weights. A string weighs the sum over its paths or parses, and p is that weight, normalised.

They are over symbol numbers 0, 1, 2, …, which stand for the token ids 0, 1, 6, 7, … Weights need not sum to 1.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_DENSE_WEIGHTS
from unmasklab.languages.context_free import ContextFree
from unmasklab.targets.vocabulary import EOS, MASK
from unmasklab.targets.weighted_rules import NormalRules, normal_form

#: The symbol of an arc that reads nothing.
SILENT = -1


def token_ids(symbols: ArrayLike) -> Ints:
    """The token id of each symbol number."""
    numbers = np.asarray(symbols, np.int64)
    return np.where(numbers < EOS, numbers, numbers + MASK + 1 - EOS)


def check_weights(name: str, values: ArrayLike, shape: tuple[int, ...] | None = None) -> Floats:
    """A read-only float64 copy of weights that are finite, not negative, and of the given shape."""
    try:
        given = np.asarray(values)
    except ValueError:
        given = np.array(None)
    if given.dtype.kind not in "biuf":
        raise InputError(f"{name} must be a rectangular array of real numbers")
    if shape not in (None, given.shape):
        raise InputError(f"{name} has shape {given.shape}, but must have shape {shape}")
    if not 0 < given.size <= MAX_DENSE_WEIGHTS:
        raise InputError(f"{name} holds {given.size:,} weights, but the limits are 1 and {MAX_DENSE_WEIGHTS:,}")
    weights = given.astype(np.float64, order="C")
    if (bad := ~((weights >= 0) & (weights < np.inf))).any():
        place = np.unravel_index(bad.argmax(), bad.shape)
        index = str(list(map(int, place))) if place else ""
        raise InputError(f"{name}{index} is {weights[place]}, but a weight must be finite and not negative")
    weights.flags.writeable = False
    return weights


def _keep_weights(target: object, name: str, shape: tuple[int, ...] | None = None) -> Floats:
    weights = check_weights(name, getattr(target, name), shape)
    object.__setattr__(target, name, weights)
    return weights


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedAutomaton:
    """A sparse automaton, as a list of arcs. It need not be deterministic.

    An arc whose symbol is `SILENT` reads nothing, as in an interpolated n-gram's step to a shorter context.
    Such arcs may form no cycle. With `end=None` the content has exactly the canvas's length, and a path stops at its
    last symbol. `best_weight`, where known, has weights under which each string's heaviest path weighs what the whole
    string does. They make the likeliest completion exact.
    """

    initial: Annotated[Floats, "state"]
    source: Annotated[Ints, "arc"]
    symbol: Annotated[Ints, "arc"]
    target: Annotated[Ints, "arc"]
    weight: Annotated[Floats, "arc"]
    end: Annotated[Floats, "state"] | None = None
    best_weight: Annotated[Floats, "arc"] | None = None

    def __post_init__(self) -> None:
        states, arcs = _keep_weights(self, "initial").size, _keep_weights(self, "weight").size
        for name, size in (("initial", states), ("weight", arcs), ("end", states), ("best_weight", arcs)):
            if getattr(self, name) is not None:
                _keep_weights(self, name, (size,))
        for name, lowest, stop in (("source", 0, states), ("symbol", SILENT, 2**31), ("target", 0, states)):
            numbers = np.array(getattr(self, name))
            if numbers.dtype.kind not in "iu" or numbers.shape != (arcs,):
                raise InputError(f"{name} must hold one whole number for each of the {arcs:,} arcs")
            if len(bad := np.flatnonzero((numbers < lowest) | (numbers >= stop))):
                raise InputError(f"{name}[{bad[0]}] is {numbers[bad[0]]}, but must be from {lowest} to {stop - 1:,}")
            object.__setattr__(self, name, numbers.astype(np.int64))

    @property
    def symbols(self) -> int:
        return int(self.symbol.max()) + 1


@dataclass(frozen=True, eq=False, kw_only=True)
class NGram:
    """A dense n-gram of any order: `table[a, b, c]` weighs the symbol c after a and b.

    Each axis of the context has one entry more than there are symbols. That last one stands for a place before the
    content begins, so `table[-1, -1]` weighs a trigram's first symbol. `end` weighs stopping after each context.
    With `end=None` the content has exactly the canvas's length.
    """

    table: Annotated[Floats, "*context symbol"]
    end: Annotated[Floats, "*context"] | None = None

    def __post_init__(self) -> None:
        shape = _keep_weights(self, "table").shape
        if not shape or set(shape[:-1]) - {shape[-1] + 1}:
            raise InputError(f"table has shape {shape}, but must have shape (symbols + 1, …, symbols + 1, symbols)")
        if self.end is not None:
            _keep_weights(self, "end", shape[:-1])

    @classmethod
    def chain(cls, initial: ArrayLike, transitions: ArrayLike, end: ArrayLike | None = None) -> Self:
        """A Markov chain, whose states are its symbols: (symbol,), (symbol, symbol) and (symbol,)."""
        symbols = check_weights("initial", initial).size
        first = check_weights("initial", initial, (symbols,))
        table = np.vstack([check_weights("transitions", transitions, (symbols, symbols)), first])
        return cls(table=table, end=None if end is None else np.append(check_weights("end", end, (symbols,)), 0))

    @property
    def symbols(self) -> int:
        return int(self.table.shape[-1])


@dataclass(frozen=True, eq=False, kw_only=True)
class HiddenMarkov:
    """A hidden Markov model. `end` weighs stopping after a state has emitted.

    With `end=None` the content has exactly the canvas's length.
    """

    initial: Annotated[Floats, "state"]
    transitions: Annotated[Floats, "state state"]
    emissions: Annotated[Floats, "state symbol"]
    end: Annotated[Floats, "state"] | None = None

    def __post_init__(self) -> None:
        states = _keep_weights(self, "initial").size
        _keep_weights(self, "initial", (states,))
        _keep_weights(self, "transitions", (states, states))
        if (shape := _keep_weights(self, "emissions").shape)[:-1] != (states,):
            raise InputError(f"emissions has shape {shape}, but must have shape ({states}, symbols)")
        if self.end is not None:
            _keep_weights(self, "end", (states,))

    @property
    def symbols(self) -> int:
        return int(self.emissions.shape[1])


@dataclass(frozen=True, eq=False)
class WeightedContextFree:
    """For each nonterminal, its alternatives as (body, weight).

    In a body an `int` is a symbol number, and anything else is a nonterminal. Bodies may be empty or long, and unit
    rules may form cycles, so long as their weights have a finite sum.
    """

    start: Hashable
    rules: Mapping[Hashable, Sequence[tuple[Sequence[Hashable], float]]]
    #: The same weights of non-empty strings, by rules of one or two symbols.
    normal: NormalRules = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if self.start not in self.rules:
            raise InputError(f"the start symbol {self.start} has no rule")
        for head, alternatives in self.rules.items():
            if isinstance(head, int):
                raise InputError(f"the nonterminal {head} is a number, which would be a symbol; give it a name")
            for body, weight in alternatives:
                check_weights(f"the weight of a rule of {head}", weight, ())
                for symbol in body:
                    if symbol not in self.rules and not (isinstance(symbol, int) and symbol >= 0):
                        raise InputError(f"a rule of {head} uses {symbol}, which has no rule")
        object.__setattr__(self, "normal", normal_form(self.rules))

    @classmethod
    def by_parses(cls, grammar: ContextFree) -> Self:
        """Each string weighs as much as it has parses. Symbols are numbered in the order of the alphabet."""
        numbers: dict[Any, int] = {character: number for number, character in enumerate(grammar.alphabet)}
        names = {head: str(head) if isinstance(head, int) else head for head in grammar.rules} | numbers
        rules = {
            names[head]: [([names[symbol] for symbol in body], 1.0) for body in bodies]
            for head, bodies in grammar.rules.items()
        }
        return cls(names[grammar.start], rules)

    @property
    def symbols(self) -> int:
        bodies = (body for alternatives in self.rules.values() for body, _ in alternatives)
        return max((symbol for body in bodies for symbol in body if isinstance(symbol, int)), default=-1) + 1


Weighted = WeightedAutomaton | NGram | HiddenMarkov | WeightedContextFree
