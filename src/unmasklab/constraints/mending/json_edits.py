"""The edits of a JSON text. They take it a piece at a time, and the schema's terms say which may stand where."""

import json
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice

from rapidfuzz import process
from rapidfuzz.distance import OSA

from unmasklab.constraints.mending.edits import (
    DROP,
    GUESS,
    MAKE_UP,
    MARK,
    NEAR_END,
    REPEAT,
    RESPELL,
    TRIM,
    TextEdit,
    dropping,
)
from unmasklab.constraints.mending.json_outline import PIECE, WORD, Outline
from unmasklab.constraints.mending.json_readings import BARE_WORD, NUMBER, as_json, other_value, strings
from unmasklab.constraints.mending.places import MOST_TRIED, Place
from unmasklab.constraints.mending.repeats import REPEAT_STEPS, repeat_ends
from unmasklab.constraints.mending.search import LONG, STATE_STEPS, Move
from unmasklab.constraints.mending.spelling import near_constants, renaming
from unmasklab.constraints.mending.symbols import is_symbol
from unmasklab.constraints.mending.text_edits import nearest_text
from unmasklab.constraints.schemas.parser import asks_for, expects, listed_at, string_terms

_SPACE = re.compile(r"[ \t\r\n]*")
_NOISE = re.compile(
    r"""(?://|#(?!\w[^\n]{0,200}[,"\]}]))[^\n]*|/\*.*?(?:\*/|$)|[^\S \t\r\n]|[\ufeff\u200b]|```\w*""", re.DOTALL
)
_STARTS = re.compile(rf"""[\[{{(]|(?<!\w)["'“]|{WORD}""")
_GLUED = re.compile(r'"?(?P<word>[^"\n]{1,200})(?P<colon>"\s*:)?')
#: Without its opening quote, its closing one would open another string.
_SOUND_STRING = re.compile(r'"(?![\[{,:])[^"\n]{1,400}"\s*[,:}\]]')
_EMPTY_STRING = re.compile(r'[,:\[]\s*+("")(?=\s*+[,\]}])')
_SIGN = re.compile(r"(?:[-−–]\s*\.?|\.)\d")
_HOLDS_VALUE = re.compile(r"""\w|\[\]|\{\}|["']{2}""")
#: The start of an item that follows another, or that is left open.
_NEXT_ITEM = re.compile(r"[\]}][\s,]*+[\[{]|[\[{][^\[\]{}]*+\Z")
_OTHER_MARKS = {"(": "[", ")": "]", "=": ":", ";": ",", "，": ",", "：": ":", "]": "}", "}": "]"}
# Of a long list of names, so many of the nearest are tried. No longer word is taken for a name.
MOST_NAMES, LONGEST_NAME, LONGEST_KEY = 12, 200, 40
# The longest string whose characters are edited to fit a pattern or a format.
LONGEST_PATTERNED = 80


