"""What the parser asks of a shape: its term, the forms of its members, and how short its text can be.

A form is a shape with those answers kept. Take `{"required": ["id"], "properties": {"id": {"type": "string"}}}`:

1. `Forms.of` gives one form, an object's. Other kinds of value would pass too, but they were not meant.
2. That form's `needed` has the member "id", whose one form is a string's, with a `term` for any characters.
3. `Forms.least` adds up the shortest text, `{"id":""}`: 1 byte for the brace, 6 for `"id":` and `}`, and 2 for `""`.

The search uses such lengths to leave room for finishing the text. A length of `NEVER` means that no value fits.
"""

import json
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

from unmasklab.constraints.schemas.judge import is_multiple
from unmasklab.constraints.schemas.numerals import numerals, spellings
from unmasklab.constraints.schemas.schema import ALWAYS, Schema
from unmasklab.constraints.schemas.shapes import Shaper
from unmasklab.constraints.schemas.unions import CONTAINERS, FREE, WORDS, Demands, JsonShape, Meant, demand
from unmasklab.constraints.terms.terms import NEVER, NOTHING, Term, both, either, length, literal, literals

# The bytes of a property's quotes, colon and comma; and of a whole one that is there only to make up a count.
PROPERTY, FILLER = 4, 6
# Past this many values, `uniqueItems` is left to the judge.
MOST_DISTINCT = 64
# A schema that nests deeper than this is taken for a recursive one.
DEEPEST = 4


class NeededMember(NamedTuple):
    demands: Demands
    #: The bytes of its key and punctuation.
    around: int
    times: int = 1


class Forms:
    """The forms of one document.

    Upper bounds on sizes above `longest` are left to the judge, which spares states. Kinds that the schema allows but
    did not mean are left out, unless `unmeant` is set or there are no others.
    """

    def __init__(self, shaper: Shaper, longest: float, unmeant: bool) -> None:
        self.longest, self._shaper, self._unmeant = longest, shaper, unmeant
        self._by_shape: dict[JsonShape, Form] = {}
        self._by_demands: dict[Demands, list[Form]] = {}
        self._least: dict[Demands, int] = {}
        #: For each demand that `of` has seen, the kinds that it asks for, and does not merely let pass.
        self.asked: dict[Demands, set[str]] = {}

    def of(self, demands: Demands) -> "list[Form]":
        if demands not in self._by_demands:
            shapes = self._shaper.shapes(demands)
            self.asked[demands] = {shape.kind for shape in shapes if shape.meant == Meant.YES}
            meant = [shape for shape in shapes if self._unmeant or shape.meant != Meant.NO] or shapes
            self._by_demands[demands] = [self._form(shape._replace(meant=Meant.UNSAID)) for shape in meant]
        return self._by_demands[demands]

    def least(self, demands: Demands) -> int:
        """About how many bytes the shortest value has."""
        if demands not in self._least:
            self._measure(demands)
        return self._least[demands]

    def _measure(self, demands: Demands) -> None:
        """A schema may hold itself, so all that it needs start at `NEVER`, and are lowered together until they rest."""
        found = [demands]
        self._least[demands] = NEVER
        for one in found:
            fresh = {member.demands for form in self.of(one) for member in form.needed} - self._least.keys()
            self._least.update(dict.fromkeys(fresh, NEVER))
            found += fresh
        lowered = True
        while lowered:
            lowered = False
            for one in reversed(found):
                least = min((form.least() for form in self.of(one)), default=NEVER)
                if least < self._least[one]:
                    self._least[one], lowered = least, True

    def has_few_keys(self, demands: Demands, room: int, depth: int = 0) -> bool:
        """Whether every object names all its keys, and the objects around any one value name at most `room`.

        A context remembers the keys seen, so only such a schema has few enough contexts to list them all.
        """
        for form in self.of(demands):
            if form.kind == "array":
                inner, left = [*form.named.values(), form.others], room
            elif form.kind == "object":
                if self.of(form.others) or form.patterns:
                    return False
                inner, left = list(form.named.values()), room - len(form.named)
            else:
                continue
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

    def _form(self, shape: JsonShape) -> "Form":
        if shape not in self._by_shape:
            self._by_shape[shape] = Form(shape, self, len(self._by_shape))
        return self._by_shape[shape]


