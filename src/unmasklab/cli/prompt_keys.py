"""What the keys of one entry of a prompt file ask for. A constraint is read or refused, and never dropped."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, get_args

from unmasklab.constraints.constraint import Constraint, Notation, load_constraint
from unmasklab.core.errors import InputError

#: An entry's keys, and the arguments of `generate` that they stand for. The last are those of vLLM and OpenAI.
KEYS = {key: key for key in ("prompt", "max_new_tokens", "regex", "json_schema", "grammar", "choices", "template")}
KEYS |= {"tools": "tools", "tool_choice": "tool_choice", "stop": "stop"}
KEYS |= {"messages": "prompt", "schema": "json_schema"}
KEYS |= {"guided_choice": "choices", "guided_json": "json_schema", "guided_regex": "regex"}
KEYS |= {"response_format": "json_schema", "max_tokens": "max_new_tokens", "max_completion_tokens": "max_new_tokens"}
#: A key with one of these among its words may limit the answer. `label`, `class` and `option` name a known answer.
_LIMITING = re.compile(
    r"guided|structured|constrain\w*|restrict\w*|schemas?|json\w*|regex\w*|patterns?|grammars?|[eg]?bnf|lark|cfg|formats?"
    r"|choices?|labels|labelset|classes|categories|options|candidates|alternatives|enum|oneof|select|vocab\w*"
    r"|allow\w*|permitted|valid|possible|must|forc\w*|ban|banned|bad|forbid\w*|(white|black)list|bias|stops?"
    r"|tools?|functions|prefix|suffix|prefill|system"
)
_LIMITING_NAMES = re.compile(
    r"(one|any)_of|function_call|(label|answer|class)_(set|space|names|list)|(output|response|return)_(type|model|mime_type)"
    r"|(min|max)_(\w+_)?(tokens|length|words|chars)"
)
_SCHEMA_KEYWORDS = {"$schema", "$ref", "properties", "items", "const", "minimum", "maximum"}
_SCHEMA_TYPES = ("object", "array", "string", "number", "integer", "boolean")
#: Whatever stands under these is the user's own.
_NOTES = ("meta", "metadata")


def read_entry(given: Any, place: str, flags: Mapping[str, object]) -> tuple[dict[str, Any], set[str]]:
    """The arguments of `generate` that an entry gives, and the keys that say nothing of its answer.

    `flags` are the settings of the whole run, which an entry may repeat but not change.
    """
    given = {"prompt": given} if isinstance(given, str) else given
    if not isinstance(given, dict):
        raise InputError(f'{place} must be an object, such as {{"prompt": "…"}}')
    request, named_by, ignored = {}, dict[str, str](), set()
    for key, value in given.items():
        if key not in KEYS:
            _check_harmless(key, value, place)
            _check_agrees(key, value, place, flags)
            ignored.add(key)
            continue
        value = None if _is_empty_cell(value) else value
        value = _schema_of_format(value, place) if key == "response_format" else value
        if value is None or (key == "tools" and value == []):
            continue
        if KEYS[key] == "max_new_tokens":
            value = _token_count(value, f"{place}: {key}")
        if (other := named_by.setdefault(KEYS[key], key)) != key:
            raise InputError(f"{place} has both {other} and {key}; keep one")
        request[KEYS[key]] = value
    if not request.keys() & {"prompt", "template"}:
        raise InputError(f"{place} has no prompt; give the key prompt, messages or template")
    return {"prompt": "", **request}, ignored


def constraint_and_template(entry: dict[str, Any]) -> tuple[Constraint | None, Any] | None:
    """Of what `read_entry` gave. None if it has neither."""
    constraint = load_constraint(**{key: entry.get(key) for key in get_args(Notation)})
    return (constraint, entry.get("template")) if constraint or "template" in entry else None


def snake_case(key: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()))


def names_constraint(key: str) -> bool:
    name = snake_case(key)
    return name in KEYS or bool(_LIMITING_NAMES.fullmatch(name)) or any(map(_LIMITING.fullmatch, name.split("_")))


def _is_empty_cell(value: Any) -> bool:
    """A data frame's records have NaN where a value is missing."""
    return isinstance(value, float) and math.isnan(value)


def _token_count(value: Any, place: str) -> int:
    """pandas writes whole numbers with a point in a column that has empty cells. 1,000 or 1.000 could be either."""
    whole = re.fullmatch(r"\s*0*([1-9][0-9]{0,11})([.,]0{1,2}|[.,]0{4,})?\s*", str(value))
    if not whole:
        raise InputError(f"{place} is {value!r:.40}, but must be a whole number from 1 up")
    return int(whole[1])


def _check_harmless(key: str, value: Any, place: str) -> None:
    if key in _NOTES or key.startswith("_"):
        return
    if near := get_close_matches(key.lower(), KEYS, cutoff=0.8):
        raise InputError(f"{place} has the unknown key {key!r}; did you mean {near[0]!r}?")
    if _may_constrain(key, value):
        raise InputError(
            f"{place} has the key {key!r}, which looks like a constraint, but is none that unmasklab reads; "
            f"state it as choices, regex, json_schema, grammar, template or tools. "
            f"If it is only a note, call it {'_' + key!r}"
        )


def _check_agrees(key: str, value: Any, place: str, flags: Mapping[str, object]) -> None:
    if key in _NOTES or key.startswith("_") or value is None:
        return
    if isinstance(value, dict):
        for inner in value.items():
            _check_agrees(*inner, place, flags)
    elif (name := snake_case(key)) in flags and _spelt(value) != _spelt(flags[name]):
        raise InputError(
            f"{place} has {key} {value!r:.40}, but that is a setting of the whole run, which has {flags[name]!r}; "
            f"give it as --{name.replace('_', '-')}. If it is only a note, call it {'_' + key!r}"
        )


def _spelt(value: object) -> object:
    """A table's cell is text, whatever it stands for."""
    with suppress(ValueError):
        return float(str(value))
    return str(value).strip().lower()


def _may_constrain(key: str, value: Any) -> bool:
    """By its name, or by what it holds: clients nest their options, as under `extra_body`."""
    if value in (None, "", [], {}) or _is_empty_cell(value):
        return False
    if names_constraint(key) or (key == "label" and isinstance(value, list)):
        return True
    if key in _SCHEMA_KEYWORDS - {"items"} or (key == "type" and value in _SCHEMA_TYPES):
        return True
    if isinstance(value, list):
        return any(_may_constrain("", entry) for entry in value if isinstance(entry, dict) and "prompt" not in entry)
    return isinstance(value, dict) and ("items" in value or any(_may_constrain(*item) for item in value.items()))


def _schema_of_format(given: Any, place: str) -> Any:
    """None for free text."""
    match given:
        case None:
            return None
        case {"type": "text", **rest} if not rest:
            return None
        case {"type": "json_object", **rest} if not rest:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict() | bool() as schema}}:
            return schema
        case {"type": "json_schema" | "json_object", "schema": dict() | bool() as schema}:
            return schema
    raise InputError(
        f"{place} has the response_format {given!r:.80}, which unmasklab does not read; its type must be text, "
        "json_object, or json_schema with a schema. Or give the schema itself as json_schema"
    )
