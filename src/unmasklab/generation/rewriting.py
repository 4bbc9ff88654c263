"""Content that mending would have to choose is written by the model, under the guard.

In `[{"id": 1}, {"id": "?"}]` only the `"?"` is masked again, and the rest is given. A short text is written again as a
whole, with the search for its length, if little of it is right or it filled all its slots. A long one never is: the
surest valid list is the empty one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from unmasklab.constraints.emptiness import EMPTY_VALUE
from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Guard
from unmasklab.core.sampling import Sampler
from unmasklab.generation.lengths import Decoded
from unmasklab.generation.replies import Part, Reply
from unmasklab.generation.requests import Request, guard_of
from unmasklab.generation.stops import FinishReason
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.prompts import stack
from unmasklab.pretrained.text import Codec

#: A draft is long once it keeps so many characters more than twice the constraint's shortest text.
LONG = 8
#: Beside those of the old text and of the draft's, these numbers of slots more are tried for a stretch.
SPARE_SLOTS = (1, 2, 4)
#: Decodes some requests, given the numbers of their prompts and `find_length`. One that fails gives its error.
Decode = Callable[[Sequence[int], Sequence[Request], bool | None], Sequence[Decoded | InputError]]


@dataclass(eq=False)
class Work:
    """A reply, and what all its decodes took. The lists have an entry for each hole."""

    number: int
    reply: Reply
    nfe: int
    rounds: int
    tokens: list[Ints]
    reveal_step: list[Ints]
    reasons: list[FinishReason]

    def ended(self, part: Part) -> bool:
        """Whether the model ended its text before the slots ran out."""
        hole = 0 if self.reply.query.tools else self.reply.parts.index(part)
        return self.reasons[hole] != "length"

    def add(self, decoded: Decoded, parts: list[Part], in_part: bool) -> None:
        """A text that is rewritten only `in_part` keeps its reason for ending."""
        self.nfe, self.rounds = self.nfe + decoded.nfe, self.rounds + decoded.rounds
        prompt, steps_before = decoded.request.prompt, max(int(steps.max()) for steps in self.reveal_step)
        texts = decoded.request.read(decoded.tokens)[1]
        written = zip(parts, texts, prompt.fills(decoded.tokens), prompt.fills(decoded.reveal_step), strict=True)
        for reason, (part, text, tokens, steps) in zip(
            decoded.request.finish_reasons(decoded.tokens), written, strict=True
        ):
            part.take(text)
            if not self.reply.query.tools:
                hole = self.reply.parts.index(part)
                self.tokens[hole], self.reveal_step[hole] = np.array(tokens), steps_before + np.array(steps)
                self.reasons[hole] = self.reasons[hole] if in_part else reason


@dataclass(frozen=True)
class _Stretch:
    """Characters of a draft that the model has to write, and what it wrote there before."""

    start: int
    end: int
    written: str


def rewrite(model: PretrainedModel, works: Sequence[Work], decode: Decode, find_length: bool | None) -> None:
    """Parts that stay open have their `fault`."""
    kept = {part for work in works for part in work.reply.open_parts if _keeps_draft(part, work.ended(part))}
    for work in works:
        for part in kept.intersection(work.reply.parts):
            stretches = _stretches(part)
            if not stretches:
                # Only text beside the value has to go, where the guard would let nothing be written.
                part.mended = part.draft
            elif _is_refused_whole(part, stretches[0]):
                # A validator might well accept an emptied text.
                work.reply.refusal = part.fault
    for in_part in (True, False):
        chosen = []
        for work in works:
            if parts := [part for part in work.reply.open_parts if (part in kept) == in_part]:
                with _refusing([work]):
                    request = _request(model.codec, work.reply, parts)
                    chosen.append((work, parts, _with_drafts(model, work, request, parts) if in_part else request))
        if chosen:
            numbers, requests = [work.number for work, _, _ in chosen], [request for _, _, request in chosen]
            results = decode(numbers, requests, False if in_part else find_length)
            for (work, parts, _), decoded in zip(chosen, results, strict=True):
                with _refusing([work]):
                    if isinstance(decoded, InputError):
                        raise decoded
                    work.add(decoded, parts, in_part)
    for work in works:
        for part in work.reply.open_parts:
            with _refusing([work]):
                if _means_to_be_empty(model, work, part):
                    part.take(part.emptied, may_be_empty=True)


def _means_to_be_empty(model: PretrainedModel, work: Work, part: Part) -> bool:
    """Whether the model, with no guard and room to go on, closes each empty value at once. That takes one round."""
    if not (values := list(EMPTY_VALUE.finditer(part.emptied))):
        return False
    request, prompts = _request(model.codec, work.reply, [part]), []
    for value in values:
        opened = model.codec.encode(part.emptied[: value.start() + 1], goes_on=True)
        prompts.append(request.refilled([opened + [model.mask_id] * max(1, part.hole.slots - len(opened))]).prompt)
    canvas = stack(prompts)
    free = model(canvas, (canvas == model.mask_id).mean(axis=1))
    work.nfe, work.rounds = work.nfe + len(canvas) * model.canvases_per_row, work.rounds + 1
    likeliest = canvas.copy()
    likeliest[free.masked] = free.draw(free.masked, Sampler(name="greedy"), np.random.default_rng(0))
    following = likeliest[np.arange(len(canvas)), free.masked.argmax(axis=1)].tolist()
    return all(
        model.codec.decode([token]).strip().startswith(value[0][-1])
        for token, value in zip(following, values, strict=True)
    )


def _is_refused_whole(part: Part, first: _Stretch) -> bool:
    """By a validator. One stretch may also be all of a text because that is a single word."""
    constraint, is_whole = part.hole.constraint, part.text[first.start : first.end].strip() == part.text.strip()
    return bool(is_whole and constraint and constraint.objection(part.text))


@contextmanager
def _refusing(works: list[Work]) -> Iterator[None]:
    """The other prompts' answers outlive an error."""
    try:
        yield
    except InputError as error:
        for work in works:
            work.reply.refusal = str(error)


