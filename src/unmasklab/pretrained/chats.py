"""Messages in a model's chat template, and the signs that a text has been through that template already."""

import inspect
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from jinja2 import TemplateError
from rapidfuzz.distance import Prefix

from unmasklab.core.errors import InputError

#: A chat's turns, each with a `role` and a `content`, which is a text or a list of text parts.
Messages = Sequence[Mapping[str, Any]]
#: The types of a part that is text, in OpenAI's two interfaces and in Anthropic's.
TEXT_PARTS = ("text", "input_text", "output_text")
_ASKED, _ANSWERED = "Sample question", "Sample answer"
_USER, _ASSISTANT = {"role": "user", "content": _ASKED}, {"role": "assistant", "content": _ANSWERED}
_TOOL: dict[str, Any] = {
    "name": "sample_tool",
    "description": "Sample tool",
    "parameters": {"type": "object", "properties": {}},
}
_TOOLS = [{"type": "function", "function": _TOOL}]
# Mistral's template wants an id of nine characters.
_CALL = {"id": "sample123", "type": "function", "function": {"name": _TOOL["name"], "arguments": {"sample": 1}}}


class CallFormat(NamedTuple):
    """What stands before and after the JSON of a call of a tool."""

    opening: str
    closing: str

    @property
    def markers(self) -> tuple[str, str]:
        """Without white space, and without the brackets of a list of calls."""
        return self.opening.lstrip().rstrip("[ \n"), self.closing.lstrip("] \n").rstrip()

    def written(self, call: Mapping[str, Any]) -> str:
        return self.opening + json.dumps(call, ensure_ascii=False) + self.closing


#: For a template that has none of its own.
USUAL_CALLS = CallFormat("<tool_call>\n", "\n</tool_call>")


def checked_messages(chat: Any) -> list[dict[str, Any]]:
    """The turns, each with its content as one text. Calls of tools and their results take OpenAI's form."""

    def is_turn(turn: Any) -> bool:
        return (
            isinstance(turn, Mapping)
            and isinstance(turn.get("role"), str)
            and bool(turn.keys() & {"content", "tool_calls"})
        )

    if not (isinstance(chat, Sequence) and chat and all(map(is_turn, chat))):
        raise InputError(
            f"a prompt is a string, or a list of messages that each have a role and a content, not {chat!r:.60}"
        )
    return [plain for number, turn in enumerate(chat, start=1) for plain in _plain_turns(turn, number)]


def _plain_turns(turn: Mapping[str, Any], number: int) -> Iterator[dict[str, Any]]:
    """Anthropic's form has calls and results among the parts of a turn."""
    content, calls = turn.get("content"), turn.get("tool_calls") or []
    calls = [_checked_call(call, number) for call in (calls if isinstance(calls, list | tuple) else [calls])]
    parts: Sequence[Any] = (
        content if isinstance(content, list | tuple) else [] if content is None and calls else [content]
    )
    texts, has_results = [], False
    for part in parts:
        match part:
            case {"type": "tool_use", "name": name, "input": arguments}:
                function = {"name": name, "arguments": arguments}
                calls.append(_checked_call({"id": part.get("id"), "function": function}, number))
            case {"type": "tool_result"}:
                result, has_results = _text_of(part.get("content", ""), number), True
                yield {"role": "tool", "tool_call_id": part.get("tool_use_id"), "content": result}
            case _:
                texts.append(part)
    if texts or calls or not has_results:
        others = {key: value for key, value in turn.items() if key != "tool_calls"}
        yield others | {"content": _text_of(texts, number)} | ({"tool_calls": calls} if calls else {})


def _checked_call(call: Any, number: int) -> dict[str, Any]:
    """Templates take the arguments as a dict, where OpenAI sends their JSON."""
    match call:
        case {"function": {"name": str(name), "arguments": arguments}} | {"name": str(name), "arguments": arguments}:
            with suppress(ValueError):
                function = {
                    "name": name,
                    "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments,
                }
                return {"type": "function", "function": function} | ({"id": call["id"]} if call.get("id") else {})
    raise InputError(
        f"message {number} has the call {call!r:.60}, but a call needs a name, and arguments that are JSON"
    )


