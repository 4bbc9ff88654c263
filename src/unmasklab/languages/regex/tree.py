"""A regular expression as a tree. Counting and token constraints both start from it.

Python's own parser reads the pattern and Python's own matcher decides each character class, so both mean what they
mean to `re`. They are private to `re`, and only this module touches them.

Groups and flags are gone from the tree: `(?i:a)+$` is a `Concatenation` of a `Repetition` and an `Anchor`, and the
`Atom` for `a` knows that it ignores case.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_PATTERN_CHARACTERS


class Atom(NamedTuple):
    """One character out of a set. The fields are the parser's own, so ask the methods."""

    code: Any
    value: Any
    flags: int

    @property
    def ignores_case(self) -> bool:
        return bool(self.flags & re.IGNORECASE)

    @property
    def has_category(self) -> bool:
        r"""Whether it holds `\w`, `\d`, `\s` or the opposite of one."""
        return any(kind.name == "CATEGORY" for kind, _ in self._members())

    @property
    def is_all_but_one(self) -> bool:
        """Whether it has the form `[^a]`."""
        return self.code is _parser.NOT_LITERAL

    def named_ranges(self) -> Iterator[tuple[int, int]]:
        """The first and last code point of each character and range that it spells out."""
        for kind, named in self._members():
            if kind.name == "RANGE":
                yield named
            elif kind.name in ("LITERAL", "NOT_LITERAL"):
                yield named, named

    def with_range(self, low: int, high: int) -> "Atom":
        """The atom for a range of code points, under the same flags."""
        return Atom(_parser.IN, ((_parser.RANGE, (low, high)),), self.flags)

    def _members(self) -> Any:
        return self.value if self.code is _parser.IN else [(self.code, self.value)]


@lru_cache(maxsize=4096)
def compiled(atom: Atom) -> re.Pattern[str]:
    return _compiler.compile(_parser.SubPattern(_parser.State(), [(atom.code, atom.value)]), atom.flags)


@dataclass(frozen=True)
class Concatenation:
    parts: tuple["RegexNode", ...]


@dataclass(frozen=True)
class Alternation:
    #: In the order in which `re` tries them. With none, nothing matches.
    options: tuple["RegexNode", ...]


@dataclass(frozen=True)
class Repetition:
    body: "RegexNode"
    least: int
    #: None if there is no bound.
    most: int | None
    lazy: bool


@dataclass(frozen=True)
class LookAround:
    body: "RegexNode"
    ahead: bool
    #: Whether the body must match, or must not.
    wanted: bool


class Anchor(Enum):
    TEXT_START = auto()
    LINE_START = auto()
    TEXT_END = auto()
    #: The plain `$`: at the end of the text, or before a newline that ends it.
    LAST_LINE_END = auto()
    LINE_END = auto()


@dataclass(frozen=True)
class WordBoundary:
    wanted: bool
    only_ascii: bool


@dataclass(frozen=True)
class BackReference:
    group: "RegexNode"
    ignores_case: bool


@dataclass(frozen=True)
class Narrowed:
    """A construct that matches only some of what `wider` does, by a rule that no back end follows."""

    #: What messages call it.
    name: str
    wider: "RegexNode"


RegexNode = (
    Atom | Concatenation | Alternation | Repetition | LookAround | Anchor | WordBoundary | BackReference | Narrowed
)


class ParsedRegex:
    def __init__(self, source: str) -> None:
        self.source = source
        if len(source) > MAX_PATTERN_CHARACTERS:
            raise InputError(
                f"the pattern {source!r:.60}… passes the limit of {MAX_PATTERN_CHARACTERS:,} characters; "
                "give a long list of texts as choices, as an enum, or as a file of strings"
            )
        with self.named_in_errors(), warnings.catch_warnings(action="ignore"):
            self._items = _parser.parse(source)
            self.root = _TreeBuilder().sequence(self._items, self._items.state.flags)

    @property
    def may_be_empty(self) -> bool:
        """Judged by widths alone, as Lark does."""
        return not self._items.getwidth()[0]

    def compile(self) -> re.Pattern[str]:
        """As `re.compile`. Only this refuses a look-behind of several widths, which a schema's pattern may have."""
        with self.named_in_errors():
            return _compiler.compile(self._items)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"the pattern {self.source!r:.200} {error}") from None
        except (re.error, ValueError) as error:
            raise InputError(f"the pattern {self.source!r:.200} has an error: {error}") from None
        except (OverflowError, RecursionError):
            raise InputError(f"the pattern {self.source!r:.80} is too large or too deeply nested") from None


parse_regex = lru_cache(maxsize=1024)(ParsedRegex)


class _TreeBuilder:
    def __init__(self) -> None:
        self._groups: dict[int, RegexNode] = {}

    def sequence(self, items: Any, flags: int) -> RegexNode:
        return Concatenation(tuple([self._node(code, value, flags) for code, value in items]))

    def _node(self, code: Any, value: Any, flags: int) -> RegexNode:
        match code.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY":
                return Atom(code, value, flags)
            case "IN":
                return Atom(code, tuple(value), flags)
            case "FAILURE":
                return Alternation(())
            case "BRANCH":
                return Alternation(tuple(self.sequence(option, flags) for option in value[1]))
            case "SUBPATTERN":
                number, added, removed, items = value
                self._groups[number] = self.sequence(items, _compiler._combine_flags(flags, added, removed))
                return self._groups[number]
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, items = value
                bound = None if most == _parser.MAXREPEAT else most
                return Repetition(self.sequence(items, flags), least, bound, lazy=code.name == "MIN_REPEAT")
            case "ASSERT" | "ASSERT_NOT":
                direction, items = value
                return LookAround(self.sequence(items, flags), ahead=direction > 0, wanted=code.name == "ASSERT")
            case "AT":
                return _anchor(value.name, flags)
            case "GROUPREF":
                return BackReference(self._groups[value], bool(flags & re.IGNORECASE))
            case "POSSESSIVE_REPEAT":
                return Narrowed("a possessive quantifier", self._node(_parser.MAX_REPEAT, value, flags))
            case "ATOMIC_GROUP":
                return Narrowed("an atomic group", self.sequence(value, flags))
            case "GROUPREF_EXISTS":
                options = tuple(self.sequence(items or (), flags) for items in value[1:])
                return Narrowed("a conditional group", Alternation(options))
        raise InputError(f"has the unknown construct {code.name}; write it another way")


def _anchor(name: str, flags: int) -> Anchor | WordBoundary:
    match name:
        case "AT_BEGINNING_STRING":
            return Anchor.TEXT_START
        case "AT_END_STRING":
            return Anchor.TEXT_END
        case "AT_BEGINNING":
            return Anchor.LINE_START if flags & re.MULTILINE else Anchor.TEXT_START
        case "AT_END":
            return Anchor.LINE_END if flags & re.MULTILINE else Anchor.LAST_LINE_END
    return WordBoundary(wanted=name == "AT_BOUNDARY", only_ascii=bool(flags & re.ASCII))
