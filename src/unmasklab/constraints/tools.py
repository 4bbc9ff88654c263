"""Tools in the forms that providers use, and the constraint on a call of one."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from unmasklab.constraints.constraint import KEPT, Constraint, load_constraint
from unmasklab.constraints.schemas.keywords import as_list
from unmasklab.constraints.schemas.schema import parse_json
from unmasklab.constraints.schemas.wrappers import read_document
from unmasklab.core.errors import InputError, unknown_name
from unmasklab.runtime.files import read_text

#: The keys under which a tool has its arguments' schema: OpenAI's, Anthropic's, and the Model Context Protocol's.
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class Tool(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]

    def for_template(self) -> dict[str, Any]:
        """In the form that chat templates take."""
        return {"type": "function", "function": self._asdict()}


def read_tools(tools: Any) -> list[Tool]:
    """From a list, a request that has one under "tools", or the JSON or file of either."""
    if isinstance(tools, str | os.PathLike):
        is_json = isinstance(tools, str) and tools.lstrip()[:1] in ("[", "{")
        text = str(tools) if is_json else read_text(Path(tools))
        try:
            tools = parse_json(text)
        except ValueError as error:
            raise InputError(f"{'tools' if is_json else tools} is not valid JSON: {error}") from None
    if isinstance(tools, dict):
        tools = tools.get("tools", [tools])
    if not isinstance(tools, list | tuple) or not tools:
        raise InputError(f"tools must be a list of one or more tools, not {tools!r:.80}")
    found = [_tool(entry, number) for number, entry in enumerate(tools, start=1)]
    name, times = Counter(tool.name for tool in found).most_common(1)[0]
    if times > 1:
        raise InputError(f"{times} tools are named {name!r}; give each its own name")
    return found


def _tool(entry: Any, number: int) -> Tool:
    if isinstance(entry, dict) and isinstance(entry.get("function"), dict):
        entry = entry["function"]
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str) or not entry["name"]:
        raise InputError(
            f'tool {number} must be a dict with a "name", and its schema under "parameters" or "input_schema", '
            f"not {entry!r:.80}"
        )
    name, schemas = entry["name"], [entry[key] for key in _SCHEMA_KEYS if entry.get(key) is not None]
    if len(schemas) > 1 or not all(isinstance(schema, dict) for schema in schemas):
        raise InputError(f'the tool {name!r} must have one schema, as a dict, under "parameters" or "input_schema"')
    unread = [key for key, value in entry.items() if isinstance(value, dict) and value.get("type") == "object"]
    if unread and not schemas:
        raise InputError(f'the tool {name!r} has a schema under {unread[0]!r}; put it under "parameters"')
    return Tool(name, entry.get("description") or "", schemas[0] if schemas else _NO_ARGUMENTS)


def call_constraint(tools: Sequence[Tool], only: str | None = None) -> Constraint:
    """The texts `{"name": …, "arguments": {…}}` that call one of the tools, or the `only` one."""
    chosen = [tool for tool in tools if only in (None, tool.name)]
    if only is not None and not chosen:
        raise unknown_name("tool", only, (tool.name for tool in tools))
    try:
        return _compiled(json.dumps([(tool.name, tool.parameters) for tool in chosen]))
    except (TypeError, RecursionError) as error:
        raise InputError(f"the tools' schemas must be JSON: {error}") from None


@lru_cache(maxsize=KEPT)
def _compiled(tools: str) -> Constraint:
    calls = []
    for number, (name, parameters) in enumerate(json.loads(tools)):
        try:
            read_document({"type": "object"} | parameters)
        except InputError as error:
            raise InputError(f"in the tool {name!r}, {error}") from None
        if "object" not in as_list(parameters.get("type", "object")):
            raise InputError(f"the tool {name!r} must take an object, with its arguments as properties")
        # With an id of its own, a tool's "#/$defs/…" points into its own schema.
        arguments = parameters | {"type": "object", "$id": f"tool{number}.json"}
        calls.append(
            {
                "type": "object",
                "properties": {"name": {"const": name}, "arguments": arguments},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
        )
    constraint = load_constraint(json_schema={"anyOf": calls})
    assert constraint
    return constraint
