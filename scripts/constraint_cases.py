"""Varied regexes and schemas, for the tests and for guard_validity.py."""

import datetime
import enum
import json
import uuid
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

REGEXES = {
    "yes or no": " ?(yes|no)",
    "repeats": "(ab)+",
    "phone": r"\(\d{3}\) \d{3}-\d{4}",
    "colour": "#[0-9a-fA-F]{6}",
    "version": r"v(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}(-(alpha|beta|rc)\.[0-9]+)?",
    "e-mail": r"[\w.+-]+@[\w-]+\.[a-z]{2,4}",
    "sentence": r" [A-Z][a-z]+( [a-z]+){3,8}\.",
    "emoji": "[😀-🙏]{3}",
    "Japanese": "[ぁ-んァ-ン一-龥]{2,10}。",
    "any case": "(?i)(größe|straße): [^,]{1,12}",
    "table": r"([^,\n]+,[0-9]+\n){2,3}",
    "may be empty": "(-?[0-9]+ )*",
}


class Priority(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Ticket(BaseModel):
    """A support ticket."""

    title: str = Field(max_length=40, description="One line")
    priority: Priority
    assignee: str | None = None
    labels: list[Literal["bug", "docs", "ui"]] = Field(default_factory=list, max_length=3)


class Line(BaseModel):
    sku: str = Field(pattern=r"^[A-Z]{3}-[0-9]{4}$")
    quantity: int = Field(gt=0, le=99)
    price: float = Field(ge=0)


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")

    placed: datetime.date = Field(alias="placedOn")
    lines: list[Line] = Field(min_length=1, max_length=3)


class Event(BaseModel):
    id: uuid.UUID
    at: datetime.datetime


class Reading(BaseModel):
    position: tuple[float, float]
    counts: dict[str, int]
    extra: Any = None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    trained: bool


class Home(BaseModel):
    pet: Cat | Dog


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


STRING = {"type": "string"}

SCHEMAS = {
    "person": json.loads((Path(__file__).parent.parent / "examples/person.json").read_text()),
    **{f"pydantic {model.__name__}": model for model in (Ticket, Order, Event, Reading, Home)},
    "tool call": record(
        name={"const": "get_weather"},
        arguments={
            "type": "object",
            "properties": {"location": STRING | {"description": "A city"}, "unit": {"enum": ["celsius", "fahrenheit"]}},
            "required": ["location"],
        },
    ),
    "package manifest": {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "definitions": {"version": STRING | {"pattern": r"^\d+\.\d+\.\d+$"}},
        **record(
            name=STRING | {"pattern": "^(@[a-z0-9-]+/)?[a-z0-9-]+$", "maxLength": 214},
            version={"$ref": "#/definitions/version"},
            dependencies={"type": "object", "additionalProperties": {"$ref": "#/definitions/version"}},
        ),
    },
    "point": record(
        type={"const": "Point"},
        coordinates={
            "type": "array",
            "prefixItems": [{"type": "number", "minimum": -limit, "maximum": limit} for limit in (180, 90)],
            "items": False,
            "minItems": 2,
        },
    ),
    "remote call": record(jsonrpc={"const": "2.0"}, method=STRING, id={"type": ["string", "integer", "null"]}),
    "sentiment": record(label={"enum": ["positive", "negative"]}, score={"type": "number", "minimum": 0, "maximum": 1}),
    "contact": record(email=STRING | {"format": "email"}, site=STRING | {"format": "uri"}),
    "server": record(host=STRING | {"format": "ipv4"}, port={"type": "integer", "minimum": 1024, "maximum": 65535}),
    "one of two keys": {
        "type": "object",
        "properties": {"phone": STRING | {"pattern": "[0-9]{3}"}, "fax": STRING},
        "anyOf": [{"required": ["phone"]}, {"required": ["fax"]}],
    },
    "all optional": {"type": "object", "properties": {name: {"type": "boolean"} for name in ("read", "write", "run")}},
    "matrix": {"type": "array", "minItems": 2, "items": {"type": "array", "items": {"type": "integer"}, "minItems": 2}},
    "negative range": {"type": "integer", "minimum": -273, "exclusiveMaximum": -17},
    "exact length": STRING | {"minLength": 12, "maxLength": 12},
    "mixed enum": {"enum": [None, 1.5, "日本語", ["🦜"], {"a": False}]},
    "escapes": record(**{'say "hi"': STRING | {"pattern": r'^"\w+"\\\n$'}, "größe": {"type": "null"}}),
    "anything": {},
}


def as_document(schema):
    return schema.model_json_schema() if isinstance(schema, type) else schema
