"""What the parser asks of a shape: its term, the forms of its members, and how short its text can be."""

import json
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from unmasklab.constraints.schemas.judge import is_multiple
from unmasklab.constraints.schemas.numerals import numerals, spellings
from unmasklab.constraints.schemas.schema import ALWAYS, Schema
from unmasklab.constraints.schemas.shapes import FREE, Demands, Meant, Shape, Shaper
from unmasklab.constraints.terms.terms import NEVER, NOTHING, Term, both, either, length, literal

# The bytes of a property's quotes, colon and comma; and of a whole one that is there only to make up a count.
PROPERTY, FILLER = 4, 6
# Past this many values, `uniqueItems` is left to the judge.
MOST_DISTINCT = 64
# A schema that nests deeper than this is taken for a recursive one.
DEEPEST = 4


class Forms:
    """The forms of one document. Upper bounds on sizes above `longest` are left to the judge, which spares states."""

    def __init__(self, shaper: Shaper, longest: float, unmeant: bool) -> None:
        self.longest, self._shaper, self._unmeant = longest, shaper, unmeant
        self._by_shape: dict[Shape, Form] = {}
        self._by_demands: dict[Demands, list[Form]] = {}
        self._least: dict[Demands, int] = {}

    def of(self, demands: Demands) -> "list[Form]":
        if demands not in self._by_demands:
            shapes = self._shaper.shapes(demands)
            meant = [shape for shape in shapes if self._unmeant or shape.meant != Meant.NO] or shapes
            self._by_demands[demands] = [self._form(shape._replace(meant=Meant.UNSAID)) for shape in meant]
        return self._by_demands[demands]

    def least(self, demands: Demands) -> int:
        """A schema may hold itself, so the lengths of all that it needs are lowered together until they rest."""
        if demands not in self._least:
            found = [demands]
            self._least[demands] = NEVER
            for one in found:
                fresh = {member for form in self.of(one) for member, _, _ in form.needed} - self._least.keys()
                self._least.update(dict.fromkeys(fresh, NEVER))
                found += fresh
            lowered = True
            while lowered:
                lowered = False
                for one in reversed(found):
                    least = min([NEVER, *(form.least() for form in self.of(one))])
                    lowered, self._least[one] = lowered or least < self._least[one], least
        return self._least[demands]

    def has_few_keys(self, demands: Demands, room: int, depth: int = 0) -> bool:
        """Whether every object names all its keys, and the objects around any one value name at most `room`."""
        for form in self.of(demands):
            if form.kind not in ("array", "object"):
                continue
            inner, left = list(form.named.values()), room - len(form.named) * (form.kind == "object")
            if form.kind == "array":
                inner.append(form.shape.demands(len(form.named)))
            elif self.of(form.shape.demands(None, ())) or any(members.patterns for members in form.shape.members):
                return False
            if left < 0 or depth > DEEPEST or not all(self.has_few_keys(one, left, depth + 1) for one in inner):
                return False
        return True

    def why_never(self, demands: Demands, outer: tuple[Demands, ...] = ()) -> str:
        """The innermost place that no value fits."""
        schemas = sorted((schema for schema, _ in demands if schema is not ALWAYS), key=lambda schema: schema.where)
        if demands in outer:
            return f"{schemas[0].where} requires itself without end"
        for form in self.of(demands):
            for member, _, _ in form.needed:
                if self.least(member) >= NEVER and any(schema is not ALWAYS for schema, _ in member):
                    return self.why_never(member, (*outer, demands))
        stated = [
            f"{keyword} {json.dumps(value, default=lambda _: '…', ensure_ascii=False):.60}"
            for schema in schemas
            for keyword, value in schema.keywords.items()
        ]
        return f"at {schemas[0].where}, no value has {' and '.join(stated)}"

    def _form(self, shape: Shape) -> "Form":
        if shape not in self._by_shape:
            self._by_shape[shape] = Form(shape, self, len(self._by_shape))
        return self._by_shape[shape]


