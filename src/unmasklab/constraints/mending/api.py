"""`mend`, as users call it."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rapidfuzz.distance import Indel, LCSseq

from unmasklab.constraints.constraint import Constraint, JsonSchema, load_constraint
from unmasklab.constraints.mending.mender import Mended, Stretch, Unmendable, mend_text, where
from unmasklab.constraints.tools import call_constraint, read_tools
from unmasklab.core.errors import InputError

# The share of their characters that a text and its replacement have in common, below which it is no misspelling.
LEAST_LIKENESS = 0.5
# A denial in English, at most one word before the end of a text.
_DENIAL = re.compile(r"""(?i)(\b(not|never|neither|nor)|n['’]t) +(\w+ +)?["'*`]*\Z""")
_CALL = re.compile(r"""\bname["']?\s*:\s*["']?([\w.-]+)""")


def mend(
    text: str,
    *,
    json_schema: JsonSchema | None = None,
    regex: str | None = None,
    grammar: str | os.PathLike[str] | None = None,
    choices: Iterable[str] | None = None,
    tools: Sequence[Any] | str | os.PathLike[str] | None = None,
    max_cost: float | None = None,
    keep_content: bool = False,
) -> Mended:
    """The valid text that is nearest to `text`. A valid text comes back as it is. No model is needed.

    Parameters
    ----------
    text
        What any model wrote.
    json_schema
        A schema as a dict, its JSON or its file; or a pydantic model or type, whose validators have the last word.
    regex
        A pattern that the whole text must match.
    grammar
        A Lark file, or its text.
    choices
        The labels, of which the text must be one.
    tools
        In OpenAI's or Anthropic's form, or their JSON file. The result is one call, with `name` and `arguments`.
    max_cost
        A dearer mending is refused. A punctuation mark costs 1, and dropping a value 3.5.
    keep_content
        Refuse a mending that drops or makes up content, or that is ambiguous.

    Raises
    ------
    InputError
        If the text can't be mended. The error's `text` is the text that was given.
    """
    if not isinstance(text, str):
        raise InputError(f"the text to mend must be a string, not {text!r:.80}")
    if max_cost is not None and (
        isinstance(max_cost, bool) or not isinstance(max_cost, int | float) or not max_cost >= 0
    ):
        raise InputError(f"max_cost must be a number of 0 or more, not {max_cost!r:.80}")
    constraint = load_constraint(regex=regex, json_schema=json_schema, grammar=grammar, choices=choices)
    if (constraint is None) == (tools is None):
        raise InputError("give one of json_schema, regex, grammar, choices and tools")
    if constraint is None:
        offered = read_tools(tools)
        mended = mend_call(call_constraint(offered), text, max_cost=max_cost)
        _refuse_second_call(text, mended, {tool.name for tool in offered})
    else:
        mended = mend_text(constraint, text, max_cost=max_cost)
        if constraint.notation != "json_schema":
            _refuse_if_made_up(text, mended)
        _refuse_if_denied(text, mended)
    if keep_content:
        _refuse_guesses(text, mended)
    return mended


def _refuse_guesses(text: str, mended: Mended) -> None:
    for repair in mended.repairs:
        if repair.content or repair.ambiguous:
            doubt = "would change the content" if repair.content else "is one of several that cost the same"
            change = f"{repair.before!r:.80} to {repair.after!r:.80}"
            raise Unmendable(f"the repair of {change}, at {where(text, repair.start, excerpt=False)}, {doubt}", text)


def _refuse_second_call(text: str, mended: Mended, tool_names: set[str]) -> None:
    for repair in mended.repairs:
        if repair.content and tool_names & {*_CALL.findall(repair.before)}:
            place = where(text, repair.start)
            raise Unmendable(f"the text holds a second call, at {place}; mend the calls one at a time", text)


def _refuse_if_made_up(text: str, mended: Mended) -> None:
    """Words such as "I cannot say" must not become the label or the number that happens to be nearest."""
    dropped = "".join(repair.before for repair in mended.repairs)
    keeps_nothing = sum(map(str.isalnum, dropped)) == sum(map(str.isalnum, text))
    is_bare = not any(map(str.isalnum, mended.text))
    is_replaced = keeps_nothing and (is_bare or any(repair.content for repair in mended.repairs))
    if not is_replaced or not any(map(str.isalpha, text)):
        return
    if Indel.normalized_similarity(text.strip().casefold(), mended.text.casefold()) < LEAST_LIKENESS:
        raise Unmendable(f"nothing of the text can be kept; the nearest valid text is {mended.text!r:.80}", text)


def _refuse_if_denied(text: str, mended: Mended) -> None:
    """Trimming "it is not red" to "red" would turn the answer round."""
    opening = next((repair.before for repair in mended.repairs if repair.start == 0), "")
    if _DENIAL.search(opening) and not mended.text.startswith(("{", "[")):
        raise Unmendable(f"the text denies {mended.text!r:.80}, which is the nearest valid text", text)


def mend_call(
    constraint: Constraint, text: str, *, protected: Sequence[Stretch] = (), max_cost: float | None = None
) -> Mended:
    """As `mend_text`, under a `call_constraint`. A name may be respelt or completed, but never swapped for another."""
    mended = mend_text(constraint, text, protected=protected, max_cost=max_cost)
    name = json.loads(mended.text)["name"]
    for repair in mended.repairs:
        if repair.content and json.dumps(name, ensure_ascii=False) in repair.after:
            letters = "".join(filter(str.isalnum, repair.before))
            if not letters or LCSseq.similarity(letters, name) < len(letters):
                place = where(text, repair.start)
                raise Unmendable(f"the text calls none of the tools, at {place}; the nearest is {name!r}", text)
    return mended
