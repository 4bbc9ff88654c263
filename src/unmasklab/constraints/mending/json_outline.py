"""What a damaged JSON text shows of its own shape, before any schema is asked."""

import re
from bisect import bisect_left, bisect_right

from unmasklab.constraints.mending.edits import ASIDE, EACH_DROPPED, MARK, RESPELL, TRIM, TextEdit, between, dropping
from unmasklab.constraints.mending.symbols import cuts_symbol

STRING = r'"(?:[^"\\]|\\.)*+"'
WORD = r"[-+−–]?\.?\w(?:[\w.]|(?<=\w)[-+](?=\w))*(?<!\.)"
#: A string, a number or a word, or else one character.
PIECE = re.compile(rf"{STRING}|{WORD}|.", re.DOTALL)
FENCE = re.compile(r"\s*+(?:```|</tool_call>)")
# A quote that opens or closes inside a word is taken for a stray one, so that it does not turn all the rest inside out.
_OUTLINE = re.compile(
    rf"""(?<![\w\\])(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?!\w)|{WORD}|```|</tool_call>|\.\.\.|[][{{}},…]"""
)
_THOUGHT = re.compile(r"\s*<think>.*?</think>|", re.DOTALL)
#: A string or a number, a bare key, or a word before a bracket or a quote that closes something earlier.
_MORE_VALUES = re.compile(
    r"""[\s,\[\]{}]*+(?:["'][^\s"']|-?\d)|\s*+,\s*+\w++\s*+:"""
    r"""|[^\w\[{]*+\w[^\n\[\]{}"]{0,200}+(?:[\]}]|(?<=\w)")"""
)
_LITERAL = re.compile(r"""["']|[-+−–]?\.?\d|(?:true|false|null)\Z""")
_NUMBERING = re.compile(r"\s*+(?:\d++[.):]|[\[(]\d++[\])])\s*+")
# For each record or row that is dropped, besides its values. So making up what one lacks is cheaper.
RECORD = 600