class Form:
    def __init__(self, shape: Shape, forms: Forms, number: int) -> None:
        self.shape, self.forms, self.kind, self.number = shape, forms, shape.kind, number
        #: The bounds on its size.
        self.fewest = int(max(shape.low, 0))
        self.most = shape.high if shape.high <= max(forms.longest, 2 * self.fewest) else math.inf

    def least(self) -> int:
        if self.kind not in ("array", "object"):
            return self.term.least + 2 * (self.kind == "string")
        if max([len(self.shape.required), *(count for _, count in self.shape.contained)]) > self.most:
            return NEVER
        inside = sum(times * (self.forms.least(member) + around) for member, around, times in self.needed)
        fillers = max(self.fewest - len(self.shape.required), 0) * FILLER * (self.kind == "object")
        return 1 + max(1, inside + fillers)

    @cached_property
    def needed(self) -> list[tuple[Demands, int, int]]:
        """The members that it must have: each one's demands, the bytes around it, and how often."""
        if self.kind == "object":
            return [(self.shape.demands(key), key_bytes(key), 1) for key in self.required_by(self.shape.required)]
        if self.kind != "array":
            return []
        return self.items_from(0) + self.items_sought(self.shape.contained)

    def items_sought(self, sought: Iterable[tuple[Demands, int]]) -> list[tuple[Demands, int, int]]:
        """The items that an array must contain. Where none is named, they also have the demands on every item."""
        common = FREE if self.named else self.shape.demands(0)
        return [(demands | common, 1, times) for demands, times in sought if times]

    def items_from(self, index: int) -> list[tuple[Demands, int, int]]:
        own = [(self.shape.demands(place), 1, 1) for place in range(index, min(len(self.named), self.fewest))]
        others = self.fewest - max(index, len(self.named))
        return own + [(self.shape.demands(len(self.named)), 1, others)] * (others > 0)

    def required_by(self, keys: Iterable[str]) -> set[str]:
        """These keys, and all that they require."""
        found = set(keys)
        while more := {other for key, other in self.shape.implied if key in found} - found:
            found |= more
        return found

    @cached_property
    def named(self) -> dict[object, Demands]:
        """The demands on each member that the shape names: for an array, up to the last index that it names."""
        shape = self.shape
        keys: set[Any] = {key for members in shape.members for key in members.named}
        keys.update(shape.required, *shape.implied)
        return {key: shape.demands(key) for key in (range(max(keys, default=-1) + 1) if self.kind == "array" else keys)}

    @cached_property
    def distinct(self) -> dict[str, Demands] | None:
        """For an array of unique items that can be listed: each as JSON, and the demand to be it."""
        if not self.shape.unique:
            return None
        values: list[Any] = []
        for index in range(len(self.named) + 1):
            for form in self.forms.of(self.shape.demands(index)):
                if (own := form.listed()) is None:
                    return None
                values += own
        texts = {
            json.dumps(int(value) if type(value) is float and value % 1 == 0 else value): value for value in values
        }
        if len(texts) > MOST_DISTINCT:
            return None
        return {text: frozenset([(Schema("#", {"const": texts[text]}), True)]) for text in sorted(texts)}

    def listed(self) -> Iterable[Any] | None:
        """Values among which are all of its own, if they are few."""
        shape = self.shape
        if self.kind in ("null", "true", "false"):
            return [json.loads(self.kind)]
        if shape.values is None and shape.whole and shape.high - shape.low < MOST_DISTINCT:
            return range(math.ceil(shape.low), math.floor(shape.high) + 1)
        return shape.values

    @cached_property
    def keys(self) -> Term:
        """The keys that an object may have."""
        return either(form.term for form in self.forms.of(self.shape.keys) if form.kind == "string")

    @cached_property
    def term(self) -> Term:
        """A string's characters, or another scalar's text."""
        shape = self.shape
        if self.kind not in ("string", "number"):
            return literal(self.kind)
        if shape.values is None:
            if self.kind == "number":
                return both([numerals(shape.low, shape.high, shape.whole, shape.steps), *shape.terms])
            too_long = any(term.least > 4 * shape.high for term in shape.terms)
            return NOTHING if too_long else both([length(self.fewest, self.most), *shape.terms])
        fitting = [value for value in shape.values if all(term.matches(str(value)) for term in shape.terms)]
        if self.kind == "string":
            return either(literal(value) for value in fitting if shape.low <= len(value) <= shape.high)
        fitting = [value for value in fitting if shape.low <= value <= shape.high and not (shape.whole and value % 1)]
        return spellings(
            [value for value in fitting if all(is_multiple(value, step) for step in shape.steps)], shape.whole
        )


def key_bytes(key: str) -> int:
    return len(key.encode(errors="replace")) + PROPERTY
