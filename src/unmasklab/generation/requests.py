"""A query in one model's tokens: laid out on a canvas, with its guards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unmasklab.core.arrays import Bools, Canvases, Ints, RowInts
from unmasklab.core.errors import InputError
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.predictions import Prediction
from unmasklab.core.protocols import Decoder, Denoiser, Guard
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.state import Setup
from unmasklab.generation.queries import Query
from unmasklab.generation.stops import FinishReason
from unmasklab.generation.templates import LoadedHole
from unmasklab.guards.constraint_guard import Completions, ConstraintGuard, GuardedSpan
from unmasklab.guards.token_guard import TokenGuard
from unmasklab.pretrained import prompts
from unmasklab.pretrained.chats import describe_tools
from unmasklab.pretrained.text import Codec, check_unicode

# An early end's logit. It is finite, so that a constraint can still force an end.
EARLY_END = -1e4


@dataclass(frozen=True)
class Request:
    prompt: prompts.Prompt
    holes: list[LoadedHole]
    guards: list[TokenGuard | None]

    @classmethod
    def of(cls, codec: Codec, query: Query) -> "Request":
        slots, is_chat = [hole.slots for hole in query.holes], _is_turn(codec, query) or query.rendered
        laid = prompts.between(codec, _lead(codec, query), query.around, slots, is_chat=is_chat)
        guards = [_guard(codec, hole, after_space=span in laid.withheld) for span, hole in enumerate(query.holes)]
        return cls(laid, query.holes, guards)

    def refilled(self, fills: Sequence[list[int]]) -> "Request":
        return replace(self, prompt=self.prompt.refilled(fills))

    def read(self, row: Ints) -> tuple[str, tuple[str, ...]]:
        """The text of a full row, and that of each hole. A constrained one is the very bytes that its guard read."""
        written, withheld = [text[:stop] for text, stop in self._written(row)], self.prompt.withheld
        values = tuple(self.holes[span].value(text, after_space=span in withheld) for span, text in enumerate(written))
        return self.prompt.joined(values), values

    def finish_reasons(self, row: Ints) -> list[FinishReason]:
        """For each hole of a full row. One that was found to need fewer slots has ended."""
        reasons: list[FinishReason] = []
        for hole, fill, (_, stop) in zip(self.holes, self.prompt.fills(row), self._written(row), strict=True):
            has_ended = len(self.prompt.codec.until_end(fill)) < hole.slots
            reasons.append("stop" if stop is not None else "end" if has_ended else "length")
        return reasons

    def ending(self, row: Ints) -> Ints | None:
        """`row` with end tokens for its masks, once every hole is revealed up to its end token or its stop string.

        Until then no mask is filled, not even in a hole that has ended, since the other holes see it.
        """
        codec, ended, unsettled = self.prompt.codec, row.copy(), []
        if not codec.end_ids:
            return None
        for number, (hole, span) in enumerate(zip(self.holes, self.prompt.columns(len(row)), strict=True)):
            fill = ended[span]
            masked, ends = fill == codec.mask_id, np.flatnonzero(np.isin(fill, codec.end_ids))
            if masked[: ends[0] if len(ends) else None].any():
                if hole.stops is None or masked[0]:
                    return None
                unsettled.append(number)
            fill[masked] = fill[ends[0]] if len(ends) else codec.end_ids[0]
        written = list(self._written(ended)) if unsettled else []
        return None if any(written[number][1] is None for number in unsettled) else ended

    def _written(self, row: Ints) -> Iterator[tuple[str, int | None]]:
        """Each hole's text up to its first end token, and the place of its stop string."""
        parts = zip(self.holes, self.guards, self.prompt.fills(row), self.prompt.texts(row), strict=True)
        for span, (hole, guard, fill, free) in enumerate(parts):
            text = guard.text(fill) if guard else free
            # A withheld space is the prompt's own.
            first = int(span in self.prompt.withheld and text.startswith(" "))
            yield text, hole.stops.place_in(text, first) if hole.stops else None


