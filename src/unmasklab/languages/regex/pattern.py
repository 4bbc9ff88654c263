"""A regular expression as Python parses it, and the characters that it reads.

Python's own parser reads the pattern and Python's own matcher decides each character class, so both mean what
they mean to `re`.
"""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_ALPHABET, MAX_PATTERN_POSITIONS
from unmasklab.targets.vocabulary import check_alphabet

#: What `.`, `\w` and negated classes range over in a grammar, beside the characters that it names.
PRINTABLE_ASCII = frozenset(map(chr, range(32, 127)))

ATOMS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
REPEATS = ("MAX_REPEAT", "MIN_REPEAT")
LOOK_AROUNDS = ("ASSERT", "ASSERT_NOT")
_UNCOUNTABLE = {
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}


class Atom(NamedTuple):
    """A part of a pattern that reads one character."""

    code: Any
    value: Any
    flags: int

    @classmethod
    def of(cls, code: Any, value: Any, flags: int) -> "Atom":
        return cls(code, tuple(value) if code.name == "IN" else value, flags)

    def named_ranges(self) -> Iterator[tuple[int, int]]:
        """The first and last code point of each character and range that it spells out."""
        for kind, named in self.value if self.code.name == "IN" else [(self.code, self.value)]:
            if kind.name in ("LITERAL", "NOT_LITERAL", "RANGE"):
                yield named if kind.name == "RANGE" else (named, named)


class Pattern:
    def __init__(self, source: str) -> None:
        self.source = source
        with self.named_in_errors(), warnings.catch_warnings(action="ignore"):
            self.items = _parser.parse(source)
            self.flags: int = self.items.state.flags
            found = list(_atoms(self.items, self.flags, consumes=True))
            # Only the compiler checks that a look-behind has one width.
            _compiler.compile(self.items)
        self.atoms = list(dict.fromkeys(atom for atom, _ in found))
        #: Those outside look-arounds.
        self.consuming = list(dict.fromkeys(atom for atom, consumes in found if consumes))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"the pattern {self.source!r:.200} {error}") from None
        except (re.error, ValueError) as error:
            raise InputError(f"the pattern {self.source!r} has an error: {error}") from None
        except (OverflowError, RecursionError):
            raise InputError(f"the pattern {self.source!r:.80} is too large or too deeply nested") from None


def check_positions(count: int) -> None:
    if count > MAX_PATTERN_POSITIONS:
        raise InputError(f"passes the limit of {MAX_PATTERN_POSITIONS:,} characters once repeats are written out")


@lru_cache(maxsize=4096)
def compiled(atom: Atom) -> re.Pattern[str]:
    return _compiler.compile(_parser.SubPattern(_parser.State(), [(atom.code, atom.value)]), atom.flags)


def inner_flags(group: Any, flags: int) -> int:
    """The flags inside a group such as `(?i:…)`."""
    return _compiler._combine_flags(flags, group[1], group[2])


def named_characters(atoms: Iterable[Atom], only_ascii: bool = False) -> set[str]:
    """What the atoms spell out, with every other form of a letter whose case they ignore."""
    named = set[str]()
    for atom in atoms:
        for low, high in atom.named_ranges():
            named.update(map(chr, range(low, min(high, 127 if only_ascii else low + MAX_ALPHABET) + 1)))
            if atom.flags & re.IGNORECASE and not only_ascii:
                named.update(_case_forms(low, high, atom.flags))
            check_alphabet(named - PRINTABLE_ASCII)
    return named


def characters_read(atoms: Iterable[Atom], among: Iterable[str]) -> str:
    candidates = "".join(among)
    return "".join(sorted({character for atom in atoms for character in compiled(atom).findall(candidates)}))


def _atoms(items: Any, flags: int, consumes: bool) -> Iterator[tuple[Atom, bool]]:
    for code, value in items:
        if code.name in ATOMS:
            yield Atom.of(code, value, flags), consumes
        elif code.name in REPEATS:
            yield from _atoms(value[2] if value[1] else [], flags, consumes)
        elif code.name in LOOK_AROUNDS:
            yield from _atoms(value[1], flags, consumes=False)
        elif code.name == "SUBPATTERN":
            yield from _atoms(value[3], inner_flags(value, flags), consumes)
        elif code.name == "BRANCH":
            for option in value[1]:
                yield from _atoms(option, flags, consumes)
        elif code.name not in ("AT", "FAILURE"):
            raise InputError(f"has {_UNCOUNTABLE[code.name]}, which cannot be counted; write it another way")


@lru_cache(maxsize=4096)
def _case_forms(low: int, high: int, flags: int) -> list[str]:
    return compiled(Atom(_parser.IN, ((_parser.RANGE, (low, high)),), flags)).findall(_cased_characters())


@cache
def _cased_characters() -> str:
    characters = map(chr, range(0x20000))
    return "".join(character for character in characters if character.lower() != character.upper())
