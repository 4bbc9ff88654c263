"""The tools that a prompt offers, and where a reply calls them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from unmasklab.constraints.constraint import Constraint
from unmasklab.constraints.schemas.schema import parse_json
from unmasklab.constraints.tools import Tool, call_constraint, read_tools
from unmasklab.core.errors import InputError
from unmasklab.pretrained.chats import USUAL_CALLS, CallFormat

#: Llama's and Anthropic's words for a call's arguments.
_OTHER_KEYS = ("parameters", "input")
_ARGUMENTS = rf"""["']?(?:arguments|{"|".join(_OTHER_KEYS)})["']?\s*:"""
_NAME = r"""["']?name["']?\s*:?\s*["']?"""
_BETWEEN_CALLS = " \t\r\n,;"


class Call(NamedTuple):
    """The characters of one call in a reply, and the markers that it lacks."""

    start: int
    end: int
    opening: str = ""
    closing: str = ""


@dataclass(frozen=True)
class ToolUse:
    tools: list[Tool]
    #: What each call is held to.
    constraint: Constraint
    required: bool

    @classmethod
    def of(cls, tools: Any, choice: Any) -> "ToolUse | None":
        """None where no call may be made."""
        mode, name = _read_choice(choice)
        if tools is None or (isinstance(tools, list | tuple) and not tools):
            if mode == "required":
                raise InputError("tool_choice asks for a call, but there are no tools; give --tools (tools=)")
            return None
        offered = read_tools(tools)
        return None if mode == "none" else cls(offered, call_constraint(offered, name), mode == "required")

    def value(self, call: str) -> dict[str, Any] | None:
        """The name and the arguments of a valid call. Some templates have other keys for them, or an id too."""
        with suppress(ValueError):
            if isinstance(written := parse_json(call), dict):
                kept = {key: value for key, value in written.items() if key not in ("id", "type")}
                for key in _OTHER_KEYS:
                    if key in kept and "arguments" not in kept:
                        kept["arguments"] = kept.pop(key)
                if self.constraint.accepts(json.dumps(kept)):
                    return {"name": kept["name"], "arguments": kept["arguments"]}
        return None

    def calls_in(self, reply: str, form: CallFormat) -> list[Call]:
        """Valid or not. Where one is required and none is found, the whole reply has to become one."""
        known = {one.markers[0]: one for one in (USUAL_CALLS, form) if one.markers[0]}
        calls, done = list[Call](), 0
        opened = list(re.finditer("|".join(map(re.escape, known)), reply))
        for marker, limit in zip(opened, [*(one.start() for one in opened[1:]), len(reply)], strict=False):
            calls += self._unmarked(reply, done, marker.start())
            own = known[marker[0]]
            closed = reply.find(own.markers[1], marker.end(), limit) if own.markers[1] else -1
            done = limit if closed < 0 else closed
            calls += self._marked(reply, marker.end(), done)
            if own.markers[1] and closed < 0:
                calls[-1] = calls[-1]._replace(closing=own.closing)
        calls += self._unmarked(reply, done, len(reply))
        return calls or [Call(0, len(reply), form.opening, form.closing)] * self.required

    def _marked(self, reply: str, start: int, end: int) -> list[Call]:
        """All that stands between two markers is meant as a call, or a list of them."""
        start, end = _stripped(reply, start, end)
        if reply.startswith("[", start, end):
            start, end = _stripped(reply, start + 1, end - reply.endswith("]", start + 1, end))
        starts = [found for found, _ in self._starts(reply, start, end)]
        if not starts or "{" in reply[start : starts[0]] or re.search(_NAME, reply[start : starts[0]]):
            starts.insert(0, start)
        starts[0] = start
        return [Call(*_stripped(reply, *ends)) for ends in zip(starts, [*starts[1:], end], strict=True)]

    def _unmarked(self, reply: str, start: int, end: int) -> Iterator[Call]:
        """Among prose, a call ends with its JSON; or if that is broken, with its last bracket."""
        starts = list(self._starts(reply, start, end))
        for (first, last), (limit, _) in zip(starts, [*starts[1:], (end, None)], strict=False):
            if last is None:
                fence = re.compile(r"```|</\w+>").search(reply, first, limit)
                stop = fence.start() if fence else limit
                bracket = reply.rfind("}", first, stop) + 1
                last = bracket if bracket and not re.search(r'["\':]', reply[bracket:stop]) else stop
            yield Call(*_stripped(reply, first, last))

    def _starts(self, reply: str, start: int, end: int) -> Iterator[tuple[int, int | None]]:
        """Where each object starts that names a tool or has arguments; and its end, if it is whole JSON."""
        names = "|".join(re.escape(tool.name) for tool in self.tools)
        head = rf"""{_NAME}(?:(?:{names})(?![\w ])|[\w.-]*["']?\s*,?\s*{_ARGUMENTS})"""
        looks_like_call = re.compile(rf"""\{{\s*(?:["']?(?:id|type)["']?\s*:[^,{{]*,\s*)*(?:{head}|"arguments"\s*:)""")
        while found := looks_like_call.search(reply, start, end):
            last = None
            with suppress(ValueError, RecursionError):
                last = json.JSONDecoder().raw_decode(reply[:end], found.start())[1]
            yield found.start(), last
            start = last or found.end()


def with_usual_key(call: str) -> str:
    """A call whose arguments stand under another template's key, with that key respelt."""
    return re.sub(rf"""^(\W*{_NAME}[\w.-]+["']?\s*,?\s*["']?)(?:{"|".join(_OTHER_KEYS)})\b""", r"\1arguments", call)


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    rest = text[start:end].lstrip()
    return end - len(rest), end - len(rest) + len(rest.rstrip(_BETWEEN_CALLS))


def _read_choice(choice: Any) -> tuple[str, str | None]:
    """The mode, and the one tool that may be called."""
    match choice:
        case None:
            return "auto", None
        case "auto" | "none" | "required" | "any":
            return "required" if choice == "any" else choice, None
        case str():
            return "required", choice
        case {"type": "auto" | "none" | "any" as mode, **rest} if not any(rest.values()):
            return _read_choice(mode)
        case {"type": "function", "function": {"name": str(name)}, **rest} if not rest:
            return "required", name
        case {"type": "function" | "tool", "name": str(name), **rest} if not any(rest.values()):
            return "required", name
    raise InputError(f'tool_choice is {choice!r:.80}, but must be "auto", "required", "none" or the name of a tool')
