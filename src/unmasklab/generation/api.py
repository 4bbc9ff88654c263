"""Text from a pretrained model, by any decoder."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Self, overload

import numpy as np
from pydantic import Field, model_validator

from unmasklab.constraints.constraint import JsonSchema, load_constraint
from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.protocols import Decoder, Sampler
from unmasklab.core.settings import Draws, Settings
from unmasklab.decoding.checks import check_decoder
from unmasklab.decoding.loop import Progress
from unmasklab.generation.templates import Hole, Template
from unmasklab.pretrained import check_model
from unmasklab.pretrained.chats import Messages

if TYPE_CHECKING:
    from unmasklab.guards.constraint_guard import ConstraintGuard
    from unmasklab.pretrained.model import PretrainedModel

LOWER_SIZES = "lower --batch-size or --max-new-tokens, or try --dtype bfloat16"


class Sizes(Settings):
    max_new_tokens: int = Field(ge=1)
    batch_size: int = Field(ge=1)
    min_new_tokens: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min_new_tokens > self.max_new_tokens:
            raise ValueError(f"min_new_tokens is {self.min_new_tokens}, but max_new_tokens only {self.max_new_tokens}")
        return self


@dataclass(frozen=True, eq=False, kw_only=True)
class Generation:
    """What `generate` wrote for one prompt.

    Attributes
    ----------
    text
        The completion or the reply, up to its first end token. With gaps or a template, the text with them filled.
    nfe
        The canvases that the model ran on.
    tokens
        The token of each slot that was masked. A length that was found may leave fewer than were asked for.
    reveal_step
        The step, from 1, that revealed each of those.
    rounds
        The calls of the model. The canvases of one call share a round.
    holes
        The text of each gap or hole.
    """

    text: str
    nfe: int
    tokens: Annotated[Ints, "slot"]
    reveal_step: Annotated[Ints, "slot"]
    rounds: int = 0
    holes: tuple[str, ...] = ()


@overload
def generate(model: "PretrainedModel", prompt: str | Messages, decoder: Decoder, **options: Any) -> Generation: ...
@overload
def generate(
    model: "PretrainedModel", prompt: list[str] | list[Messages], decoder: Decoder, **options: Any
) -> list[Generation]: ...
def generate(  # type: ignore[misc]
    model: "PretrainedModel",
    prompt: str | Messages | Sequence[str | Messages],
    decoder: Decoder,
    *,
    max_new_tokens: int | Sequence[int] = 64,
    min_new_tokens: int = 0,
    chat: bool = False,
    rendered: bool = False,
    gap: str | None = None,
    regex: str | Sequence[str | None] | None = None,
    json_schema: JsonSchema | Sequence[JsonSchema | None] | None = None,
    grammar: str | os.PathLike[str] | Sequence[str | os.PathLike[str] | None] | None = None,
    choices: Sequence[str] | Sequence[Sequence[str] | None] | None = None,
    template: Template | Sequence[Template | None] | None = None,
    find_length: bool | None = None,
    sampler: str = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    seed: int = 0,
    batch_size: int = 8,
    progress: Progress | None = None,
    watch: Callable[[list[str]], object] | None = None,
) -> Generation | list[Generation]:
    """Continue a prompt, answer a chat, or fill gaps.

    For a list of prompts, `max_new_tokens`, the constraints and `template` may be lists with an entry for each.

    Parameters
    ----------
    model
        From `load_model`.
    prompt
        A text; a chat, as messages that each have a `role` and a `content`; or a list of either.
    decoder
        Chooses the slots to reveal.
    max_new_tokens
        The masked slots after the prompt, or in each gap.
    min_new_tokens
        No end token comes sooner, unless a constraint allows nothing else.
    chat
        Whether a text is a user's turn, to be put in the model's chat template.
    rendered
        Whether a text is a chat that the template has already rendered, so that its special tokens count.
    gap
        A marker. The slots go where it stands in the prompt, each time, and not at its end.
    regex
        A pattern that the new text matches as a whole.
    json_schema
        A schema that the new text fits: a dict, its JSON, a file, a type or a pydantic model.
    grammar
        A Lark file, or a grammar's text, that accepts the new text.
    choices
        The labels, of which the new text is one.
    template
        What follows the prompt: a list of fixed strings and `Hole`s.
    find_length
        Whether to try several lengths for a constrained text, at more canvases a round. By default, where the model
        sees a token after the span and the constraint is no regex.
    sampler
        "categorical" or "greedy".
    temperature
        Below 1 sharpens categorical draws, and 0 is greedy.
    top_p
        Draw from the fewest likeliest tokens that have this much probability.
    seed
        The seed of every random choice.
    batch_size
        How many prompts share a pass. One whose length is being found has its passes to itself.
    progress
        After each step, is told how many more slots are done.
    watch
        After each step, gets the texts so far.

    Returns
    -------
    Generation or list of Generation
        A list for a list of prompts.
    """
    check_model(model)
    check_decoder(decoder)
    from unmasklab.generation.answering import answer
    from unmasklab.generation.requests import Request

    texts: list[Any] = (
        list(prompt) if isinstance(prompt, Iterable) and not isinstance(prompt, str | Mapping) else [prompt]
    )
    single = isinstance(prompt, str) or any(isinstance(turn, Mapping) for turn in texts[:1])
    texts = [texts] if single and not isinstance(prompt, str) else texts
    sampling, draws = sampler_of(sampler, temperature, top_p), Draws(samples=len(texts), seed=seed)
    options = {"max_new_tokens": max_new_tokens, "regex": regex, "json_schema": json_schema, "grammar": grammar}
    each = {name: _for_each(name, value, len(texts)) for name, value in options.items()}
    each["choices"] = _for_each("choices", choices, len(texts), is_list=True)
    each["template"] = _for_each("template", template, len(texts), is_list=True)
    requests = []
    for number, text in enumerate(texts):
        own = {name: values[number] for name, values in each.items()}
        try:
            sizes = Sizes(
                max_new_tokens=own.pop("max_new_tokens"), batch_size=batch_size, min_new_tokens=min_new_tokens
            )
            parts = own.pop("template")
            hole = Hole(sizes.max_new_tokens, **own)
            requests.append(Request.of(model.codec, text, hole, parts, chat=chat, rendered=rendered, gap=gap))
        except InputError as error:
            raise InputError(f"prompt {number + 1}: {error}" if len(texts) > 1 else str(error)) from None
    if not requests:
        return []
    draws.check_fits(max(len(request.prompt.tokens) for request in requests))
    generations = []
    with explain_memory(LOWER_SIZES):
        results = answer(
            model,
            requests,
            decoder,
            sampling,
            seed=draws.seed,
            batch_size=sizes.batch_size,
            min_new_tokens=sizes.min_new_tokens,
            find_length=find_length,
            progress=progress,
            watch=watch,
        )
    for number, result in enumerate(results, start=1):
        if not result.request.is_valid(result.tokens):
            raise InputError(f"the decoder left no valid text for prompt {number}; try `confidence`")
        (text, holes), laid = result.request.read(result.tokens), result.request.prompt
        tokens, steps = (np.concatenate(laid.fills(row)) for row in (result.tokens, result.reveal_step))
        generations.append(
            Generation(text=text, nfe=result.nfe, tokens=tokens, reveal_step=steps, rounds=result.rounds, holes=holes)
        )
    return generations[0] if single else generations


def sampler_of(name: str, temperature: float, top_p: float) -> Sampler:
    """As elsewhere in the field, a temperature of 0 is greedy."""
    sampler = Sampler(name=name, temperature=1.0 if temperature == 0 else temperature, top_p=top_p)
    return Sampler(name="greedy") if temperature == 0 else sampler


def _for_each(name: str, value: Any, prompts: int, is_list: bool = False) -> list[Any]:
    """An option's value for each prompt. Where one value `is_list` itself, several are a list of lists."""
    if isinstance(value, Iterable) and name == "choices" and not isinstance(value, str):
        value = list(value)
    several = isinstance(value, list | tuple)
    if several and is_list:
        several = bool(value) and all(isinstance(one, list | tuple | None) for one in value)
    if several and len(value) != prompts:
        raise InputError(f"{name} has {len(value)} entries for {prompts} prompts; give one value, or one for each")
    return list(value) if several else [value] * prompts


