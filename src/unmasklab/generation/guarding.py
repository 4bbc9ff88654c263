"""Decode, check, and mend only what is broken.

The first decode is the very one that the same call would make without constraints, so a valid answer is never touched,
and nothing is built that a guard needs for tokens.
"""

from collections.abc import Callable, Sequence

import numpy as np

from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import Draws
from unmasklab.decoding.loop import Progress
from unmasklab.generation.answering import answer, seed_from, seeds_of
from unmasklab.generation.lengths import Decoded
from unmasklab.generation.queries import Query, naming_prompt
from unmasklab.generation.replies import Reply
from unmasklab.generation.requests import Request
from unmasklab.generation.rewriting import Work, rewrite
from unmasklab.generation.settings import GenerationSettings
from unmasklab.generation.stops import Stops
from unmasklab.pretrained.chats import USUAL_CALLS
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.text import Codec


def guarded_answers(
    model: PretrainedModel,
    queries: Sequence[Query],
    decoders: Sequence[Decoder],
    settings: GenerationSettings,
    progress: Progress | None,
    watch: Callable[[list[str]], object] | None,
) -> list[Work]:
    """Each reply is valid, or has a `refusal`."""
    form = model.codec.chat.calls if any(query.tools for query in queries) else USUAL_CALLS
    shown = [""] * len(queries)
    # A guard draws the slots of a step together in its own way.
    under_a_guard = settings.model_copy(update={"sampler": settings.sampler.model_copy(update={"couple": None})})

    def decode(
        numbers: Sequence[int],
        requests: Sequence[Request],
        settings: GenerationSettings,
        find_length: bool | None,
        progress: Progress | None = None,
    ) -> list[Decoded]:
        def show(texts: list[str]) -> None:
            assert watch
            for number, text in zip(numbers, texts, strict=True):
                shown[number] = text
            watch(list(shown))

        # Each further decode of a prompt has a fresh stream. One that fails uses up none.
        fresh = {number: seed_from(seeds[number]) for number in numbers}
        results = answer(
            model,
            requests,
            [decoders[number] for number in numbers],
            settings,
            seeds=list(fresh.values()),
            find_length=find_length,
            progress=progress,
            watch=show if watch else None,
        )
        seeds.update(fresh)
        return results

    def decode_again(
        numbers: Sequence[int], requests: Sequence[Request], find_length: bool | None
    ) -> Sequence[Decoded | InputError]:
        try:
            return decode(numbers, requests, under_a_guard, find_length)
        except InputError as error:
            if len(numbers) == 1:
                return [error]
        # Only the prompts that fail alone are refused.
        return [decode_again([number], [own], find_length)[0] for number, own in zip(numbers, requests, strict=True)]

    requests = []
    for number, query in enumerate(queries):
        with naming_prompt(number, len(queries)):
            always = settings.guards_every_step
            first = query.guarded(form).with_stops(form) if always else query.with_stops(form).unguarded()
            requests.append(Request.of(model.codec, first))
    Draws(samples=len(requests), seed=settings.seed).check_fits(max(len(request.prompt.tokens) for request in requests))
    works, seeds = [], dict(enumerate(seeds_of(requests, settings.seed)))
    for number, decoded in enumerate(decode(range(len(queries)), requests, settings, settings.find_length, progress)):
        reply, prompt = Reply.of(queries[number], *decoded.request.read(decoded.tokens), form), decoded.request.prompt
        tokens, steps = (
            [np.array(fill) for fill in prompt.fills(row)] for row in (decoded.tokens, decoded.reveal_step)
        )
        reasons = decoded.request.finish_reasons(decoded.tokens)
        works.append(Work(number, reply, decoded.nfe, decoded.rounds, tokens, steps, reasons))
        _reopen_short_texts(reply, model.codec, settings.min_new_tokens)
        # What is too dear already is not written again.
        reply.limit_cost(settings.max_cost)
    rewrite(model, works, decode_again, settings.find_length)
    for work in works:
        if failed := work.reply.open_parts:
            work.reply.refusal = failed[0].fault
        work.reply.limit_cost(settings.max_cost)
        _cut_mended_texts(work)
    return works


def _cut_mended_texts(work: Work) -> None:
    """A stop string that stood after invalid text counts once that text is mended."""
    query = work.reply.query
    for hole, part in enumerate(work.reply.parts if query.stop and not (query.tools or work.reply.refusal) else ()):
        if (constraint := part.hole.constraint) and part.text != part.written:
            place = Stops(query.stop, constraint.accepts).place_in(part.text)
            if place is not None and constraint.accepts(cut := part.text[:place]):
                part.take(cut)
                work.reasons[hole] = "stop" if part.text == cut else work.reasons[hole]


def _reopen_short_texts(reply: Reply, codec: Codec, min_new_tokens: int) -> None:
    """Trimming must not undo `min_new_tokens`. A label or a JSON value is as long as its content makes it."""
    for part in reply.parts if min_new_tokens else ():
        is_mended = part.hole.notation in ("regex", "grammar") and part.text != part.written
        if is_mended and len(codec.encode(part.text, goes_on=True)) < min_new_tokens:
            part.mended = part.draft = None
