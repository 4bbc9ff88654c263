"""The top-level statements in a model's text, which may have prose between them and stop in mid-line."""

import ast
import codeop
import re
import tokenize
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress

# What Python's parser raises on text that is no program.
UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_CONTINUES = re.compile(r"\s|(else|finally)\s*:|(elif|except)\b.*:")
# The parser refuses these without naming their line.
_UNREADABLE = re.compile("[\0\ud800-\udfff]")


def parses(program: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(program)
    except UNPARSABLE:
        return False
    return True


def statements_in(text: str) -> Iterator[tuple[ast.stmt, bool]]:
    """Each statement, and whether it is whole. A broken one ends before its fault: no lines are spliced."""
    lines = ["?" if _UNREADABLE.search(line) else line for line in re.split(r"\r\n?|\n", text)]
    start = 0
    while start < len(lines):
        body, end = _longest_program(lines, start) if _may_start(lines[start]) else ([], start)
        if body:
            following = next((line for line in lines[end:] if not _is_blank(line)), "")
            yield from ((statement, True) for statement in body[:-1])
            yield body[-1], not _CONTINUES.match(following)
        start = max(end, start + 1)


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _may_start(line: str) -> bool:
    """Most prose is told by its own line, without parsing all that follows."""
    if _is_blank(line) or line[0].isspace():
        return False
    try:
        codeop.compile_command(line, symbol="exec")
    except (*UNPARSABLE, OverflowError):
        return False
    return True


def _longest_program(lines: list[str], start: int) -> tuple[list[ast.stmt], int]:
    """The statements of the longest stretch from `start` that parses, and its end.

    It tries all the lines, and then cuts back to the last place before the parser's fault where a program could end.
    Of `x = 1`, `y = (2,` and `That is all.` it keeps the first, since the second ends inside a bracket.
    """
    ends: list[int] = []
    end = len(lines)
    while end > start:
        try:
            return ast.parse("\n".join(lines[start:end]) + "\n").body, end
        except UNPARSABLE as error:
            faulty = min(getattr(error, "lineno", None) or (end - start + 1) // 2, end - start)
            ends = ends or [0, *_possible_ends(lines[start : start + faulty - 1])]
            end = start + ends[bisect_left(ends, faulty) - 1]
    return [], start


def _possible_ends(lines: list[str]) -> Iterator[int]:
    """The numbers of the lines on which a program could end: not in brackets, a string or a decorator."""
    first = None
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens((line + "\n" for line in lines).__next__):
            if token.type == tokenize.NEWLINE:
                if first != "@":
                    yield token.end[0]
                first = None
            elif first is None and token.string.strip() and token.type != tokenize.COMMENT:
                first = token.string
