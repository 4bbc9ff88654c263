"""Regular expressions as deterministic automata, so that each string counts once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from re import _parser
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.languages.automaton import Automaton
from unmasklab.languages.regex.matcher import Conditions, Context, Matcher, Program
from unmasklab.languages.regex.pattern import (
    ATOMS,
    PRINTABLE_ASCII,
    REPEATS,
    Atom,
    Pattern,
    characters_read,
    check_positions,
    compiled,
    inner_flags,
    named_characters,
)

_ACCEPT = 1


@dataclass(frozen=True)
class _Part:
    """Positions are bits: one for each character that the pattern reads, once repeats are written out."""

    first: int = 0
    last: int = 0
    may_be_empty: bool = True


class _LooksAround(Exception):
    """The pattern has a look-around, a word boundary or an inner anchor, which positions cannot hold."""


def regex_automaton(source: str) -> Automaton:
    """The pattern as a grammar, over printable ASCII and the characters that it names."""
    regex = Regex(source)
    alphabet = characters_read(regex.pattern.consuming, PRINTABLE_ASCII | named_characters(regex.pattern.atoms))
    if not alphabet:
        raise InputError(f"the pattern {source!r} matches no string of one or more printable characters")
    return regex.automaton(alphabet)


class Regex:
    """A parsed pattern, which has no alphabet yet. It means what it means to `re.fullmatch`."""

    def __init__(self, source: str) -> None:
        self.pattern = Pattern(source)
        self._positions: _Positions | None = None
        try:
            with self.pattern.named_in_errors():
                self._positions = _Positions(self.pattern)
            self._atoms = self._positions.atoms
        except _LooksAround:
            self._program = Program()
            self._start = self._program.add(self.pattern, whole=True)
            self._atoms = {atom: 1 << number for number, atom in enumerate(self._program.atoms.values)}

    @property
    def looks_around(self) -> bool:
        return self._positions is None

    def readers(self, characters: str) -> dict[str, int]:
        """For each of `characters` that the pattern can read, the parts that read it, as bits."""
        readers = dict[str, int]()
        for atom, parts in self._atoms.items():
            for character in compiled(atom).findall(characters):
                readers[character] = readers.get(character, 0) | parts
        return readers

    def automaton(self, alphabet: str) -> Automaton:
        """A state is the set of positions that may come next, with one more bit where the string may end."""
        if self._positions is None:
            return self._matching(alphabet)
        readers, follow = self.readers(alphabet), self._positions.follow

        @lru_cache(maxsize=1024)
        def following(read: int) -> int | None:
            state = 0
            for position in _bits(read):
                state |= follow[position]
            return state or None

        return Automaton(
            alphabet=alphabet,
            start=self._positions.start,
            step=lambda state, character: following(state & readers.get(character, 0)),
            accepts=lambda state: bool(state & _ACCEPT),
        )

    def _matching(self, alphabet: str) -> Automaton:
        """A state is what the rest of the text must meet, with what look-behinds have seen."""
        matcher, readers = Matcher(self._program), self.readers(alphabet)
        of_kind = {readers.get(character): character for character in alphabet}

        def step(state: tuple[Conditions, Context], character: str) -> tuple[Conditions, Context] | None:
            alike = of_kind[readers.get(character)]
            context = matcher.after(state[1], alike)
            left = matcher.carry(state[0], alike, context)
            return None if left is None else (left, context)

        start = (matcher.look_ahead((self._start,), matcher.opening, wanted=True),), matcher.opening
        return Automaton(alphabet, start, step, accepts=lambda state: matcher.hold_at_end(state[0]))


class _Positions:
    """Glushkov's construction, over the tree that `re` parses."""

    def __init__(self, pattern: Pattern) -> None:
        self.follow = [0]
        self.atoms: dict[Atom, int] = {}
        whole = self.sequence(pattern.items, pattern.flags, at_start=True, at_end=True)
        self.link(whole.last, _ACCEPT)
        self.start = whole.first | _ACCEPT * whole.may_be_empty

    def link(self, sources: int, targets: int) -> None:
        for position in _bits(sources if targets else 0):
            self.follow[position] |= targets

    def join(self, left: _Part, right: _Part) -> _Part:
        self.link(left.last, right.first)
        return _Part(
            left.first | right.first * left.may_be_empty,
            right.last | left.last * right.may_be_empty,
            left.may_be_empty and right.may_be_empty,
        )

    def sequence(self, items: Any, flags: int, at_start: bool = False, at_end: bool = False) -> _Part:
        whole = _Part()
        for index, (code, value) in enumerate(items):
            part = self.item(code, value, flags, at_start and index == 0, at_end and index == len(items) - 1)
            whole = self.join(whole, part)
        return whole

    def item(self, code: Any, value: Any, flags: int, at_start: bool, at_end: bool) -> _Part:
        if code.name in ATOMS:
            return self.atom(Atom.of(code, value, flags))
        if code.name in REPEATS:
            return self.repeat(value[0], value[1], value[2], flags)
        if code.name == "SUBPATTERN":
            return self.sequence(value[3], inner_flags(value, flags), at_start, at_end)
        if code.name == "BRANCH":
            first, last, may_be_empty = 0, 0, False
            for part in [self.sequence(items, flags, at_start, at_end) for items in value[1]]:
                first, last, may_be_empty = first | part.first, last | part.last, may_be_empty or part.may_be_empty
            return _Part(first, last, may_be_empty)
        if code.name == "AT" and (at_start if "BEGINNING" in value.name else at_end and "END" in value.name):
            return _Part()
        raise _LooksAround

    def atom(self, atom: Atom) -> _Part:
        check_positions(len(self.follow))
        position = 1 << len(self.follow)
        self.follow.append(0)
        self.atoms[atom] = self.atoms.get(atom, 0) | position
        return _Part(position, position, may_be_empty=False)

    def repeat(self, least: int, most: int, items: Any, flags: int) -> _Part:
        unbounded, copies = most == _parser.MAXREPEAT, []
        for _ in range(max(least, 1) if unbounded else most):
            copies.append(self.sequence(items, flags))
            if not copies[0].first:
                return _Part()
        if unbounded:
            self.link(copies[-1].last, copies[-1].first)
        whole = _Part()
        # From the right, so that x{1,3} is x(x(x)?)?, which keeps states few.
        for index in reversed(range(len(copies))):
            whole = self.join(copies[index], whole)
            whole = _Part(whole.first, whole.last, whole.may_be_empty or index >= least)
        return whole


def _bits(number: int) -> Iterator[int]:
    while number:
        position = number.bit_length() - 1
        yield position
        number ^= 1 << position
