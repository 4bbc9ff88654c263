"""Probabilistic context-free grammars in NLTK's notation: `S -> NP VP [0.9] | 'yes' [0.1]`."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_PCFG_RULES
from unmasklab.runtime.files import digest
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import WeightedContextFree
from unmasklab.targets.weights import read_weight

_NAME = r"[\w/](?:(?!->)[\w/^<>-])*"
_PART = re.compile(
    rf"""\s*(?:(?P<name>{_NAME})|(?P<word>"[^"]*"|'[^']*')|\[(?P<weight>[^\]]*)\]|(?P<bar>\|)|#.*|(?P<other>\S.*))"""
)


@dataclass
class _Alternative:
    line: int
    head: str
    #: Each symbol, and whether it is a terminal.
    body: list[tuple[str, bool]] = field(default_factory=list)
    weight: float | None = None


def parse_pcfg(text: str, name: str) -> Grammar:
    start, alternatives = _read(text)
    heads, weighted = {rule.head for rule in alternatives}, any(rule.weight is not None for rule in alternatives)
    symbols = sorted({symbol for rule in alternatives for symbol, terminal in rule.body if terminal})
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    rules: dict[Hashable, list[tuple[list[Hashable], float]]] = {}
    for rule in alternatives:
        if weighted and rule.weight is None:
            raise InputError(
                f"line {rule.line}: an alternative of {rule.head} has no weight; end it with one, as [0.5]"
            )
        if missing := [symbol for symbol, terminal in rule.body if not terminal and symbol not in heads]:
            raise InputError(f"line {rule.line}: {missing[0]} has no rule; if it is a terminal, put it in quotes")
        body: list[Hashable] = [numbers[symbol] if terminal else symbol for symbol, terminal in rule.body]
        rules.setdefault(rule.head, []).append((body, 1.0 if rule.weight is None else rule.weight))
    if not symbols:
        raise InputError("the grammar has no terminal; write rules such as S -> 'a' S [0.5] | 'b' [0.5]")
    return Grammar(
        name=name,
        vocabulary=Vocabulary.of_symbols(symbols),
        definition=WeightedContextFree(start, rules),
        fingerprint=digest(repr((start, symbols, rules)).encode()),
    )


def _read(text: str) -> tuple[str, list[_Alternative]]:
    start, alternatives = "", list[_Alternative]()
    for number, line in _joined_lines(text):
        if directive := re.fullmatch(rf"%\s*start\s+({_NAME})\s*(#.*)?", line):
            start = directive[1]
        elif rule := re.match(rf"({_NAME})\s*->", line):
            alternatives += _alternatives(number, rule[1], line[rule.end() :])
        else:
            raise InputError(f"line {number}: {line[:60]!r} is no rule; write one as S -> NP 'word' [0.5] | …")
        if len(alternatives) > MAX_PCFG_RULES:
            raise InputError(f"line {number}: the grammar passes the limit of {MAX_PCFG_RULES:,} alternatives")
    return start or (alternatives[0].head if alternatives else ""), alternatives


def _joined_lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments and empty lines. A backslash at a line's end joins the next to it."""
    pending = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        pending += line.strip()
        if pending.endswith("\\") and not pending.startswith("#"):
            pending = pending[:-1] + " "
            continue
        if pending.strip() and not pending.startswith("#"):
            yield number, pending.strip()
        pending = ""


def _alternatives(line: int, head: str, text: str) -> list[_Alternative]:
    found = [_Alternative(line, head)]
    for part in _PART.finditer(text):
        if part["other"]:
            raise InputError(f"line {line}: cannot read {part['other'][:40]!r}; put a terminal in straight quotes")
        if part["bar"]:
            found.append(_Alternative(line, head))
        elif part.lastgroup and found[-1].weight is not None:
            raise InputError(f"line {line}: {part[0].strip()} follows a weight; put | between alternatives")
        elif part["weight"] is not None:
            found[-1].weight = read_weight(part["weight"], f"line {line}")
        elif symbol := part["name"] or (part["word"] or "")[1:-1]:
            found[-1].body.append((symbol, not part["name"]))
    return found
