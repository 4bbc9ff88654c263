"""What a damaged JSON text says of itself, before any schema is asked: its pieces, and the ways to read a string."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from unmasklab.constraints.mending.edits import ASIDE, MAKE_UP, MARK, RESPELL, TRIM, Edit, dropping

STRING = r'"(?:[^"\\]|\\.)*+"'
WORD = r"[-+.]?\w(?:[\w.]|(?<=\w)[-+](?=\w))*(?<!\.)"
#: A string, a number or a word, or else one character.
PIECE = re.compile(rf"{STRING}|{WORD}|.", re.DOTALL)
NUMBER = re.compile(r"[-+]?(?:[0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
#: Each opening quote, and its closing one.
QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’", "`": "`", '\\"': '\\"'}
# A quote that opens or closes inside a word is taken for a stray one, so that it does not turn all the rest inside out.
_OUTLINE = re.compile(rf"""(?<!\w)(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')(?!\w)|{WORD}|\.\.\.|[][{{}},…]""")
_AFTER_VALUE = re.compile(r"\s*(?:[,:}\])]|$|```|//|#|/\*|</)|[ \t]*\r?\n")
_QUOTED = r"""["'][^"'\n]*["']"""
#: After a quote, these leave no doubt that it closes its string.
_NEXT_KEY = re.compile(rf"\s*[}}\]]*\s*,[\s{{]*{_QUOTED}\s*:")
_GOES_ON = re.compile(rf"""\s*(?:,\s*{_QUOTED}\s*[:,\]}}]|[}}\]]\s*(?:[,}}\]]|$)|:\s*(?:["'][^)]|[^"'])|$)""")
_DELIMITER = re.compile(r"\s*[,:}\]]")
#: Inside a string, these look like the border between two values.
_BORDER = re.compile(r"""["'][\s,:\[\]{}]*["']|["']\s*:|["'],\S""")
_OTHER_QUOTE = re.compile(r"""[^"'\n]*["'”](?=\s*[,:}\]])""")
_UNOPENED = re.compile(r'([^"\n{}\[\]]{1,400})"(?=\s*(?:[,:}\]]|$))')
_BARE_WORD, _PHRASE = re.compile(WORD), re.compile(r'(?:(?! //| #| /\*)[^"\n{}\[\],]){1,400}')
_VALUES_ALONE = re.compile(r"(?:[-+.\deE\s]|true|false|null)+", re.IGNORECASE)
_THOUGHT = re.compile(r"\s*<think>.*?</think>|", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.|$)", re.DOTALL)
_VALID_ESCAPE = re.compile(r'\\(?:u....|["\\/bfnrt])')
_PATH = re.compile(r"(?<!\w)[A-Za-z]:\\(?!\\)")
_MORE_VALUES = re.compile(r"""[\s,\[\]{}]*(?:["'][^\s"']|-?\d)|\s*,\s*\w+\s*[:}\]]""")
# So many quotes are looked at as the end of one string. Of those that may be, so many first and last ones are tried.
MOST_QUOTES, MOST_ENDS = 2_000, 3
# A raw quote that has a partner. One without is more likely to be damage.
RAW_PAIR, RAW_QUOTE = 20, 110
# A lost closing quote is likelier than a string that ends in a space before a lost opening one.
OTHER_QUOTE, UNCLOSED = MARK - 20, MARK - 10
BARE_WORD = 40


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
        #: Where the answer starts, after any thoughts, whose drafts do not count.
        self.start = _THOUGHT.match(text).end()  # type: ignore[union-attr]
        opened: list[int] = []
        for piece in _OUTLINE.finditer(text, self.start):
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

    def afterword(self, start: int) -> Edit:
        goes_on = _MORE_VALUES.match(self.text, start) is not None
        adjoins = goes_on or self.depth(start) > 0 or self.text.startswith(",", start)
        return self._trimming(start, len(self.text), adjoins, 0, least=goes_on)

    def _trimming(self, start: int, end: int, adjoins: bool, brackets: int, least: int = 0) -> Edit:
        values = max(self.count(start, end), least)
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
    bare, escaped = _quotes(text, first, closing)
    ends = [at for at in bare[1:] if _AFTER_VALUE.match(text, at + len(closing))]
    # An escaped quote can close a path, but is the last resort.
    last_resort = [at for at in escaped if _DELIMITER.match(text, at + 1)][:1]
    for end in dict.fromkeys(bare[:1] + ends[:MOST_ENDS] + ends[-MOST_ENDS:] + last_resort):
        body, raw = text[first:end], bisect_left(bare, end)
        # JSON and calls that a string quotes have borders of their own.
        is_code = body[:1] + body[-1:] in ("{}", "[]") or (raw % 2 == 0 and body.count("(") == body.count(")") > 0)
        joins = len(_BORDER.findall(body)) if raw and not is_code else 0
        cost = RESPELL + RAW_PAIR * min(raw // 2, MOST_ENDS) + RAW_QUOTE * (raw % 2) + MARK * (end in last_resort)
        yield Edit(start, end + len(closing), _unescaped(body), cost + dropping(3) * joins, joins > 0, True)
    # A quote before a delimiter closes a string, and opens none.
    stop = bare[0] if bare else len(text)
    if _DELIMITER.match(text, stop + len(closing)) or _DELIMITER.match(text, first):
        return
    for rank, end in enumerate(_open_ends(text, first, stop)):
        yield Edit(start, end, _unescaped(text[first:end]), UNCLOSED + rank, False, True)
    if other := _OTHER_QUOTE.match(text, first, stop):
        yield Edit(start, other.end(), _unescaped(other[0][:-1]), OTHER_QUOTE, False, True)


def _quotes(text: str, first: int, closing: str) -> tuple[list[int], list[int]]:
    """Those that may close a string, without and with a backslash before them."""
    bare: list[int] = []
    escaped: list[int] = []
    holds_json = text.startswith(("{", "["), first)
    for found in islice(re.compile(re.escape(closing)).finditer(text, first), MOST_QUOTES):
        if len(closing) == 1 and _is_escaped(text, found.start()):
            escaped.append(found.start())
            continue
        bare.append(found.start())
        if not holds_json and (_NEXT_KEY if bare[1:] else _GOES_ON).match(text, found.end()):
            return bare, escaped
    return bare, escaped


def _open_ends(text: str, first: int, stop: int) -> list[int]:
    """Where a string may end that has lost its closing quote, the likeliest first."""
    body = text[first:stop]
    fence = body.rfind("\n```")
    body = body[:fence] if fence >= 0 and stop == len(text) else body
    whole = body.rstrip(" \t\r\n}]" if stop == len(text) else " \t\r\n,:{}[]")
    # Brackets that the string opened are its own.
    unclosed = sum(map(whole.count, "[{")) - sum(map(whole.count, "]}"))
    if unclosed > 0 and not body[len(whole) : len(whole) + unclosed].strip("]}"):
        whole = body[: len(whole) + unclosed]
    parts = [re.split(mark, body, maxsplit=1)[0] for mark in (r"\s*[,}\]\n]", r"\s*:", r"[\s{\[]")]
    return [first + len(part) for part in dict.fromkeys([whole, *parts])]


def _unopened(text: str, start: int) -> Iterator[Edit]:
    if text[start] in ",:[]{}":
        return
    if closed := _UNOPENED.match(text, start):
        yield Edit(start, closed.end(), _unescaped(closed[1]), MARK, False, True)
    if word := _BARE_WORD.match(text, start):
        yield Edit(start, word.end(), word[0], BARE_WORD)
    if (found := _PHRASE.match(text, start)) and not _VALUES_ALONE.fullmatch(phrase := found[0].rstrip()):
        has_key = ": " in phrase
        yield Edit(start, start + len(phrase), phrase, MARK + MAKE_UP * has_key, has_key)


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
