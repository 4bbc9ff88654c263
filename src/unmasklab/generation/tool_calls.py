"""The tools that a prompt offers, and where a reply calls them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from rapidfuzz.distance import LCSseq

from unmasklab.constraints.constraint import Constraint
from unmasklab.constraints.schemas.schema import parse_json
from unmasklab.constraints.tools import Tool, call_constraint, read_tools
from unmasklab.core.errors import InputError
from unmasklab.pretrained.chats import USUAL_CALLS, CallFormat

#: Llama's and Anthropic's words for a call's arguments.
_OTHER_KEYS = ("parameters", "input")
_ARGUMENTS = rf"""\b(?:arguments|{"|".join(_OTHER_KEYS)})\b["'\s:]*"""
_NAME = r"""["']?name["']?\s*:?\s*["']?"""
_OBJECT = r"\{\W*\w"
_BETWEEN_CALLS = " \t\r\n,;"
#: An object up to its first inner or closing brace. It may have lost its opening one.
_HEAD = re.compile(r'(?:\{|"?\bname"\s*:)[^{}]*')
#: A thought, the end of one that the prompt began, or a string that stands where JSON has a key or a value.
_THOUGHT_OR_STRING = re.compile(
    r"""(?P<thought>(?s:<think>.*?</think>|\A\s*<think>.*))|(?P<end></think>)"""
    r"""|(?<=[{\[,:])\s*(?:"(?:[^"\\\n]|\\.)*"|'(?:[^'"\\\n]|\\.)*')(?=\s*(?:[,:}\]]|</|\Z))"""
)


class Call(NamedTuple):
    """The characters of one call in a reply, and the markers that it lacks."""

    start: int
    end: int
    opening: str = ""
    closing: str = ""
    #: Whether these characters are no call yet, and the user requires one.
    is_asked_for: bool = False


@dataclass(frozen=True)
class ToolUse:
    tools: list[Tool]
    #: What each call is held to.
    constraint: Constraint
    required: bool
    #: The one tool that the user asks for.
    chosen: str | None = None

    @classmethod
    def of(cls, tools: Any, choice: Any) -> "ToolUse | None":
        """None where no call may be made."""
        mode, name = _read_choice(choice)
        if tools is None or (isinstance(tools, list | tuple) and not tools):
            if mode == "required":
                raise InputError("tool_choice asks for a call, but there are no tools; give --tools (tools=)")
            return None
        offered = read_tools(tools)
        return None if mode == "none" else cls(offered, call_constraint(offered, name), mode == "required", name)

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

    def named_in(self, call: str) -> list[Tool]:
        """The tool that a broken call names; or else those whose names it spells in part."""
        names = re.findall(r"""\bname["']?\s*:\s*["']?([\w.-]+)""", call)
        if not names:
            return []
        # An argument may be called "name" too.
        name = names[-1 if re.match(rf"\W*{_ARGUMENTS}", call) else 0]
        completed = [tool for tool in self.tools if LCSseq.similarity(name, tool.name) == len(name)]
        return [tool for tool in completed if tool.name == name] or completed

    def calls_in(self, reply: str, form: CallFormat) -> list[Call]:
        """Valid or not. Where one is required and none is found, all that follows the thoughts has to become one."""
        known = {one.markers[0]: one for one in (USUAL_CALLS, form) if one.markers[0]}
        said, thoughts_end = _said(reply, [marker for one in known.values() for marker in one.markers if marker])
        calls, done = list[Call](), 0
        opened = list(re.finditer("|".join(map(re.escape, known)), said))
        for marker, limit in zip(opened, [*(one.start() for one in opened[1:]), len(said)], strict=False):
            own = known[marker[0]]
            closed = said.find(own.markers[1], marker.end(), limit) if own.markers[1] else -1
            end = limit if closed < 0 else closed
            if self._is_meant(said[marker.end() : end], closed >= 0):
                calls += [*self._unmarked(said, done, marker.start()), *self._marked(said, marker.end(), end)]
                done = end
                if own.markers[1] and closed < 0:
                    calls[-1] = calls[-1]._replace(closing=own.closing)
        calls += self._unmarked(said, done, len(said))
        is_cut_off = thoughts_end and not reply.endswith("</think>", 0, thoughts_end)
        opening = "</think>" + form.opening if is_cut_off else form.opening
        return calls or [Call(thoughts_end, len(reply), opening, form.closing, is_asked_for=True)] * self.required

    def may_end(self, reply: str, form: CallFormat) -> bool:
        """Whether its calls are all valid, and no other has just been opened."""
        openings = tuple(filter(None, ("{", USUAL_CALLS.markers[0], form.markers[0])))
        is_opening = reply.rstrip(" \t\r\n[").endswith(openings)
        return not is_opening and all(self.value(reply[call.start : call.end]) for call in self.calls_in(reply, form))

    @property
    def _any_name(self) -> str:
        return rf"(?<![\w.-])(?:{'|'.join(re.escape(tool.name) for tool in self.tools)})(?![\w.-])"

    def _is_meant(self, marked: str, is_closed: bool) -> bool:
        """Whether a call follows a marker, in JSON or not. Prose may speak of the marker too."""
        starts_as_call = rf"""\W*?(?:{_OBJECT}|{self._any_name}|[\w.-]+(?:["']\s*:|[(=]|\s*\{{))"""
        return bool(re.match(starts_as_call, marked) or (is_closed and re.search(_OBJECT, marked)))

    def _marked(self, reply: str, start: int, end: int) -> list[Call]:
        """All that stands between two markers is meant as a call, or a list of them."""
        start, end = _stripped(reply, start, end)
        if reply.startswith("[", start, end):
            start, end = _stripped(reply, start + 1, end - reply.endswith("]", start + 1, end))
        starts = [found for found, _ in self._starts(reply, start, end, is_marked=True)]
        if not starts or re.search(f"{_OBJECT}|{_NAME}", reply[start : starts[0]]):
            starts.insert(0, start)
        starts[0] = start
        return [Call(*_stripped(reply, *ends)) for ends in zip(starts, [*starts[1:], end], strict=True)]

    def _unmarked(self, reply: str, start: int, end: int) -> Iterator[Call]:
        """Among prose, a call ends with its JSON; or if that is broken, with its last bracket."""
        starts = list(self._starts(reply, start, end, is_marked=False))
        for (first, last), (limit, _) in zip(starts, [*starts[1:], (end, None)], strict=False):
            if last is None:
                fence = re.compile(r"```|</\w+>").search(reply, first, limit)
                stop = fence.start() if fence else limit
                bracket = reply.rfind("}", first, stop) + 1
                last = bracket if bracket and not re.search(r'["\':]', reply[bracket:stop]) else stop
            yield Call(*_stripped(reply, first, last))

    def _starts(self, reply: str, start: int, end: int, is_marked: bool) -> Iterator[tuple[int, int | None]]:
        """Where each call starts; and its end, if it is whole JSON."""
        after_whole = after_broken = False
        while head := _HEAD.search(reply, start, end):
            first, value, last = head.start(), None, None
            if head[0].startswith("{"):
                with suppress(ValueError, RecursionError):
                    value, last = json.JSONDecoder().raw_decode(reply[:end], first)
            is_next = is_marked and after_whole and bool(value) and not reply[start:first].strip(_BETWEEN_CALLS)
            is_argument = after_broken and re.search(r"""["']\s*:[\s\[]*$""", reply[max(0, first - 40) : first])
            # Where the arguments come first, the name comes after the head.
            shown_to = (last or end) if re.match(rf"\{{\W*{_ARGUMENTS}", head[0]) else head.end() + 1
            is_call = self._looks_like_call(reply[first:shown_to]) and (is_marked or not self._is_data(value))
            if is_next or (is_call and not is_argument):
                yield first, last
                start, after_whole, after_broken = last or head.end(), bool(last), not last
            else:
                start, after_whole = head.end(), False

    def _looks_like_call(self, head: str) -> bool:
        """It has two of three signs, so that no one slip hides it: the key of a name, a tool's name, and arguments."""
        has_arguments = re.search(rf"{_ARGUMENTS}\{{", head)
        # Without them, the key and the tool's name have to belong together.
        if not has_arguments:
            return bool(head.startswith("{") and re.search(rf"""\bname["'\s:]*{self._any_name}(?! \w)""", head))
        return bool(re.search(rf"\bname\b|{self._any_name}", head))

    def _is_data(self, value: dict[str, Any] | None) -> bool:
        """Whole JSON with a member that no call has, such as a person's age or a tool's description."""
        if value is None or "arguments" in value:
            return False
        keys = {"name", "id", "type", *_OTHER_KEYS}.union(*(one.parameters.get("properties", ()) for one in self.tools))
        names = [tool.name for tool in self.tools]
        return any(not (key in keys or isinstance(one, dict) or one in names) for key, one in value.items())


def _said(reply: str, markers: list[str]) -> tuple[str, int]:
    """The reply with its thoughts blanked, and the markers and braces in its strings; and where thinking ends."""
    misleading = re.compile("|".join(map(re.escape, [*markers, "</think>"])) + r"|(?<![\"'])\{")
    said, thoughts_end = list(reply), 0
    for found in _THOUGHT_OR_STRING.finditer(reply):
        start, end = found.span()
        if found["thought"] or (found["end"] and not thoughts_end):
            start, thoughts_end = start if found["thought"] else 0, end
            said[start:end] = " " * (end - start)
        else:
            said[start:end] = misleading.sub(lambda one: "_" * len(one[0]), found[0])
    return "".join(said), thoughts_end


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
