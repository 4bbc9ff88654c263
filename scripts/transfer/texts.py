"""Code and prose that come with CPython, dealt into parts that share no text. The figures used 3.11.7."""

import ast
import random
import re
import sysconfig
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

#: Each part's share of the shuffled texts, in twentieths.
PARTS = {"pilot": (0, 1), "fit": (1, 6), "held_out": (6, 10), "fresh": (10, 15), "bench": (15, 20)}
WORDS = 22


def texts(kind, part, words=WORDS):
    """Prose comes in pieces of so many `words`."""
    everything = _code() if kind == "code" else _prose(words)
    first, last = (len(everything) * edge // 20 for edge in PARTS[part])
    return everything[first:last]


@cache
def _code():
    """Functions without comments, docstrings or indentation, which RoBERTa would spell space by space."""
    found = []
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef):
                node.body = node.body[1:] if ast.get_docstring(node) else node.body
                found.append(re.sub(r"(?m)^ +", "", ast.unparse(node)))
    return _shuffled(text for text in found if len(re.findall(r"\w+|\S", text)) >= 30 and text.isascii())


@cache
def _prose(size):
    """The paragraphs of the language reference, in pieces of equally many words."""
    found = []
    for paragraph in re.split(r"\n\s*\n", "\n\n".join(topics.values())):
        words = re.sub(r'["*]', "", paragraph).split()
        pieces = (words[first : first + size] for first in range(0, len(words) - size + 1, size))
        found += [" ".join(piece) for piece in pieces if sum(word.isalpha() for word in piece) >= 0.7 * size]
    return _shuffled(text.replace("’", "'") for text in found)


def _shuffled(found):
    distinct = sorted(set(found))
    random.Random(0).shuffle(distinct)
    return distinct
