"""The contexts of a JSON text under a schema. Each holds its stack, keys and counts, and is made on demand.

A lexeme takes in the punctuation after it: `"key":`, `12,` or `true}`. Where a union leaves several shapes open, a
context follows them all at once, so that each text has one path.
"""

from collections.abc import Collection, Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

from unmasklab.constraints.schemas.forms import FILLER, Form, Forms, key_bytes
from unmasklab.constraints.schemas.lexemes import DONE, Race, Spaced, quoted
from unmasklab.constraints.schemas.shapes import FREE, Demands
from unmasklab.constraints.terms.terms import EMPTY, NEVER, NOTHING, Context, Interned, Term, joined, literal, one_of

Label = tuple[frozenset[int], str]
#: A member's demands, and where its container stands once it is read. The whole text has no container.
Option = tuple[Demands, "_Progress | None"]

_ENDINGS: dict[str | None, Term] = {
    "array": Spaced(one_of(((ord(","), ord(",") + 1), (ord("]"), ord("]") + 1)), DONE)),
    "object": Spaced(one_of(((ord(","), ord(",") + 1), (ord("}"), ord("}") + 1)), DONE)),
    None: Spaced(EMPTY),
}
_COLON = Spaced(literal(":", DONE))
# A value's first goals are these brackets, and the others its scalars.
_BRACKETS = "{[]"
# The count of an array that can no longer be finished.
SPOILT = -1


def json_start(forms: Forms, demands: Demands) -> Context:
    return _Value(forms, frozenset([(demands, None)]), None, frozenset())


class _Progress(metaclass=Interned):
    """How far an object or array of one form has come. `count` stops where it no longer matters."""

    def __init__(self, form: Form, count: int, seen: frozenset[str], sought: frozenset[tuple[Demands, int]]) -> None:
        self.form, self.count, self.seen, self.sought = form, count, seen, sought
        least = form.forms.least
        if count == SPOILT:
            self.rest = NEVER
            return
        if form.kind == "array":
            wanted = form.items_from(count) + form.items_sought(sought)
            #: About how many bytes its further members need.
            self.rest = sum(times * (least(demands) + 1) for demands, _, times in wanted)
            return
        self.missing = form.required_by(form.shape.required | seen) - seen
        self.fillers = max(form.fewest - count - len(self.missing), 0)
        self.rest = sum(key_bytes(key) + least(form.named[key]) for key in self.missing) + self.fillers * FILLER
        if count + len(self.missing) > form.most:
            self.rest = NEVER

    def onward(self, key: Any = None, found: Collection[Demands] = ()) -> "_Progress":
        form = self.form
        settled = form.most > NEVER and self.count >= max(form.fewest, len(form.named) * (form.kind == "array"))
        sought = frozenset((demands, left) for demands, times in self.sought if (left := times - (demands in found)))
        return _Progress(
            form,
            self.count + (not settled),
            self.seen | {key} if key in (form.named if form.kind == "object" else form.distinct or ()) else self.seen,
            sought,
        )

    def items(self) -> Iterator[Option]:
        """An item may or may not count as each one that the array must contain."""
        if self.count < self.form.most:
            own = self.form.shape.demands(self.count)
            for picks in product(*([(demands,), ()] for demands, _ in self.sought)):
                found = [demands for pick in picks for demands in pick]
                for text, demands in (self.form.distinct or {"": FREE}).items():
                    # A repeat stays among the options, though it leads nowhere, so that all items share one lexeme.
                    onward = _Progress(self.form, SPOILT, frozenset(), frozenset()) if text in self.seen else None
                    yield own.union(demands, *found), onward or self.onward(text, found)

    def rest_after(self, key: str | None, demands: Demands) -> int:
        """About how many bytes the object needs after this key's colon."""
        if key in self.missing:
            return self.rest - key_bytes(key) + 1
        if key in self.seen or self.count + len(self.missing) >= self.form.most:
            return NEVER
        return self.rest + self.form.forms.least(demands) + 1 - (FILLER if self.fillers else 0)


def _closing(progress: Collection[_Progress], outer: "_Value") -> Context | None:
    """The context after a closing bracket."""
    onward = outer.reached({one.form for one in progress if one.rest == 0})
    if not onward:
        return None
    return _Between(frozenset(filter(None, onward)), outer.outer) if outer.outer else Context(_ENDINGS[None])


def _next_member(progress: frozenset[_Progress], outer: "_Value", first: bool) -> Context | None:
    if next(iter(progress)).form.kind == "object":
        return _Key(progress, outer, first)
    options = frozenset(option for one in progress for option in one.items())
    return _Value(outer.forms, options, outer, progress if first else frozenset()) if options or first else None


def _after_member(progress: frozenset[_Progress], outer: "_Value", mark: str) -> Context | None:
    return _next_member(progress, outer, first=False) if mark == "," else _closing(progress, outer)


