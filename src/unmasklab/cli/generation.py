"""Text from a pretrained model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from json import dumps
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from unmasklab.cli.model_flags import NO_FLAGS, ModelFlags
from unmasklab.cli.printing import notice, print_json, print_line
from unmasklab.core.errors import InputError

if TYPE_CHECKING:
    from unmasklab.core.protocols import Decoder
    from unmasklab.generation.api import Generation
    from unmasklab.generation.queries import Query

#: So many of an answer's repairs are spelt out, unless --json is given.
MOST_SHOWN = 10
COSTS = ("nfe", "rounds", "seconds")


def generate(
    *,
    model: str,
    prompt: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)] = None,
    prompt_file: Path | None = None,
    max_new_tokens: int = 64,
    min_new_tokens: int = 0,
    stop: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)] = None,
    decoder: str = "confidence",
    steps: int | None = None,
    sampler: str = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    top_k: int | None = None,
    couple: str | None = None,
    guidance: float | None = None,
    cache: str | None = None,
    early_exit: Annotated[bool, Parameter(negative="--no-early-exit")] = True,
    seed: int = 0,
    chat: bool = False,
    rendered: bool = False,
    enable_thinking: Annotated[bool | None, Parameter(negative="--no-enable-thinking")] = None,
    chat_template_kwargs: str | None = None,
    gap: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    regex: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    json_schema: Path | None = None,
    grammar: Path | None = None,
    choices: Annotated[list[str] | None, Parameter(consume_multiple=1, json_list=False)] = None,
    template: Path | None = None,
    tools: Path | None = None,
    tool_choice: str = "auto",
    guard_when: str = "late",
    max_cost: float | None = None,
    find_length: Annotated[bool | None, Parameter(negative="--no-find-length")] = None,
    batch_size: int = 8,
    device: str = "auto",
    dtype: str = "auto",
    trust_remote_code: bool = False,
    facts: ModelFlags = NO_FLAGS,
    show: bool = False,
    json: bool = False,
) -> None:
    """Write text with a pretrained masked model and any decoder.

    Parameters
    ----------
    model
        A Hugging Face id, or a folder.
    prompt
        The text to continue. Repeat the flag for a batch.
    prompt_file
        A file with one more prompt on each line. In JSONL, JSON or CSV, each may bring its own constraint.
    max_new_tokens
        How many masked slots follow the prompt, or stand in each gap.
    min_new_tokens
        No end token comes sooner.
    stop
        Cut the new text before this string. Repeat the flag for several.
    decoder
        name or name:key=value,key=value, such as gaussian:sigma=8. The name may be file.py:Class.
    steps
        The step budget, for decoders that take one; by default one step for each new token.
    sampler
        categorical or greedy.
    temperature
        Below 1 sharpens categorical draws, and 0 is greedy.
    top_p
        Draw from the fewest likeliest tokens that have this much probability.
    top_k
        Draw from this many likeliest tokens.
    couple
        Draw neighbouring slots together, by the pairs in a file of texts or of saved counts, or in the context.
    guidance
        LLaDA's cfg_scale: how far logits move away from those without the prompt. It doubles nfe.
    cache
        prefix or dual, which is faster and changes the text a little.
    early_exit
        Take no more steps once the text is settled. The text is the same.
    seed
        The seed of every random choice.
    chat
        Put the prompt in the model's chat template, as a user's turn.
    rendered
        The prompt is a chat that the model's template has already rendered, so its special tokens count.
    enable_thinking
        The chat template's option of that name.
    chat_template_kwargs
        Any of the chat template's own options, as a JSON object.
    gap
        A marker, such as @@. Fill the prompt's gaps where it stands, and print the whole text.
    regex
        A pattern that the whole new text will match, at any number of steps.
    json_schema
        A file with a JSON schema that the new text will fit, at any number of steps.
    grammar
        A Lark file that will accept the new text.
    choices
        The labels, of which the new text will be one; or a JSON list; or a file with a label on each line.
    template
        A JSON file with what follows the prompt: a list of fixed strings and holes, such as {"slots": 8}.
    tools
        A JSON file with the tools that the reply may call, in OpenAI's or Anthropic's form.
    tool_choice
        auto, required, none, or the name of the tool to call.
    guard_when
        late decodes freely and mends only what is broken; always guards every step.
    max_cost
        Refuse a dearer mending. A punctuation mark costs 1, and touching content mostly 3.5 or more.
    find_length
        Guard every step, and try several lengths. By default, a guard tries them if a token follows the span.
    batch_size
        How many prompts share a pass.
    device
        auto, cpu, cuda, cuda:1, mps…
    dtype
        auto, float32, bfloat16 or float16.
    trust_remote_code
        Run the code that comes with the model, as CoDA, Dream and LLaDA need.
    show
        Show the unmasking as it happens.
    json
        Print JSON with text, holes, repairs, tool_calls, finish_reason, nfe, rounds and seconds. Several prompts
        give lists, and mean costs.
    """
    from unmasklab.cli.live import live_view
    from unmasklab.cli.prompt_files import read_choices, read_prompts, read_template
    from unmasklab.cli.prompt_keys import constraint_and_template
    from unmasklab.constraints.constraint import load_constraint
    from unmasklab.coupling.samplers import check_before_loading
    from unmasklab.decoders.specs import decoder_file
    from unmasklab.generation.api import NoValidAnswer, generate_all, sampler_of
    from unmasklab.generation.queries import Query, naming_prompt
    from unmasklab.generation.settings import GenerationSettings
    from unmasklab.generation.tool_calls import ToolUse
    from unmasklab.pretrained import load_model
    from unmasklab.pretrained.prompts import MASK_SHOWN
    from unmasklab.runtime.files import reading_from
    from unmasklab.runtime.plugins import explain_errors_in
    from unmasklab.runtime.progress import progress_bar
    from unmasklab.runtime.records import parse_json

    entries: list[dict[str, Any]] = [{"prompt": text} for text in prompt or []]
    if prompt_file:
        entries += read_prompts(
            prompt_file,
            temperature=0 if sampler == "greedy" else temperature,
            top_p=top_p,
            top_k=top_k,
            seed=seed,
            decoder=decoder,
            steps=steps,
            guidance=guidance,
            chat=chat,
            rendered=rendered,
            enable_thinking=enable_thinking,
            gap=gap,
        )
    elif template and not entries:
        entries = [{"prompt": ""}]
    if not entries:
        raise InputError("there is no prompt; give --prompt or --prompt-file")
    # Refuse what we can before the wait for the model.
    settings = GenerationSettings(
        sampler=sampler_of(sampler, temperature, top_p, top_k, couple),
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
        chat_template_kwargs=parse_json(chat_template_kwargs or "null", "--chat-template-kwargs"),
    )
    labels = read_choices(choices) if choices else None
    # Each file is read once, which a pipe needs.
    with reading_from({}), ExitStack() as displays:
        constraint = load_constraint(regex=regex, json_schema=json_schema, grammar=grammar, choices=labels)
        of_flags = constraint, read_template(template) if template else None
        queries = []
        for index, entry in enumerate(entries):
            with naming_prompt(index, len(entries)):
                slots = settings.checked_slots(entry.get("max_new_tokens", max_new_tokens))
                # An entry's own constraint, template or tools replace those of the flags.
                own = constraint_and_template(entry) or ((None, None) if "tools" in entry else None)
                offered = entry.get("tools") if own else tools
                use = ToolUse.of(offered, entry.get("tool_choice", tool_choice if offered or not own else None))
                layout: dict[str, Any] = {"chat": chat, "rendered": rendered, "gap": gap, "tools": use}
                layout["stop"] = entry.get("stop", stop)
                queries.append(Query.of(entry["prompt"], slots, *(own or of_flags), **layout))
        sizes = [query.slots for query in queries]
        chosen = _decoders_for(decoder, sizes if steps is None else [steps] * len(sizes))
        if steps is not None and chosen[0].steps is None:
            notice(f"{decoder} takes no step budget, so --steps is ignored")
        check_before_loading(settings.sampler, chosen)
        loaded = load_model(model, device=device, dtype=dtype, trust_remote_code=trust_remote_code, **vars(facts))
        displays.enter_context(explain_errors_in(decoder_file(decoder)))
        progress = None if show else displays.enter_context(progress_bar("tokens", sum(sizes)))
        watch = displays.enter_context(live_view(MASK_SHOWN)) if show else None
        try:
            generations = generate_all(loaded, queries, chosen, settings, progress=progress, watch=watch)
        except NoValidAnswer as error:
            displays.close()
            if any(error.generations):
                _print(queries, error.generations, as_json=json)
            raise
    _print(queries, generations, as_json=json)


def _decoders_for(spec: str, budgets: list[int]) -> list["Decoder"]:
    """Prompts share a decoder, and so their passes, unless their budgets differ."""
    from unmasklab.decoders.specs import load_decoder

    first = load_decoder(spec, budgets[0], process="masked")
    others = {budget: load_decoder(spec, budget) for budget in set(budgets) - {budgets[0]} if first.steps}
    return [others.get(budget, first) for budget in budgets]


def _print(queries: list["Query"], generations: Sequence["Generation | None"], as_json: bool) -> None:
    """A prompt without an answer keeps its place."""
    answers = [each for each in generations if each]
    costs = {key: fmean(getattr(each, key) for each in answers) for key in COSTS}
    if as_json and len(generations) == 1:
        print_json(_fields(answers[0]) | {key: getattr(answers[0], key) for key in COSTS})
    elif as_json:
        rows = [_fields(each) if each else {} for each in generations]
        print_json({key: [row.get(key) for row in rows] for key in _fields(answers[0])} | costs)
    else:
        texts = [each.text if each else "" for each in generations]
        for index, query in enumerate(queries):
            if query.constraint and query.constraint.notation == "json_schema":
                texts[index] = _with_json_escapes(texts[index])
        print_line("\n\n".join(texts))
        for number, each in enumerate(generations, start=1):
            if each and each.repairs:
                notice(f"prompt {number}: " * (len(generations) > 1) + _repairs(each))
        notice(f"nfe: {costs['nfe']:g}, rounds: {costs['rounds']:g}")


def _fields(generation: "Generation") -> dict[str, Any]:
    repairs = [asdict(repair) for repair in generation.repairs]
    return {
        "text": generation.text,
        "holes": generation.holes,
        "repairs": repairs,
        "tool_calls": generation.tool_calls,
        "finish_reason": generation.finish_reason,
    }


def _repairs(generation: "Generation") -> str:
    count = len(generation.repairs)
    lines = [f"mended the model's text, with {count} repair{'s' * (count > 1)}:"]
    for repair in generation.repairs[:MOST_SHOWN]:
        kind = " (content)" * repair.content
        lines.append(f"  at {repair.start}, {repair.before!r:.60} became {repair.after!r:.60}{kind}")
    return "\n".join(lines + ["  --json lists them all"] * (count > MOST_SHOWN))


def _with_json_escapes(text: str) -> str:
    """Python's escapes for what a terminal must not get, such as \\x9b, would not be JSON."""
    # In valid JSON these two can only be white space.
    text = text.replace("\r", " ").replace("\t", " ")
    return "".join(char if char.isprintable() or char == "\n" else dumps(char)[1:-1] for char in text)
