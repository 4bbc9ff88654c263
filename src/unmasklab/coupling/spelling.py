"""How a denoiser's texts become token ids: by a tokenizer, by a target's symbols, or as the ids themselves."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.core.protocols import SMALL_VOCABULARY, Denoiser
from unmasklab.oracle.oracle import Oracle
from unmasklab.runtime.files import digest
from unmasklab.targets.vocabulary import EOS, PAD, Vocabulary

#: The fingerprint of a denoiser that does not say what its ids stand for.
UNKNOWN = "ids"


@dataclass(frozen=True)
class Spelling:
    fingerprint: str
    size: int
    #: Whether its ids are a tokenizer's, or so many that they must be.
    is_text: bool
    #: Refuses a text with an `InputError` that goes on from "this text".
    encode: Callable[[list[str]], list[list[int]]] = field(compare=False)


def spelling_of(denoiser: Denoiser) -> Spelling:
    size = denoiser.vocab_size
    # A pretrained model's class lies in a layer above, and would import torch.
    codec: Any = getattr(denoiser, "codec", None)
    if hasattr(codec, "encode_all"):
        return Spelling(codec.fingerprint, codec.size, True, partial(_by_tokenizer, codec))
    if oracle := oracle_behind(denoiser):
        vocabulary = oracle.grammar.vocabulary
        fingerprint = digest(ascii([sorted(vocabulary.ids.items()), vocabulary.words]).encode())
        return Spelling(fingerprint, size, False, partial(_by_symbols, vocabulary))
    return Spelling(UNKNOWN, size, size > SMALL_VOCABULARY, partial(_as_ids, size))


def oracle_behind(denoiser: Denoiser) -> Oracle | None:
    """A network and an imperfect oracle hold the oracle whose canvases they work on."""
    oracle = getattr(denoiser, "oracle", denoiser)
    return oracle if isinstance(oracle, Oracle) else None


def _by_tokenizer(codec: Any, texts: list[str]) -> list[list[int]]:
    if re.search("[\ud800-\udfff]", "".join(texts)):
        raise InputError("is not valid Unicode; give it as UTF-8")
    return codec.encode_all(texts)


def _by_symbols(vocabulary: Vocabulary, texts: list[str]) -> list[list[int]]:
    """Each text ends as on a canvas, since where a string ends and is padded hangs on its neighbours too."""
    try:
        return [[*map(vocabulary.ids.__getitem__, vocabulary.split(text)), EOS, PAD, PAD] for text in texts]
    except KeyError as error:
        raise InputError(
            f"has {error.args[0]!r:.40}, which is no symbol of the target; take it out, or couple by target"
        ) from None


def _as_ids(size: int, texts: list[str]) -> list[list[int]]:
    rows = [[int(word) if word.isdecimal() and len(word) < 19 else size for word in text.split()] for text in texts]
    if any(token >= size for row in rows for token in row):
        raise InputError(f"must be token ids below {size:,} with spaces between, since this denoiser has no tokenizer")
    return rows
