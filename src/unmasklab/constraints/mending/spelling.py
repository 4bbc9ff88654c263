"""What it costs to take a word for a name that the schema lists."""

import re
from collections.abc import Iterator
from functools import lru_cache

from rapidfuzz.distance import OSA, Postfix, Prefix

from unmasklab.constraints.mending.edits import GUESS, MARK, REPEAT, RESPELL
from unmasklab.constraints.mending.symbols import SYMBOL

# A stretch that a name has lost or gained costs the first, and the second for each letter, up to the third.
STRETCH, LETTER, LONG_STRETCH = 60, 8, 250
# A name needs so many letters for each slip that is taken for a typing error.
LETTERS_PER_SLIP = 4
#: What other providers call the two keys of a tool call.
_OTHER_WORDS = {"arguments": ("args", "input", "parameters", "params"), "name": ("function", "tool", "toolname")}
_OTHER_ANSWERS = {"true": ("yes", "1"), "false": ("no", "0"), "null": ()}
_SIGNS = re.compile(rf"\d|(?!-\w){SYMBOL}")


@lru_cache(maxsize=20_000)
def renaming(word: str, name: str, is_key: bool) -> tuple[int, bool]:
    """The cost, and whether spelling alone fails to justify it."""
    ours, theirs = _letters(word), _letters(name)
    if ours == theirs and ours:
        return (RESPELL if word.casefold() == name.casefold() else REPEAT), False
    if is_key and ours in _OTHER_WORDS.get(name, ()):
        return MARK, False
    shorter, longer = sorted((word, name), key=len)
    extra, head = len(longer) - len(shorter), Prefix.similarity(word, name)
    same_signs = _SIGNS.findall(word) == _SIGNS.findall(name)
    shared = head + Postfix.similarity(word, name)
    if longer is word and shared >= len(word) and not name.isdigit():
        # Only a doubled stretch lets the two ends overlap like this. In a short label it makes another, as in "XXL".
        is_long = len(name) > LETTERS_PER_SLIP or (word == name * 2 and len(name) > 2)
        return REPEAT, not (is_key or (is_long and same_signs))
    if shared >= len(shorter):
        # A label with a stretch more or less may mean the opposite, as "unsafe" does.
        is_slip = extra == 1 and len(shorter) > LETTERS_PER_SLIP and head > 0 and same_signs
        is_identifier = is_key or (head > 0 and re.search(r"\w[_.]\w", name) is not None)
        is_clear = is_slip or (is_identifier and longer is name and extra <= len(word))
        if is_clear or longer is name:
            return min(STRETCH + LETTER * extra, LONG_STRETCH), not is_clear
        if extra < len(name):
            return LONG_STRETCH, True
    slips = OSA.distance(ours, theirs)
    if same_signs and ours[:1] == theirs[:1] and slips <= min(len(theirs) // LETTERS_PER_SLIP, 2):
        return MARK * max(slips, 1), slips > 1 or not (is_key or len(theirs) > LETTERS_PER_SLIP + 1)
    return GUESS + round(30 * OSA.normalized_distance(ours, theirs)), True


def near_constants(word: str) -> Iterator[tuple[str, int, bool]]:
    """Those of true, false and null that the word may stand for, each as `renaming` judges it."""
    for name, others in _OTHER_ANSWERS.items():
        if word in others:
            yield name, REPEAT, False
        elif word[:1] == name[0] and (found := renaming(word, name, False))[0] < GUESS:
            yield name, *found


def _letters(word: str) -> str:
    """A dash before a digit, or at the end, is no mere separator."""
    return re.sub(r"[\s_]|\.(?!\d)|-(?=\D)", "", word.casefold())
