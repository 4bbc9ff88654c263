"""What any alphabet must meet."""

import re
from collections.abc import Collection

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_ALPHABET


def check_alphabet(characters: Collection[str]) -> None:
    if len(characters) > MAX_ALPHABET:
        raise InputError(f"the alphabet passes the limit of {MAX_ALPHABET:,} characters; narrow its ranges")
    check_no_surrogate("".join(characters))


def check_no_surrogate(text: str) -> None:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("the alphabet has a surrogate code point, which is no character; is the text UTF-8?")
