"""The edits of a text under a regex, a grammar or choices, a character at a time."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from unmasklab.constraints.mending.edits import DROP, EACH_DROPPED, MAKE_UP, MARK, REPEAT, RESPELL, TRIM, Edit
from unmasklab.constraints.mending.places import Place
from unmasklab.constraints.mending.repeats import repeat_ends
from unmasklab.constraints.mending.search import Move

# Where at most so many letters may come next, the constraint fixes the word.
FEW_LETTERS = 8
# So many places are asked which characters the language has.
SAMPLED = 150
_WORD = re.compile(r"\w+")
# What sets prose apart from the value.
_BEFORE = re.compile(r"(?:```\w*\s*|:\s+|\n\s*\n\s*)[\"'`*]*$")
_AFTER = re.compile(r"\s*```|[ \t]*\n\s*\n")
# How far back the first is looked for.
NEAR = 40


class Spot(NamedTuple):
    """`last` is "word" after a letter or digit, and "gap" once a separator after it is dropped."""

    place: Place
    last: str = ""


class TextEditor:
    def __init__(self, text: str, first: Place, labels: Sequence[str]) -> None:
        self.text, self.first, self.labels = text, first, {label.casefold() for label in labels}
        self.tiers = [(RESPELL, self._respellings), (REPEAT, self._characters)]
        self._words = list(_WORD.finditer(text))
        #: Where the words start that could be part of a value.
        self._values = [word.start() for word in self._words if self._may_be_value(word[0])]

    def _may_be_value(self, word: str) -> bool:
        if self.labels:
            return word.casefold() in self.labels
        return all(_is_in_alphabet(self.first, character) for character in word)

    def starts(self) -> Iterator[Move[Spot]]:
        yield Edit(0, 0, ""), 0, Spot(self.first)
        for position in range(1, len(self.text)):
            # A value starts at a word's edge, and not in white space that it can't have.
            if self._is_edge(position) and _may_start(self.first, self.text[position]):
                yield self.trimming(0, position), position, Spot(self.first)

    def _is_edge(self, position: int) -> bool:
        return position == 0 or not self.text[position - 1 : position + 1].isalnum()

    def trimming(self, start: int, end: int) -> Edit:
        text = self.text
        apart = (
            _BEFORE.search(text, max(end - NEAR, 0), end) if end < len(text) else start and _AFTER.match(text, start)
        )
        values = bisect_left(self._values, end) - bisect_left(self._values, start)
        if apart:
            return Edit(start, end, "", TRIM + RESPELL * values)
        # The words beside a label may deny it, and a sign or a point belongs to its number.
        edge = text[end - 1 : end + 1] if end < len(text) else ""
        is_sign = edge[:1] in ("-", ".") and edge[1:].isdigit()
        has_words = bool(self.labels) and _WORD.search(text, start, end) is not None
        cost = TRIM + (DROP + MAKE_UP * values if values else 0)
        return Edit(start, end, "", cost, values > 0 or has_words or is_sign)

    def read(self, position: int, spot: Spot) -> Move[Spot] | None:
        if position == len(self.text):
            return (Edit(position, position, ""), position, None) if spot.place.accepts else None
        character = self.text[position]
        if spot.last == "gap" and character.isalnum():
            return None
        onward = _after(spot, character)
        return onward and (Edit(position, position + 1, character, 0, False, True), position + 1, onward)

    def _respellings(self, position: int, spot: Spot) -> Iterator[Move[Spot]]:
        if position == len(self.text):
            return
        if spot.place.accepts and self._is_edge(position):
            yield self.trimming(position, len(self.text)), len(self.text), None
        character = self.text[position]
        joining = MAKE_UP if spot.last == "gap" and character.isalnum() else 0
        if onward := _after(spot, character):
            if joining:
                yield Edit(position, position + 1, character, joining, True, True), position + 1, onward
        elif onward := _after(spot, character.swapcase()):
            edit = Edit(position, position + 1, character.swapcase(), RESPELL + joining, joining > 0, True)
            yield edit, position + 1, onward
        if character.isspace():
            yield Edit(position, position + 1, "", TRIM), position + 1, _parted(spot)
        # White space within a word would split it.
        for space in " \n" if self._is_edge(position) else "":
            if (onward := _after(spot, space)) and onward != spot:
                yield Edit(position, position, space, TRIM), position, onward

    def _characters(self, position: int, spot: Spot) -> Iterator[Move[Spot]]:
        is_fixed = _is_fixed(spot.place)
        for character, place in _options(spot.place):
            cost, content = price(character, is_fixed)
            if not character.isalnum() and not self._is_edge(position) and position < len(self.text):
                cost += TRIM
            yield Edit(position, position, character, cost, content), position, Spot(place, _kind(character))
        if position == len(self.text):
            if len(ending := spot.place.ending or "") > 1:
                yield Edit(position, position, ending, MAKE_UP * len(ending), True), position, None
            return
        character = self.text[position]
        cost, content = price(character, is_fixed)
        if character in "-." and self.text[position + 1 : position + 2].isdigit():
            content = True
        yield (
            Edit(position, position + 1, "", cost, content),
            position + 1,
            spot if character.isalnum() else _parted(spot),
        )
        for end in repeat_ends(self.text, position):
            yield Edit(position, end, "", REPEAT), end, spot


def price(character: str, is_fixed: bool) -> tuple[int, bool]:
    """Of adding or dropping it, and whether it is content."""
    if character.isdigit() or (character.isalnum() and not is_fixed):
        return DROP + EACH_DROPPED, True
    return MARK, False


def _kind(character: str) -> str:
    return "word" if character.isalnum() else ""


def _after(spot: Spot, character: str) -> Spot | None:
    place = spot.place.read(character)
    return place and Spot(place, _kind(character))


def _parted(spot: Spot) -> Spot:
    return Spot(spot.place, spot.last and "gap")


@lru_cache(maxsize=20_000)
def _options(place: Place) -> list[tuple[str, Place]]:
    """One character for each place and price."""
    found: dict[tuple[Place, bool, bool], str] = {}
    for character, onward in place.options():
        found.setdefault((onward, character.isalnum(), character.isdigit()), character)
    return [(character, onward) for (onward, _, _), character in found.items()]


@lru_cache(maxsize=20_000)
def _is_fixed(place: Place) -> bool:
    """Whether the next letter is one of a few, each with its own sequel."""
    runs = [
        high - low
        for low, high, _ in place.term.moves
        if chr(low).isalpha() or chr(high - 1).isalpha() or high - low > 25
    ]
    return all(size <= FEW_LETTERS for size in runs) and (place.read(" ") is None or True)


@lru_cache(maxsize=4096)
def _may_start(first: Place, character: str) -> bool:
    return not character.isspace() or first.read(character) is not None


@lru_cache(maxsize=4096)
def _is_in_alphabet(first: Place, character: str) -> bool:
    return any(place.read(character) for place in _some_places(first))


@lru_cache(maxsize=8)
def _some_places(first: Place) -> list[Place]:
    places = [first]
    for place in places:
        if len(places) < SAMPLED:
            places += [onward for _, onward in _options(place) if onward not in places]
    return places
