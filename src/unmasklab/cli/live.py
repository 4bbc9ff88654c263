"""The unmasking, as it happens, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from unmasklab.cli.printing import notice, printable


@contextmanager
def live_view(mask: str) -> Iterator[Callable[[list[str]], None]]:
    """Gives a function to call with the texts after each step. A log file gets one frame after another."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda texts: notice("\n".join(texts))
        return
    with Live(console=console, transient=True, auto_refresh=False) as live:

        def show(texts: list[str]) -> None:
            frame = Text(printable("\n\n".join(texts)))
            frame.highlight_words([mask], "dim")
            live.update(frame, refresh=True)

        yield show
