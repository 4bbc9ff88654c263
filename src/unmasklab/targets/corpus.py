"""A text as symbols: its characters, its words, its kinds of Python token, or a tokenizer's pieces."""

import io
import keyword
import re
import sysconfig
import tokenize
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from unmasklab.core.errors import InputError, needs_extra
from unmasklab.runtime.files import as_text, read_bytes, recorded

#: Pure Python, and in every release since 3.11.
STDLIB_MODULES = (
    "argparse",
    "calendar",
    "configparser",
    "difflib",
    "fractions",
    "ftplib",
    "pprint",
    "shutil",
    "textwrap",
)

Splitter = Callable[[str], Sequence[str]]


def stdlib_text() -> str:
    """Part of the standard library. A cluster's workers get this one, since their Python's may differ."""
    return recorded("stdlib:", _own_stdlib).decode()


@cache
def _own_stdlib() -> bytes:
    folder = Path(sysconfig.get_path("stdlib"))
    try:
        return "\n".join((folder / f"{name}.py").read_text(encoding="utf-8") for name in STDLIB_MODULES).encode()
    except OSError as error:
        raise InputError(f"this Python has no source file {error.filename}; use ngram:file=F on another text") from None


def words(text: str) -> list[str]:
    """Runs of letters and digits, with their apostrophes, and each other mark alone. A text's own <unk> stays whole."""
    return [match for chunk in text.split() for match in _WORD.findall(chunk)]


# `\w` leaves out combining marks, with which many scripts write their vowels. So name the punctuation instead.
_MARKS = r"!-/:-@\[-^`{-~¡«»¿،؛؟।॥\u2010-\u2027\u3001-\u3003\u3008-\u3011\uff01\uff0c\uff1a\uff1b\uff1f"
_WORD = re.compile(rf"<unk>|[^{_MARKS}]+(?:['’][^{_MARKS}]+)*|.")


def python_tokens(text: str) -> list[str]:
    """Keywords and operators as they stand, and other tokens by their kind, such as NAME. Comments are left out."""
    try:
        return list(_python_tokens(text))
    except (tokenize.TokenError, SyntaxError) as error:
        line = error.lineno if isinstance(error, SyntaxError) else error.args[1][0]
        raise InputError(f"line {line} is not Python: {error.args[0]}; use by=words or by=characters") from None


def _python_tokens(text: str) -> Iterator[str]:
    # From Python 3.12 an f-string comes in parts.
    open_strings = 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        kind = tokenize.tok_name[token.type]
        open_strings += kind.endswith("STRING_START") - kind.endswith("STRING_END")
        if not open_strings and kind not in ("COMMENT", "NL", "ENDMARKER"):
            as_it_stands = kind == "OP" or (kind == "NAME" and keyword.iskeyword(token.string))
            yield token.string if as_it_stands else "STRING" if kind.endswith("STRING_END") else kind


def pieces(name: str) -> Splitter:
    """By a tokenizer: a `tokenizer.json` file, a folder, or an id on the Hugging Face Hub."""
    with needs_extra("hf"):
        from tokenizers import Tokenizer
    stored = as_text(tokenizer_json(name), f"the tokenizer.json of {name}")
    with _naming_tokenizer(name):
        tokenizer = Tokenizer.from_str(stored)
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: tokenizer.encode(text, add_special_tokens=False).tokens


def tokenizer_json(name: str) -> bytes:
    """All that is read of a tokenizer, and so all that a cluster's workers get of its folder."""

    def find() -> bytes:
        path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
        if Path(name).is_dir() and not path.exists():
            # Files such as vocab.json and merges.txt do not say how a text is cut before it is merged.
            raise InputError(
                f"the folder {name} has no tokenizer.json; write one with "
                f"transformers.AutoTokenizer.from_pretrained({name!r}).save_pretrained({name!r}). "
                "If it has no config either, name its kind in the first call, as in tokenizer_type='gpt2'"
            )
        return read_bytes(path) if path.suffix == ".json" else _downloaded(name)

    return recorded(f"tokenizer={name}", find)


@cache
def _downloaded(name: str) -> bytes:
    with needs_extra("hf"):
        from tokenizers import Tokenizer
    with _naming_tokenizer(name):
        return Tokenizer.from_pretrained(name).to_str().encode()


@contextmanager
def _naming_tokenizer(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library raises no narrower kind.
        raise InputError(f"cannot load the tokenizer.json of {name}: {str(error).splitlines()[0]}") from None


SPLITTERS: dict[str, Splitter] = {"characters": str, "words": words, "python": python_tokens}
