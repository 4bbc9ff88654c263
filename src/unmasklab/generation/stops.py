"""Strings before which a text is cut."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from unmasklab.core.errors import InputError

FinishReason = Literal["end", "stop", "length"]


@dataclass(frozen=True)
class Stops:
    strings: tuple[str, ...]
    #: Under a constraint, a stop string counts only where the text before it is valid.
    accepts: Callable[[str], bool] | None = None

    def place_in(self, text: str, first: int = 0) -> int | None:
        """Where the string starts that is complete soonest. So no later text can move that place."""
        found = [
            (match.start() + len(string), match.start())
            for string in self.strings
            for match in re.compile(f"(?={re.escape(string)})").finditer(text, first)
        ]
        return next((start for _, start in sorted(found) if self._may_end(text[:start])), None)

    def _may_end(self, text: str) -> bool:
        # White space around a value is mended at no loss.
        return self.accepts is None or any(map(self.accepts, {text, text.strip()}))


def checked_stops(stop: Any) -> tuple[str, ...]:
    strings = () if stop is None else tuple(stop) if isinstance(stop, list | tuple | set) else (stop,)
    if not all(isinstance(string, str) and string for string in strings):
        raise InputError(f"stop is {stop!r:.60}, but must be a string or a list of strings, and none may be empty")
    return strings


def reason_for_all(reasons: Iterable[FinishReason]) -> FinishReason:
    """Of several holes: "length" if any ran out of slots, and else "stop" if any was cut."""
    return max(reasons, key=("end", "stop", "length").index)
