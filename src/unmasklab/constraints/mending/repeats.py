"""Stretches that a text has twice in a row, as parallel decoding often writes them."""

from collections.abc import Iterator

from rapidfuzz.distance import Postfix

LONGEST = 24
# The steps of the search that looking at one position counts as.
REPEAT_STEPS = 6


def repeat_ends(text: str, start: int, also: int = 0) -> Iterator[int]:
    """Each end for which dropping the text from `start` turns two copies into one. No word or number is cut.

    Of a word's copies only a later one goes, so that the first always stays.
    `also` is one more length to try, such as that of a record.
    """
    for size in (*range(1, LONGEST + 1), *([also] if also > LONGEST else ())):
        end = start + size
        if end > len(text):
            return
        if text[start] != text[end : end + 1] and text[start - 1 : start] != text[end - 1]:
            continue
        # The stretch ends as the text before it does, and the rest of it comes again after it.
        ahead = text[start : end - Postfix.similarity(text[max(start - size, 0) : start], text[start:end])]
        is_repeat = text.startswith(ahead, end) and not any(map(str.isalnum, ahead))
        if is_repeat and not _splits(text, start) and not _splits(text, end):
            yield end


def _splits(text: str, position: int) -> bool:
    return 0 < position < len(text) and text[position - 1 : position + 1].isalnum()