def describe_tools(tools: Sequence[Any], form: CallFormat) -> str:
    """For a model whose template does not show them."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    call = form.written({"name": "the tool's name", "arguments": {}})
    return f"You can call these tools:\n{listed}\n\nWrite each call like this, with its arguments filled in:\n{call}"


def _text_of(content: Any, number: int) -> str:
    texts = []
    for part in content if isinstance(content, list | tuple) else [content]:
        text = part.get("text") if isinstance(part, Mapping) and part.get("type") in TEXT_PARTS else part
        if not isinstance(text, str):
            raise InputError(
                f"the content of message {number} holds {part!r:.60}, but the model reads only text; "
                'give a string, or a list of parts such as {"type": "text", "text": "…"}'
            )
        texts.append(text)
    return "".join(texts)


class ChatTemplate:
    """A tokenizer's template. What it writes around a message is learnt from sample chats."""

    def __init__(self, tokenizer: Any, options: dict[str, Any]) -> None:
        self._tokenizer, self._options = tokenizer, options
        asking, going_on = self._sample([_USER], True), self._sample([_USER, _ASSISTANT, _USER], False)
        #: The added tokens that mark its turns. Not every tokenizer calls them special.
        self.markers = [name for name in tokenizer.get_added_vocab() if name.strip() and name in going_on]
        self._first_marker = self._marker_at(asking)
        #: The marker that follows a reply.
        self.end_of_reply = self._marker_at(going_on.partition(_ANSWERED)[2])
        self._before_reply = asking.partition(_ASKED)[2].strip()

    def with_options(self, options: Mapping[str, Any]) -> "ChatTemplate":
        """A template ignores what it does not read, so a misspelt option would go unnoticed."""
        taken = {*inspect.signature(self._tokenizer.apply_chat_template).parameters, "messages"} - {"documents"}
        words = set(re.findall(r"\w+", str(self._tokenizer.chat_template or ""))) - taken
        if unread := [name for name in options if name not in words]:
            raise InputError(f"the model's chat template has no option {unread[0]!r}; leave it out")
        return ChatTemplate(self._tokenizer, self._options | dict(options))

    @cached_property
    def calls(self) -> CallFormat:
        return self._own_calls or USUAL_CALLS

    def render_with_tools(self, turns: Messages, tools: Sequence[Any]) -> str:
        """A template that leaves out tools, or earlier calls, is given them as text."""
        turns = list(turns)
        if any(turn.get("tool_calls") for turn in turns) and _TOOL["name"] not in self._sample_call:
            turns = [self._with_calls_as_text(turn) for turn in turns]
        if not tools or _TOOL["description"] in self._sample([_USER], True, _TOOLS):
            return self.render(turns, tools=tools)
        # Not every template takes a system's turn.
        first = f"{describe_tools(tools, self.calls)}\n\n{turns[0]['content']}"
        return self.render([{**turns[0], "content": first}, *turns[1:]])

    def render(self, turns: Messages, open_reply: bool = True, tools: Sequence[Any] = ()) -> str:
        if not self._tokenizer.chat_template:
            raise InputError("this model has no chat template; give plain text, and leave --chat out")
        options = {"tokenize": False, "add_generation_prompt": open_reply, **self._options}
        options |= {"tools": list(tools)} if tools else {}
        try:
            return str(self._tokenizer.apply_chat_template(list(turns), **options))
        except TemplateError as error:
            raise InputError(f"the model's chat template refuses these messages: {error}") from None

    def wrote_all_of(self, text: str) -> bool:
        """Whether `text` starts as a rendered chat does, and ends where a reply would start."""
        return self._starts_a_chat(text) and text.rstrip().endswith(self._before_reply)

    def marks_turns_in(self, text: str, control_tokens: Iterable[str]) -> bool:
        """Whether `text` has the turns of a chat. One that merely names a marker has none."""
        opens_reply = self._before_reply in text and any(marker in self._before_reply for marker in self.markers)
        # A base model has the markers, but often no template.
        roles = (re.escape(name) + r"(system|user|assistant)[\n<]" for name in control_tokens if name in text)
        return opens_reply or self._starts_a_chat(text) or any(re.search(role, text) for role in roles)

    def _starts_a_chat(self, text: str) -> bool:
        return self._first_marker is not None and text.lstrip().startswith(self._first_marker)

    def _marker_at(self, text: str) -> str | None:
        return max(filter(text.lstrip().startswith, self.markers), key=len, default=None)

    @cached_property
    def _sample_call(self) -> str:
        """What a turn that calls a tool has in place of an answer."""
        calling = self._sample([_USER, {"role": "assistant", "content": "", "tool_calls": [_CALL]}], False, _TOOLS)
        before, _, after = self._sample([_USER, _ASSISTANT], False, _TOOLS).partition(_ANSWERED)
        call = calling[Prefix.similarity(before, calling) :]
        return call.removesuffix(after) if call.endswith(after) else call[: call.rfind("}") + 1]

    @property
    def _own_calls(self) -> CallFormat | None:
        """None unless the template writes a call as one JSON object."""
        call = self._sample_call
        start, end = call.find("{"), call.rfind("}") + 1
        with suppress(ValueError):
            if json.loads(call[start:end]).get("name") == _TOOL["name"]:
                return CallFormat(call[:start].lstrip(), call[end:].rstrip())
        return None

    def _with_calls_as_text(self, turn: Mapping[str, Any]) -> Mapping[str, Any]:
        calls = [self.calls.written(call["function"]) for call in turn.get("tool_calls", ())]
        return {**turn, "content": "\n".join(filter(None, [turn["content"], *calls]))}

    def _sample(self, turns: Messages, open_reply: bool, tools: Sequence[Any] = ()) -> str:
        try:
            return self.render(turns, open_reply, tools)
        # A template is a program, and can raise anything. Plain prompts must work without it.
        except Exception:
            return ""
