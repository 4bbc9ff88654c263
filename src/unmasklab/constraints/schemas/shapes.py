"""A schema as a union of shapes, each of one kind of JSON value and free of logic. For example:

    {"type": ["integer", "null"], "minimum": 0, "not": {"type": "number", "minimum": 10}}

1. The keywords without logic give two shapes: integers from 0, and null.
2. `not` gives the values that fail its schema: any that is no number, and numbers below 10.
3. A value must have a shape of each, so they are met kind by kind. That leaves integers from 0 to 9, and null.

Where a union would be too large, or a keyword has no shape, it holds too much, and the judge has the last word. So a
union is never turned into its complement, which would hold too little: failing has rules of its own, as fitting has.
"""

from collections.abc import Iterable, Iterator

from unmasklab.constraints.schemas import keyword_shapes
from unmasklab.constraints.schemas.keyword_shapes import having, lacking
from unmasklab.constraints.schemas.schema import ALWAYS, Schema
from unmasklab.constraints.schemas.unions import (
    EVERY,
    FREE,
    MOST_SHAPES,
    Demands,
    JsonShape,
    Members,
    Shapes,
    all_of,
    any_of,
    demand,
)

# In a longer `oneOf`, the overlap of its branches is left to the judge, until that has found a clash.
MOST_RIVALS = 24
#: Branches of a `oneOf` that one value fits together.
Clash = tuple[Schema, ...]
_NO_OBJECT = [shape for shape in EVERY if shape.kind != "object"]
_UNEVALUATED = {"object": "unevaluatedProperties", "array": "unevaluatedItems"}


class Shaper:
    """Finds the shapes of one document's schemas.

    A `rough` one reads `oneOf` as `anyOf`. The exact one asks it about members, where asking itself might never end.
    It keeps the branches of known `clashes` apart, however long their `oneOf` is.
    """

    def __init__(self, rough: bool = False, clashes: Iterable[Clash] = ()) -> None:
        self._clashing: dict[Schema, set[Schema]] = {}
        for clash in clashes:
            for branch in clash:
                self._clashing.setdefault(branch, set()).update(set(clash) - {branch})
        self._rough = None if rough else Shaper(rough=True)
        self._known: dict[tuple[Schema, bool], Shapes] = {}

    def shapes(self, demands: Demands) -> Shapes:
        # What must fit goes first, since `all_of` skips the later ones where there are too many shapes.
        ordered = sorted(demands, key=lambda pair: (not pair[1], pair[0].where))
        return all_of(self._of(schema, fits) for schema, fits in ordered)

    def _of(self, schema: Schema, fits: bool = True) -> Shapes:
        if (schema, fits) not in self._known:
            if fits:
                shapes = all_of(self._fitting(schema))
                if schema.keywords.keys() & _UNEVALUATED.values():
                    shapes = [_with_unevaluated(shape, schema) for shape in shapes]
            else:
                shapes = any_of(self._failing(schema))
            self._known[schema, fits] = shapes
        return self._known[schema, fits]

    def _fitting(self, schema: Schema) -> Iterator[Shapes]:
        """A value fits if it has a shape in each of these."""
        stated = schema.keywords
        yield from keyword_shapes.fitting(schema)
        yield from map(self._of, schema.parts("$ref", "allOf"))
        if "anyOf" in stated:
            yield any_of(map(self._of, stated["anyOf"]))
        if "oneOf" in stated:
            yield any_of(self._alone(place, stated["oneOf"]) for place in range(len(stated["oneOf"])))
        if "not" in stated:
            yield self._of(stated["not"], False)
        if "if" in stated:
            yield self._by_condition(schema, True)
        for key, needed in stated.get("dependentSchemas", {}).items():
            yield [*_NO_OBJECT, lacking(key), *all_of([[having(key)], self._of(needed)])]

    def _failing(self, schema: Schema) -> Iterator[Shapes]:
        """A value fails if it has a shape in one of these."""
        stated = schema.keywords
        yield from keyword_shapes.failing(schema)
        yield from (self._of(part, False) for part in schema.parts("$ref", "allOf"))
        for keyword in ("anyOf", "oneOf"):
            if keyword in stated:
                yield all_of(self._of(branch, False) for branch in stated[keyword])
        if len(stated.get("oneOf", ())) > 1:
            # A value that fits two branches fails too. It is among those that fit any.
            yield any_of(map(self._of, stated["oneOf"]))
        if "not" in stated:
            yield self._of(stated["not"])
        if "if" in stated:
            yield self._by_condition(schema, False)
        for key, needed in stated.get("dependentSchemas", {}).items():
            yield all_of([[having(key)], self._of(needed, False)])

    def _by_condition(self, schema: Schema, fits: bool) -> Shapes:
        stated = schema.keywords
        where_it_holds = all_of([self._of(stated["if"]), self._of(stated.get("then", ALWAYS), fits)])
        elsewhere = all_of([self._of(stated["if"], False), self._of(stated.get("else", ALWAYS), fits)])
        return any_of([where_it_holds, elsewhere])

    def _alone(self, place: int, branches: list[Schema]) -> Shapes:
        """One branch of a `oneOf`, less the others. Most are plainly apart from it, by a type or a tag."""
        own, rough = self._of(branches[place]), self._rough
        if clashing := self._clashing.get(branches[place]):
            failing = [self._of(rival, False) for rival in branches if rival in clashing]
            return all_of([own, *failing], MOST_SHAPES // len(self._clashing))
        if rough is None or len(branches) > MOST_RIVALS:
            return own

        def overlaps(other: Schema) -> bool:
            """Not if each shared shape requires a member that has no shape, as where two tags differ."""
            shared = all_of([own, self._of(other)])
            return any(all(rough.shapes(shape.demands(key)) for key in shape.required) for shape in shared)

        rivals = [other for other in branches[:place] + branches[place + 1 :] if overlaps(other)]
        return all_of([own, *(self._of(rival, False) for rival in rivals)], MOST_SHAPES // len(branches))


def _with_unevaluated(shape: JsonShape, schema: Schema) -> JsonShape:
    """`unevaluatedProperties` and `unevaluatedItems` hold for the members that nothing else in a shape speaks of."""
    rest = schema.keywords.get(_UNEVALUATED.get(shape.kind, ""))
    if rest is None or shape.contained or any(members.others is not None for members in shape.members):
        return shape
    named = {key: FREE for members in shape.members for key in members.named}
    patterns = [(pattern, FREE) for members in shape.members for pattern, _ in members.patterns]
    return shape._replace(members=shape.members | {Members(named, patterns, demand(rest))})
