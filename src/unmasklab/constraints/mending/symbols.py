"""Punctuation only separates and wraps. Any other symbol says something, as in `-5`, `!=`, `5%` and `C++`."""

import re

SYMBOL = r"""[^\w\s.,;:'"“”‘’`()\[\]{}\\]"""
_WITHIN = re.compile(rf"{SYMBOL}|\.\d")
# Beside a value, stars are emphasis, a tag is a wrapper, and a sentence may end.
_BEFORE = re.compile(rf"(?:(?!\*){SYMBOL}|(?:\bnot|n't) )\Z")
_BEFORE_NUMBER = re.compile(rf"{_BEFORE.pattern}|(?:[-−–<>≤≥~] +|\.)\Z")
_TAG = re.compile(r"<[^<>\s]+>\s*\Z")
_AFTER = re.compile(rf"(?![*!?]|<[/|]|//){SYMBOL}")
_NEAR = 40


def is_symbol(text: str, position: int) -> bool:
    return _WITHIN.match(text, position) is not None


def cuts_symbol(text: str, start: int, end: int) -> bool:
    """Whether trimming this start or end of the text takes a symbol, or a denial, from the value beside it."""
    if end == len(text):
        return _AFTER.match(text, start) is not None
    before = text[max(end - _NEAR, 0) : end]
    return not _TAG.search(before) and (_BEFORE_NUMBER if text[end].isdigit() else _BEFORE).search(before) is not None
