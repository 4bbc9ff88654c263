"""The edits of a text under a regex, a grammar or choices, a character at a time."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from unmasklab.constraints.mending.edits import (
    DROP,
    JOIN,
    MAKE_UP,
    MARK,
    NEAR_END,
    REPEAT,
    RESPELL,
    TRIM,
    TextEdit,
    between,
    dropping,
)
from unmasklab.constraints.mending.places import Place, first_place
from unmasklab.constraints.mending.repeats import REPEAT_STEPS, repeat_ends
from unmasklab.constraints.mending.search import Move, OutOfSteps, Search
from unmasklab.constraints.mending.symbols import cuts_symbol, is_symbol
from unmasklab.constraints.terms.terms import NEVER, Context, Term

# Where no run of more letters than this may come next, the constraint fixes the word.
FEW_LETTERS = 8
# In a shorter word, one letter more or less may make another word.
LONG_WORD = 4
# So many places are asked which characters the language has.
SAMPLED = 150
# The steps that one string of a JSON text may take.
STRING_STEPS = 6_000
_MINUS = str.maketrans("−–", "--")
_WORD, _MARK, _LETTERS = re.compile(r"\w+"), re.compile(r"[^\w\s]"), re.compile(r"[^\W\d_]+")
#: A date or a telephone number. Its separators and leading zeros are spelling.
_GROUPED = re.compile(r"(?<![\d.])(?=[-/.\d]{0,8}\d{4})\d{1,4}([-/.])\d{1,4}\1\d{1,4}(?!\d)")
_PROSE = r"[^\W\d_]++(?:[,'’ -]{1,2}[^\W\d_]++)"
#: What sets the value apart from the text before it: a fence, a thought's end, or a sentence.
_SENTENCE = rf"(?:^|(?<=\n)|(?<=[.!?:] ))(?P<prose>{_PROSE}{{0,60}}+)(?P<stop>[.!?:](?=\s)|(?=\n))"
_BEFORE = re.compile(rf"(?:```\w*+\n|</think>|{_SENTENCE})\s*+(?:[\"'*]++|`(?!`))?")
_AFTER = re.compile(rf"\s*+```|[.\"'`*]*+\s++(?=[A-Z][a-z']|I )(?P<prose>{_PROSE}{{0,60}}+)(?:[.!?:]|$)")


class Spot(NamedTuple):
    """`last` is "word" after a letter or a digit, and "gap" once a separator after it is dropped."""

    place: Place
    last: str = ""


class TextEditor:
    def __init__(self, text: str, first: Place, labels: Sequence[str] = ()) -> None:
        self.text, self.first, self.steps = text, first, 0
        self.tiers = [(RESPELL, self._respellings), (REPEAT, self._characters)]
        self._labels = {word.casefold() for label in labels for word in _WORD.findall(label)}
        foreign = {character for character in set(text) if not labels and not _is_in_alphabet(first, character)}
        #: Where the words start, and those among them that could be part of a value.
        words = list(_WORD.finditer(text))
        self._words, self._word_ends = [word.start() for word in words], [word.end() for word in words]
        self._values = [
            word.start()
            for word in words
            if (
                word[0].casefold() in self._labels
                if labels
                else 2 * sum(map(foreign.__contains__, word[0])) <= len(word[0])
            )
        ]
        #: Where the punctuation stands that could be.
        self._marks = [] if labels else [mark.start() for mark in _MARK.finditer(text) if mark[0] not in foreign]
        self._grouped = {at for found in _GROUPED.finditer(text) for at in range(*found.span())}
        self._opens_as_value = first.read(text[: self._words[1] if self._words[1:] else None].lstrip()) is not None
        self._apart = {found.end() for found in _BEFORE.finditer(text) if self._is_preamble(found)}

    def _is_preamble(self, found: re.Match[str]) -> bool:
        if not found["prose"]:
            return True
        is_sentence = bool(found["stop"]) or found["prose"].count(" ") >= LONG_WORD
        return is_sentence and not self._opens_as_value

    def starts(self) -> Iterator[Move[Spot]]:
        yield TextEdit(0, 0, ""), 0, Spot(self.first)
        size = len(self.text)
        for position in sorted(
            {*range(min(size, NEAR_END)), *range(max(size - NEAR_END, 0), size), *self._apart} - {0, size}
        ):
            if self._is_edge(position) and (not self.text[position].isspace() or self.first.read(self.text[position])):
                yield self._trimming(0, position, position in self._apart), position, Spot(self.first)

    def _is_edge(self, position: int) -> bool:
        return position in (0, len(self.text)) or not self.text[position - 1 : position + 1].isalnum()

    def _afterword(self, position: int, place: Place) -> TextEdit:
        found = _AFTER.match(self.text, position)
        is_apart = found is not None and not (
            found["prose"] and place.read(self.text[position : found.start("prose") + 2])
        )
        return self._trimming(position, len(self.text), is_apart)

    def _trimming(self, start: int, end: int, is_apart: bool) -> TextEdit:
        if is_apart and not self._labels:
            return TextEdit(start, end, "", TRIM)
        words, values, marks = (between(starts, start, end) for starts in (self._words, self._values, self._marks))
        # The words beside a label may deny it, and those beside a list's comma may be its items.
        border = start or end
        is_listed = self.text[border : border + 1] == "," and between(self._marks, border, border + 1) > 0
        may_belong = words > 0 and not is_apart and (bool(self._labels) or is_listed)
        cost = TRIM + MARK * marks + (DROP + MAKE_UP * values if values else 0)
        return TextEdit(
            start, end, "", cost, values > 0 or marks > 1 or may_belong or cuts_symbol(self.text, start, end)
        )

    def read(self, position: int, spot: Spot) -> Move[Spot] | None:
        if position == len(self.text):
            return (TextEdit(position, position, ""), position, None) if spot.place.accepts else None
        character = self.text[position]
        onward = None if spot.last == "gap" and character.isalnum() else _after(spot, character)
        return onward and (TextEdit(position, position + 1, character, 0, False, True), position + 1, onward)

    def _respellings(self, position: int, spot: Spot) -> Iterator[Move[Spot]]:
        character = self.text[position : position + 1]
        self.steps += 1
        # White space within a word would split it.
        for space in " \n" if self._is_edge(position) else "":
            if (onward := _after(spot, space)) and onward != spot:
                yield TextEdit(position, position, space, TRIM), position, onward
        if not character:
            return
        if spot.place.accepts and self._is_edge(position):
            yield self._afterword(position, spot.place), len(self.text), None
        joins = spot.last == "gap" and character.isalnum()
        written = character if spot.place.read(character) else character.swapcase().translate(_MINUS)
        if (cost := JOIN * joins + RESPELL * (written != character)) and (onward := _after(spot, written)):
            yield TextEdit(position, position + 1, written, cost, joins, True), position + 1, onward
        if position in self._grouped and character.isdigit() and not spot.last and (onward := _after(spot, "0")):
            yield TextEdit(position, position, "0", RESPELL), position, onward
        if character.isspace():
            yield TextEdit(position, position + 1, "", TRIM), position + 1, _parted(spot)

    def _characters(self, position: int, spot: Spot) -> Iterator[Move[Spot]]:
        self.steps += REPEAT_STEPS
        for character, place in _options(spot.place):
            edit = TextEdit(position, position, character, *self._price(character, position, spot.place))
            yield edit, position, Spot(place, "word" if character.isalnum() else "")
        if position == len(self.text):
            # A focused search could not write a long ending a character at a time.
            if len(ending := spot.place.ending or "") > 1:
                self.steps += len(ending)
                yield TextEdit(position, position, ending, dropping(1) * len(ending) + 1, True), position, None
            return
        character = self.text[position]
        cost, content = self._price(character, position, spot.place)
        onward = spot if character.isalnum() else _parted(spot)
        content |= is_symbol(self.text, position) and position not in self._grouped
        yield TextEdit(position, position + 1, "", cost, content), position + 1, onward
        for end in repeat_ends(self.text, position):
            dropped = self.text[position:end]
            # Equal numbers may have lost the mark between them. In a text without any, they have.
            has_number = any(map(str.isdigit, dropped))
            cost = MARK + REPEAT if has_number and " " in dropped and not self._marks else REPEAT
            yield TextEdit(position, end, "", cost, has_number or (bool(self._labels) and len(dropped) == 1)), end, spot

    def _price(self, character: str, position: int, place: Place) -> tuple[int, bool]:
        """Of adding or dropping it, and whether that touches content."""
        if not character.isalnum():
            is_part = character == "_" or (bool(self._labels) and is_symbol(character, 0))
            return MARK, is_part or not self._is_edge(position)
        if character.isdigit() or not _is_fixed(place):
            return dropping(1), True
        index = bisect_left(self._words, position) - 1
        is_within = index >= 0 and position <= self._word_ends[index]
        size = self._word_ends[index] - self._words[index] if is_within else 0
        return MARK, size < LONG_WORD + bool(self._labels)


@lru_cache(maxsize=1024)
def nearest_text(text: str, term: Term) -> tuple[TextEdit, int]:
    """The edit to the nearest text of a term, if a short search finds one, and the steps taken."""
    search = Search(TextEditor(text, first_place(Context(term))), STRING_STEPS)
    with suppress(OutOfSteps):
        for end in search.ends():
            fitted = "".join(node.edit.written for node in end.path())
            is_changed = end.touched > 0 or _LETTERS.findall(fitted.lower()) != _LETTERS.findall(text.lower())
            return TextEdit(0, len(text), fitted, end.cost, is_changed), search.steps
    return TextEdit(0, len(text), text, NEVER), search.steps


def _after(spot: Spot, character: str) -> Spot | None:
    place = spot.place.read(character)
    return Spot(place, "word" if character.isalnum() else "") if place else None


def _parted(spot: Spot) -> Spot:
    return Spot(spot.place, spot.last and "gap")


@lru_cache(maxsize=20_000)
def _options(place: Place) -> list[tuple[str, Place]]:
    """Of the characters that cost the same and lead to one place, two: enough to show that there is a choice."""
    found: dict[tuple[Place, bool, bool], list[str]] = {}
    for character, onward in place.options():
        found.setdefault((onward, character.isalnum(), character.isdigit()), []).append(character)
    return [(character, onward) for (onward, _, _), characters in found.items() for character in characters[:2]]


@lru_cache(maxsize=20_000)
def _is_fixed(place: Place) -> bool:
    letters = [(low, high) for low, high, _ in place.term.moves if high > ord("A")]
    return all(high - low <= FEW_LETTERS for low, high in letters)


@lru_cache(maxsize=4096)
def _is_in_alphabet(first: Place, character: str) -> bool:
    return any(place.read(character) for place in _some_places(first))


@lru_cache(maxsize=8)
def _some_places(first: Place) -> list[Place]:
    places = [first]
    for place in places:
        if len(places) < SAMPLED:
            places += dict.fromkeys(onward for _, onward in _options(place) if onward not in places)
    return places
