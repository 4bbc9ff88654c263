"""The harness's texts as a model reads them."""

from bisect import bisect_left

from unmasklab.core.errors import InputError
from unmasklab.pretrained.chats import Messages
from unmasklab.pretrained.text import Codec


class Rendered(str):
    """A chat that has been through the template. The harness hands it back as a request's context."""


def render(codec: Codec, turns: Messages, open_reply: bool) -> Rendered:
    """Without `open_reply`, the last turn is a reply that the task has begun."""
    if not codec.has_chat:
        raise InputError("this model has no chat template; leave --apply_chat_template out")
    if open_reply or turns[-1]["role"] != "assistant":
        return Rendered(codec.chat.render(turns, open_reply))
    return Rendered(codec.chat.render(turns[:-1]) + turns[-1]["content"])


def is_rendered(codec: Codec, context: str) -> bool:
    """Some tasks write a template's markers themselves."""
    return isinstance(context, Rendered) or codec.chat.marks_turns_in(context, codec.controls.values())


def encode_pair(codec: Codec, context: str, continuation: str, rendered: bool) -> tuple[list[int], list[int]]:
    """As in the harness's own models, white space at the context's end belongs to the continuation."""
    bare, text = context.rstrip(), context + continuation
    before, whole = codec.encode(bare, markup=rendered), codec.encode(text, markup=rendered)
    if not continuation:
        return whole, []
    if whole[: len(before)] == before:
        return before, whole[len(before) :]
    # One token spans the border, and cutting `whole` would leave some of the continuation unscored.
    return before, codec.encode(text[len(bare) :], markup=rendered, goes_on=True)


def last_that_fits(codec: Codec, context: str, rendered: bool, new_tokens: int, slots: int) -> str:
    """The end of a prompt, or all of it, with room left for the new tokens."""
    room = slots - new_tokens - (0 if rendered else len(codec.opening) + len(codec.closing))
    if room < 1:
        raise InputError(
            f"{new_tokens:,} new tokens leave no room for a prompt in {slots:,} slots; "
            "lower them with --gen_kwargs max_gen_toks=…"
        )

    def fits_from(start: int) -> bool:
        return len(codec.encode(context[start:], markup=rendered)) <= room

    return context if fits_from(0) else context[bisect_left(range(len(context)), True, key=fits_from) :]
