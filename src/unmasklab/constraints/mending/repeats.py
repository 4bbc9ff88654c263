"""Stretches that a text has twice in a row, as parallel decoding often writes them."""

from collections.abc import Iterator

from rapidfuzz.distance import Prefix

LONGEST = 24
# The steps of the search that looking at one position counts as.
REPEAT_STEPS = 6


def repeat_ends(text: str, start: int, also: int = 0) -> Iterator[int]:
    """Each end for which dropping the text from `start` turns two copies into one. No word or number is cut.

    `also` is one more length to try, such as that of a record.
    """
    for size in (*range(1, LONGEST + 1), *([also] if also > LONGEST else ())):
        end = start + size
        if end > len(text):
            return
        if text[start] != text[end : end + 1] and text[start - 1 : start] != text[end - 1]:
            continue
        ahead = Prefix.similarity(text[start:end], text[end : end + size])
        behind = size - ahead
        is_repeat = behind <= start and text[start - behind : start] == text[end - behind : end]
        if is_repeat and not _splits(text, start) and not _splits(text, end):
            yield end


def _splits(text: str, position: int) -> bool:
    return 0 < position < len(text) and text[position - 1 : position + 1].isalnum()
