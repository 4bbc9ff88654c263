"""A schema's patterns are ECMA-262's. Each is respelt with its classes written out, which every engine reads alike.

So `\\d+` becomes `[0-9]+`. An ECMA engine says which characters a class holds, and the respelt pattern is then parsed
like any other.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import regress

from unmasklab.constraints.terms.patterns import every_character, ranges_where, read_pattern
from unmasklab.constraints.terms.terms import Term
from unmasklab.core.errors import InputError

_PIECES = r"""
    (?P<kept> [|)*+?^] | \{[0-9]+,?[0-9]*\} | \( (?: \?<?[=!] | \?[-ims]*: | (?!\?) ) )
  | \(\?< (?P<group>[^>]+) >
  | \\k< (?P<again>[^>]+) > | \\ (?P<number>[1-9][0-9]*)
  | (?P<anchor> \$ | \\[bB] )
  | \[ (?:\\.|[^\]\\])* \] | \\x[0-9a-fA-F]{2} | \\c[A-Za-z] | \\0[0-7]{0,2}
  | \\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2} | \\u[0-9a-fA-F]{4}
"""
_SCANNERS = {
    "u": re.compile(_PIECES + r"| \\[pPu]\{[^}]*\} | \\?.", re.VERBOSE | re.DOTALL),
    "": re.compile(_PIECES + r"| \\?.", re.VERBOSE | re.DOTALL),
}
# What other dialects write, and Unicode mode refuses: any escaped punctuation, their anchors and their named groups.
_ALIEN = re.compile(r"\\(?P<mark>[ -/:-@\[-`{-~])|\\.|\(\?P<", re.DOTALL)
_WORD = "[0-9A-Z_a-z]"
_ANCHORS = {
    "$": "$",
    r"\b": f"(?:(?<={_WORD})(?!{_WORD})|(?<!{_WORD})(?={_WORD}))",
    r"\B": f"(?:(?<={_WORD})(?={_WORD})|(?<!{_WORD})(?!{_WORD}))",
}
# Beyond Latin-1, `\s` and `.` single out these.
_SPACES = (0x1680, *range(0x2000, 0x200B), 0x2028, 0x2029, 0x202F, 0x205F, 0x3000, 0xFEFF)

#: What `\w` holds in Rust's engine, which is pydantic's default, and in Python's.
RUST_WORD, PYTHON_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\u200c\u200d", r"\p{L}\p{N}_"
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)


class EcmaPattern(NamedTuple):
    #: For the judge.
    source: str
    #: The strings that it finds something in; some more, unless it is `exact`.
    term: Term
    exact: bool


@lru_cache(maxsize=4096)
def read_ecma(source: str) -> EcmaPattern:
    """In Unicode mode, as the spec advises, with Python's spellings translated; or else as a browser reads it."""
    written, flags = source, "u"
    if _fault(source, flags):
        source = _ALIEN.sub(_translated, f"(?i:{source[4:]})" if source.startswith("(?i)") else source)
    # A browser would take these for plain characters, which nobody means.
    if _fault(source, flags) and not re.search(r"\\[pP]\{|\[:[a-z]+:\]", source):
        flags = ""
    if fault := _fault(source, flags):
        raise InputError(f"the pattern {written!r:.200} is not ECMA-262: {fault}")
    pieces = list(_SCANNERS[flags].finditer(source))
    groups = [piece["group"] for piece in pieces if piece["group"] or piece[0] == "("]
    plain = "".join(_respell(piece, groups, flags, modes) for piece, modes in _with_modes(pieces))
    # Python's $ would also match before a last newline.
    pattern = read_pattern(plain.replace("$", r"\Z"))
    return EcmaPattern(plain, pattern.somewhere(), pattern.exact)


