"""Which patterns can be counted, and which characters they range over."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_ALPHABET, MAX_PATTERN_POSITIONS
from unmasklab.languages.alphabets import check_alphabet
from unmasklab.languages.regex.tree import (
    Alternation,
    Atom,
    BackReference,
    Concatenation,
    LookAround,
    Narrowed,
    ParsedRegex,
    RegexNode,
    Repetition,
    compiled,
)

#: What `.`, `\w` and negated classes range over in a grammar, beside the characters that it names.
PRINTABLE_ASCII = frozenset(map(chr, range(32, 127)))


def check_countable(regex: ParsedRegex) -> None:
    with regex.named_in_errors():
        list(_atoms(regex.root, look_arounds=True))
    regex.compile()


def check_positions(count: int) -> None:
    if count > MAX_PATTERN_POSITIONS:
        raise InputError(f"passes the limit of {MAX_PATTERN_POSITIONS:,} characters once repeats are written out")


def atoms_of(regexes: Iterable[ParsedRegex], look_arounds: bool = True) -> list[Atom]:
    return list(dict.fromkeys(atom for regex in regexes for atom in _atoms(regex.root, look_arounds)))


def alphabet_of(regexes: list[ParsedRegex], only_ascii: bool = False) -> str:
    """What the patterns read of printable ASCII and of the characters that any of them names."""
    candidates = PRINTABLE_ASCII | _named_characters(atoms_of(regexes), only_ascii)
    return characters_read(atoms_of(regexes, look_arounds=False), candidates)


def characters_read(atoms: Iterable[Atom], among: Iterable[str]) -> str:
    candidates = "".join(among)
    return "".join(sorted({character for atom in atoms for character in compiled(atom).findall(candidates)}))


def _atoms(node: RegexNode, look_arounds: bool) -> Iterator[Atom]:
    match node:
        case Atom():
            yield node
        case Concatenation(children) | Alternation(children):
            for child in children:
                yield from _atoms(child, look_arounds)
        case Repetition(body) if node.most != 0:
            yield from _atoms(body, look_arounds)
        case LookAround(body) if look_arounds:
            yield from _atoms(body, look_arounds)
        case BackReference() | Narrowed():
            name = node.name if isinstance(node, Narrowed) else "a back-reference"
            raise InputError(f"has {name}, which cannot be counted; write it another way")


def _named_characters(atoms: Iterable[Atom], only_ascii: bool) -> set[str]:
    """What the atoms spell out, with every other form of a letter whose case they ignore."""
    named = set[str]()
    for atom in atoms:
        for low, high in atom.named_ranges():
            last = min(high, 127 if only_ascii else low + MAX_ALPHABET)
            named.update(map(chr, range(low, last + 1)))
            if atom.ignores_case and not only_ascii:
                named.update(_case_forms(atom.with_range(low, high)))
            check_alphabet(named - PRINTABLE_ASCII)
    return named


@lru_cache(maxsize=4096)
def _case_forms(atom: Atom) -> list[str]:
    return compiled(atom).findall(_cased_characters())


@cache
def _cased_characters() -> str:
    characters = map(chr, range(0x20000))
    return "".join(character for character in characters if character.lower() != character.upper())