def set_up(
    model: Denoiser,
    requests: Sequence[Request],
    decoder: Decoder,
    chance: Chance,
    min_new_tokens: int,
    hints: Completions | None = None,
    early_exit: bool = False,
) -> tuple[Setup, Canvases]:
    """The checked parts of a decode of these requests, and its canvas."""
    canvas, guard = prompts.stack([request.prompt for request in requests]), guard_of(requests, min_new_tokens, hints)
    if guard:
        guard.check(model, canvas)
    text_starts = np.zeros(canvas.shape, bool)
    for row, request in zip(text_starts, requests, strict=True):
        row[[span.start for span in request.prompt.columns(len(row))]] = True
    setup = Setup(denoiser=model, decoder=decoder, chance=chance, guard=guard, text_starts=text_starts)
    return replace(setup, ending=lambda sample, row: requests[sample].ending(row)) if early_exit else setup, canvas


def guard_of(requests: Sequence[Request], min_new_tokens: int, hints: Completions | None) -> Guard | None:
    """For the canvas that `prompts.stack` makes of these."""
    width = max(len(request.prompt.tokens) for request in requests)
    guarded, early = [], np.zeros((len(requests), width), bool)
    for row, request in enumerate(requests):
        spans = request.prompt.columns(width)
        guarded.append([GuardedSpan(span, own) for span, own in zip(spans, request.guards, strict=True) if own])
        for span in spans:
            early[row, span][:min_new_tokens] = True
    guard = ConstraintGuard(guarded, hints) if any(guarded) else None
    return NoEarlyEnd(early, requests[0].prompt.codec.end_ids, guard) if min_new_tokens else guard


class NoEarlyEnd(Guard):
    """Bans end tokens in the slots `early`, (sample, slot), before another guard sees the logits."""

    def __init__(self, early: Bools, end_ids: tuple[int, ...], inner: Guard | None) -> None:
        self.early, self.end_ids, self.inner = early, end_ids, inner

    def copy(self) -> "NoEarlyEnd":
        return NoEarlyEnd(self.early, self.end_ids, self.inner.copy() if self.inner else None)

    def check(self, denoiser: Denoiser, canvas: Canvases) -> None:
        if self.inner:
            self.inner.check(denoiser, canvas)

    def can_complete(self, denoiser: Denoiser, canvas: Canvases, samples: RowInts) -> Bools:
        return self.inner.can_complete(denoiser, canvas, samples) if self.inner else np.ones(len(canvas), bool)

    def restrict(self, prediction: Prediction, canvas: Canvases, samples: RowInts) -> Prediction:
        assert isinstance(prediction, LogitsPrediction), "it guards only pretrained models"

        def banned(part: LogitsPrediction) -> Any:
            logits, rows = part.logits.clone(), np.flatnonzero(self.early[samples][part.masked]).tolist()
            for end in self.end_ids:
                logits[rows, end] = EARLY_END
            return logits

        late = LogitsPrediction(
            banned(prediction), prediction.masked, prediction.mask_id, lambda: banned(prediction.at_revealed())
        )
        return self.inner.restrict(late, canvas, samples) if self.inner else late


def _guard(codec: Codec, hole: LoadedHole, after_space: bool) -> TokenGuard | None:
    constraint = hole.guarded(after_space)
    if constraint is None:
        return None
    guard = TokenGuard.of(constraint, codec.tokenizer, codec.mask_id, codec.end_ids)
    guard.check_fits(hole.slots)
    return guard


def _is_turn(codec: Codec, query: Query) -> bool:
    """Tools reach a model through its chat template, if it has one."""
    return query.chat or bool(query.tools and codec.has_chat and not query.rendered)


def _lead(codec: Codec, query: Query) -> str:
    """What the model reads before the query's fixed texts."""
    text, chat = query.prompt, _is_turn(codec, query)
    tools = [tool.for_template() for tool in query.tools.tools] if query.tools else []
    if not isinstance(text, str):
        return codec.open_reply(text, tools)
    check_unicode(text)
    # A user's turn may quote a chat.
    is_chat = codec.chat.wrote_all_of(text) if chat else codec.chat.marks_turns_in(text, codec.controls.values())
    if is_chat and not query.rendered:
        raise InputError(
            f"the prompt that starts {text[:30]!r} is a chat that is already rendered, and its special tokens "
            f"would be spelt out as text; {'replace --chat by' if chat else 'pass'} --rendered (in Python, "
            "rendered=True), or give the messages"
        )
    if query.has_gaps:
        return ""
    if chat:
        return codec.open_reply(text, tools)
    return f"{describe_tools(tools, codec.chat.calls)}\n\n{text}" if tools and not query.rendered else text
