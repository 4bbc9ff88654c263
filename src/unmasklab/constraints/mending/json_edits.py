"""The edits of a JSON text. They take it a piece at a time, and the schema's terms say which may stand where."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

from rapidfuzz import process
from rapidfuzz.distance import OSA

from unmasklab.constraints.mending import json_text
from unmasklab.constraints.mending.edits import DROP, MAKE_UP, MARK, REPEAT, RESPELL, TRIM, Edit, dropping
from unmasklab.constraints.mending.json_text import NUMBER, PIECE, WORD, Outline
from unmasklab.constraints.mending.places import Place
from unmasklab.constraints.mending.repeats import repeat_ends
from unmasklab.constraints.mending.search import Move
from unmasklab.constraints.mending.spelling import renaming
from unmasklab.constraints.schemas.parser import _Key, _Value

_SPACE = re.compile(r"[ \t\r\n]*")
_NOISE = re.compile(r"(?://|#)[^\n]*|/\*.*?(?:\*/|$)|[^\S \t\r\n]|[\ufeff\u200b]|```\w*", re.DOTALL)
_STARTS = re.compile(rf"""[\[{{(]|(?<!\w)["'“]|{WORD}""")
_WORDS = {"true": "true", "false": "false", "null": "null", "none": "null", "undefined": "null", "nil": "null"}
_OTHER_MARKS = {"(": "[", ")": "]", "=": ":", ";": ",", "，": ",", "：": ":", "]": "}", "}": "]"}
# Of a long list of names, so many of the nearest are tried. No longer word is taken for a name.
MOST_NAMES, LONGEST_NAME = 12, 200
# A record is dropped only if more than its values would have to be made up.
RECORD = 600
# Leaving a string's last words to other readings cuts it in two.
MOST_DIGITS = 400


class JsonEditor:
    """`refused` are the starts of values that fit the terms, but not the judge."""

    def __init__(self, text: str, first: Place, outline: Outline, refused: Collection[int]) -> None:
        self.text, self.first, self.outline, self.refused = text, first, outline, refused
        self.tiers = [(RESPELL, self._respellings), (REPEAT, self._marks), (DROP, self._content)]
        self._strings: dict[int, list[tuple[Edit, str]]] = {}

    def starts(self) -> Iterator[Move[Place]]:
        text, start = self.text, self._skip(0)
        yield Edit(0, 0, ""), start, self.first
        takes_scalars = any(mark not in "[{ \t\r\n" for mark, _ in self.first.options())
        for found in _STARTS.finditer(text, start + 1):
            position, opens = found.start(), found[0] in "[{("
            # A value that has lost its bracket starts a line, or follows a colon.
            if opens or takes_scalars or text[position - 1] == "\n" or text[position - 2 : position] == ": ":
                yield self.outline.preamble(position, opens), position, self.first

    def read(self, position: int, place: Place) -> Move[Place] | None:
        found = PIECE.match(self.text, position)
        if found is None:
            return (Edit(position, position, ""), position, None) if place.accepts else None
        piece, end = found[0], found.end()
        # The space ends a number, so that `1 2` is never read as 12.
        onward = place.read(piece if piece in "[]{},:" else piece + " ")
        if onward is None or piece == '"' or position in self.refused:
            return None
        return Edit(position, end, piece, 0, False, piece not in "[]{},:"), self._skip(end), onward

    def _skip(self, position: int) -> int:
        return _SPACE.match(self.text, position).end()  # type: ignore[union-attr]

    def _behind(self, position: int) -> int:
        """Where the last piece ended."""
        while position and self.text[position - 1] in " \t\r\n":
            position -= 1
        return position

    def _tried(self, place: Place, edits: Iterator[Edit]) -> Iterator[Move[Place]]:
        for edit in edits:
            ending = " " if edit.written[-1:] not in "[]{},:" else ""
            if onward := place.read(edit.written + ending):
                yield edit, self._skip(edit.end), onward

    def _respellings(self, position: int, place: Place) -> Iterator[Move[Place]]:
        if position == len(self.text):
            return
        if place.accepts:
            end = self._behind(position)
            # A closing bracket that the text has not opened shows that the value went on.
            yield self.outline.afterword(end, self.outline.depth(end) == 0), len(self.text), None
        if noise := _NOISE.match(self.text, position):
            yield Edit(position, noise.end(), "", TRIM), self._skip(noise.end()), place
        if position not in self.refused and self.text[position] not in "[]{},:" and not _is_between(place):
            yield from self._tried(place, self._scalars(position, place))

    def _scalars(self, position: int, place: Place) -> Iterator[Edit]:
        """Other readings of the string, number or word that starts here."""
        if position not in self._strings:
            self._strings[position] = [(edit, _quoted(edit.written)) for edit in json_text.strings(self.text, position)]
        is_key, takes_strings = _is_key(place), place.read('"') is not None
        for edit, quoted in self._strings[position]:
            start, end, word, cost, content, is_quoted = edit
            if not is_key and (value := _other_value(word.strip())) is not None:
                # A string that may stand as it is stays one.
                if not (is_quoted and place.read(quoted)):
                    yield Edit(start, end, value, cost if is_quoted else RESPELL, content, True)
                if not is_quoted and (value == "null" or place.read(value + " ")):
                    continue
                is_quoted = True
            if not takes_strings:
                continue
            if quoted != self.text[start:end]:
                yield Edit(start, end, quoted, cost, content, is_quoted or self.outline.depth(start) > 0)
            if len(word) <= LONGEST_NAME and not content:
                for name, more, is_guess in _near_names(place, word):
                    if is_quoted or not is_guess or self.outline.depth(start):
                        yield Edit(start, end, name, cost + more, is_guess, True)
        if place is self.first and not place.read("[") and not place.read("{") and self.text[position] not in "\"'":
            whole = self.text[position:].rstrip()
            if position == self._skip(0) and not whole.startswith("```"):
                yield Edit(position, position + len(whole), _quoted(whole), REPEAT - 1, False, True)

    def _marks(self, position: int, place: Place) -> Iterator[Move[Place]]:
        if not place.accepts:
            yield from self._tried(place, self._new_marks(position, place))
        if position < len(self.text):
            for edit in self._dropped_marks(position):
                yield edit, self._skip(edit.end), place

    def _new_marks(self, position: int, place: Place) -> Iterator[Edit]:
        behind, mark = self._behind(position), self.text[position : position + 1]
        for closing in "]}":
            yield Edit(behind, behind, closing, MAKE_UP if place.fresh else MARK, place.fresh)
        if not mark:
            ending = place.ending or ""
            if len(ending) > 1 and not ending.strip("]}") and not place.fresh:
                yield Edit(behind, behind, ending, MARK * len(ending))
            return
        yield Edit(behind, behind, ",", MARK)
        yield Edit(behind, behind, ":", MARK)
        if mark not in ",:":
            yield Edit(position, position, "{", MARK)
            # Where anything may stand, lists in lists would never end.
            if not (place.read("[[[[") and place.read("0]")):
                yield Edit(position, position, "[", MARK)
        if mark in _OTHER_MARKS:
            yield Edit(position, position + 1, _OTHER_MARKS[mark], REPEAT if mark in "()" else MARK + REPEAT)

    def _dropped_marks(self, position: int) -> Iterator[Edit]:
        text, mark = self.text, self.text[position]
        for end in repeat_ends(text, position, self.outline.member_end(position + (mark == ",")) - position):
            yield Edit(position, end, "", REPEAT)
        if text.startswith("...", position) or mark == "…":
            # Something was left out here.
            yield Edit(position, position + (1 if mark == "…" else 3), "", MARK, True)
        elif mark == ":" or (mark in "[]{}" and self.outline.balanced):
            # These say what belongs to what.
            yield Edit(position, position + 1, "", dropping(1), True)
        elif not mark.isalnum():
            is_sign = mark in "-." and text[position + 1 : position + 2].isdigit()
            yield Edit(position, position + 1, "", MAKE_UP if is_sign else MARK, is_sign)

    def _content(self, position: int, place: Place) -> Iterator[Move[Place]]:
        if place.accepts:
            return
        yield from self._tried(place, self._made_up(position, place))
        if position == len(self.text):
            return
        text, mark = self.text, self.text[position]
        if mark not in "[]{},:":
            end = PIECE.match(text, position).end()  # type: ignore[union-attr]
            values = max(self.outline.count(position, end), 1)
            yield Edit(position, end, "", dropping(values), True), self._skip(end), place
        if mark not in "]}:" and place is not self.first:
            start = self._skip(position + 1) if mark == "," else position
            end = self.outline.member_end(start)
            cost = dropping(max(self.outline.count(start, end), 1))
            cost += RECORD if text[start : start + 1] in ("[", "{") and end < len(text) else 0
            # A first member takes the comma after it along, and any other the one before.
            if place.fresh and text[end : end + 1] == ",":
                end = self._skip(end + 1)
            if place.fresh or mark == ",":
                yield Edit(position, end, "", cost, True), self._skip(end), place

    def _made_up(self, position: int, place: Place) -> Iterator[Edit]:
        text, behind = self.text, self._behind(position)
        wants_value = not _is_between(place) and not _is_key(place)
        if wants_value and position < len(text) and text[position] not in ",]}":
            yield from self._nearest(position, place)
            end = self._behind(self.outline.member_end(position))
            if place is not self.first and (value := _first_value(place.ending or "")):
                cost = _making(value) + MARK + dropping(self.outline.count(position, end) - 1) - DROP
                yield Edit(position, end, value, max(cost, MAKE_UP + MARK), True)
        elif wants_value and not place.fresh and (value := _first_value(place.ending or "")):
            yield Edit(position, position, value, _making(value), True)
        if text[position : position + 1] in ("", "]", "}", "`", "<") and (rest := _members(place.ending or "")):
            yield Edit(behind, behind, rest, _making(rest), True)

    def _nearest(self, position: int, place: Place) -> Iterator[Edit]:
        """A number rounded, or as much of a string as may stand."""
        found = PIECE.match(self.text, position)
        assert found
        if position in self.refused:
            return
        if NUMBER.fullmatch(found[0]) and (number := _other_value(found[0])) and "e" not in number.lower():
            yield Edit(position, found.end(), str(round(Decimal(number))), MAKE_UP + TRIM + MARK // 2, True, True)
        elif found[0][0] == '"':
            inside, longest = place.read('"'), 0
            for size, character in enumerate(found[0][1:-1], start=2):
                if inside is None or (inside := inside.read(character)) is None:
                    break
                longest = size if character != "\\" and inside.read('" ') else longest
            if longest:
                yield Edit(position, found.end(), found[0][:longest] + '"', MAKE_UP, True, True)


def _is_key(place: Place) -> bool:
    return isinstance(place.context, _Key)


def _is_between(place: Place) -> bool:
    """Whether only punctuation may follow."""
    return place.term is not place.context.lexeme or not isinstance(place.context, _Key | _Value)


@lru_cache(maxsize=4096)
def _names(place: Place) -> list[str]:
    context = place.context
    if isinstance(context, _Key):
        names = context.keys.names
    else:
        names = [value for form in context.scalars if form.kind == "string" for value in form.shape.values or ()]
    return sorted({name for name in names if place.read(_quoted(name))})


@lru_cache(maxsize=4096)
def _near_names(place: Place, word: str) -> list[tuple[str, int, bool]]:
    """Each as JSON, with its cost and whether it is a guess."""
    names = _names(place)
    if len(names) > MOST_NAMES:
        nearest = process.extract(word, names, scorer=OSA.distance, processor=str.casefold, limit=MOST_NAMES)
        names = [name for name, _, _ in nearest]
    return [(_quoted(name), *renaming(word, name, _is_key(place))) for name in names if name != word]


def _quoted(word: str) -> str:
    return json.dumps(word, ensure_ascii=False)


def _other_value(word: str) -> str | None:
    """The JSON of a number, a constant, a list or an object that is written as `word`."""
    if word[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            json.loads(word)
            return word
    if len(word) <= MOST_DIGITS and NUMBER.fullmatch(word):
        number = Decimal(word.replace("_", "")) if len(word.lower().partition("e")[2]) < 5 else None
        if number is not None and abs(number.adjusted()) < MOST_DIGITS:
            return f"{int(number)}" if number == number.to_integral_value() else f"{number:f}"
    return _WORDS.get(word.lower())


def _first_value(ending: str) -> str:
    try:
        return ending[: json.JSONDecoder().raw_decode(ending)[1]]
    except (ValueError, RecursionError):
        return ""


def _members(ending: str) -> str:
    """What stands before the bracket that closes the innermost list or object."""
    depth = 0
    for piece in PIECE.finditer(ending):
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if depth < 0:
            return ending[: piece.start()]
    return ""


def _making(written: str) -> int:
    return MAKE_UP * (1 + sum(piece == "," for piece in PIECE.findall(written.lstrip(","))))
