"""The ways to read a damaged string, and other spellings of JSON's values."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import accumulate, islice

from unmasklab.constraints.mending.edits import JOIN, MAKE_UP, MARK, RESPELL, TextEdit, dropping
from unmasklab.constraints.mending.json_outline import FENCE, WORD
from unmasklab.constraints.schemas.lexemes import ESCAPES

_GROUPS = r"[1-9][0-9]{0,2}(?:,[0-9]{3}){1,9}(?![0-9])"
NUMBER = re.compile(rf"(?:[-+−–] *)?(?:(?:{_GROUPS}|[0-9][0-9_]*+)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{{1,4}})?")
_PLAIN_NUMBER = str.maketrans("−–", "--", "_, ")
#: Each opening quote, and its closing one.
QUOTES = {'"': '"', "'": "'", "“": "”", "‘": "’", "`": "`", '\\"': '\\"'}
_AFTER_VALUE = re.compile(r"\s*(?:[,:}\])]|$|```|//|#|/\*|</)|[ \t]*\r?\n")
_QUOTED = r"""["'][^"'\n]*["']"""
#: After a quote, these leave no doubt that it closes its string.
_NEXT_KEY = re.compile(rf"\s*+[,}}\]][\s,{{}}\[\]]*+(?:{_QUOTED}\s*:|\w+: )")
_GOES_ON = re.compile(rf"""\s*(?:,\s*{_QUOTED}\s*[:,\]}}]|[}}\]]\s*(?:[,{{}}\[\]]|$)|:\s*(?:["'][^)]|[^"'])|$)""")
_DELIMITER = re.compile(r"\s*[,:}\]]")
#: Inside a string, these look like the border between two values.
_BORDER = re.compile(
    r"""["'][\s,:\[\]{}]*["']|["']\s*:|["'],(?:\S|\s*\w+:)|["']\s*(?:[-\d.]+|true|false|null),|^\s*[,:}\]]"""
)
_CLOSES = re.compile(r"(?<=\S).[\s,:\]}]")
_OPENS = re.compile(r"(?<=,\s)")
_LAST_ITEM = re.compile(r",\s*+(?:-?\d[\d.]*+|true|false|null)\Z")
_OTHER_QUOTE = re.compile(r"""[^"'\n]*["'”](?=\s*[,:}\]])""")
_UNOPENED = re.compile(r'([^"\n{}\[\]]{1,400})"(?=\s*(?:[,:}\]]|$))')
_BARE_WORD, _PHRASE = re.compile(WORD), re.compile(r'(?:(?! //| #| /\*)[^"\n{}\[\],]){1,400}')
_LATER_GROUP = re.compile(r"(?<=\d,)0\d")
_VALUES_ALONE = re.compile(r"(?:[-+.\deE\s]|true|false|null)+", re.IGNORECASE)
_WRAPPING = re.compile(r"\n```(?:\n.*)?$|</tool_call>.*", re.DOTALL)
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.|$)", re.DOTALL)
_VALID_ESCAPE = re.compile(r'\\(?:u....|["\\/bfnrt])')
_PATH = re.compile(r"(?<!\w)[A-Za-z]:\\(?!\\)")
# So many quotes are looked at as the end of one string. Of those that may be, so many first and last ones are tried.
MOST_QUOTES, MOST_ENDS = 2_000, 3
# A raw quote that has a partner. One without is more likely to be damage.
RAW_PAIR, RAW_QUOTE = 20, 110
# A lost closing quote is likelier than a string that ends in a space before a lost opening one.
OTHER_QUOTE, UNCLOSED = MARK - 20, MARK - 10
BARE_WORD = 40
MOST_DIGITS = 400
_WORDS = {"true": "true", "false": "false", "null": "null", "none": "null", "undefined": "null", "nil": "null"}


def as_json(word: str) -> str:
    return json.dumps(word, ensure_ascii=False)


def other_value(word: str) -> str | None:
    """The JSON of a number, a constant, a list or an object that is written as `word`."""
    if word[:1] in ("[", "{"):
        with suppress(ValueError, RecursionError):
            json.loads(word)
            return word
    if len(word) <= MOST_DIGITS and NUMBER.fullmatch(word):
        number = Decimal(word.translate(_PLAIN_NUMBER))
        if abs(number.adjusted()) < MOST_DIGITS:
            return f"{int(number)}" if number == number.to_integral_value() else f"{number:f}"
    return _WORDS.get(word.lower())


def strings(text: str, start: int) -> tuple[list[TextEdit], int]:
    """The strings that may start here, and how many quotes were looked at.

    Each edit has the string's own characters, not yet written as JSON.
    """
    opening = next((quote for quote in QUOTES if text.startswith(quote, start)), None)
    if FENCE.match(text, start):
        return [], 0
    if opening is None:
        return list(_unopened(text, start)), 0
    bare, escaped = _quotes(text, start + len(opening), QUOTES[opening])
    return list(_opened(text, start, opening, bare, escaped)), len(bare) + len(escaped)


def _opened(text: str, start: int, opening: str, bare: list[int], escaped: list[int]) -> Iterator[TextEdit]:
    closing, first = QUOTES[opening], start + len(opening)
    # No key tells where a list's next item starts, so a string there may easily take it in.
    is_item = text[max(start - 80, 0) : start].rstrip()[-1:] not in ("", ":")
    ends = [at for at in bare[1:] if _AFTER_VALUE.match(text, at + len(closing))]
    # An escaped quote can close a path, but is the last resort.
    last_resort = [at for at in escaped if _DELIMITER.match(text, at + 1)][:1]
    for end in dict.fromkeys(bare[:1] + ends[:MOST_ENDS] + ends[-MOST_ENDS:] + last_resort):
        body, raw = text[first:end], bisect_left(bare, end)
        # JSON and calls that a string quotes have borders of their own.
        is_code = _is_one_bracket(body) or (raw % 2 == 0 and body.count("(") == body.count(")") > 0)
        joins = len(_BORDER.findall(body)) if raw and not is_code else 0
        cost = RESPELL + RAW_PAIR * min(raw // 2, MOST_ENDS) + MARK * (end in last_resort)
        if raw % 2:
            # After a space, or before a comma, it is more likely another string's.
            cost += RAW_QUOTE * (2 if text[bare[raw - 1] - 1].isspace() or text[bare[raw - 1] + 1] == "," else 1)
        # The first quote of a pair opens something. One that looks like a closing one may end this string.
        may_join = raw > 1 and not is_code and _CLOSES.match(text, bare[0]) is not None
        # And the second closes something. One that looks like an opening one may start the next string.
        may_join |= not is_code and any(_OPENS.match(text, at) for at in bare[1:raw:2])
        cost += dropping(3) * joins or (JOIN + MARK) * may_join
        may_join |= is_item and raw > 0 and not is_code and (raw % 2 == 1 or "\n" in body or '", ' in body)
        yield TextEdit(start, end + len(closing), _unescaped(body), cost, joins > 0 or may_join, True)
    # A quote before a delimiter closes a string, and opens none.
    stop = bare[0] if bare else len(text)
    if _DELIMITER.match(text, stop + len(closing)) or _DELIMITER.match(text, first):
        return
    for rank, end in enumerate(_open_ends(text, first, stop)):
        # A string that the text's end cuts short has lost some of its content.
        loses = end == len(text) or (is_item and _LAST_ITEM.search(text, first, end) is not None)
        yield TextEdit(start, end, _unescaped(text[first:end]), UNCLOSED + rank, loses, True)
    if other := _OTHER_QUOTE.match(text, first, stop):
        yield TextEdit(start, other.end(), _unescaped(other[0][:-1]), OTHER_QUOTE, False, True)


def _is_one_bracket(body: str) -> bool:
    """Whether it starts with a bracket that stays open up to its end."""
    if body[:1] + body[-1:] not in ("{}", "[]"):
        return False
    return all(accumulate(1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", body[:-1])))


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
    body = _WRAPPING.sub("", body) if stop == len(text) else body
    whole = body.rstrip(" \t\r\n}]" if stop == len(text) else " \t\r\n,:{}[]")
    # Brackets that the string opened are its own.
    unclosed = sum(map(whole.count, "[{")) - sum(map(whole.count, "]}"))
    if unclosed > 0 and not body[len(whole) : len(whole) + unclosed].strip("]}"):
        whole = body[: len(whole) + unclosed]
    parts = [re.split(mark, body, maxsplit=1)[0].rstrip() for mark in (r"[,}\]\n]", ":", r"[\s{\[]")]
    return [first + len(part) for part in dict.fromkeys([whole, *parts])]


def _unopened(text: str, start: int) -> Iterator[TextEdit]:
    if text[start] in ",:[]{}":
        return
    if closed := _UNOPENED.match(text, start):
        yield TextEdit(start, closed.end(), _unescaped(closed[1]), MARK, False, True)
    if word := _BARE_WORD.match(text, start):
        # After a digit and a comma, a leading zero is part of a larger number.
        is_group = _LATER_GROUP.match(text, start) is not None
        yield TextEdit(start, word.end(), word[0], dropping(1) if is_group else BARE_WORD, is_group)
    if number := NUMBER.match(text, start):
        if "," in number[0]:
            yield TextEdit(start, number.end(), number[0], JOIN, True)
        # Elsewhere, a dash and a space may be a bullet or a subtraction.
        elif " " in number[0] and text[max(start - 8, 0) : start].rstrip(" ").endswith((":", ",", "[")):
            yield TextEdit(start, number.end(), number[0], BARE_WORD)
    if (found := _PHRASE.match(text, start)) and not _VALUES_ALONE.fullmatch(phrase := found[0].rstrip()):
        has_key = ": " in f"{phrase} "
        yield TextEdit(start, start + len(phrase), phrase, MARK + MAKE_UP * has_key, has_key)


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
        return ESCAPES.get(escape[1]) or chr(int(escape[2:], 16))

    return _ESCAPE.sub(meant, body).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
