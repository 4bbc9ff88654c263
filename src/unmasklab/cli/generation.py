"""Text from a pretrained model."""

from contextlib import ExitStack
from json import dumps
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from cyclopts import Parameter

from unmasklab.cli.model_flags import NO_FLAGS, ModelFlags
from unmasklab.cli.printing import notice, print_json, print_line
from unmasklab.core.errors import InputError


def generate(
    *,
    model: str,
    prompt: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)] = None,
    prompt_file: Path | None = None,
    max_new_tokens: int = 64,
    min_new_tokens: int = 0,
    decoder: str = "confidence",
    steps: int | None = None,
    sampler: str = "categorical",
    temperature: float = 1.0,
    top_p: float = 1.0,
    seed: int = 0,
    chat: bool = False,
    rendered: bool = False,
    gap: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    regex: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    json_schema: Path | None = None,
    grammar: Path | None = None,
    choices: Annotated[list[str] | None, Parameter(consume_multiple=1, json_list=False)] = None,
    template: Path | None = None,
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
    seed
        The seed of every random choice.
    chat
        Put the prompt in the model's chat template, as a user's turn.
    rendered
        The prompt is a chat that the model's template has already rendered, so its special tokens count.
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
    find_length
        Try several lengths for a constrained text. By default, if a token follows the span and it is no regex.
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
        Print one JSON object with text, holes, nfe and rounds. Several prompts give lists, and mean costs.
    """
    from unmasklab.cli.live import live_view
    from unmasklab.cli.prompt_files import read_choices, read_prompts, read_template
    from unmasklab.constraints.constraint import load_constraint
    from unmasklab.decoders.specs import decoder_file, load_decoder
    from unmasklab.generation.api import Sizes, generate, sampler_of
    from unmasklab.pretrained import load_model
    from unmasklab.pretrained.prompts import MASK_SHOWN
    from unmasklab.runtime.files import reading_from
    from unmasklab.runtime.plugins import explain_errors_in
    from unmasklab.runtime.progress import progress_bar

    lines: list[dict[str, Any]] = [{"prompt": text} for text in prompt or [""] * bool(template and not prompt_file)]
    lines += read_prompts(prompt_file) if prompt_file else []
    if not lines:
        raise InputError("there is no prompt; give --prompt or --prompt-file")
    # Refuse what we can before the wait for the model.
    Sizes(max_new_tokens=max_new_tokens, batch_size=batch_size)
    sampler_of(sampler, temperature, top_p)
    flags: dict[str, Any] = {
        "regex": regex,
        "json_schema": json_schema,
        "grammar": grammar,
        "choices": choices and read_choices(choices),
    }
    # Each file is read once, which a pipe needs.
    with reading_from({}), ExitStack() as displays:
        load_constraint(*flags.values())
        flags["template"] = template and read_template(template)
        # A line's own constraint or template replaces that of the flags.
        unset = dict.fromkeys(flags)
        lines = [
            {"max_new_tokens": max_new_tokens} | (unset if line.keys() & flags else flags) | line for line in lines
        ]
        slots = [_slots(line, gap, number if len(lines) > 1 else None) for number, line in enumerate(lines, start=1)]
        for line in lines:
            Sizes(max_new_tokens=line["max_new_tokens"], batch_size=batch_size, min_new_tokens=min_new_tokens)
        chosen = load_decoder(decoder, max(slots) if steps is None else steps)
        if steps is not None and chosen.steps is None:
            notice(f"{decoder} takes no step budget, so --steps is ignored")
        loaded = load_model(model, device=device, dtype=dtype, trust_remote_code=trust_remote_code, **vars(facts))
        displays.enter_context(explain_errors_in(decoder_file(decoder)))
        generations = generate(
            loaded,
            [line["prompt"] for line in lines],
            chosen,
            **{key: [line[key] for line in lines] for key in ("max_new_tokens", *flags)},
            min_new_tokens=min_new_tokens,
            chat=chat,
            rendered=rendered,
            gap=gap,
            find_length=find_length,
            sampler=sampler,
            temperature=temperature,
            top_p=top_p,
            seed=seed,
            batch_size=batch_size,
            progress=None if show else displays.enter_context(progress_bar("tokens", sum(slots))),
            watch=displays.enter_context(live_view(MASK_SHOWN)) if show else None,
        )
    costs = {cost: fmean(getattr(each, cost) for each in generations) for cost in ("nfe", "rounds")}
    if json and len(generations) == 1:
        print_json({key: getattr(generations[0], key) for key in ("text", "nfe", "rounds", "holes")})
    elif json:
        print_json(
            {"text": [each.text for each in generations], **costs, "holes": [each.holes for each in generations]}
        )
    else:
        pairs = zip(lines, generations, strict=True)
        print_line(
            "\n\n".join(_with_json_escapes(each.text) if line["json_schema"] else each.text for line, each in pairs)
        )
        notice("nfe: {nfe:g}, rounds: {rounds:g}".format(**costs))


def _slots(line: dict[str, Any], gap: str | None, number: int | None) -> int:
    """The masks that one prompt gets. Its holes are checked on the way."""
    from unmasklab.generation.templates import Hole, split_template
    from unmasklab.pretrained.chats import checked_messages

    try:
        if not isinstance(line["prompt"], str):
            checked_messages(line["prompt"])
        hole = Hole(*(line[key] for key in ("max_new_tokens", "regex", "json_schema", "grammar", "choices")))
        holes = [hole] if line["template"] is None else split_template(line["template"])[1]
        for own in holes:
            own.constraint()
    except InputError as error:
        raise InputError(f"prompt {number}: {error}" if number else str(error)) from None
    gaps = max(1, line["prompt"].count(gap)) if gap else 1
    return gaps * sum(own.slots or line["max_new_tokens"] for own in holes)


def _with_json_escapes(text: str) -> str:
    """Python's escapes for what a terminal must not get, such as \\x9b, would not be JSON."""
    # In valid JSON these two can only be white space.
    text = text.replace("\r", " ").replace("\t", " ")
    return "".join(char if char.isprintable() or char == "\n" else dumps(char)[1:-1] for char in text)
