"""Figures as PNG and PDF files."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from unmasklab.figures.style import styled
from unmasklab.runtime.outputs import FileKind

_MARK = "Drawn by unmasklab"


def figure_files(draw: Callable[[], Figure], extensions: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Draw a figure in our style, and give its file in each format."""
    files = {}
    with styled():
        figure = draw()
        for extension in extensions:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, metadata={"Creator": _MARK})
            figure.set_layout_engine("none")
            files[extension] = buffer.getvalue()
    return files


def figure_file(draw: Callable[[], Figure], extension: str = "png") -> bytes:
    return figure_files(draw, [extension])[extension]


def _is_marked(path: Path) -> bool:
    return _MARK.encode() in path.read_bytes()


def _is_our_picture(path: Path) -> bool:
    content = path.read_bytes()
    return _MARK.encode() in content or _is_from_before_the_mark(content)


def _is_from_before_the_mark(content: bytes) -> bool:
    """Up to 0.2.0, ours are known by their size: 9 inches wide, and in a PNG 170 dots an inch (6,693 a metre)."""
    is_our_png = b"IHDR" + (1530).to_bytes(4) in content[:24] and b"pHYs" + (6693).to_bytes(4) in content
    is_our_pdf = b"/MediaBox [ 0 0 648 " in content and b"/CIDFontType2" in content
    return b"Matplotlib" in content and (is_our_png or is_our_pdf)


PICTURE = FileKind("picture", _is_our_picture)
#: For plots that were never drawn without the mark, so that a width proves nothing.
MARKED_PICTURE = FileKind("picture", _is_marked)
