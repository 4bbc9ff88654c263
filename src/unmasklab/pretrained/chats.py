"""Messages in a model's chat template, and the signs that a text has been through that template already."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from unmasklab.core.errors import InputError

#: A chat's turns, each with a `role` and a `content`, which is a text or a list of text parts.
Messages = Sequence[Mapping[str, Any]]
#: The types of a part that is text, in OpenAI's two interfaces and in Anthropic's.
TEXT_PARTS = ("text", "input_text", "output_text")
_ASKED, _ANSWERED = "Sample question", "Sample answer"
_USER, _ASSISTANT = {"role": "user", "content": _ASKED}, {"role": "assistant", "content": _ANSWERED}


def checked_messages(chat: Any) -> list[dict[str, Any]]:
    """The turns, each with its content as one text."""

    def is_turn(turn: Any) -> bool:
        return isinstance(turn, Mapping) and isinstance(turn.get("role"), str) and "content" in turn

    if not (isinstance(chat, Sequence) and chat and all(map(is_turn, chat))):
        raise InputError(
            f"a prompt is a string, or a list of messages that each have a role and a content, not {chat!r:.60}"
        )
    return [{**turn, "content": _text_of(turn["content"], number)} for number, turn in enumerate(chat, start=1)]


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

    def render(self, turns: Messages, open_reply: bool = True) -> str:
        if not self._tokenizer.chat_template:
            raise InputError("this model has no chat template; give plain text, and leave --chat out")
        options = {"tokenize": False, "add_generation_prompt": open_reply, **self._options}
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

    def _sample(self, turns: Messages, open_reply: bool) -> str:
        try:
            return self.render(turns, open_reply)
        # A template is a program, and can raise anything. Plain prompts must work without it.
        except Exception:
            return ""
