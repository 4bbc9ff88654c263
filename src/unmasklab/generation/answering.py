"""Decoding a batch of requests: together where their lengths are fixed, and else one by one."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import Sampler
from unmasklab.decoding.chance import Chance
from unmasklab.decoding.loop import Progress, begin, finish
from unmasklab.decoding.state import State
from unmasklab.generation.lengths import Decoded, LengthSearch
from unmasklab.generation.requests import Request, set_up
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.prompts import stack


def answer(
    model: PretrainedModel,
    requests: Sequence[Request],
    decoder: Decoder,
    sampler: Sampler,
    *,
    seed: int,
    batch_size: int,
    min_new_tokens: int,
    find_length: bool | None,
    progress: Progress | None,
    watch: Callable[[list[str]], object] | None,
) -> list[Decoded]:
    searched = [_searched(model, request, find_length) for request in requests]
    fixed = [number for number, holes in enumerate(searched) if not any(holes)]
    display, results = _Display(requests, progress, watch), {}

    def after_step(state: State) -> None:
        display.show({number: (requests[number], row) for number, row in zip(fixed, state.tokens, strict=True)})

    if fixed:
        chance = Chance(sampler, seed, model.mask_id)
        setup, canvas = set_up(model, [requests[number] for number in fixed], decoder, chance, min_new_tokens)
        run = finish(begin(setup, canvas, batch_size), watch=after_step if progress or watch else None)
        rows = zip(fixed, run.tokens, run.reveal_step, run.nfe.tolist(), run.rounds.tolist(), strict=True)
        results = {number: Decoded(requests[number], *row) for number, *row in rows}
    for number, (request, holes) in enumerate(zip(requests, searched, strict=True)):
        if any(holes):
            own_seed = int(np.random.SeedSequence([seed, number]).generate_state(1)[0])
            search, chance = (
                LengthSearch(model, request, holes, min_new_tokens),
                Chance(sampler, own_seed, model.mask_id),
            )
            results[number] = search.decode(decoder, chance, partial(display.show_one, number))
    return [results[number] for number in range(len(requests))]


def _searched(model: PretrainedModel, request: Request, find_length: bool | None) -> list[bool]:
    """Where nothing follows the masks, a model ends its text by itself. A regex says more of its length."""
    tokens = len(request.prompt.tokens)
    by_default = [
        span.stop < tokens and hole.notation != "regex" and model.family.block is None
        for hole, span in zip(request.holes, request.prompt.spans, strict=True)
    ]
    return [
        guard is not None and (default if find_length is None else bool(find_length))
        for guard, default in zip(request.guards, by_default, strict=True)
    ]


class _Display:
    """Tells the caller of each step. Slots that a shorter length has dropped count as done."""

    def __init__(
        self, requests: Sequence[Request], progress: Progress | None, watch: Callable[[list[str]], object] | None
    ) -> None:
        self.progress, self.watch, self.mask_id = progress, watch, requests[0].prompt.codec.mask_id
        self.left = [request.prompt.tokens.count(self.mask_id) for request in requests]
        self.texts = [request.prompt.read(stack([request.prompt])[0]) for request in requests] if watch else []

    def show(self, changed: dict[int, tuple[Request, Ints]]) -> None:
        before = sum(self.left)
        for number, (request, row) in changed.items():
            self.left[number] = min(self.left[number], int((row == self.mask_id).sum()))
            if self.watch:
                self.texts[number] = request.prompt.read(row)
        if self.progress:
            self.progress(before - sum(self.left))
        if self.watch:
            self.watch(list(self.texts))

    def show_one(self, number: int, request: Request, row: Ints) -> None:
        self.show({number: (request, row)})
