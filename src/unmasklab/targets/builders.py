"""Weighted targets, built in Python. Each function gives a `Grammar` for `Oracle`.

Weights need not sum to 1: p is a string's weight, normalised over the contents that fit the canvas.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_SYMBOLS
from unmasklab.runtime.files import digest
from unmasklab.targets.files.pcfg import parse_pcfg
from unmasklab.targets.files.string_lists import Listing
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.ngrams import Fit
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import SILENT, HiddenMarkov, NGram, WeightedAutomaton
from unmasklab.targets.weights import read_weight


def markov_chain(
    initial: Annotated[ArrayLike, "symbol"],
    transitions: Annotated[ArrayLike, "symbol symbol"],
    *,
    end: Annotated[ArrayLike, "symbol"] | None = None,
    symbols: Sequence[str] | None = None,
) -> Grammar:
    """A Markov chain, whose states are its symbols.

    Parameters
    ----------
    initial
        The weight of each first symbol.
    transitions
        `transitions[a, b]` weighs b after a.
    end
        The weight of stopping after each symbol. Without it, every string fills the canvas.
    symbols
        Their names, characters or words; by default 0, 1, 2, … They take the ids 0, 1, 6, 7, … in this order.

    Returns
    -------
    Grammar
    """
    return _named("markov_chain", NGram.chain(initial, transitions, end), symbols)


def hmm(
    initial: Annotated[ArrayLike, "state"],
    transitions: Annotated[ArrayLike, "state state"],
    emissions: Annotated[ArrayLike, "state symbol"],
    *,
    end: Annotated[ArrayLike, "state"] | None = None,
    symbols: Sequence[str] | None = None,
) -> Grammar:
    """A hidden Markov model.

    Parameters
    ----------
    initial
        The weight of each first state.
    transitions
        `transitions[s, t]` weighs the state t after s.
    emissions
        `emissions[s, a]` weighs the symbol a in the state s.
    end
        The weight of stopping after a state has emitted. Without it, every string fills the canvas.
    symbols
        As for `markov_chain`.

    Returns
    -------
    Grammar
    """
    arrays: dict[str, Any] = {"initial": initial, "transitions": transitions, "emissions": emissions, "end": end}
    return _named("hmm", HiddenMarkov(**arrays), symbols)


def weighted_automaton(
    initial: Mapping[Any, float] | Sequence[float],
    arcs: Iterable[Sequence[Any]],
    *,
    end: Mapping[Any, float] | Sequence[float] | None = None,
    symbols: Sequence[str] | None = None,
) -> Grammar:
    """An automaton with weights, which need not be deterministic. A string weighs the sum over its paths.

    Parameters
    ----------
    initial
        The weight of starting in each state: by name, or as a list for the states 0, 1, 2, …
    arcs
        Each as (source, symbol, target, weight). A symbol is a name or a number; None or -1 reads nothing.
    end
        The weight of stopping in each state. Without it, every string fills the canvas.
    symbols
        As for `markov_chain`; by default the arcs' names in code-point order.

    Returns
    -------
    Grammar
    """
    in_text_array = isinstance(arcs, np.ndarray) and arcs.dtype.kind in "SUV"
    listed = list(arcs.tolist() if isinstance(arcs, np.ndarray) and in_text_array else arcs)
    for index, arc in enumerate(listed):
        has_four = isinstance(arc, list | tuple | np.ndarray) and len(arc) == 4
        if not has_four or not all(isinstance(part, Hashable) for part in arc):
            raise InputError(f"arcs[{index}] is {arc!r:.80}, but an arc is (source, symbol, target, weight)")
    if not listed:
        raise InputError("the automaton has no arcs")
    sources, labels, targets, weights = (tuple(map(_decoded, column)) for column in zip(*listed, strict=True))
    symbols = None if symbols is None else _names(symbols)
    if in_text_array or all(isinstance(weight, str) for weight in weights):
        named = None if symbols is None else set(symbols)
        labels = tuple(_label_of_text(label, named) for label in labels)
    if symbols is None:
        symbols = _names_in_arcs(labels)
    states = {state: number for number, state in enumerate(dict.fromkeys(map(_state, sources + targets)))}
    numbers = {str(symbol): number for number, symbol in enumerate(() if symbols is None else symbols)}
    arrays: dict[str, Any] = {
        "initial": _by_state("initial", initial, states),
        "source": [states[_state(state)] for state in sources],
        "symbol": [_symbol_number(index, label, numbers) for index, label in enumerate(labels)],
        "target": [states[_state(state)] for state in targets],
        "weight": [read_weight(weight, f"arcs[{index}]") for index, weight in enumerate(weights)],
        "end": None if end is None else _by_state("end", end, states),
    }
    if end is not None and not isinstance(end, Mapping) and len(end) < len(states):
        raise InputError(f"end must have a weight for each of the {len(states):,} states, and not list the final ones")
    return _named("weighted_automaton", WeightedAutomaton(**arrays), symbols)


def ngram(
    text: str,
    order: int = 3,
    *,
    by: str | None = None,
    tokenizer: str | None = None,
    vocab: int = 256,
    smoothing: float = 1.0,
    lines: bool = False,
) -> Grammar:
    """An interpolated n-gram, fitted to a text.

    Parameters
    ----------
    text
        The corpus itself.
    order
        Each symbol depends on the `order - 1` before it.
    by
        What a symbol is: `characters` (the default), `words`, or `python` for kinds of Python token.
    tokenizer
        A `tokenizer.json`, its folder or its Hugging Face id, whose pieces are the symbols.
    vocab
        The most symbols. Where the text has more, the rarest share one.
    smoothing
        0 gives plain frequencies, 1 is Witten–Bell smoothing, and more leans further on shorter contexts.
    lines
        Whether strings begin and end as the text's lines do. If not, they are windows that fill the canvas.

    Returns
    -------
    Grammar
    """
    if not isinstance(text, str):
        raise InputError(f"the corpus must be one string, not {type(text).__name__}; for a file, use ngram:file=F")
    unit: dict[str, Any] = {} if by is None else {"by": by}
    fit = Fit(order=order, tokenizer=tokenizer, vocab=vocab, smoothing=smoothing, lines=lines, **unit)
    return fit.fitted(text, "ngram")


def pcfg(text: str) -> Grammar:
    """A context-free grammar with weights. It may be ambiguous: a string weighs the sum over its parses.

    Parameters
    ----------
    text
        Rules in NLTK's notation, such as `S -> 'a' S 'b' [0.4] | 'a' 'b' [0.6]`.

    Returns
    -------
    Grammar
    """
    return parse_pcfg(text, "pcfg")


def strings(listed: Iterable[str] | Mapping[str, float], *, by: str = "characters") -> Grammar:
    """A list of strings.

    Parameters
    ----------
    listed
        The strings, or a mapping to their weights. One that stands twice weighs twice.
    by
        What a symbol is: `characters`, or `words` between spaces.

    Returns
    -------
    Grammar
    """
    pairs = list(listed.items()) if isinstance(listed, Mapping) else [(text, 1.0) for text in listed]
    if isinstance(listed, str) or not all(isinstance(text, str) for text, _ in pairs):
        raise InputError("give a list of strings, or a mapping from strings to weights")
    return Listing(by=by).of(((text, read_weight(weight, repr(text))) for text, weight in pairs), "strings")


def _named(name: str, definition: NGram | HiddenMarkov | WeightedAutomaton, symbols: Sequence[str] | None) -> Grammar:
    names = _names(range(definition.symbols) if symbols is None else symbols)
    spare = isinstance(definition, WeightedAutomaton) and len(names) > definition.symbols
    if len(names) != definition.symbols and not spare:
        raise InputError(f"symbols has {len(names):,} names, but the weights are for {definition.symbols:,} symbols")
    arrays = (getattr(definition, field.name) for field in fields(definition))
    parts = [array if array is None else (array.shape, digest(array.tobytes())) for array in arrays]
    return Grammar(
        name=name,
        vocabulary=Vocabulary.of_symbols(names),
        definition=definition,
        fingerprint=digest(repr((names, parts)).encode()),
    )


def _decoded(value: Any) -> Any:
    """Arrays often hold their text as bytes."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        raise InputError(f"the name {value!r:.80} is not UTF-8; give names as text") from None