def constraint_guard(
    model: "PretrainedModel",
    span: slice,
    *,
    regex: str | None = None,
    json_schema: JsonSchema | None = None,
    grammar: str | os.PathLike[str] | None = None,
    choices: Sequence[str] | None = None,
) -> "ConstraintGuard":
    """A guard for `decode`, which holds the text in some slots of your own canvas to one constraint.

    Parameters
    ----------
    model
        From `load_model`.
    span
        The slots, which must hold all the canvas's masks. Some may be given.
    regex, json_schema, grammar, choices
        The constraint, as for `generate`, but a label is taken just as it is spelt: give it any space that it needs.

    Returns
    -------
    ConstraintGuard
        Its `text(row)` reads the span of a finished canvas.
    """
    check_model(model)
    constraint = load_constraint(regex, json_schema, grammar, choices)
    if constraint is None:
        raise InputError("a constraint's guard needs regex=, json_schema=, grammar= or choices=")
    ends = (span.start, span.stop) if isinstance(span, slice) and span.step is None else (None, None)
    if not all(isinstance(end, Integral) for end in ends) or not 0 <= span.start < span.stop:
        raise InputError(f"the span is {span!r}, but must be slice(first, stop) with 0 ≤ first < stop")
    model.codec.check_fits(span.stop - span.start)
    from unmasklab.guards.constraint_guard import ConstraintGuard
    from unmasklab.guards.constraint_guard import Hole as GuardedSpan
    from unmasklab.guards.token_guard import TokenGuard

    guard = TokenGuard(model.codec.tokenizer, mask_id=model.mask_id, end_ids=model.end_ids, json_schema=constraint)
    return ConstraintGuard([GuardedSpan(span, guard)], covering=True)
