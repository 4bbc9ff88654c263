"""The top-level statements in a model's text, which may have prose between them and stop in mid-line."""

import ast
import codeop
import re
import warnings
from collections.abc import Iterator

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
    """The statements of the longest stretch from `start` that parses, and its end."""
    end = len(lines)
    while end > start:
        try:
            return ast.parse("\n".join(lines[start:end]) + "\n").body, end
        except UNPARSABLE as error:
            faulty = getattr(error, "lineno", None) or (end - start + 1) // 2
            end = min(end, start + faulty) - 1
    return [], start