class Form:
    def __init__(self, shape: JsonShape, forms: Forms, number: int) -> None:
        self.shape, self.forms, self.kind = shape, forms, shape.kind
        #: Forms are sorted by this, so that the same ones make the same lexeme.
        self.number = number
        #: The bounds on its size. An upper bound that is left to the judge is infinite here.
        self.fewest = int(max(shape.low, 0))
        self.most = shape.high if shape.high <= max(forms.longest, 2 * self.fewest) else math.inf

    def least(self) -> int:
        """Not kept, since it falls while its members are measured."""
        if self.kind == "string":
            return self.term.least + len('""')
        if self.kind not in CONTAINERS:
            return self.term.least
        if len(self.shape.required) > self.most or any(times > self.most for _, times in self.shape.contained):
            return NEVER
        inside = self.bytes_of(self.needed)
        if self.kind == "object":
            inside += max(self.fewest - len(self.shape.required), 0) * FILLER
        # The closing bracket takes the place of the last comma, if there is one.
        return 1 + max(1, inside)

    def bytes_of(self, members: Iterable[NeededMember]) -> int:
        return sum(times * (self.forms.least(demands) + around) for demands, around, times in members)

    @cached_property
    def needed(self) -> list[NeededMember]:
        if self.kind == "object":
            return [NeededMember(self.named[key], key_bytes(key)) for key in self.required_by(self.shape.required)]
        return self.items_needed(0, self.shape.contained) if self.kind == "array" else []

    def items_needed(self, count: int, sought: Iterable[tuple[Demands, int]]) -> list[NeededMember]:
        """After `count` items: those that bring an array to its least size, and those that it must still contain."""
        items = [NeededMember(self.named[index], 1) for index in range(count, min(len(self.named), self.fewest))]
        unnamed = self.fewest - max(count, len(self.named))
        if unnamed > 0:
            items.append(NeededMember(self.others, 1, unnamed))
        # Where no item is named, one that is sought also has the demands on every item.
        common = FREE if self.named else self.others
        return items + [NeededMember(demands | common, 1, times) for demands, times in sought if times]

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
        in_order = range(max(keys, default=-1) + 1) if self.kind == "array" else keys
        return {key: shape.demands(key) for key in in_order}

    @cached_property
    def patterns(self) -> set[Term]:
        """Of the keys that have demands without being named."""
        return {pattern for members in self.shape.members for pattern, _ in members.patterns}

    @cached_property
    def others(self) -> Demands:
        """The demands on a member that is not named and matches no pattern."""
        return self.shape.demands(None, ())

    @cached_property
    def has_plain_keys(self) -> bool:
        """Whether all the keys that it does not name are alike to it."""
        return not self.patterns and not self.shape.keys

    def allows_key(self, key: str) -> bool:
        return not self.shape.keys or self.keys.matches(key)

    def demands(self, key: str) -> Demands:
        if key in self.named:
            return self.named[key]
        return self.shape.demands(key) if self.patterns else self.others

    @cached_property
    def distinct(self) -> dict[str, Demands] | None:
        """For an array of unique items that can be listed: each as JSON, and the demand to be it."""
        if not self.shape.unique:
            return None
        by_text = {}
        for demands in [*self.named.values(), self.others]:
            for form in self.forms.of(demands):
                if (values := form.listed()) is None:
                    return None
                for value in values:
                    # 1.0 repeats 1.
                    by_text[json.dumps(int(value) if type(value) is float and value % 1 == 0 else value)] = value
        if len(by_text) > MOST_DISTINCT:
            return None
        return {text: demand(Schema("#", {"const": by_text[text]})) for text in sorted(by_text)}

    def listed(self) -> Iterable[Any] | None:
        """Values among which are all of its own, if they are few."""
        shape = self.shape
        if self.kind in WORDS:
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
        if self.kind == "string":
            return self._string_term()
        return self._number_term() if self.kind == "number" else literal(self.kind)

    def _string_term(self) -> Term:
        shape = self.shape
        if shape.values is not None:
            return literals(value for value in self._matching() if shape.low <= len(value) <= shape.high)
        # A character has at most four bytes.
        too_long = any(term.least > 4 * shape.high for term in shape.terms)
        return NOTHING if too_long else both([length(self.fewest, self.most), *shape.terms])

    def _number_term(self) -> Term:
        shape = self.shape
        if shape.values is None:
            return both([numerals(shape.low, shape.high, shape.whole, shape.steps), *shape.terms])
        fitting = [value for value in self._matching() if shape.low <= value <= shape.high]
        if shape.whole:
            fitting = [value for value in fitting if value % 1 == 0]
        fitting = [value for value in fitting if all(is_multiple(value, step) for step in shape.steps)]
        return spellings(fitting, shape.whole)

    def _matching(self) -> list[Any]:
        terms = self.shape.terms
        return [value for value in self.shape.values or () if all(term.matches(str(value)) for term in terms)]


def key_bytes(key: str) -> int:
    return len(key.encode(errors="replace")) + PROPERTY
