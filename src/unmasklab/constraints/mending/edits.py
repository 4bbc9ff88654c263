"""An edit, and what each kind costs. The weights say what a user can spare, in hundredths of a punctuation mark."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

#: Another spelling of the same value, such as 'a', True, or "12" for 12.
RESPELL = 5
#: The text before or after the value, a comment, or white space.
TRIM = 10
#: An exact repeat of the piece beside it.
REPEAT = 50
#: Each value in trimmed text that stands apart from the answer. So of two candidates, the larger is kept.
ASIDE = 60
#: A punctuation mark, or a letter of a word that the constraint fixes.
MARK = 100
#: Dropping content costs the first, and the second for each key, value or character in it.
DROP, EACH_DROPPED = 200, 150
#: Joining two words or numbers, and making up a value.
JOIN, MAKE_UP = 200, 450
#: A name in place of one that is not spelt like it. Dropping a key with its value costs a little less.
GUESS = 510

#: Further than this from both ends of a text, a value starts only where something sets it apart.
NEAR_END = 1_000


class TextEdit(NamedTuple):
    """`written` takes the place of the characters from `start` to `end`."""

    start: int
    end: int
    written: str
    cost: int = 0
    #: Whether it drops or makes up a value, or changes a name by more than its spelling explains.
    content: bool = False
    #: Whether it carries on something that the text said, and not only its punctuation.
    keeps: bool = False


def between(positions: Sequence[int], start: int, end: int) -> int:
    """How many of these sorted positions lie in a stretch."""
    return bisect_left(positions, end) - bisect_left(positions, start)


def dropping(values: int) -> int:
    return DROP + EACH_DROPPED * values
