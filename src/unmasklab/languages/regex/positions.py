"""A pattern without look-arounds as a deterministic automaton, by Glushkov's construction over its tree.

A *position* is one character that the pattern reads, once repeats are written out. A state is the set of positions that
may come next, as the bits of an integer. In `a(b|c)*`, with the positions a, b and c, the start is {a}, and any of the
three leads on to {b, c, end}.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from unmasklab.languages.automaton import Automaton
from unmasklab.languages.regex.countable import check_positions
from unmasklab.languages.regex.tree import (
    Alternation,
    Anchor,
    Atom,
    Concatenation,
    ParsedRegex,
    RegexNode,
    Repetition,
    compiled,
)

#: The bit which says that the string may end.
_END = 1


class LooksAround(Exception):
    """The pattern has a look-around, a word boundary or an inner anchor, which positions cannot hold."""


class _Fragment(NamedTuple):
    """The positions at which a part of the pattern may begin and end."""

    first: int = 0
    last: int = 0
    may_be_empty: bool = True


def position_automaton(regex: ParsedRegex, alphabet: str) -> Automaton:
    positions = _Positions()
    with regex.named_in_errors():
        whole = positions.add(regex.root, at_start=True, at_end=True)
    start = positions.join(whole, _Fragment(first=_END, may_be_empty=False)).first
    # For each character, the positions that can read it.
    readers = dict.fromkeys(alphabet, 0)
    for atom, its_positions in positions.of_atom.items():
        for character in compiled(atom).findall(alphabet):
            readers[character] |= its_positions

    @lru_cache(maxsize=1024)
    def following(read: int) -> int | None:
        state = 0
        for position in _bits(read):
            state |= positions.follow[position]
        return state or None

    return Automaton(
        alphabet=alphabet,
        start=start,
        step=lambda state, character: following(state & readers.get(character, 0)),
        accepts=lambda state: bool(state & _END),
    )


class _Positions:
    def __init__(self) -> None:
        #: For each position, those that may come next.
        self.follow = [0]
        self.of_atom: dict[Atom, int] = {}

    def add(self, node: RegexNode, at_start: bool = False, at_end: bool = False) -> _Fragment:
        """`at_start` and `at_end` say that the node touches that end of the pattern, where an anchor always holds."""
        match node:
            case Atom():
                check_positions(len(self.follow))
                position = 1 << len(self.follow)
                self.follow.append(0)
                self.of_atom[node] = self.of_atom.get(node, 0) | position
                return _Fragment(position, position, may_be_empty=False)
            case Concatenation(parts):
                whole = _Fragment()
                for index, part in enumerate(parts):
                    added = self.add(part, at_start and index == 0, at_end and index == len(parts) - 1)
                    whole = self.join(whole, added)
                return whole
            case Alternation(options) if options:
                firsts, lasts, empty = zip(*(self.add(option, at_start, at_end) for option in options), strict=True)
                # No two options share a position, so a sum is a union.
                return _Fragment(sum(firsts), sum(lasts), any(empty))
            case Repetition():
                return self._repeat(node)
            case Anchor.TEXT_START | Anchor.LINE_START if at_start:
                return _Fragment()
            case Anchor.TEXT_END | Anchor.LAST_LINE_END | Anchor.LINE_END if at_end:
                return _Fragment()
        raise LooksAround

    def join(self, left: _Fragment, right: _Fragment) -> _Fragment:
        self._link(left.last, right.first)
        return _Fragment(
            left.first | right.first if left.may_be_empty else left.first,
            left.last | right.last if right.may_be_empty else right.last,
            left.may_be_empty and right.may_be_empty,
        )

    def _link(self, sources: int, targets: int) -> None:
        if targets:
            for position in _bits(sources):
                self.follow[position] |= targets

    def _repeat(self, repeat: Repetition) -> _Fragment:
        copies = []
        for _ in range(max(repeat.least, 1) if repeat.most is None else repeat.most):
            copies.append(self.add(repeat.body))
            if not copies[0].first:
                return _Fragment()
        if repeat.most is None:
            self._link(copies[-1].last, copies[-1].first)
        whole = _Fragment()
        # From the right, so that x{1,3} is x(x(x)?)?, which keeps states few.
        for index in reversed(range(len(copies))):
            whole = self.join(copies[index], whole)
            if index >= repeat.least:
                whole = whole._replace(may_be_empty=True)
        return whole


def _bits(number: int) -> Iterator[int]:
    while number:
        position = number.bit_length() - 1
        yield position
        number ^= 1 << position
