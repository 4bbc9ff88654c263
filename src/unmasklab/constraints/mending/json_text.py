"""What a damaged JSON text says of itself, before any schema is asked: its pieces, and the ways to read a string."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from unmasklab.constraints.mending.edits import ASIDE, EACH_DROPPED, MAKE_UP, MARK, RESPELL, TRIM, Edit, dropping

STRING = r'"(?:[^"\\]|\\.)*+"'
WORD = r"[-+.]?\w(?:[\w.]|(?<=\w)[-+](?=\w))*(?<!\.)"
#: A string, a number or a word, or else one character.
PIECE = re.compile(rf"{STRING}|{WORD}|.", re.DOTALL)
NUMBER = re.compile(r"[-+]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
#: Each opening quote, and its closing one.
QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’", "`": "`", '\\"': '\\"'}
# A quote that opens or closes inside a word is taken for a stray one, so that it does not turn all the rest inside out.
_OUTLINE = re.compile(rf"""(?<!\w)(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?!\w)|{WORD}|[][{{}},]""")
_AFTER_VALUE = re.compile(r"\s*(?:[,:}\])]|$|```|//|#|/\*|</)|[ \t]*\r?\n")
_JOINS = re.compile(r"""["'][\s,:\[\]{}]*["']|["']\s*:|["']\s*,.*,\s*["']""")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.|$)", re.DOTALL)
_VALID_ESCAPE = re.compile(r'\\(?:u....|["\\/bfnrt])')
_PATH = re.compile(r"(?<!\w)[A-Za-z]:\\(?!\\)")
_NEAR = re.compile(r"""[\s,\[\]{}]*["'\d-]|\s*,""")
# So many quotes are looked at as the end of one string, and so many of them are tried.
MOST_QUOTES, MOST_ENDS = 200, 4
# A raw quote that has a partner. One without is more likely to be damage.
RAW_PAIR, RAW_QUOTE = 20, 90
# A lost closing quote is likelier than a string that ends in a space before a lost opening one.
UNCLOSED, BARE_WORD = MARK - 10, 40


class Outline:
    """Brackets and values by a rough count, which prices the text that an edit drops."""

    def __init__(self, text: str) -> None:
        self.text = text
        #: Where each key or value starts. Words outside all brackets are prose.
        self.values: list[int] = []
        #: Where each bracket and comma stands, how many brackets are open after it, and each opening one's partner.
        self._marks: list[int] = []
        self._depths: list[int] = []
        self._partners: dict[int, int] = {}
        self.balanced = True
        opened: list[int] = []
        for piece in _OUTLINE.finditer(text):
            start, first = piece.start(), piece[0][0]
            if first not in "[]{},":
                if opened or (first in "\"'-0123456789" and self._is_punctuated(piece)):
                    self.values.append(start)
                continue
            if first in "[{":
                opened.append(len(self._marks))
            elif first != ",":
                self.balanced &= bool(opened) and text[self._marks[opened[-1]]] + first in ("[]", "{}")
                if opened:
                    self._partners[opened.pop()] = len(self._marks)
            self._marks.append(start)
            self._depths.append(len(opened))
        self.balanced &= not opened

    def _is_punctuated(self, piece: re.Match[str]) -> bool:
        after = self.text[piece.end() : piece.end() + 8].lstrip()[:1]
        return after in (",", "]", "}") or (after == ":" and not piece[0].isdigit())

    def count(self, start: int, end: int) -> int:
        return bisect_left(self.values, end) - bisect_left(self.values, start)

    def member_end(self, start: int) -> int:
        """The next comma or closing bracket at this depth, or the end of the text."""
        index = bisect_left(self._marks, start)
        while index < len(self._marks) and self.text[self._marks[index]] in "[{":
            index = self._partners.get(index, len(self._marks)) + 1
        return self._marks[index] if index < len(self._marks) else len(self.text)

    def depth(self, position: int) -> int:
        index = bisect_left(self._marks, position)
        return self._depths[index - 1] if index else 0

    def preamble(self, end: int, opens: bool) -> Edit:
        """`opens` says that the value starts with a bracket of its own."""
        before = self.text[max(end - 40, 0) : end].rstrip()
        adjoins = self.depth(end) > 0 or not opens or before.endswith((",", "]", "}"))
        return self._trimming(0, end, adjoins, self.depth(end))

    def afterword(self, start: int, closed: bool) -> Edit:
        adjoins = not closed or _NEAR.match(self.text, start) is not None
        return self._trimming(start, len(self.text), adjoins, 0, hidden=bool(adjoins and self._is_value(start)))

    def _is_value(self, start: int) -> object:
        return re.compile(r"""[\s,\[\]{}]*(?:["'][^\s"']|-?\d)|\s*,\s*\w+\s*[:}\]]""").match(self.text, start)

    def _trimming(self, start: int, end: int, adjoins: bool, brackets: int, hidden: bool = False) -> Edit:
        values = max(self.count(start, end), hidden)
        cost = dropping(values) if adjoins and values else ASIDE * values
        # One value that stands apart is a remark, as "[1]" is. More are another answer.
        return Edit(start, end, "", TRIM + MARK * brackets + cost, values > (not adjoins))


def strings(text: str, start: int) -> Iterator[Edit]:
    """The strings that may start here. Each edit has the string's own characters, not yet written as JSON."""
    opening = next((quote for quote in QUOTES if text.startswith(quote, start)), None)
    if opening is None:
        yield from _unopened(text, start)
        return
    closing, first = QUOTES[opening], start + len(opening)
    quotes = [found.start() for found in islice(re.compile(re.escape(closing)).finditer(text, first), MOST_QUOTES)]
    bare = [at for at in quotes if len(closing) > 1 or not _is_escaped(text, at)]
    ends = [at for at in quotes if at in bare[:1] or _AFTER_VALUE.match(text, at + len(closing))]
    # An escaped quote can close a path, but is the last resort.
    for end in [at for at in ends if at in bare][:MOST_ENDS] + [at for at in ends if at not in bare][:1]:
        body, raw = text[first:end], bisect_left(bare, end)
        joins = len(_JOINS.findall(body)) if raw and body[0] + body[-1] not in ("{}", "[]") else 0
        cost = RESPELL + RAW_PAIR * (raw // 2) + RAW_QUOTE * (raw % 2) + MARK * (end not in bare)
        cost += (MAKE_UP + EACH_DROPPED) * joins
        yield Edit(start, end + len(closing), _unescaped(body), cost, joins > 0, True)
    stop = bare[0] if bare else len(text)
    for rank, end in enumerate(_open_ends(text, first, stop)):
        yield Edit(start, end, _unescaped(text[first:end]), UNCLOSED + rank, False, True)
    if other := re.compile(r"""[^"'\n]*["'”](?=\s*[,:}\]])""").match(text, first, stop):
        yield Edit(start, other.end(), _unescaped(other[0][:-1]), REPLACED_QUOTE, False, True)


REPLACED_QUOTE = UNCLOSED - 10


def _open_ends(text: str, first: int, stop: int) -> list[int]:
    """Where a string may end that has lost its closing quote, the likeliest first."""
    body = text[first:stop]
    fence = body.rfind("\n```")
    body = body[:fence] if fence >= 0 and stop == len(text) else body
    whole = body.rstrip(" \t\r\n}]" if stop == len(text) else " \t\r\n,:{}[]")
    # Brackets that the string opened are its own.
    while whole.count("[") + whole.count("{") > whole.count("]") + whole.count("}") and body[len(whole) :][:1] in (
        "]",
        "}",
    ):
        whole = body[: len(whole) + 1]
    parts = [re.split(mark, body, maxsplit=1)[0] for mark in (r"\s*[,}\]\n]", r"\s*:", r"[\s{\[]")]
    return [first + len(part) for part in dict.fromkeys([whole, *parts])]


def _unopened(text: str, start: int) -> Iterator[Edit]:
    if text[start] in ",:[]{}":
        return
    if closed := re.compile(r'([^"\n{}\[\]]{1,400})"(?=\s*(?:[,:}\]]|$))').match(text, start):
        yield Edit(start, closed.end(), _unescaped(closed[1]), MARK, False, True)
    for pattern in (WORD, r'(?:(?! //| #| /\*)[^"\n{}\[\],]){1,400}'):
        if bare := re.compile(pattern).match(text, start):
            word = bare[0].rstrip()
            cost = BARE_WORD if pattern is WORD else MARK + MAKE_UP * (": " in word)
            yield Edit(start, start + len(word), word, cost, ": " in word)


def _is_escaped(text: str, at: int) -> bool:
    first = at
    while first and text[first - 1] == "\\":
        first -= 1
    return (at - first) % 2 == 1


def _unescaped(body: str) -> str:
    """A backslash that starts no escape stands for itself. In a path, all do."""
    if "\\" not in body:
        return body
    if _PATH.search(body):
        return body
    has_raw = any(not _VALID_ESCAPE.fullmatch(escape) and escape != "\\'" for escape in _ESCAPE.findall(body))

    def meant(found: re.Match[str]) -> str:
        escape = found[0]
        if escape == "\\'":
            return "'"
        if len(escape) == len(r"\x00"):
            return chr(int(escape[2:], 16))
        # Beside a raw backslash, these are the starts of \frac and \beta.
        if not _VALID_ESCAPE.fullmatch(escape) or (has_raw and escape in (r"\f", r"\b")):
            return escape
        return json.loads(f'"{escape}"')

    return _ESCAPE.sub(meant, body).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
