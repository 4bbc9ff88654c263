"""Between text and token ids."""

import copy
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.pretrained.chats import ChatTemplate, Messages, checked_messages
from unmasklab.runtime.files import digest

#: What stands before a shorter row of a batch. No token can serve: a model may draw its own padding token.
PADDING = -1
#: Stands inside a control token's spelling, to keep it text. No valid text has it, and no token spans it.
CUT = "\ud800"
#: A text is encoded after one of these where it goes on from another. Not every tokenizer keeps a line break.
ANCHORS = ("\n", "0", "a", "\u4e2d")
# A tokenizer keeps the options of a call in itself, where another thread's call would change them.
_ENCODING = threading.Lock()


class Codec:
    """A tokenizer, and what the checkpoint says of its ids."""

    def __init__(
        self, tokenizer: Any, mask_id: int, end_ids: tuple[int, ...], context: int, chat: ChatTemplate
    ) -> None:
        self.tokenizer, self.mask_id, self.end_ids, self.context = tokenizer, mask_id, end_ids, context
        # Counting a large vocabulary is slow.
        self.size, self.chat = len(tokenizer), chat
        added_tokens = tokenizer.added_tokens_decoder
        steering = {*tokenizer.all_special_ids, *end_ids}
        #: The spellings of the tokens that steer the model, and are no text, by their ids.
        self.controls: dict[int, str] = {
            token: added.content
            for token, added in added_tokens.items()
            # Some models pad with a character such as "!", which text must be free to hold.
            if len(added.content.strip()) > 1 and (added.special or token in steering or added.content in chat.markers)
        }
        self._mask = tokenizer.convert_ids_to_tokens(mask_id) if mask_id < self.size else None
        with _ENCODING:
            probe = tokenizer("a", return_special_tokens_mask=True)
        ids, added = probe["input_ids"], probe["special_tokens_mask"]
        #: What the model expects around a text, such as [CLS] and [SEP].
        self.opening: list[int] = ids[: added.index(0)]
        self.closing: list[int] = ids[len(ids) - added[::-1].index(0) :]

    @property
    def has_chat(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with any token's id, and with how a text of many kinds of characters is cut."""
        probe = self._ids("It's 12345.6  o'Clock,\n\tif x_y: \u00c9t\u00e9 \u4e2d")
        return digest(ascii([sorted(self.tokenizer.get_vocab().items()), probe]).encode())

    def with_chat_options(self, options: Mapping[str, Any]) -> "Codec":
        twin = copy.copy(self)
        twin.chat = self.chat.with_options(self._as_text(options))
        return twin

    def encode(self, text: str, markup: bool = False, goes_on: bool = False) -> list[int]:
        """Never gives the mask. Other control tokens that `text` spells out count only as `markup`.

        A text that `goes_on` from a gap gets no space before it that it lacks.
        """
        check_unicode(text.replace(CUT, "") if markup else text)
        banned = {self.mask_id} if markup else {self.mask_id, *self.controls} - {self.tokenizer.unk_token_id}
        ids = self._encode_pieces(text, markup, goes_on)
        if found := banned.intersection(ids):
            # SentencePiece has its special tokens among its ordinary pieces too.
            spellings = [self.controls.get(token) or self._mask or "" for token in found]
            ids = self._encode_pieces(_with_cuts(text, spellings), markup, goes_on)
        if found := banned.intersection(ids):
            name = self.tokenizer.convert_ids_to_tokens(min(found))
            raise InputError(f"this tokenizer cannot spell its token {name} as text; take it out of the prompt")
        return ids

    def encode_all(self, texts: list[str]) -> list[list[int]]:
        """Many texts at once, for counting. Unlike `encode`, it may leave SentencePiece's control tokens in."""
        plain = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        with _ENCODING:
            return self.tokenizer(texts, return_attention_mask=False, return_token_type_ids=False, **plain)["input_ids"]

    def open_reply(self, request: str | Messages, tools: Sequence[Any] = ()) -> str:
        """A user's turn, or a whole chat, in the model's template and up to where the reply starts.

        It is for `encode`, as markup in which only the template's own control tokens count.
        """
        messages = [{"role": "user", "content": request}] if isinstance(request, str) else checked_messages(request)
        turns = self._as_text(messages)
        is_begun = len(turns) > 1 and turns[-1]["role"] == "assistant" and "tool_calls" not in turns[-1]
        begun = turns.pop()["content"] if is_begun else ""
        return self.chat.render_with_tools(turns, self._as_text(tools)) + begun

    def joins_last_space(self, text: str) -> bool:
        """Whether the space that `text` ends with would be part of the next word's token."""
        tail = "a" + text[len(text.rstrip()) :]
        alone = self._ids(tail)
        return self._ids(tail + "a")[: len(alone)] != alone or self._ids(tail[:-1]) == alone

    def decode(self, ids: Sequence[int], after: Sequence[int] = (), markup: bool = False) -> str:
        """The text of `ids`, whose special tokens are spelt out only as `markup`.

        Some tokenizers give the space before a word only `after` other tokens.
        """
        after = [token for token in after if token != self.mask_id and token not in self.controls]
        lead, whole = self._text(after, markup), self._text([*after, *ids], markup)
        return whole[len(lead) :] if whole.startswith(lead) else self._text(ids, markup)

    def until_end(self, ids: Sequence[int]) -> Sequence[int]:
        return ids[: next((slot for slot, token in enumerate(ids) if token in self.end_ids), len(ids))]

    def check_fits(self, slots: int) -> None:
        if slots > self.context:
            raise InputError(
                f"the prompt and its new tokens take {slots:,} slots, but the model's context holds "
                f"{self.context:,}; shorten the prompt or lower --max-new-tokens"
            )

    def _as_text(self, value: Any) -> Any:
        """Messages, or any part of them, with their control tokens cut. Only the latest transformers can do so."""
        if isinstance(value, Mapping):
            return {self._as_text(key): self._as_text(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._as_text(item) for item in value]
        if isinstance(value, str):
            check_unicode(value)
            return _with_cuts(value, self.controls.values())
        return value

    def _encode_pieces(self, text: str, markup: bool, goes_on: bool) -> list[int]:
        first, *others = text.split(CUT)
        ids = self._ids_going_on(first, markup) if goes_on else self._ids(first, markup)
        return ids + [token for piece in others for token in self._ids_going_on(piece, markup)]

    def _ids_going_on(self, text: str, markup: bool) -> list[int]:
        """SentencePiece and WordPiece start a new word with each text, which reads as a space before it."""
        ids = self._ids(text, markup)
        if _indent(self.decode(ids[:8], after=self._ids("a"), markup=True)) <= _indent(text):
            return ids
        for anchor in ANCHORS:
            lead, whole = self._ids(anchor), self._ids(anchor + text, markup)
            if lead and whole[: len(lead)] == lead and len(whole) > len(lead):
                return whole[len(lead) :]
        return ids

    def _ids(self, text: str, markup: bool = False) -> list[int]:
        with _ENCODING:
            return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=not markup, verbose=False)

    def _text(self, ids: Sequence[int], markup: bool) -> str:
        # Tokenizers in Python put spaces around an added token.
        plain = {"clean_up_tokenization_spaces": False, "spaces_between_special_tokens": False}
        return self.tokenizer.decode(list(ids), skip_special_tokens=not markup, **plain)


def check_unicode(text: str) -> None:
    if re.search("[\ud800-\udfff]", text):
        raise InputError("the prompt is not valid Unicode; give it as UTF-8")


def _with_cuts(text: str, spellings: Iterable[str]) -> str:
    """Cut after its first character, a token's spelling is plain text."""
    for spelling in spellings:
        if len(spelling) > 1:
            text = text.replace(spelling, spelling[0] + CUT + spelling[1:])
    return text


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