class _Value(Context):
    """Before a value. `outer` stood before its container, and `unopened` are arrays that may close at once instead."""

    def __init__(
        self, forms: Forms, options: frozenset[Option], outer: "_Value | None", unopened: frozenset[_Progress]
    ) -> None:
        self.forms, self.options, self.outer, self.unopened = forms, options, outer, unopened
        #: For each form that the value may have, the bytes that the text needs after it and its punctuation.
        self.beyond: dict[Form, int] = {}
        kind = "array" if unopened else None
        for demands, progress in options:
            kind = progress.form.kind if progress else None
            rest = progress.rest + outer.after_closing(progress.form) if progress and outer else 0
            for form in forms.of(demands):
                self.beyond[form] = min(rest, self.beyond.get(form, NEVER))
        brackets = dict.fromkeys(_BRACKETS, NEVER)
        scalars = [form for form in self.beyond if form.kind not in ("object", "array")]
        self.scalars = sorted(scalars, key=lambda form: form.number)
        for form in self.beyond.keys() - self.scalars:
            bracket = "{" if form.kind == "object" else "["
            brackets[bracket] = min(brackets[bracket], form.least() - 1 + self.after_closing(form))
        if outer:
            brackets["]"] = min([NEVER, *(outer.after_closing(one.form) for one in unopened if one.rest == 0)])
        self.rests = [*brackets.values(), *(self.beyond[form] for form in self.scalars)]
        opening = "".join(bracket for bracket, rest in brackets.items() if rest < NEVER)
        self.lexeme = _value_lexeme(opening, tuple((form.kind, form.term) for form in self.scalars), kind)

    def after_closing(self, form: Form) -> int:
        return self.beyond[form] + (self.outer is not None)

    def reached(self, forms: set[Form]) -> "list[_Progress | None]":
        """Where the container may stand after a value that has these forms."""
        return [progress for demands, progress in self.options if not forms.isdisjoint(self.forms.of(demands))]

    def after(self, label: Label) -> Context | None:
        goals, mark = label
        if mark in "{[":
            forms = [form for form in self.beyond if form.kind == ("object" if mark == "{" else "array")]
            fresh = [
                _Progress(form, 0, frozenset(), frozenset(one for one in form.shape.contained if one[1]))
                for form in forms
            ]
            return _next_member(frozenset(fresh), self, first=True)
        assert self.outer, "the whole text's scalars end with the text"
        if min(goals) < len(_BRACKETS):
            return _closing(self.unopened, self.outer)
        onward = self.reached({self.scalars[goal - len(_BRACKETS)] for goal in goals})
        alive = frozenset(one for one in onward if one and one.count != SPOILT)
        return _after_member(alive, self.outer, mark) if alive else None


@lru_cache(maxsize=4096)
def _value_lexeme(brackets: str, scalars: tuple[tuple[str, Term], ...], container: str | None) -> Term:
    goals = [literal(bracket, DONE) if bracket in brackets else NOTHING for bracket in _BRACKETS]
    goals += [(quoted if kind == "string" else joined)(term, _ENDINGS[container]) for kind, term in scalars]
    return _race(goals)


def _race(goals: list[Term]) -> Term:
    return Spaced(Race(tuple((goal, term) for goal, term in enumerate(goals) if term is not NOTHING)))


class _Between(Context):
    """After a member that was an object or an array."""

    def __init__(self, progress: frozenset[_Progress], outer: _Value) -> None:
        self.progress, self.outer = progress, outer
        self.lexeme = Race(((0, _ENDINGS[next(iter(progress)).form.kind]),))
        self.rests = [min(one.rest + outer.after_closing(one.form) for one in progress)]

    def after(self, label: Label) -> Context | None:
        return _after_member(self.progress, self.outer, label[1])


class _Keys(metaclass=Interned):
    """The lexeme of some objects' keys. Its goals are the closing brace, the named keys, and kinds of other keys."""

    def __init__(self, forms: frozenset[Form]) -> None:
        self.forms = forms
        self.names: list[Any] = list({name for form in forms for name in form.named})
        self.patterns = {term for form in forms for members in form.shape.members for term, _ in members.patterns}
        opened = {form.keys for form in forms if self.patterns or form.forms.of(form.shape.demands(None, ()))}
        self.kinds = list(self.patterns | opened)
        keys = [quoted(term, _COLON) for term in [*map(literal, self.names), *self.kinds]]
        self.lexeme = _race([literal("}", DONE), *keys])

    @cached_property
    def demands(self) -> dict[Form, list[tuple[int, str | None, Demands]]]:
        """For each form, the goals that it allows, each with its name if it has one, and its demands."""

        def allowed(form: Form) -> Iterator[tuple[int, str | None, Demands]]:
            for goal, name in enumerate(self.names, start=1):
                if not form.shape.keys or form.keys.matches(name):
                    yield goal, name, form.shape.demands(name)
            for goal, kind in enumerate(self.kinds, start=1 + len(self.names)):
                if kind is form.keys or kind in self.patterns:
                    yield goal, None, form.shape.demands(None, [kind])

        return {form: list(allowed(form)) for form in self.forms}


class _Key(Context):
    def __init__(self, progress: frozenset[_Progress], outer: _Value, first: bool) -> None:
        self.progress, self.outer, self.first = progress, outer, first
        self.keys = _Keys(frozenset(one.form for one in progress))
        self.lexeme = self.keys.lexeme
        rests = [NEVER] * (1 + len(self.keys.names) + len(self.keys.kinds))
        for one in progress:
            beyond = outer.after_closing(one.form)
            if first and one.rest == 0:
                rests[0] = min(rests[0], beyond)
            for goal, name, demands in self.keys.demands[one.form]:
                rests[goal] = min(rests[goal], one.rest_after(name, demands) + beyond)
        self.rests = rests

    def after(self, label: Label) -> Context | None:
        goals, mark = label
        if mark == "}":
            return _closing(self.progress, self.outer) if self.first else None
        names = self.keys.names
        name = names[min(goals) - 1] if min(goals) <= len(names) else None
        matched = [self.keys.kinds[goal - 1 - len(names)] for goal in goals if goal > len(names)]
        options = []
        for one in self.progress:
            form = one.form
            if form.keys in matched if name is None else name not in one.seen and form.keys.matches(name):
                options.append((form.shape.demands(name, matched if name is None else None), one.onward(name)))
        alive = frozenset(option for option in options if option[1].rest + form.forms.least(option[0]) < NEVER)
        return _Value(self.outer.forms, alive, self.outer, frozenset()) if alive else None