def _request(codec: Codec, reply: Reply, parts: list[Part]) -> Request:
    return Request.of(codec, replace(reply.query, around=reply.around(parts), holes=[part.hole for part in parts]))


def _keeps_draft(part: Part, ended: bool) -> bool:
    """Whether the model writes only some stretches again. A text that has not `ended` was fitted to a wrong length."""
    constraint, draft = part.hole.constraint, part.draft
    if draft is None or constraint is None or constraint.notation == "choices":
        return False
    touched = [repair for repair in draft.repairs if repair.content]
    kept = _size(draft.text) - sum(_size(repair.after) for repair in touched)
    has_members = constraint.notation == "json_schema" and draft.text.lstrip().startswith(("[", "{"))
    if kept > 2 * constraint.least + LONG or (has_members and kept > len("[]") >= constraint.least):
        return True
    is_mostly_right = kept > sum(_size(repair.before) + _size(repair.after) for repair in touched)
    return ended and is_mostly_right and (has_members or bool(touched and _stretches(part)))


def _size(text: str) -> int:
    return len("".join(text.split()))


def _stretches(part: Part) -> list[_Stretch]:
    """In order and apart, each of whole words."""
    if part.draft is None or part.hole.constraint is None:
        return []
    text, found, shift = part.draft.text, [], 0
    for repair in part.draft.repairs:
        start = repair.start + shift
        shift += len(repair.after) - len(repair.before)
        is_beside = not repair.after and not (text[:start].strip() and text[start:].strip())
        if (repair.content or repair.ambiguous) and not is_beside:
            found.append(_Stretch(start, start + len(repair.after), repair.before))
    if not found and (refused := part.hole.constraint.fault(text)):
        found = [_Stretch(refused.start, refused.stop, text[refused])]
    stretches: list[_Stretch] = []
    for one in sorted((_whole_words(text, one) for one in found), key=lambda one: one.start):
        if stretches and one.start <= (last := stretches[-1]).end:
            stretches[-1] = _Stretch(last.start, max(last.end, one.end), last.written + one.written)
        else:
            stretches.append(one)
    return stretches


def _whole_words(text: str, stretch: _Stretch) -> _Stretch:
    """With the space before it too, which a word's token carries."""
    before = re.split(r"[^\w ]", text[: stretch.start])[-1].split(" ")
    start = stretch.start - len(before[-1]) - (len(before) > 1)
    end = stretch.end + len(re.split(r"\W", text[stretch.end :], maxsplit=1)[0])
    return _Stretch(start, end, text[start : stretch.start] + stretch.written + text[stretch.end : end])


def _with_drafts(model: PretrainedModel, work: Work, request: Request, parts: list[Part]) -> Request:
    """The request with the drafts given, and as many masks as the model is surest of. That takes one round."""
    codec, spans = model.codec, request.prompt.spans
    # A model that sees nothing after its slots is shown where the text ends.
    ends = [list(codec.end_ids[:1]) if span.stop == len(request.prompt.tokens) else [] for span in spans]
    options: list[Request] = []
    for fills in zip(*(_fills(codec, part) for part in parts), strict=True):
        option = request.refilled([fill + end for fill, end in zip(fills, ends, strict=True)])
        tokens = option.prompt.tokens
        if len(tokens) <= codec.context and all(tokens != other.prompt.tokens for other in options):
            with suppress(InputError):
                _checked_guard(model, [option])
                options.append(option)
    if not options:
        raise InputError(f"{parts[0].fault}, and no valid text was found that keeps the rest")
    masked = [option for option in options if model.mask_id in option.prompt.tokens]
    if len(masked) < 2:
        return (masked or options)[0]
    canvas, guard = stack([option.prompt for option in masked]), _checked_guard(model, masked)
    free = model(canvas, (canvas == model.mask_id).mean(axis=1))
    work.nfe, work.rounds = work.nfe + len(canvas) * model.canvases_per_row, work.rounds + 1
    likeliest, guarded = canvas.copy(), guard.restrict(free, canvas, np.arange(len(canvas)))
    likeliest[free.masked] = guarded.draw(free.masked, Sampler(name="greedy"), np.random.default_rng(0))
    scores = np.where(free.masked, free.log_prob(likeliest), 0).sum(axis=1) / free.masked.sum(axis=1)
    return masked[int(scores.argmax())]


def _checked_guard(model: PretrainedModel, requests: list[Request]) -> Guard:
    guard = guard_of(requests, 0, None)
    assert guard
    guard.check(model, stack([request.prompt for request in requests]))
    return guard


def _fills(codec: Codec, part: Part) -> list[list[int]]:
    """The draft's tokens, with several numbers of masks for its stretches."""
    fills: list[list[int]] = [[] for _ in range(2 + len(SPARE_SLOTS))]
    done = 0
    for stretch in _stretches(part):
        kept, drafted, written = (
            codec.encode(text, goes_on=True) if text else []
            for text in (part.text[done : stretch.start], part.text[stretch.start : stretch.end], stretch.written)
        )
        counts = [len(written), len(drafted), *(len(drafted) + spare for spare in SPARE_SLOTS)]
        for fill, count in zip(fills, counts, strict=True):
            fill += kept + [codec.mask_id] * count
        done = stretch.end
    last = codec.encode(part.text[done:], goes_on=True) if part.text[done:] else []
    return [fill + last for fill in fills]
