"""Text from a pretrained model, by any decoder."""

import copy
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, overload

import numpy as np

from unmasklab.constraints.constraint import JsonSchema, load_constraint
from unmasklab.constraints.mending.mender import Repair
from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.protocols import Decoder
from unmasklab.core.sampling import Sampler, as_sampler
from unmasklab.coupling.samplers import check_can_couple, coupled
from unmasklab.decoding.checks import check_decoder
from unmasklab.decoding.loop import Progress
from unmasklab.generation.queries import Query, naming_prompt
from unmasklab.generation.settings import GenerationSettings
from unmasklab.generation.stops import FinishReason, reason_for_all
from unmasklab.generation.templates import Template
from unmasklab.generation.tool_calls import ToolUse
from unmasklab.pretrained import check_model
from unmasklab.pretrained.chats import Messages

if TYPE_CHECKING:
    from unmasklab.generation.rewriting import Work
    from unmasklab.guards.constraint_guard import SpanGuard
    from unmasklab.pretrained.model import PretrainedModel

LOWER_SIZES = "lower --batch-size or --max-new-tokens, or try --dtype bfloat16"


@dataclass(frozen=True, eq=False, kw_only=True)
class Generation:
    """What `generate` wrote for one prompt.

    Attributes
    ----------
    text
        The completion or the reply, up to its first end token or stop string. With gaps or a template, the text with
        them filled.
    nfe
        The canvases that the model ran on.
    tokens
        The token of each slot that was masked. A length that was found may leave fewer than were asked for.
        A mending that needed no model changes only the text.
    reveal_step
        The step, from 1, that revealed each of those.
    rounds
        The calls of the model. The canvases of one call share a round.
    holes
        The text of each gap or hole.
    repairs
        Each change to the model's own text: `before` stood at `start` in it, and `after` took its place.
    tool_calls
        The calls in the reply, each with its `name` and its `arguments`.
    finish_reason
        "end" for an end token, "stop" for a stop string, or "length" if the slots ran out, in any hole.
    seconds
        The time that it took. The prompts of one call share its time, in proportion to their `nfe`.
    """

    text: str
    nfe: int
    tokens: Annotated[Ints, "slot"]
    reveal_step: Annotated[Ints, "slot"]
    rounds: int = 0
    holes: tuple[str, ...] = ()
    repairs: tuple[Repair, ...] = ()
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    finish_reason: FinishReason = "end"
    seconds: float = 0.0


