"""A prompt laid out on a canvas, and the way back to text.

Two masks between "Paris is the " and "." give `[CLS] Paris is the ░ ░ . [SEP]`. The space before the masks is
*withheld*: the model writes " capital" with a space of its own, which is dropped as the text is read back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.pretrained.text import PADDING, Codec

MASK_SHOWN = "░"
# How many given tokens before a span are decoded with it.
LEAD = 4


@dataclass(frozen=True)
class Prompt:
    codec: Codec
    tokens: list[int]
    #: The stretches of `tokens` that are masked.
    spans: list[slice]
    #: The text to give back before, between and after the spans.
    around: list[str]
    #: The spans before which a space was left out of `tokens`, for the first new token to carry.
    withheld: tuple[int, ...] = ()

    def read(self, row: Ints) -> str:
        """The text of this prompt's row of a canvas. Each span ends at its first end token."""
        texts = self.texts(row)
        for span in self.withheld:
            # The text before it has that space already.
            texts[span] = texts[span].removeprefix(" ")
        return self.joined(texts)

    def columns(self, width: int) -> list[slice]:
        """The spans on a canvas of this width."""
        padding = width - len(self.tokens)
        return [slice(span.start + padding, span.stop + padding) for span in self.spans]

    def fills(self, row: Ints) -> list[list[int]]:
        return [row[span].tolist() for span in self.columns(len(row))]

    def texts(self, row: Ints) -> list[str]:
        return [self._read_span(row[len(row) - len(self.tokens) :].tolist(), span) for span in self.spans]

    def joined(self, texts: Sequence[str]) -> str:
        return "".join(fixed + text for fixed, text in zip(self.around, [*texts, ""], strict=True))

    def refilled(self, fills: Sequence[list[int]]) -> "Prompt":
        """With these tokens, however many, in its spans."""
        starts, stops = [0, *(span.stop for span in self.spans)], [*(span.start for span in self.spans), None]
        fixed = [self.tokens[start:stop] for start, stop in zip(starts, stops, strict=True)]
        tokens, spans = _interleave(fixed, fills)
        return replace(self, tokens=tokens, spans=spans)

    def _read_span(self, tokens: list[int], span: slice) -> str:
        # What an earlier span holds after its end must not matter.
        fixed = (token for token in reversed(self.tokens[: span.start]) if token != self.codec.mask_id)
        text, lead = "", list(islice(fixed, LEAD))[::-1]
        for is_mask, group in groupby(self.codec.until_end(tokens[span]), lambda token: token == self.codec.mask_id):
            ids = list(group)
            text += MASK_SHOWN * len(ids) if is_mask else self.codec.decode(ids, after=lead, markup=True)
        return text


def lay_out(codec: Codec, pieces: Sequence[list[int]], slots: int | list[int], around: list[str]) -> Prompt:
    """`slots` masks between each two of `pieces`."""
    sizes = slots if isinstance(slots, list) else [slots] * (len(pieces) - 1)
    codec.check_fits(sum(map(len, pieces)) + sum(sizes))
    return Prompt(codec, *_interleave(pieces, [[codec.mask_id] * size for size in sizes]), around)


def between(codec: Codec, lead: str, around: list[str], slots: list[int], is_chat: bool = False) -> Prompt:
    """Masks between each two texts of `around`. `lead` comes first, and is not read back."""
    texts = [lead + around[0], *around[1:]]
    shown = [_without_last_space(codec, text, after_gap=span > 0) for span, text in enumerate(texts[:-1])]
    withheld = tuple(span for span, text in enumerate(shown) if text != texts[span])
    pieces = [codec.encode(text, markup=is_chat, goes_on=span > 0) for span, text in enumerate([*shown, texts[-1]])]
    if not is_chat:
        pieces[0], pieces[-1] = codec.opening + pieces[0], pieces[-1] + codec.closing
    return replace(lay_out(codec, pieces, slots, around), withheld=withheld)


def completion(codec: Codec, text: str, slots: int) -> Prompt:
    return between(codec, text, ["", ""], [slots])


def chat(codec: Codec, request: str, slots: int, reply: str = "") -> Prompt:
    turns = [{"role": "user", "content": request}, {"role": "assistant", "content": reply}]
    return between(codec, codec.open_reply(turns), ["", ""], [slots], is_chat=True)


def stack(prompts: Sequence[Prompt]) -> Ints:
    """The prompts as one canvas, flush right, so that completions' spans share their columns."""
    canvas = np.full((len(prompts), max(len(prompt.tokens) for prompt in prompts)), PADDING)
    for row, prompt in zip(canvas, prompts, strict=True):
        row[len(row) - len(prompt.tokens) :] = prompt.tokens
    return canvas


def _interleave(pieces: Sequence[list[int]], fills: Sequence[list[int]]) -> tuple[list[int], list[slice]]:
    tokens, spans = list(pieces[0]), []
    for fill, piece in zip(fills, pieces[1:], strict=True):
        spans.append(slice(len(tokens), len(tokens) + len(fill)))
        tokens += fill + piece
    return tokens, spans


def _without_last_space(codec: Codec, text: str, after_gap: bool) -> str:
    """A word's token carries the space before it, so a model has hardly seen a word after a lone space."""
    bare = text.rstrip(" ")
    follows_word = not bare[-1].isspace() if bare else after_gap
    if bare == text or follows_word:
        return bare
    # Indentation has a meaning, and some tokenizers keep it whole.
    return text[:-1] if codec.joins_last_space(text) else text
