"""Token ids, and canvases as text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from itertools import chain, count
from typing import Annotated
from unicodedata import normalize

import numpy as np

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_SYMBOLS
from unmasklab.languages.alphabets import check_alphabet, check_no_surrogate

EOS, SOS, PAD, MASK = 2, 3, 4, 5
SPECIAL_NAMES = {EOS: "EOS", SOS: "SOS", PAD: "PAD", MASK: "MASK"}
SPECIAL_MARKS = {MASK: "·", EOS: "¶", PAD: "░"}
_SPECIAL_WORDS = {f"<{name}>": token for token, name in SPECIAL_NAMES.items()}
_MASK_WORD = "<MASK>"
WIDEST_MARK = 8


def is_content(tokens: Ints) -> Bools:
    return (tokens < EOS) | (tokens > MASK)


def _as_word(symbol: str) -> str:
    """Spaces part the words of a text, so a word shows its own white space by marks."""
    word = re.sub(r"\s", lambda match: "␣" if match[0] == " " else ascii(match[0])[1:-1], symbol)
    return "\\" + word if word.upper() in _SPECIAL_WORDS else word


@dataclass(frozen=True)
class Vocabulary:
    """The symbols of a target, which are characters or words, with their token ids."""

    #: The id of each symbol of the content.
    ids: dict[str, int]
    #: Whether a text has spaces between its symbols.
    words: bool = False

    @classmethod
    def of(cls, alphabet: str) -> "Vocabulary":
        """Ids 0, 1, 6, 7, … in code-point order."""
        check_alphabet(alphabet)
        return cls.of_symbols(sorted(set(alphabet)))

    @classmethod
    def of_symbols(cls, symbols: Sequence[str], words: bool = False) -> "Vocabulary":
        """Ids 0, 1, 6, 7, … in the given order. The symbols are words if any is longer than a character."""
        if len(symbols) > MAX_SYMBOLS:
            raise InputError(f"the target has {len(symbols):,} symbols, which passes the limit of {MAX_SYMBOLS:,}")
        check_no_surrogate("".join(symbols))
        words = words or any(len(symbol) > 1 for symbol in symbols)
        ids: dict[str, int] = {}
        for symbol, token in zip(symbols, chain((0, 1), count(MASK + 1)), strict=False):
            spelling = _as_word(symbol) if words else symbol
            if not spelling or spelling in ids:
                raise InputError(f"the symbol {symbol!r} is empty or stands twice; give each a name of its own")
            ids[spelling] = token
        return cls(ids, words)

    @cached_property
    def size(self) -> int:
        return max([MASK, *self.ids.values()]) + 1

    @property
    def separator(self) -> str:
        return " " if self.words else ""

    @cached_property
    def names(self) -> dict[int, str]:
        """The name of each id in use."""
        return {token: symbol for symbol, token in self.ids.items()} | SPECIAL_NAMES

    @cached_property
    def has_symbol(self) -> Annotated[Bools, "vocab"]:
        """Which ids stand for a symbol. With one symbol, id 1 stands for nothing."""
        return np.isin(np.arange(self.size), list(self.ids.values()))

    def split(self, content: str) -> Sequence[str]:
        """The symbols of a string."""
        return content.split() if self.words else content

    def contents(self, canvas: Annotated[Ints, "row slot"]) -> list[str]:
        """For each canvas, the content tokens before its first EOS, as text."""
        kept = self.has_symbol[canvas] & ~np.logical_or.accumulate(canvas == EOS, axis=1)
        if self.words:
            rows = (row[keep].tolist() for row, keep in zip(canvas, kept, strict=True))
            return [" ".join(self.names[token] for token in row) for row in rows]
        code_points = np.zeros(self.size, "<u4")
        code_points[list(self.ids.values())] = [ord(character) for character in self.ids]
        text = code_points[canvas[kept]].tobytes().decode("utf-32-le")
        ends = kept.sum(axis=1).cumsum().tolist()
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def canvases(self, contents: list[str], length: int) -> Annotated[Ints, "row slot"]:
        """The full canvas of each string, none longer than `length`."""
        rows = [
            [SOS, *map(self.ids.__getitem__, symbols), EOS, *[PAD] * (length - len(symbols))]
            for symbols in map(self.split, contents)
        ]
        return np.array(rows, np.int64).reshape(len(rows), length + 2)

    @cached_property
    def _like_masks(self) -> dict[int, str]:
        """The symbols that would be read as masks, if the target did not have them."""
        if self.words:
            return {token: symbol for symbol, token in self.ids.items() if not symbol.strip("_")}
        return {self.ids[symbol]: symbol for symbol in "_?" if symbol in self.ids}

    @cached_property
    def _mask(self) -> str:
        return _MASK_WORD if any("_" in symbol for symbol in self._like_masks.values()) else "_"

    def show(self, canvas: Annotated[Ints, "slot"]) -> str:
        """One canvas as text, without a leading SOS."""
        marks = {token: word for word, token in _SPECIAL_WORDS.items()} | {MASK: self._mask}
        tokens = canvas[1:] if canvas[0] == SOS else canvas
        return self.separator.join(marks.get(token) or self.names.get(token, f"<{token}>") for token in tokens.tolist())

    def as_prompt(self, canvas: Annotated[Ints, "slot"]) -> str:
        """The short text that `parse` reads back."""
        # One mask is kept after the last given slot, so that the text does not end in a space.
        kept = canvas[: np.flatnonzero(canvas != MASK)[-1] + 2]
        is_unclear = MASK not in kept and self._like_masks.keys() & set(kept.tolist())
        return self.show(np.append(kept, MASK) if is_unclear else kept)

    def marks(self, canvas: Annotated[Ints, "slot"]) -> list[str]:
        """One canvas with as many columns for each slot as for any other, so that slots line up."""
        marks = {
            token: symbol
            for symbol, token in self.ids.items()
            if symbol.isprintable() and symbol not in SPECIAL_MARKS.values()
        } | SPECIAL_MARKS
        width = min(max(map(len, marks.values())), WIDEST_MARK)
        return [f"{marks.get(token, '¤'):{width}.{width}}{self.separator}" for token in canvas.tolist()]

    def parse(self, text: str, length: int) -> Annotated[Ints, "slot"]:
        """One canvas from text: content symbols, `_` or <MASK>, <EOS> and <PAD>. The rest is masked."""
        pieces = list(self._read_words(text) if self.words else self._read_characters(text))
        tokens = [token for _, token in pieces]
        if tokens[:1] != [SOS]:
            tokens.insert(0, SOS)
        if unclear := next((spelling for spelling, token in pieces if token in self._like_masks), None):
            if not any(spelling in (_MASK_WORD, "MASK", self._mask) for spelling, token in pieces if token == MASK):
                raise InputError(
                    f"{unclear!r} is a symbol of this target, so the canvas may mean that symbol or a mask; "
                    f"write <MASK> for each mask. Beside a <MASK>, even one at the end, {unclear!r} is the symbol"
                )
            # A full canvas has no slot for the mask that says so.
            if tokens[length + 2 :] == [MASK]:
                tokens.pop()
        if len(tokens) > length + 2:
            raise InputError(
                f"the canvas has {len(tokens) - 1} slots after SOS, but length {length} allows "
                f"{length + 1}; shorten it or raise the length"
            )
        return np.array(tokens + [MASK] * (length + 2 - len(tokens)))

    def _read_characters(self, text: str) -> Iterator[tuple[str, int]]:
        known = {"_": MASK, "?": MASK} | _SPECIAL_WORDS | self.ids
        if not self.ids.keys() & set("EOSPADMK"):
            known |= {name: token for token, name in SPECIAL_NAMES.items()}
        # Where the target can spell `pad`, only `PAD` is the token.
        words = [word if self._can_spell(word) else f"(?i:{word})" for word in known if len(word) > 1]
        for match in re.finditer(f"{'|'.join(words)}|.", text, re.DOTALL):
            word = match[0].upper() if len(match[0]) > 1 else match[0]
            if word in known:
                yield word, known[word]
            elif not word.isspace():
                raise InputError(
                    f"the canvas has the foreign token {word!r} at character {match.start() + 1}; "
                    f"use the characters {''.join(self.ids)!r}, <MASK>, <EOS> and <PAD>"
                )

    def _can_spell(self, name: str) -> bool:
        return name.isalpha() and set(name.lower()) <= self.ids.keys()

    def _read_words(self, text: str) -> Iterator[tuple[str, int]]:
        for number, word in enumerate(text.split(), 1):
            if spelt := next((one for one in (word, normalize("NFC", word)) if one in self.ids), None):
                yield spelt, self.ids[spelt]
            elif word.upper() in _SPECIAL_WORDS:
                yield word.upper(), _SPECIAL_WORDS[word.upper()]
            elif not word.strip("_"):
                yield from [("_", MASK)] * len(word)
            else:
                near = get_close_matches(word[:100], self.ids, cutoff=0)
                if "<unk>" in self.ids:
                    near.append("<unk>")
                raise InputError(
                    f"the canvas has the unknown word {word!r} at word {number}; write words of the target, such as "
                    f"{', '.join(map(repr, dict.fromkeys(near)))}, and <MASK>, <EOS> or <PAD>, with spaces between"
                )