def _names(symbols: Iterable[object]) -> list[str]:
    if isinstance(symbols, Mapping | set | frozenset):
        raise InputError("symbols must be a list, in the order of their numbers")
    names = [_decoded(symbol) for symbol in _decoded(symbols)]
    for index, name in enumerate(names):
        if name is None or isinstance(name, list | dict | np.ndarray):
            raise InputError(f"symbols[{index}] is {name!r:.80}, but must be one name")
    return list(map(str, names))


def _label_of_text(label: Any, named: set[str] | None) -> Any:
    """Where arcs are all text, their numbers are too. Without a list of names, only -1 is surely a number."""
    number = r"-1(\.0*)?" if named is None else r"(-1|\d{1,9})(\.0*)?"
    is_number = isinstance(label, str) and label not in (named or ()) and re.fullmatch(number, label)
    return int(float(label)) if is_number else label


def _names_in_arcs(labels: Sequence[Any]) -> list[str] | None:
    names = {label for label in labels if label and isinstance(label, str)}
    for index, label in enumerate(labels):
        if label in ("<eps>", "<epsilon>", "@0@", "None"):
            raise InputError(
                f"arcs[{index}] reads {label!r}; write -1 if it reads nothing, and otherwise list the names in symbols"
            )
        if names and not isinstance(label, str) and label not in (None, SILENT):
            raise InputError(f"arcs[{index}] reads the number {label!r}, and others read names; list them in symbols")
    return sorted(names) or None


def _state(state: object) -> str:
    """One spelling, since an array holds its state numbers as floats, and JSON's keys are text."""
    return str(int(state) if isinstance(state, float | np.floating) and state.is_integer() else _decoded(state))


def _symbol_number(index: int, label: Any, numbers: dict[str, int]) -> int:
    if label is None or label == "":
        return SILENT
    if isinstance(label, str) and label in numbers:
        return numbers[label]
    if isinstance(label, int | float | np.number) and float(label).is_integer() and SILENT <= label < MAX_SYMBOLS:
        return int(label)
    raise InputError(f"arcs[{index}] reads {label!r}, which is no symbol's name or number")


def _by_state(name: str, weights: Mapping[Any, float] | Sequence[float], states: dict[str, int]) -> list[float]:
    if not isinstance(weights, Mapping | list | tuple | np.ndarray) or not getattr(weights, "shape", True):
        raise InputError(f"{name} must give a weight for each state, as {{state: weight}} or a list")
    table = [0.0] * len(states)
    for state, given in weights.items() if isinstance(weights, Mapping) else enumerate(weights):
        weight = read_weight(given, f"{name}[{state!r}]")
        if _state(state) in states:
            table[states[_state(state)]] = weight
        elif weight:
            raise InputError(f"{name} weighs the state {state!r}, which no arc has")
    return table
