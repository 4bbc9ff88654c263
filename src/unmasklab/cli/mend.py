"""Any model's text, made valid."""

import sys
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from unmasklab.cli.printing import UNSAFE, notice, print_json, print_line
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_PROMPT_FILE_BYTES

if TYPE_CHECKING:
    from unmasklab.constraints.mending.mender import Repair

# Further repairs are only counted, unless they touch content or are ambiguous.
MOST_SHOWN = 20


def mend(
    file: Path | None = None,
    *,
    text: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    json_schema: Path | None = None,
    regex: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    grammar: Path | None = None,
    choices: Annotated[list[str] | None, Parameter(consume_multiple=1, json_list=False)] = None,
    tools: Path | None = None,
    max_cost: float | None = None,
    keep_content: bool = False,
    json: bool = False,
) -> None:
    """Print the valid text that is nearest to any model's text. No model is needed.

    Parameters
    ----------
    file
        The file with the text. Without it or --text, the text comes from standard input.
    text
        The text itself.
    json_schema
        A file with a JSON schema that the text must fit.
    regex
        A pattern that the whole text must match.
    grammar
        A Lark file that must accept the text.
    choices
        The labels, of which the text must be one; or a JSON list; or a file with a label on each line.
    tools
        A JSON file with tools in OpenAI's or Anthropic's form, of which the text must call one.
    max_cost
        Refuse a dearer mending. A punctuation mark costs 1, and dropping a value 3.5.
    keep_content
        Refuse a mending that drops or makes up content, or that is ambiguous.
    json
        Print one JSON object with text, cost and repairs.
    """
    from unmasklab.cli.prompt_files import read_choices
    from unmasklab.constraints.mending import api
    from unmasklab.constraints.mending.mender import where
    from unmasklab.runtime.files import as_text, read_text

    if sum(given is not None for given in (json_schema, regex, grammar, choices, tools)) != 1:
        raise InputError("give one of --json-schema, --regex, --grammar, --choices and --tools")
    if text is not None and file:
        raise InputError("give a file or --text, not both")
    if text is None:
        if file is None and sys.stdin.isatty():
            raise InputError("there is no text; give a file or --text, or pipe it in")
        text = read_text(file, MAX_PROMPT_FILE_BYTES) if file else as_text(sys.stdin.buffer.read(), "the input")
        # The line break that ends a file is no part of its text.
        text = text.removesuffix("\n")
    labels = read_choices(choices) if choices else None
    mended = api.mend(
        text,
        json_schema=json_schema,
        regex=regex,
        grammar=grammar,
        choices=labels,
        tools=tools,
        max_cost=max_cost,
        keep_content=keep_content,
    )
    if json:
        print_json(asdict(mended))
        return
    print_line(_safe_json(mended.text) if json_schema or tools else mended.text)
    shown = [one for number, one in enumerate(mended.repairs) if number < MOST_SHOWN or one.content or one.ambiguous]
    for repair in shown:
        notice(f"{where(text, repair.start, excerpt=False)}: {_described(repair)}")
    notice(f"repairs: {len(mended.repairs)}, cost: {mended.cost:g}")


def _described(repair: "Repair") -> str:
    remarks = ", which touches content" * repair.content + " (ambiguous)" * repair.ambiguous
    return f"{repair.before!r:.80} became {repair.after!r:.80}{remarks}"


def _safe_json(text: str) -> str:
    """What a terminal must not get, in JSON's own escapes. In valid JSON, a carriage return is only white space."""
    return UNSAFE.sub(lambda found: dumps(found[0])[1:-1], text.replace("\r", ""))