class Outline:
    """Brackets and values by a rough count, which prices the text that an edit drops."""

    def __init__(self, text: str) -> None:
        self.text = text
        #: Where each key or value starts and ends. Words outside all brackets are prose.
        self.values: list[int] = []
        self._value_ends: list[int] = []
        #: Where the numbers, strings and constants in the prose start.
        self._loose: list[int] = []
        #: Where the prose's other words and its fences start.
        self._prose: list[int] = []
        #: Where those values start that another follows.
        self._followed: list[int] = []
        #: Where each bracket and comma stands, how many brackets are open after it, and each opening one's partner.
        self._marks: list[int] = []
        self._depths: list[int] = []
        self._partners: dict[int, int] = {}
        #: For each of those, where the innermost open bracket stands; and the brackets that have a comma.
        self._owners: list[int | None] = []
        self._with_commas: set[int | None] = set()
        self.balanced = True
        #: Where the answer starts, after any thoughts, whose drafts do not count.
        self.start = _THOUGHT.match(text).end()  # type: ignore[union-attr]
        opened: list[int] = []
        for piece in _OUTLINE.finditer(text, self.start):
            start, first = piece.start(), piece[0][0]
            if first not in "[]{},`<":
                after = text[piece.end() : piece.end() + 8].lstrip()[:1]
                is_punctuated = after in (",", "]", "}") or (after == ":" and not piece[0].isdigit())
                is_literal = _LITERAL.match(piece[0]) is not None
                has_lost_quote = not is_literal and '"' in (
                    text[start - 1 : start],
                    text[piece.end() : piece.end() + 1],
                )
                if opened or has_lost_quote or (is_literal and is_punctuated):
                    self.values.append(start)
                    self._value_ends.append(piece.end())
                    self._followed += [start] * (after in (",", ":"))
                else:
                    (self._loose if is_literal else self._prose).append(start)
                continue
            if first in "[{":
                opened.append(len(self._marks))
            elif first in "`<":
                # No bracket stays open past a fence.
                self.balanced &= not opened
                opened.clear()
                self._prose.append(start)
            elif first == ",":
                self._with_commas.add(self._marks[opened[-1]] if opened else None)
            else:
                self.balanced &= bool(opened) and text[self._marks[opened[-1]]] + first in ("[]", "{}")
                if opened:
                    self._partners[opened.pop()] = len(self._marks)
            self._marks.append(start)
            self._depths.append(len(opened))
            self._owners.append(self._marks[opened[-1]] if opened else None)
        self.balanced &= not opened
        #: Whether it ends where more had to come.
        self.is_cut = bool(opened) and text.rstrip().endswith((",", ":", "[", "{"))
        starts = [self._marks[index] for index in sorted(self._partners)]
        #: Where each closed list or object starts that has no key.
        self._records = [start for start in starts if not text[max(start - 8, 0) : start].rstrip().endswith(":")]

    def count(self, start: int, end: int) -> int:
        return bisect_left(self.values, end) - bisect_right(self._value_ends, start)

    def dropping(self, start: int, end: int) -> int:
        records = between(self._records, start, end)
        # Those that end later are only unwrapped.
        around = max(self.depth(end) - self.depth(start), 0)
        return dropping(max(self.count(start, end), 1)) + RECORD * max(records - around, 0)

    def member_end(self, start: int) -> int:
        """The next comma or bracket past one list or object, or the end of the text."""
        index = bisect_left(self._marks, start)
        if index < len(self._marks) and self.text[self._marks[index]] in "[{":
            index = self._partners.get(index, len(self._marks)) + 1
        return self._marks[index] if index < len(self._marks) else len(self.text)

    def depth(self, position: int) -> int:
        index = bisect_left(self._marks, position)
        return self._depths[index - 1] if index else 0

    def around(self, position: int) -> tuple[str, bool]:
        """The innermost bracket that is open here, if any, and whether it holds a comma of its own."""
        index = bisect_left(self._marks, position)
        owner = self._owners[index - 1] if index else None
        return "" if owner is None else self.text[owner], owner in self._with_commas

    def preamble(self, end: int, opens: bool, is_another: bool) -> TextEdit:
        """`opens` says that the value starts with a bracket of its own, and `is_another` that nothing holds it."""
        follows = self.text[max(end - 40, 0) : end].rstrip().endswith((",", "]", "}"))
        adjoins = self.depth(end) > 0 or not opens or (follows and not is_another)
        # Of two answers that are alike, the first is kept.
        more = MARK * self.depth(end) + RESPELL * (follows and is_another)
        return self._trimming(0, end, adjoins, not opens, more)

    def afterword(self, start: int, is_another: bool) -> TextEdit:
        """`is_another` says that a second answer starts there, which can be no part of the first."""
        goes_on = not is_another and _MORE_VALUES.match(self.text, start) is not None
        is_open = self.depth(start) > 0 and not FENCE.match(self.text, start)
        adjoins = goes_on or is_open or self.text.startswith(",", start)
        return self._trimming(start, len(self.text), adjoins, self.text[start - 1] not in "]}", least=goes_on)

    def _trimming(self, start: int, end: int, adjoins: bool, is_bare: bool, more: int = 0, least: int = 0) -> TextEdit:
        """Beside a value that `is_bare` of brackets, any number, string or symbol may belong to it."""
        values = max(self.count(start, end), least)
        # A lone value that stands apart is a remark, as "[1]" is. Several in a row are another answer.
        is_answer = values > 1 and between(self._followed, start, end) > 0
        if not is_answer and self._is_torn_off(start, end):
            adjoins, values = True, values or between(self._loose, start, end)
        cost = self.dropping(start, end) if adjoins and values else ASIDE * values
        loose = is_bare * (between(self._loose, start, end) + cuts_symbol(self.text, start, end))
        cost += EACH_DROPPED * loose
        return TextEdit(start, end, "", TRIM + more + cost, is_answer or (adjoins and values > 0) or loose > 0)

    def _is_torn_off(self, start: int, end: int) -> bool:
        """Whether it may be a part of the answer that a lost bracket has left outside: it has no prose."""
        has_prose = between(self._prose, start, end) or _NUMBERING.fullmatch(self.text, max(start, self.start), end)
        return not has_prose and (not self.balanced or bool(self._loose))