def with_unicode_classes(source: str, word: str) -> str:
    r"""A pattern of an engine whose `\w`, `\d`, `\s` and `\b` cover all of Unicode, as ECMA-262 has to say it."""
    members = {r"\w": word, r"\d": r"\p{Nd}", r"\D": r"\P{Nd}", r"\s": r"\p{White_Space}", r"\S": r"\P{White_Space}"}

    def in_class(escape: re.Match[str]) -> str:
        # Classes do not nest, so this one's characters are listed.
        return _class(f"[^{word}]", "u")[1:-1] if escape[0] == r"\W" else members.get(escape[0], escape[0])

    def widened(piece: re.Match[str]) -> str:
        if piece[0].startswith("["):
            return re.sub(r"\\.", in_class, piece[0])
        if piece[0] in _ANCHORS:
            return _ANCHORS[piece[0]].replace(_WORD, f"[{word}]")
        if piece[0] == r"\W":
            return f"[^{word}]"
        return f"[{members[piece[0]]}]" if piece[0] in members else piece[0]

    wide = _ESCAPE_OR_CLASS.sub(widened, source)
    # Only Unicode mode has properties, and it refuses some patterns that a browser reads.
    return source if _fault(_ALIEN.sub(_translated, wide.removeprefix("(?i)")), "u") else wide


def _translated(piece: re.Match[str]) -> str:
    if piece["mark"]:
        return rf"\x{ord(piece['mark']):02x}"
    return {r"\A": "^", r"\Z": "$", r"\z": "$", "(?P<": "(?<"}.get(piece[0], piece[0])


def _fault(source: str, flags: str) -> str:
    try:
        regress.Regex(source, flags)
    except (regress.RegressError, UnicodeError) as error:
        return str(error)
    return ""


def _with_modes(pieces: list[re.Match[str]]) -> Iterator[tuple[re.Match[str], set[str]]]:
    """Each piece with the letters that groups such as `(?i:` have turned on around it."""
    modes: list[set[str]] = [set()]
    for piece in pieces:
        if piece[0].startswith("("):
            on, _, off = piece[0][2:-1].partition("-") if piece[0].endswith(":") else ("", "", "")
            modes.append((modes[-1] | set(on)) - set(off))
        elif piece[0] == ")":
            modes.pop()
        yield piece, modes[-1]


def _respell(piece: re.Match[str], groups: list[str | None], flags: str, modes: set[str]) -> str:
    if piece["kept"] or piece["group"]:
        return piece["kept"] or "("
    if piece["number"] or piece["again"] in filter(None, groups):
        return rf"(?:\{piece['number'] or groups.index(piece['again']) + 1})"
    if piece["anchor"]:
        return _ANCHORS[piece["anchor"]]
    if piece[0] == ".":
        return _class(".", flags + "s" if "s" in modes else flags)
    if len(piece[0]) == 1:
        return _spell(ord(piece[0]))
    # A negated class must leave out both cases, or ignoring case would bring back what it excludes.
    folded = "i" in modes and piece[0].startswith(("[^", r"\W"))
    return _class(piece[0], flags + "i" if folded else flags)


@lru_cache(maxsize=4096)
def _class(atom: str, flags: str) -> str:
    named = _run_ends(atom, flags) if "i" in flags or re.search(r"\\[pP]\{", atom) else _named_points(atom)
    ranges = ranges_where(regress.Regex(atom, flags).find, [*named, *(point + 1 for point in named)])
    return f"[{''.join(f'{_spell(low)}-{_spell(high - 1)}' for low, high in ranges)}]" if ranges else "(?:(?=a)b)"


def _run_ends(atom: str, flags: str) -> list[int]:
    """The first and last code point of each run that the class holds, by a search through all of Unicode."""
    text = every_character()
    encoded = text.encode()
    runs = [encoded[run.range()].decode() for run in regress.Regex(f"(?:{atom})+", flags).find_iter(text) or ()]
    return [ord(run[end]) for run in runs for end in (0, -1)]


def _named_points(atom: str) -> list[int]:
    """Every code point at which a class without properties or case folding may begin or end."""
    escapes = re.findall(r"\\u(?:([0-9a-fA-F]{4})|\{([0-9a-fA-F]+)\})", atom)
    units = [int(short or long, 16) for short, long in escapes]
    surrogate_pairs = [0x10000 + (high % 1024 << 10) + low % 1024 for high, low in pairwise(units)]
    return [*range(256), *_SPACES, *map(ord, atom), *units, *surrogate_pairs]


def _spell(point: int) -> str:
    return chr(point) if point > 127 or chr(point).isalnum() else rf"\x{point:02x}"
