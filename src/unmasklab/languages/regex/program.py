"""Patterns as a graph of numbered *places*, for the matcher. Repeats are written out, and anchors are look-arounds.

`a|bc` is a fork to two places. One reads `a` and goes to MATCHED; the other reads `b` and goes to one that reads `c`.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from unmasklab.languages.regex.countable import check_positions
from unmasklab.languages.regex.tree import (
    Alternation,
    Anchor,
    Atom,
    Concatenation,
    LookAround,
    ParsedRegex,
    RegexNode,
    Repetition,
    WordBoundary,
    compiled,
    parse_regex,
)

#: The place at which every pattern ends.
MATCHED = 0

_ANCHORS = {
    Anchor.TEXT_START: r"(?<!(?s:.))",
    Anchor.LINE_START: r"(?<![^\n])",
    Anchor.TEXT_END: r"(?!(?s:.))",
    Anchor.LAST_LINE_END: r"(?!(?s:[^\n]|\n.))",
    Anchor.LINE_END: r"(?![^\n])",
}
_BOUNDARY, _NO_BOUNDARY = r"(?<=\w)(?!\w)|(?<!\w)(?=\w)", r"(?<=\w)(?=\w)|(?<!\w)(?!\w)"


class ReadPlace(NamedTuple):
    fits: Callable[[str], object]
    then: int


class ForkPlace(NamedTuple):
    options: tuple[int, ...]


class LoopPlace(NamedTuple):
    #: The same for every copy of one repeat.
    loop: int
    body: int
    then: int
    lazy: bool


class LookPlace(NamedTuple):
    ahead: bool
    wanted: bool
    #: The place where a look-ahead starts, or the number of a look-behind.
    subject: int
    then: int


class Program:
    def __init__(self) -> None:
        self.places: list[ReadPlace | ForkPlace | LoopPlace | LookPlace] = [ForkPlace(())]
        #: Where each look-behind starts; an inner one comes before that which holds it.
        self.behind: list[int] = []
        self._behind_numbers: dict[RegexNode, int] = {}
        self._atoms: set[Atom] = set()
        self._positions = 0

    def add(self, regex: ParsedRegex, whole: bool = False) -> int:
        """The place where a countable `regex` starts. With `whole` it must match up to the end of the text."""
        self._positions = 0
        with regex.named_in_errors():
            end = self._before(Anchor.TEXT_END, MATCHED) if whole else MATCHED
            return self._before(regex.root, end)

    def kinds(self, alphabet: str) -> list[str]:
        """The alphabet in groups of characters that no pattern tells apart."""
        tests, kinds = [compiled(atom).match for atom in self._atoms], defaultdict[tuple[bool, ...], str](str)
        for character in alphabet:
            kinds[tuple(bool(fits(character)) for fits in tests)] += character
        return list(kinds.values())

    def _before(self, node: RegexNode, then: int) -> int:
        """The place that matches `node` and goes on to `then`."""
        match node:
            case Atom():
                self._count_position()
                self._atoms.add(node)
                return self._new(ReadPlace(compiled(node).match, then))
            case Concatenation(parts):
                for part in reversed(parts):
                    then = self._before(part, then)
                return then
            case Alternation(options):
                return self._new(ForkPlace(tuple(self._before(option, then) for option in options)))
            case Repetition():
                return self._repeat(node, then)
            case LookAround(body, ahead, wanted):
                subject = self._before(body, MATCHED) if ahead else self._look_behind(body)
                return self._new(LookPlace(ahead, wanted, subject, then))
            case Anchor():
                return self._before(parse_regex(_ANCHORS[node]).root, then)
            case WordBoundary(wanted, only_ascii):
                source = _BOUNDARY if wanted else _NO_BOUNDARY
                return self._before(parse_regex(f"(?a){source}" if only_ascii else source).root, then)
        raise AssertionError(f"{node} cannot be counted")

    def _new(self, place: ReadPlace | ForkPlace | LoopPlace | LookPlace) -> int:
        self.places.append(place)
        return len(self.places) - 1

    def _count_position(self) -> None:
        self._positions += 1
        check_positions(self._positions)

    def _look_behind(self, body: RegexNode) -> int:
        if body not in self._behind_numbers:
            start = self._before(body, MATCHED)
            self._behind_numbers[body] = len(self.behind)
            self.behind.append(start)
        return self._behind_numbers[body]

    def _repeat(self, repeat: Repetition, then: int) -> int:
        def copy(then: int) -> int:
            positions, start = self._positions, self._before(repeat.body, then)
            # A copy that reads nothing counts too, or the limit would not bound the copies.
            if self._positions == positions:
                self._count_position()
            return start

        loop, start = self._new(ForkPlace(())), then
        if repeat.most is None:
            self.places[loop], start = LoopPlace(loop, copy(loop), then, repeat.lazy), loop
        else:
            for _ in range(repeat.most - repeat.least):
                start = self._new(LoopPlace(loop, copy(start), then, repeat.lazy))
        for _ in range(repeat.least):
            start = copy(start)
        return start