class JsonEditor:
    def __init__(self, text: str, first: Place, outline: Outline, after_clash: bool = False) -> None:
        #: Whether the text fits two branches of a `oneOf`, so that a value may have to leave the type of one.
        self._after_clash = after_clash
        self.text, self.first, self.outline, self.steps = text, first, outline, 0
        self.tiers = [(RESPELL, self._respellings), (REPEAT, self._marks), (DROP, self._content)]
        self._strings: dict[int, list[tuple[TextEdit, str]]] = {}
        self._gaps = {gap.end(): gap.start() for gap in re.finditer(r"[ \t\r\n]+", text)}
        #: Where the quotes of each empty string stand. Without one of them, it is lost, or joins its neighbours.
        self._empty_strings = {at for found in _EMPTY_STRING.finditer(text) for at in range(*found.span(1))}
        self._ended: set[Place] = set()
        self._bare_text = text.strip().rstrip(".")
        self._nests = bool(first.read("[") or first.read("{"))

    def starts(self) -> Iterator[Move[Place]]:
        text, start = self.text, self._skip(0)
        if not self.outline.start:
            yield TextEdit(0, 0, ""), start, self.first
        takes_scalars = any(mark not in "[{ \t\r\n" for mark, _ in self.first.options())
        for found in _STARTS.finditer(text, self.outline.start):
            position, opens = found.start(), found[0] in "[{("
            # A value that has lost its bracket starts a line, or follows a colon.
            may_start = takes_scalars or text[position - 1] == "\n" or text[position - 2 : position] == ": "
            may_start &= min(position, len(text) - position) < NEAR_END
            may_start &= not (self._nests and self.outline.depth(position))
            if position > start and (opens or may_start):
                self.steps += 2
                yield self.outline.preamble(position, opens, self._is_whole(position)), position, self.first

    def read(self, position: int, place: Place) -> Move[Place] | None:
        found = PIECE.match(self.text, position)
        if found is None:
            return (TextEdit(position, position, ""), position, None) if place.accepts else None
        piece, end = found[0], found.end()
        # The space ends a number, so that `1 2` is never read as 12.
        onward = place.read(piece if piece in "[]{},:" else piece + " ")
        if onward is None or piece == '"':
            # A quote that nothing closes was followed to the end.
            self.steps += (len(self.text) - position if piece == '"' else len(piece)) // LONG
            return None
        return TextEdit(position, end, piece, 0, False, piece not in "[]{},:"), self._skip(end), onward

    def _is_whole(self, position: int) -> bool:
        """Whether an object starts here, and the answer is no list that could hold several."""
        return self.text[position] == "{" and not self.first.read("[")

    def _skip(self, position: int) -> int:
        end = _SPACE.match(self.text, position).end()  # type: ignore[union-attr]
        self.steps += (end - position) // LONG**2
        return end

    def _behind(self, position: int) -> int:
        """Where the last piece ended."""
        return self._gaps.get(position, position)

    def _tried(self, place: Place, edits: Iterator[TextEdit]) -> Iterator[Move[Place]]:
        for edit in edits:
            self.steps += 1 + len(edit.written) // LONG
            ending = " " if edit.written[-1:] not in "[]{},:" else ""
            if onward := place.read(edit.written + ending):
                yield edit, self._skip(edit.end), onward

    def _respellings(self, position: int, place: Place) -> Iterator[Move[Place]]:
        if position == len(self.text):
            return
        if place.accepts:
            yield self.outline.afterword(self._behind(position), self._is_whole(position)), len(self.text), None
        if noise := _NOISE.match(self.text, position):
            yield TextEdit(position, noise.end(), "", TRIM), self._skip(noise.end()), place
        if self.text[position] not in "[]{},:" and _expects(place):
            yield from self._tried(place, self._scalars(position, place))

    def _scalars(self, position: int, place: Place) -> Iterator[TextEdit]:
        """Other readings of the string, number or word that starts here."""
        if position not in self._strings:
            edits, quotes = strings(self.text, position)
            self._strings[position] = [(edit, as_json(edit.written)) for edit in edits]
            self.steps += quotes + sum(2 + len(edit.written) // LONG for edit in edits)
            self.steps += sum(self.text.count("\\", position, edit.end) for edit in edits) // 2
        is_key, takes_strings = _expects(place) == "key", place.read('"') is not None
        for edit, quoted in self._strings[position]:
            start, end, word, cost, content, is_quoted = edit
            if is_key and '"' in word and cost > RESPELL:
                # No key has a raw quote in it.
                continue
            if not is_key and (value := other_value(word.strip())) is not None:
                if retyped := self._retyped(place, self.text[start:end], value):
                    yield TextEdit(start, end, retyped, cost + RESPELL, content, True)
                # Otherwise a string that may stand as it is stays one.
                if not (is_quoted and place.read(quoted)):
                    # The comma in a number may be a point, or part two numbers.
                    joins = "," in word and value[0] not in "[{"
                    yield TextEdit(start, end, value, RESPELL if cost == BARE_WORD else cost, content or joins, True)
                if not is_quoted and (value == "null" or place.read(value + " ")):
                    continue
                is_quoted = True
            # A bare word outside all brackets is prose, unless the text has lost its first bracket.
            keeps = is_quoted or self.outline.depth(start) > 0
            if not takes_strings:
                if not is_key and (keeps or word == self._bare_text):
                    for name, more, is_guess in near_constants(word[:LONGEST_NAME].lower()):
                        yield TextEdit(start, end, name, cost + more, content or is_guess, True)
                continue
            if quoted != self.text[start:end] and (keeps or place is not self.first):
                yield TextEdit(start, end, quoted, cost, content, keeps)
            if len(word) <= LONGEST_NAME:
                self.steps += len(listed_at(place.context)) // LONG
                for name, more, is_guess in _near_names(place, word):
                    if keeps or not is_guess:
                        yield TextEdit(start, end, name, cost + more, content or is_guess, True)
        if place is self.first and not self._nests and self.text[position] not in "\"'":
            whole = self.text[position:].rstrip()
            if position == self._skip(0) and not whole.startswith("```") and whole.count('"') % 2 == 0:
                yield TextEdit(position, position + len(whole), as_json(whole), REPEAT - 1, False, True)

    def _retyped(self, place: Place, written: str, value: str) -> str | None:
        """`"1"` for `1`, or the reverse, though it may stand so far. In a union, a later tag may rule it out.

        The new type must be asked for, or this would be a cheap way around any `if`.
        """
        if value == "null" or value[0] in "[{" or written not in (value, as_json(value)):
            return None
        if written == value:
            retyped, kind = as_json(value), "string"
        else:
            retyped, kind = value, value if value in ("true", "false") else "number"
        is_wanted = self._after_clash or asks_for(place.context, kind)
        return retyped if is_wanted and place.read(written + " ") else None

    def _marks(self, position: int, place: Place) -> Iterator[Move[Place]]:
        if not place.accepts:
            yield from self._tried(place, self._new_marks(position, place))
        if _expects(place):
            yield from self._tried(place, self._unglued(position, place))
        if position < len(self.text):
            for edit in chain(self._repeats(position, place), self._dropped_marks(position, place)):
                if self.text[position : edit.end] == '"' and position in self._empty_strings:
                    edit = edit._replace(cost=dropping(1), content=True)
                yield edit, self._skip(edit.end), place

    def _new_marks(self, position: int, place: Place) -> Iterator[TextEdit]:
        behind, mark = self._behind(position), self.text[position : position + 1]
        # Closing a list or an object at once makes it an empty one. After a key, it may well have been.
        emptying = (
            MAKE_UP if place.fresh and not self.text[max(behind - 8, 0) : behind - 1].rstrip().endswith(":") else 0
        )
        for closing in "]}":
            yield TextEdit(behind, behind, closing, MARK + TRIM * (mark == ",") + emptying, place.fresh)
        if mark in ("", "`", "<") and (ending := self._ending(place))[1:] and not ending.strip("]}"):
            # A text that was cut short has one fault, however many brackets it lacks.
            yield TextEdit(behind, behind, ending, MARK + TRIM * (len(ending) - 1) + emptying, place.fresh)
        if not mark:
            return
        yield TextEdit(behind, behind, ",", MARK)
        yield TextEdit(behind, behind, ":", MARK)
        if mark not in ",:":
            yield TextEdit(position, position, "{", MARK, mark == "}")
            # Where anything may stand, lists in lists would never end.
            if not (place.read("[[[[") and place.read("0]")):
                yield TextEdit(position, position, "[", MARK, mark == "]")
        if mark in _OTHER_MARKS and not (mark in "]}" and self.outline.balanced):
            yield TextEdit(position, position + 1, _OTHER_MARKS[mark], REPEAT if mark in "()" else MARK + REPEAT)

    def _unglued(self, position: int, place: Place) -> Iterator[TextEdit]:
        """A token such as `":"` is lost, so a key and a value have run together. The key's name tells where."""
        if not (found := _GLUED.match(self.text, position)):
            return
        word, start = found["word"], found.start("word")
        if _expects(place) == "key":
            for size in () if found["colon"] else range(len(word)):
                if _is_name(place, word[:size]):
                    yield TextEdit(position, start + size, as_json(word[:size]), MARK, False, True)
        elif found["colon"]:
            for cut in range(max(len(word) - LONGEST_KEY, 1), len(word)):
                value = as_json(word[:cut]) if start > position else word[:cut]
                if (onward := place.read(value + ",")) and _is_name(onward, word[cut:]):
                    yield TextEdit(position, start + cut, value, MARK, False, True)
            self.steps += min(len(word), LONGEST_KEY) * (1 + len(word) // LONG)

    def _ending(self, place: Place) -> str:
        if place not in self._ended:
            self._ended.add(place)
            self.steps += MOST_TRIED * STATE_STEPS // 4 if place.ending is None else len(place.ending) * 4
        return place.ending or ""

    def _repeats(self, position: int, place: Place) -> Iterator[TextEdit]:
        text, mark, behind = self.text, self.text[position], self._behind(position)
        self.steps += REPEAT_STEPS
        bracket, has_commas = self.outline.around(position)
        in_list = bracket == "[" or _expects(place.read(",") or place) == "value"
        is_item = (in_list or (place.accepts and self._nests)) and text[behind - 1] != ":"
        member_end = self.outline.member_end(position + (mark == ","))
        for start in {behind, position}:
            for end in repeat_ends(text, start, member_end - start):
                dropped = text[position:end]
                spans_items = _NEXT_ITEM.search(dropped) is not None
                if (is_item or spans_items) and _HOLDS_VALUE.search(dropped):
                    # Equal items may have lost the comma between them. In a list without any, they have.
                    if has_commas and not spans_items:
                        yield TextEdit(start, end, "", REPEAT, True)
                elif dropped:
                    is_nested = not dropped.strip("[") and place.read(text[position : end + 1])
                    is_paired = self.outline.balanced and not dropped.strip("]}")
                    yield TextEdit(start, end, "", dropping(1) if is_paired else MARK + REPEAT if is_nested else REPEAT)

    def _dropped_marks(self, position: int, place: Place) -> Iterator[TextEdit]:
        text, mark = self.text, self.text[position]
        # A bracket that may open here is more likely to have lost its partner than to be a stray one.
        opens = mark in "[{" and place.read(mark) is not None
        if text.startswith("...", position) or mark == "…":
            # Something was left out here.
            yield TextEdit(position, position + (1 if mark == "…" else 3), "", MARK, True)
        elif (
            (mark == ":" and text[self._behind(position) - 1] not in ",:[{")
            or (mark in "[]{}" and self.outline.balanced)
            or _SIGN.match(text, position)
        ):
            # These say what belongs to what.
            yield TextEdit(position, position + 1, "", dropping(1), True)
        elif not (mark.isalnum() or (opens and place is self.first) or _SOUND_STRING.match(text, position)):
            cost = MARK + REPEAT * (opens or mark == "\\")
            yield TextEdit(position, position + 1, "", cost, mark == "." or is_symbol(text, position))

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
            yield TextEdit(position, end, "", dropping(values), True), self._skip(end), place
        if mark not in "]}:" and place is not self.first:
            start = self._skip(position + 1) if mark == "," else position
            end = self.outline.member_end(start)
            cost = self.outline.dropping(start, end)
            # A first member takes the comma after it along, and any other the one before.
            if place.fresh and text[end : end + 1] == ",":
                end = self._skip(end + 1)
            if place.fresh or mark == ",":
                yield TextEdit(position, end, "", cost, True), self._skip(end), place

    def _made_up(self, position: int, place: Place) -> Iterator[TextEdit]:
        text, behind = self.text, self._behind(position)
        wants_value = _expects(place) == "value"
        if wants_value and position < len(text) and text[position] not in ",]}":
            yield from self._nearest(position, place)
            end = self._behind(self.outline.member_end(position))
            if place is not self.first and (value := _first_value(self._ending(place))):
                # A little dearer than dropping a key with its value, or than guessing a name.
                cost = _making(value) + MARK + self.outline.dropping(position, end) - dropping(1)
                yield TextEdit(position, end, value, cost, True)
        elif wants_value and not place.fresh and (value := _first_value(self._ending(place))):
            yield TextEdit(position, position, value, _making(value), True)
        elif _expects(place) == "key" and text[position : position + 1] not in ",:]}" and self.outline.depth(position):
            # A value has lost its key, or some members have lost the object around them.
            for name in _first_names(place)[:MOST_NAMES]:
                for opening in ("", "{"):
                    yield TextEdit(position, position, f"{as_json(name)}: {opening}".rstrip(), GUESS + TRIM, True)
        if text[position : position + 1] in ("", "]", "}", "`", "<") and (rest := _members(self._ending(place))):
            yield TextEdit(behind, behind, rest, _making(rest), True)

    def _nearest(self, position: int, place: Place) -> Iterator[TextEdit]:
        """A number rounded, a string fitted to its pattern, or as much of one as may stand."""
        found = PIECE.match(self.text, position)
        assert found
        if NUMBER.fullmatch(found[0]) and (number := other_value(found[0])):
            yield TextEdit(position, found.end(), str(round(Decimal(number))), dropping(1) - TRIM, True, True)
        if not place.read('"') or _first_names(place) or place.read(found[0]) or position not in self._strings:
            return
        for edit, quoted in self._strings[position][:1]:
            if not edit.keeps or place.read(quoted):
                return
            if len(edit.written) <= LONGEST_PATTERNED:
                for term in string_terms(place.context):
                    fitted, steps = nearest_text(edit.written, term)
                    self.steps += steps
                    cost = max(fitted.cost, DROP)
                    yield TextEdit(position, edit.end, as_json(fitted.written), cost, fitted.content, True)
            longest, reached = 0, place
            for size, character in enumerate(quoted[:-1], start=1):
                if not (onward := reached.read(character)):
                    break
                reached, self.steps = onward, self.steps + 1
                longest = size if size > 1 and character != "\\" and reached.read('" ') else longest
            if longest:
                yield TextEdit(position, edit.end, quoted[:longest] + '"', MAKE_UP, True, True)


def _expects(place: Place) -> str | None:
    """A key or a value, or None where only punctuation may follow."""
    return expects(place.context) if place.term is place.context.lexeme else None


def _is_name(place: Place, word: str) -> bool:
    return word in listed_at(place.context) and place.read(as_json(word)) is not None


def _allowed(place: Place, names: Iterable[str]) -> Iterator[str]:
    """Those that may stand here. Reading all of a long list would be slow, so they are tried as they are needed."""
    return (name for name in names if place.read(as_json(name)))


@lru_cache(maxsize=4096)
def _first_names(place: Place) -> list[str]:
    """One more than `MOST_NAMES`, if there are more."""
    return list(islice(_allowed(place, listed_at(place.context)), MOST_NAMES + 1))


@lru_cache(maxsize=4096)
def _near_names(place: Place, word: str) -> list[tuple[str, int, bool]]:
    """Each as JSON, with its cost and whether it is a guess."""
    names = _first_names(place)
    if len(names) > MOST_NAMES:
        listed = listed_at(place.context).keys()
        nearest = process.extract(word, listed, scorer=OSA.distance, processor=str.casefold, limit=None)
        names = list(islice(_allowed(place, (name for name, _, _ in nearest)), MOST_NAMES))
    return [(as_json(name), *renaming(word, name, _expects(place) == "key")) for name in names if name != word]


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
    return MAKE_UP + REPEAT * PIECE.findall(written.lstrip(",")).count(",")
