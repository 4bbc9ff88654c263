"""The schema inside what model providers wrap around one. What is neither a wrapper nor a schema is refused."""

from typing import Any

from unmasklab.constraints.schemas.keywords import ASSERTING, RENAMED
from unmasklab.constraints.schemas.schema import Document
from unmasklab.core.errors import InputError

#: The keys under which a wrapper holds a schema, or the next wrapper.
_HOLDERS = frozenset(
    {"response_format", "output_format", "text", "format", "json_schema", "function"}
    | {"schema", "parameters", "input_schema", "inputSchema"}
)
#: What else a wrapper may have, since it asks nothing of the text.
_LABELS = frozenset({"name", "title", "description", "strict", "cache_control", "input_examples", "annotations"})
_WRAPPER_TYPES = ("json_schema", "json_object", "function", "custom")
#: With these alone, a schema says on purpose that any JSON fits.
_REMARKS = frozenset({"$schema", "$id", "$comment", "id", "title", "description"})
_SHOWING_VALUES = frozenset({"default", "examples", "example", "deprecated", "readOnly", "writeOnly"})


def read_document(content: Any) -> Document:
    """Of a schema, or of the one that a response format or a tool holds."""
    while (inner := _held(content)) is not None:
        content = inner
    if not isinstance(content, dict):
        return Document(content)
    if content.get("type") in _WRAPPER_TYPES or any(_is_schema(content.get(key)) for key in _HOLDERS):
        raise InputError(
            f"the schema looks like a tool or a response format, but its keys ({_named(content)}) "
            "do not make one that holds a single schema and asks nothing else; give the schema itself"
        )
    document = Document(content)
    _refuse_if_free(content, document)
    return document


def _held(content: Any) -> dict[str, Any] | None:
    """None for anything but a wrapper."""
    if not isinstance(content, dict) or not isinstance(content.get("name", ""), str):
        return None
    if content == {"type": "json_object"}:
        return {"type": "object"}
    kind = {"type"} if content.get("type") in _WRAPPER_TYPES else set()
    keys = list(content.keys() - _LABELS - kind)
    inner = content[keys[0]] if len(keys) == 1 and keys[0] in _HOLDERS else None
    # A map of fields can have one that is called `text` or `format`.
    if not isinstance(inner, dict) or (keys[0] in ("text", "format") and _held(inner) is None):
        return None
    # A tool without parameters still takes an object.
    return inner or ({} if keys[0] in ("schema", "json_schema", "response_format") else {"type": "object"})


def _refuse_if_free(content: dict[str, Any], document: Document) -> None:
    """An object that says something, of which nothing would hold the model back."""
    if not document.root.keywords:
        unused = [
            key
            for key in content.keys() - _SHOWING_VALUES - ASSERTING.keys() - RENAMED
            if not (key in _REMARKS and isinstance(content[key], str))
        ]
    elif document.root.keywords == {"type": ["object"]}:
        unused = [key for key in content.keys() - _SHOWING_VALUES if _is_schema(content[key]) and key[:2] != "x-"]
    else:
        return
    if unused:
        raise InputError(
            f"this is no JSON schema that we can enforce: {_named(sorted(unused))} would be ignored, and nothing else "
            'says what the text holds. An object\'s fields belong under "properties", as in '
            '{"type": "object", "properties": {"age": {"type": "integer"}}}; for any JSON, give {}'
        )


def _is_schema(value: Any) -> bool:
    return isinstance(value, dict) and not ASSERTING.keys().isdisjoint(value)


def _named(keys: Any) -> str:
    return f"{', '.join(map(repr, keys)):.200}"
