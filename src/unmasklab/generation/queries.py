"""What is asked of one prompt. It needs no model, so that most mistakes are refused before one is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache

from unmasklab.constraints.constraint import Constraint
from unmasklab.core.errors import InputError
from unmasklab.generation.stops import Stops, checked_stops
from unmasklab.generation.templates import LoadedHole, Template, split_template
from unmasklab.generation.tool_calls import ToolUse
from unmasklab.pretrained.chats import CallFormat, Messages, checked_messages
from unmasklab.pretrained.text import check_unicode


@dataclass(frozen=True, kw_only=True)
class Query:
    """A completion, gaps and a template all come to one form: holes, and the fixed texts around them.

    With the gap `@@`, "from @@ to @@." is two holes, and around them "from ", " to " and ".".
    """

    prompt: str | Messages
    chat: bool
    rendered: bool
    #: Whether `around` is the prompt itself. Otherwise it follows the prompt, which is not read back.
    has_gaps: bool
    around: list[str]
    holes: list[LoadedHole]
    #: What the new text, or that of each gap, is held to. A template's holes have their own.
    constraint: Constraint | None
    tools: ToolUse | None = None
    stop: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        prompt: str | Messages,
        slots: int,
        constraint: Constraint | None,
        template: Template | None,
        *,
        chat: bool,
        rendered: bool,
        gap: str | None,
        tools: ToolUse | None = None,
        stop: str | Sequence[str] | None = None,
    ) -> "Query":
        if not isinstance(prompt, str):
            prompt, chat = checked_messages(prompt), True
        if chat and rendered:
            raise InputError(
                "a rendered chat is a text that is in the model's template already; "
                "leave out --rendered (in Python, rendered=), or give that text without --chat"
            )
        if tools and (constraint or template is not None or gap is not None):
            raise InputError(
                "tools say what a reply may hold; give them, or a constraint, a template or a gap, not both"
            )
        if gap is not None and (chat or template is not None):
            raise InputError("gaps are filled in plain text; give --gap, or --chat or a template, not both")
        if template is None:
            around = ["", ""] if gap is None else _split_at_gaps(str(prompt), gap)
            holes = [LoadedHole(slots, constraint)] * (len(around) - 1)
        elif constraint is None:
            around, holes = split_template(template, slots)
        else:
            raise InputError("a template's holes have their own constraints; move this one into its hole")
        check_unicode("".join(around))
        return cls(
            prompt=prompt,
            chat=chat,
            rendered=rendered,
            has_gaps=gap is not None,
            around=around,
            holes=holes,
            constraint=constraint,
            tools=tools,
            stop=checked_stops(stop),
        )

    @property
    def slots(self) -> int:
        return sum(hole.slots for hole in self.holes)

    def with_stops(self, form: CallFormat) -> "Query":
        """Each hole is told of the stop strings. They cut no call of a tool, and leave no invalid text."""
        if not self.stop:
            return self
        tools = self.tools

        def has_whole_calls(text: str) -> bool:
            return bool(tools and tools.may_end(text, form))

        def stops(constraint: Constraint | None) -> Stops:
            accepts = constraint.accepts if constraint else has_whole_calls if tools else None
            # Early exit asks about the same texts after every step.
            return Stops(self.stop, cache(accepts) if accepts else None)

        return replace(self, holes=[replace(hole, stops=stops(hole.constraint)) for hole in self.holes])

    def unguarded(self) -> "Query":
        return replace(self, holes=[replace(hole, constraint=None) for hole in self.holes])

    def guarded(self, form: CallFormat) -> "Query":
        """For a guard at every step. Whether to call a tool at all is the model's own choice, which has no guard."""
        if not (self.tools and self.tools.required):
            return self
        return replace(self, around=list(form), holes=[LoadedHole(self.slots, self.tools.constraint)])


@contextmanager
def naming_prompt(index: int, prompts: int) -> Iterator[None]:
    """An error says which of several prompts it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"prompt {index + 1}: {error}" if prompts > 1 else str(error)) from None


def _split_at_gaps(text: str, marker: str) -> list[str]:
    if not isinstance(marker, str) or not marker or marker not in text:
        raise InputError(f"the prompt {text!r:.60} has no gap {marker!r}; mark one, or leave --gap out")
    return text.split(marker)
