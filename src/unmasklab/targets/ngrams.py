"""N-gram targets, fitted on the spot to a user's text or to Python's standard library."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_CORPUS_BYTES, MAX_ORDER, MAX_SYMBOLS
from unmasklab.core.settings import one_of
from unmasklab.core.specs import OfFile, Options
from unmasklab.runtime.files import BYTE_ORDER_MARK, as_text, digest, read_bytes
from unmasklab.targets.corpus import SPLITTERS, pieces, stdlib_text, tokenizer_json
from unmasklab.targets.files.other_forms import refuse_models
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.ngram_fit import fit_ngram
from unmasklab.targets.vocabulary import Vocabulary

Unit = Annotated[str, one_of("unit", *SPLITTERS)]
#: What the symbols past the cap on the vocabulary become.
UNKNOWN_WORD, UNKNOWN_CHARACTER = "<unk>", "\ufffd"


class Fit(Options):
    order: int = Field(default=3, ge=1, le=MAX_ORDER)
    by: Unit = "characters"
    #: Its pieces are the symbols, in place of `by`'s.
    tokenizer: str | None = None
    #: The most symbols. Where the text has more, the rarest share one.
    vocab: int = Field(default=256, ge=2, le=MAX_SYMBOLS)
    smoothing: float = Field(default=1.0, ge=0, le=1e9)
    #: Whether strings begin and end as lines do. If not, they are windows of the text, and fill the canvas.
    lines: bool = False

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        if self.tokenizer and "by" in self.model_fields_set:
            raise ValueError("a tokenizer makes its own pieces; leave `by` out")
        return self

    def fitted(self, text: str, name: str) -> Grammar:
        refuse_models(text)
        passages = self._passages(text.replace(BYTE_ORDER_MARK, ""))
        counts = Counter(chain.from_iterable(passages))
        if not counts or text.isspace():
            raise InputError("the corpus is empty; give a text with at least one symbol")
        words = bool(self.tokenizer) or self.by != "characters"
        unknown = UNKNOWN_WORD if words else UNKNOWN_CHARACTER
        symbols = sorted(counts)
        if len(symbols) > self.vocab:
            ranked = sorted(counts.keys() - {unknown}, key=lambda symbol: (-counts[symbol], symbol))
            symbols = sorted([*ranked[: self.vocab - 1], unknown])
        numbers = {symbol: number for number, symbol in enumerate(symbols)}
        numbers = dict.fromkeys(counts, numbers.get(unknown, 0)) | numbers
        stream = np.fromiter(map(numbers.__getitem__, chain.from_iterable(passages)), np.int64)
        if self.lines:
            stream = np.insert(stream, np.cumsum([len(passage) for passage in passages]), len(symbols))
        fitted_to = repr((symbols, words, self.order, self.smoothing, self.lines)).encode()
        return Grammar(
            name=name,
            vocabulary=Vocabulary.of_symbols(symbols, words),
            definition=fit_ngram(stream, len(symbols), self.order, self.smoothing, self.lines),
            fingerprint=digest(fitted_to + stream.astype("<u2").tobytes()),
        )

    def _tokenizer_json(self) -> bytes | None:
        """Part of a cache's key, so that an edit is seen, and a sweep's snapshot gets it even from a cached fit."""
        return tokenizer_json(self.tokenizer) if self.tokenizer else None

    def _passages(self, text: str) -> list[Sequence[str]]:
        split = pieces(self.tokenizer) if self.tokenizer else SPLITTERS[self.by]
        if not self.lines:
            return [split(text)]
        if self.by == "python" and not self.tokenizer:
            # A statement may run over several lines, and a line alone is often not Python.
            statements = " ".join(kind for kind in split(text) if kind not in ("INDENT", "DEDENT")).split("NEWLINE")
            return list(filter(None, map(str.split, statements)))
        return list(filter(None, (split(line.strip()) for line in text.split("\n"))))


class NGramFile(Fit, OfFile):
    spelt: ClassVar[tuple[str, ...]] = ("order",)

    def load(self, name: str) -> Grammar:
        return _fitted_to_file(self, read_bytes(self.file, MAX_CORPUS_BYTES), name, self._tokenizer_json())


class Stdlib(Fit):
    by: Unit = "python"
    vocab: int = Field(default=32, ge=2, le=MAX_SYMBOLS)

    def load(self, name: str) -> Grammar:
        return _fitted(self, stdlib_text(), name, self._tokenizer_json())


@lru_cache(maxsize=8)
def _fitted(options: Fit, text: str, name: str, tokenizer: bytes | None) -> Grammar:
    return options.fitted(text, name)


@lru_cache(maxsize=8)
def _fitted_to_file(options: NGramFile, content: bytes, name: str, tokenizer: bytes | None) -> Grammar:
    """Kept by its bytes, since every cell of a sweep loads it, and decoding a long text takes longer than a cell."""
    return options.fitted(as_text(content, options.file), name)