class NoValidAnswer(InputError):
    """`text` is the model's own for the first prompt that failed, and `generations` has None for each that did."""

    def __init__(self, message: str, text: str = "", generations: Sequence[Generation | None] = ()) -> None:
        super().__init__(message)
        self.text, self.generations = text, list(generations)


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
    stop: str | Sequence[str] | Sequence[Sequence[str] | None] | None = None,
    chat: bool = False,
    rendered: bool = False,
    enable_thinking: bool | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    gap: str | None = None,
    regex: str | Sequence[str | None] | None = None,
    json_schema: JsonSchema | Sequence[JsonSchema | None] | None = None,
    grammar: str | os.PathLike[str] | Sequence[str | os.PathLike[str] | None] | None = None,
    choices: Sequence[str] | Sequence[Sequence[str] | None] | None = None,
    template: Template | Sequence[Template | None] | None = None,
    tools: Sequence[Any] | str | os.PathLike[str] | None = None,
    tool_choice: str | Mapping[str, Any] | None = "auto",
    guard_when: str = "late",
    max_cost: float | None = None,
    find_length: bool | None = None,
    sampler: str | Sampler = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    guidance: float | None = None,
    cache: str | None = None,
    early_exit: bool = True,
    seed: int = 0,
    batch_size: int = 8,
    progress: Progress | None = None,
    watch: Callable[[list[str]], object] | None = None,
) -> Generation | list[Generation]:
    """Continue a prompt, answer a chat, or fill gaps.

    For a list of prompts, `max_new_tokens`, `stop`, the constraints, `template`, `tools` and `tool_choice` may be lists
    with an entry for each.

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
    stop
        A string, or a list. The new text is cut before the first; under a constraint, only where that leaves it valid.
    chat
        Whether a text is a user's turn, to be put in the model's chat template.
    rendered
        Whether a text is a chat that the template has already rendered, so that its special tokens count.
    enable_thinking
        The chat template's option of that name.
    chat_template_kwargs
        Any of the chat template's own options.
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
    tools
        What the reply may call, in OpenAI's or Anthropic's form, or their JSON file. A text is then a user's turn.
    tool_choice
        "auto", "required", "none", a tool's name, or either provider's dict for one of these.
    guard_when
        "late" decodes freely, and mends only what is broken. "always" guards every step.
    max_cost
        A dearer mending is refused. A punctuation mark costs 1, and touching content mostly 3.5 or more.
    find_length
        Whether to try several lengths for a guarded text, at more canvases a round. By default, where the model
        sees a token after the span and the constraint is no regex. True implies `guard_when="always"`.
    sampler
        "categorical" or "greedy"; or a `Sampler`. Its `couple` acts on the free decode, and not on a mending.
    temperature
        Below 1 sharpens categorical draws, and 0 is greedy.
    top_p
        Draw from the fewest likeliest tokens that have this much probability.
    top_k
        Draw from this many likeliest tokens. It applies before `top_p`.
    guidance
        LLaDA's `cfg_scale`: how far logits move away from those without the prompt. It doubles `nfe`.
    cache
        "prefix" or "dual", which is faster and changes the text a little. By default, the model's own.
    early_exit
        Whether to take no more steps once the text is settled. The text is the same; skipped slots hold the end token.
    seed
        The seed of every random choice. Each prompt has its own stream, and equal prompts get different ones in turn.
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

    Raises
    ------
    InputError
        If an answer cannot be made valid. The error's `text` is the model's own, and its `generations` has a
        `Generation` or None for each prompt.
    """
    check_model(model)
    check_decoder(decoder)
    settings = GenerationSettings(
        sampler=sampler_of(sampler, temperature, top_p, top_k),
        seed=seed,
        batch_size=batch_size,
        min_new_tokens=min_new_tokens,
        find_length=find_length,
        guard_when=guard_when,
        max_cost=max_cost,
        guidance=guidance,
        cache=cache,
        early_exit=early_exit,
        enable_thinking=enable_thinking,
        chat_template_kwargs=chat_template_kwargs,  # type: ignore[arg-type]
    )
    prompts, is_single = _listed_prompts(prompt)
    count = len(prompts)
    bounds = _for_each("max_new_tokens", max_new_tokens, count)
    regexes = _for_each("regex", regex, count)
    schemas = _for_each("json_schema", json_schema, count)
    grammars = _for_each("grammar", grammar, count)
    if isinstance(choices, Iterable) and not isinstance(choices, str):
        # A generator can be read only once.
        choices = list(choices)
    labels = _for_each("choices", choices, count, is_list=True)
    templates = _for_each("template", template, count, is_list=True)
    offered = _for_each("tools", tools, count, is_list=True)
    tool_choices = _for_each("tool_choice", tool_choice, count)
    stops = _for_each("stop", stop, count, is_list=True)
    queries = []
    for i, text in enumerate(prompts):
        with naming_prompt(i, count):
            slots = settings.checked_slots(bounds[i])
            held = load_constraint(regex=regexes[i], json_schema=schemas[i], grammar=grammars[i], choices=labels[i])
            use = ToolUse.of(offered[i], tool_choices[i])
            layout: dict[str, Any] = {"chat": chat, "rendered": rendered, "gap": gap, "tools": use, "stop": stops[i]}
            queries.append(Query.of(text, slots, held, templates[i], **layout))
    generations = generate_all(model, queries, [decoder] * count, settings, progress=progress, watch=watch)
    return generations[0] if is_single else generations


