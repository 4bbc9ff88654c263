"""The texts of a split, and the span that is masked in each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Denoiser

if TYPE_CHECKING:
    from unmasklab.pretrained.model import PretrainedModel

#: How many tokens on each side of a span are kept to be shown.
SHOWN = 24


@dataclass(frozen=True, eq=False)
class Span:
    """Slots `first` to `last` − 1 of `tokens` are masked."""

    #: The text's place among those given, from 0.
    number: int
    tokens: Ints
    first: int
    last: int
    #: For the page: the text before the span, each of its tokens, and the text after.
    shown: Sequence[str] = ()

    def canvas(self, mask_id: int) -> Ints:
        canvas = self.tokens.copy()
        canvas[self.first : self.last] = mask_id
        return canvas


def span_of_text(
    model: "PretrainedModel", text: str, number: int, span: int, context: int | None, seed: int
) -> Span | None:
    """None for a text that is too short. At most `context` tokens stay on each side, and no more than fit."""
    codec = model.codec
    room = codec.context - len(codec.opening) - len(codec.closing) - span
    # A model that predicts each slot from the one before it needs such a slot.
    lead = int(model.family.shifted and not codec.opening)
    if room < lead:
        raise InputError(f"span is {span:,}, but the model's context holds {span + room - lead:,} tokens of text")
    ids = codec.encode(text)
    if len(ids) < lead + span:
        return None
    first = _place(lead, len(ids) - span, number, seed)
    before, after = ids[:first], ids[first + span :]
    reach = room if context is None else context
    # Each side has a claim to half of the room, and takes what the other leaves.
    claimed_before = max(lead, min(len(before), reach, room // 2))
    right = min(len(after), reach, room - claimed_before)
    left = min(len(before), max(reach, lead), room - right)
    before, hidden, after = before[len(before) - left :], ids[first : first + span], after[:right]
    shown = [before[-SHOWN:], *([token] for token in hidden), after[:SHOWN]]
    start = len(codec.opening) + left
    tokens = np.array(codec.opening + before + hidden + after + codec.closing)
    return Span(number, tokens, start, start + span, _spell(model, shown))


def span_of_canvas(denoiser: Denoiser, canvas: Any, number: int, span: int | None, seed: int) -> Span | None:
    """For a denoiser without a tokenizer. With no `span`, every slot that its blank canvas masks."""
    blank = denoiser.blank
    tokens = check_canvas([canvas], None if blank is None else len(blank), denoiser.vocab_size)[0]
    if (tokens == denoiser.mask_id).any():
        raise InputError(f"text {number + 1} holds the mask token; give whole texts")
    lead = 0 if blank is None else int((blank == denoiser.mask_id).argmax())
    size = len(tokens) - lead if span is None else span
    if not 0 < size <= len(tokens) - lead:
        return None
    first = _place(lead, len(tokens) - size, number, seed)
    words = [f" {token}" for token in tokens]
    shown = "".join(words[:first][-SHOWN:]), *words[first : first + size], "".join(words[first + size :][:SHOWN])
    return Span(number, tokens, first, first + size, shown)


def _place(earliest: int, latest: int, number: int, seed: int) -> int:
    return int(np.random.default_rng([seed, number]).integers(earliest, latest + 1))


def _spell(model: "PretrainedModel", pieces: list[list[int]]) -> list[str]:
    """Each piece's text. A character that takes several tokens goes to the last of them."""
    spelt, written, ids = [], "", []
    for piece in pieces:
        ids += piece
        text = model.codec.tokenizer.decode(ids, clean_up_tokenization_spaces=False).rstrip("\ufffd")
        spelt.append(text[len(written) :])
        written = max(text, written, key=len)
    return spelt
