"""A tokenizer's tokens in the order of their bytes, in which those with a common prefix are one run.

    place    0   1    2     3    4
    token    a   ab   abc   ac   b
    shared   0   1    2     1    0
    skip     5   4    3     4    5

A walk reads only the bytes that a token does not share with the one before. If "ab" is a dead end, so is every token
that shares two bytes or more with it, and `skip` leads past them: from "abc" to "ac".
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Prefix

from unmasklab.constraints.tokens.token_bytes import token_bytes
from unmasklab.core.arrays import Ints

#: The characters that a JSON string holds as themselves. A *plain* token is made of these alone, whole.
PLAIN = ((0x20, 0x22), (0x23, 0x5C), (0x5D, 0xD800), (0xE000, 0x110000))
_NOT_PLAIN = re.compile(r'[\x00-\x1f"\\\ud800-\udfff]')
#: What stands in place of a token's place, for one that is neither text nor an end.
NO_PLACE = -1


class Trie(NamedTuple):
    """The plain tokens in order, and then the other tokens of text in order."""

    #: The token at place i is text[starts[i]:starts[i + 1]].
    text: np.ndarray
    starts: Ints
    #: How many bytes each has in common with the one before.
    shared: Ints
    #: The next place with fewer.
    skip: Ints
    plain: int
    longest: int


class Lexicon:
    """The end tokens take the last places."""

    def __init__(self, spelt: dict[int, bytes], end_ids: tuple[int, ...]) -> None:
        self.spelt, self.end_ids = spelt, end_ids
        others = {token for token, word in spelt.items() if _NOT_PLAIN.search(word.decode(errors="surrogateescape"))}
        plain = sorted(spelt.keys() - others, key=spelt.__getitem__)
        tokens = plain + sorted(others, key=spelt.__getitem__)
        words = [spelt[token] for token in tokens]
        shared = [*map(Prefix.similarity, [b"", *words], words), 0]
        shared[len(plain)] = 0
        text, starts = np.frombuffer(b"".join(words), np.uint8), np.cumsum([0, *map(len, words)])
        self.trie = Trie(text, starts, np.array(shared), _skips(shared), len(plain), max(map(len, words)))
        #: The token at each place.
        self.tokens = np.array([*tokens, *end_ids])
        self.first_end = len(tokens)
        self.places = np.full(self.tokens.max() + 2, NO_PLACE)
        self.places[self.tokens] = np.arange(len(self.tokens))
        self.has_every_byte = {bytes([byte]) for byte in (*range(0xC0), *range(0xC2, 0xF5))} <= set(words)
        self._words = set() if self.has_every_byte else set(words)

    def places_of(self, tokens: Ints) -> Ints:
        return self.places[np.clip(tokens, -1, len(self.places) - 1)]

    def text_length(self, tokens: Sequence[int] | Ints) -> int:
        """The slots before the first end token."""
        listed = np.asarray(tokens).tolist()
        return next((slot for slot, token in enumerate(listed) if token in self.end_ids), len(listed))

    def reach(self, tokens: Ints) -> int:
        """The slots up to the last token of text before any end token. Masks and padding are no text."""
        (slots,) = np.nonzero(self.places_of(tokens[: self.text_length(tokens)]) != NO_PLACE)
        return int(slots[-1]) + 1 if len(slots) else 0

    def pieces(self, tokens: Sequence[int] | Ints) -> list[bytes | None]:
        """The bytes of each token before the first end token; None for one that is no text."""
        return [self.spelt.get(token) for token in np.asarray(tokens)[: self.text_length(tokens)].tolist()]

    def bytes_of(self, tokens: Sequence[int] | Ints) -> bytes:
        """Up to the first end token. One that is no text gives a byte that UTF-8 never has."""
        return b"".join(b"\xff" if piece is None else piece for piece in self.pieces(tokens))

    def text(self, tokens: Sequence[int] | Ints) -> str | None:
        """None where a token is no text, or a character is broken."""
        try:
            return self.bytes_of(tokens).decode()
        except UnicodeDecodeError:
            return None

    def can_spell(self, text: str) -> bool:
        if self.has_every_byte:
            return True
        word = text.encode(errors="replace")
        # The lengths of its prefixes that whole tokens spell.
        reached = [0]
        for stop in range(1, len(word) + 1):
            if any(word[start:stop] in self._words for start in reached[-self.trie.longest :]):
                reached.append(stop)
        return reached[-1] == len(word)


def _skips(shared: list[int]) -> Ints:
    """For each place, the next one with a smaller number. The last of `shared` stands for the end."""
    end, skip = len(shared) - 1, list(range(1, len(shared) + 1))
    for place in reversed(range(end)):
        while skip[place] < end and shared[skip[place]] >= shared[place]:
            skip[place] = skip[skip[place]]
    return np.array(skip)


@lru_cache(maxsize=4)
def read_lexicon(tokenizer: Any, mask_id: int, end_ids: tuple[int, ...]) -> Lexicon:
    no_text = {mask_id, *end_ids}
    return Lexicon({token: word for token, word in token_bytes(tokenizer).items() if token not in no_text}, end_ids)