def generate_all(
    model: "PretrainedModel",
    queries: Sequence[Query],
    decoders: Sequence[Decoder],
    settings: GenerationSettings,
    *,
    progress: Progress | None,
    watch: Callable[[list[str]], object] | None,
) -> list[Generation]:
    """What `generate` and the command line share, once each has read its own arguments."""
    # It imports torch.
    from unmasklab.generation.guarding import guarded_answers
    from unmasklab.pretrained.guidance import guided

    if settings.chat_options:
        if queries and not any(query.chat or (query.tools and not query.rendered) for query in queries):
            raise InputError("a chat template's options need a chat to render; pass --chat (in Python, chat=True)")
        model = copy.copy(model)
        model.codec = model.codec.with_chat_options(settings.chat_options)
    for decoder in decoders:
        check_can_couple(settings.sampler, decoder)
    settings = settings.model_copy(update={"sampler": coupled(settings.sampler, model)})
    model.forget_passes()
    with explain_memory(LOWER_SIZES):
        model, began = guided(model.cached(settings.cache or model.cache), settings.guidance), time.perf_counter()
        works = guarded_answers(model, queries, decoders, settings, progress, watch) if queries else []
    pace = (time.perf_counter() - began) / max(1, sum(work.nfe for work in works))
    # Every answer passes here, so none is given back that its constraint turns down.
    generations = [None if work.reply.refusal else _finished(work, pace * work.nfe) for work in works]
    if refused := [work for work in works if work.reply.refusal]:
        first, more = refused[0], f" (and for {len(refused) - 1} more)" if len(refused) > 1 else ""
        which = f" for prompt {first.number + 1}{more}" if len(works) > 1 else ""
        message = f"there is no valid answer{which}: {first.reply.refusal}. The model wrote {first.reply.own!r:.300}"
        raise NoValidAnswer(message, first.reply.own, generations)
    return [generation for generation in generations if generation]


def _finished(work: "Work", seconds: float) -> Generation:
    reply, tools = work.reply, work.reply.query.tools
    texts = [part.text for part in reply.parts]
    return Generation(
        text=reply.text,
        nfe=work.nfe,
        tokens=np.concatenate(work.tokens),
        reveal_step=np.concatenate(work.reveal_step),
        rounds=work.rounds,
        holes=(reply.text,) if tools else tuple(texts),
        repairs=reply.repairs,
        tool_calls=[call for text in texts if tools and (call := tools.value(text))],
        finish_reason=reason_for_all(work.reasons),
        seconds=seconds,
    )


def _listed_prompts(prompt: Any) -> tuple[list[Any], bool]:
    """The prompts, and whether one was given alone. A list of messages is one prompt."""
    if isinstance(prompt, str):
        return [prompt], True
    items = list(prompt) if isinstance(prompt, Iterable) and not isinstance(prompt, Mapping) else [prompt]
    return ([items], True) if items and isinstance(items[0], Mapping) else (items, False)


def sampler_of(
    name: str | Sampler, temperature: float, top_p: float, top_k: int | None = None, couple: str | None = None
) -> Sampler:
    """As elsewhere in the field, a temperature of 0 is greedy."""
    sampler = as_sampler(name, 1.0 if temperature == 0 else temperature, top_p, top_k, couple)
    return sampler.model_copy(update={"name": "greedy"}) if temperature == 0 else sampler


def _for_each(name: str, value: Any, prompts: int, is_list: bool = False) -> list[Any]:
    """An option's value for each prompt. Where one value `is_list` itself, several are a list of lists."""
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
) -> "SpanGuard":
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
    SpanGuard
        Its `text(row)` reads the span of a finished canvas.
    """
    check_model(model)
    constraint = load_constraint(regex=regex, json_schema=json_schema, grammar=grammar, choices=choices)
    if constraint is None:
        raise InputError("a constraint's guard needs regex=, json_schema=, grammar= or choices=")
    ends = (span.start, span.stop) if isinstance(span, slice) and span.step is None else (None, None)
    if not all(isinstance(end, Integral) for end in ends) or not 0 <= span.start < span.stop:
        raise InputError(f"the span is {span!r}, but must be slice(first, stop) with 0 ≤ first < stop")
    model.codec.check_fits(span.stop - span.start)
    from unmasklab.guards.constraint_guard import SpanGuard
    from unmasklab.guards.token_guard import TokenGuard

    guard = TokenGuard.of(constraint, model.codec.tokenizer, model.mask_id, model.end_ids)
    return SpanGuard(span, guard)
