"""The bytes that each of a tokenizer's tokens stands for."""

import re
from collections.abc import Callable
from typing import Any

from unmasklab.core.errors import InputError

# Byte-level BPE shows the printable bytes as themselves, and the others as the code points from 256 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(point): byte for point, byte in enumerate(_OTHERS, 256)}
# Characters that few vocabularies hold whole.
_SPLIT_TEXT = "x 🦜𓂀龘 x"


def token_bytes(tokenizer: Any) -> dict[int, bytes]:
    """By id. Special tokens are no text, and are left out. Other added ones, such as <tool_call>, are their names."""
    added = tokenizer.added_tokens_decoder
    special = {*tokenizer.all_special_ids, *(token for token, one in added.items() if one.special)}
    whole = {token: one.content for token, one in added.items() if one.content.strip(" \t\n▁")}
    apart = {*tokenizer.all_special_ids, *whole}
    names = {token: name for name, token in tokenizer.get_vocab().items() if token not in apart}
    for spell, spell_added in (_byte_level, str.encode), (_sentencepiece, _sentencepiece):
        if _decodes_alike(tokenizer, names, spell):
            spelt = {token: spell(name) for token, name in names.items() if name}
            return spelt | {token: spell_added(name) for token, name in whole.items() if token not in special}
    raise InputError(
        f"the bytes of this tokenizer's tokens cannot be recovered: {type(tokenizer).__name__} does not decode by "
        "joining them (WordPiece, as in BERT, guesses the spaces); a constraint needs a byte-level BPE or "
        "SentencePiece tokenizer, such as that of answerdotai/ModernBERT-base"
    )


def _byte_level(name: str) -> bytes:
    return bytes(_BYTE_OF[character] for character in name) if set(name) <= _BYTE_OF.keys() else name.encode()


def _sentencepiece(name: str) -> bytes:
    return bytes.fromhex(name[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", name) else name.replace("▁", " ").encode()


def _decodes_alike(tokenizer: Any, names: dict[int, str], spell: Callable[[str], bytes]) -> bool:
    """Whether the tokenizer reads the same text from every token that is whole, and from some that are not."""
    whole = sorted(token for token, name in names.items() if "\ufffd" not in spell(name).decode(errors="replace"))
    split = [token for token in tokenizer.encode(_SPLIT_TEXT, add_special_tokens=False) if token in names]
    # Tokenizers in Python put spaces around an added token.
    plain = {"clean_up_tokenization_spaces": False, "spaces_between_special_tokens": False}
    ours = b"".join(spell(names[token]) for token in whole + split).decode(errors="replace")
    # SentencePiece drops the space that a text starts with.
    return bool(whole) and ours.lstrip(" ") == tokenizer.decode(whole + split, **plain).lstrip(" ")
