"""Decoding a batch of requests: together where their lengths are fixed, and else one by one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import blake2b

import numpy as np

from unmasklab.core.arrays import Ints
from unmasklab.core.protocols import Decoder
from unmasklab.decoding.loop import Progress, begin, finish
from unmasklab.decoding.state import State
from unmasklab.decoding.streams import SharedGenerator, Streams
from unmasklab.generation.lengths import Decoded, LengthSearch
from unmasklab.generation.requests import Request, set_up
from unmasklab.generation.settings import GenerationSettings
from unmasklab.pretrained.model import PretrainedModel
from unmasklab.pretrained.prompts import stack


def answer(
    model: PretrainedModel,
    requests: Sequence[Request],
    decoders: Sequence[Decoder],
    settings: GenerationSettings,
    *,
    seeds: Sequence[int],
    find_length: bool | None,
    progress: Progress | None,
    watch: Callable[[list[str]], object] | None,
) -> list[Decoded]:
    """Each request has its own entry of `decoders` and of `seeds`. Those with the very same decoder share passes."""
    searched = [_searched(model, request, find_length) for request in requests]
    fixed = defaultdict(list)
    for number, holes in enumerate(searched):
        if not any(holes):
            fixed[id(decoders[number])].append(number)
    display, results = _Display(requests, progress, watch), dict[int, Decoded]()

    def streams(numbers: list[int]) -> Streams:
        widths = [len(requests[number].prompt.tokens) for number in numbers]
        padding = (max(widths) - np.array(widths)).tolist()
        return Streams(settings.sampler, [seeds[number] for number in numbers], padding, model.mask_id)

    def decode_together(numbers: list[int]) -> None:
        def after_step(state: State) -> None:
            display.show({number: (requests[number], row) for number, row in zip(numbers, state.tokens, strict=True)})

        own, decoder, chance = [requests[number] for number in numbers], decoders[numbers[0]], streams(numbers)
        setup, canvas = set_up(model, own, decoder, chance, settings.min_new_tokens, early_exit=settings.early_exit)
        run = finish(begin(setup, canvas, settings.batch_size), watch=after_step if progress or watch else None)
        rows = zip(numbers, run.tokens, run.reveal_step, run.nfe.tolist(), run.rounds.tolist(), strict=True)
        results.update({number: Decoded(requests[number], *row) for number, *row in rows})

    for numbers in fixed.values():
        try:
            decode_together(numbers)
        except SharedGenerator:
            for number in numbers:
                decode_together([number])
    for number, (request, holes) in enumerate(zip(requests, searched, strict=True)):
        if any(holes):
            search = LengthSearch(model, request, holes, settings.min_new_tokens, settings.early_exit)
            results[number] = search.decode(decoders[number], streams([number]), partial(display.show_one, number))
    return [results[number] for number in range(len(requests))]


def seeds_of(requests: Sequence[Request], seed: int) -> list[int]:
    """Each follows from `seed`, the prompt's tokens, and how many equal prompts come before it."""
    seen, seeds = Counter[tuple[int, ...]](), []
    for prompt in (request.prompt for request in requests):
        # Without the masks, so that a length that is found does not hang on the most that was allowed.
        given = [token for token in prompt.tokens if token != prompt.codec.mask_id]
        seeds.append(seed_from(seed, seen[tuple(prompt.tokens)], *given))
        seen[tuple(prompt.tokens)] += 1
    return seeds


def seed_from(*numbers: int) -> int:
    return int.from_bytes(blake2b(np.array(numbers, "<i8").tobytes(), digest_size=8).digest(), "big") >> 1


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
