"""Telling a JSON value that holds nothing from the text that it was made of."""

import re

EMPTY_VALUE = re.compile(r"""\[\s*\]|\{\s*\}|""|''""")
_KEY_OR_MARK = re.compile(r'"(?:[^"\\]|\\.)*"\s*:|"\s*"|[][{},\s]')
#: A key, or a list's first item.
_MEMBER = re.compile(r"""["']\w+["']\s*:|\[\s*(?:-?[\d.]+|["'][^"']+["'])\s*[,\]]""")


def has_members(written: str) -> bool:
    return bool(_MEMBER.search(written))


def is_emptied(text: str, written: str) -> bool:
    """Whether the JSON `text` holds nothing, although the model did not write it so."""
    is_empty = not _KEY_OR_MARK.sub("", text)
    return is_empty and len(EMPTY_VALUE.findall(text) or [text]) > len(EMPTY_VALUE.findall(written))
