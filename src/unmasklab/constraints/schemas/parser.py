"""The contexts of a JSON text under a schema. Each holds its stack, keys and counts, and is made on demand.

A lexeme takes in the punctuation after it. `{"a": [1], "b": 2}` is read in these steps:

    context     lexeme   then
    _Value      {        the object's `_Progress` starts, with no key seen
    _Key        "a":     the key is seen, and its demands are the next value's
    _Value      [        this context becomes the `outer` of all inside the array: that chain is the stack
    _Value      1]       the array closes, if it needs no more items
    _Between    ,
    _Key        "b":     "a" may not come again
    _Value      2}       the object closes, if no required key is missing

A context's lexeme is a race among numbered goals, such as the keys that may come next. `after` is told which goals
were reached, and the last character. `rests` has, for each goal, the bytes that the text then still needs.
Where a union leaves several forms open, a context follows them all at once, so that each text has one path.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import product
from operator import itemgetter

from unmasklab.constraints.schemas.forms import FILLER, Form, Forms, key_bytes
from unmasklab.constraints.schemas.lexemes import DONE, AfterSpace, Race, quoted
from unmasklab.constraints.schemas.unions import CONTAINERS, Demands
from unmasklab.constraints.terms.terms import EMPTY, NEVER, NOTHING, Context, Interned, Term, either, joined, literal

#: The goals that a lexeme reached, and its last character.
Label = tuple[frozenset[int], str]
#: A member's demands, and where its container stands once it is read. The whole text has no container.
Option = tuple[Demands, "_Progress | None"]

#: What follows a value, by the kind of its container.
_ENDINGS: dict[str | None, Term] = {
    "array": AfterSpace(either(literal(mark, DONE) for mark in ",]")),
    "object": AfterSpace(either(literal(mark, DONE) for mark in ",}")),
    None: AfterSpace(EMPTY),
}
_COLON = AfterSpace(literal(":", DONE))
# A value's first goals are these brackets, of which the last closes an empty array. The others are its scalars.
_BRACKETS = "{[]"
_OPENING = {"object": "{", "array": "["}
# The count of an array that can no longer be finished.
SPOILT = -1


def json_start(forms: Forms, demands: Demands) -> Context:
    return _Value(forms, frozenset([(demands, None)]), None, frozenset())


def expects(context: Context) -> str | None:
    """Whether its lexeme is a key or a value. None is for punctuation."""
    return "key" if isinstance(context, _Key) else "value" if isinstance(context, _Value) else None


def listed_at(context: Context) -> Mapping[str, object]:
    """The keys, or the members of enums, that the schema names for its lexeme, in sorted order."""
    return context.keys.goals if isinstance(context, _Key) else _members_of_enums(tuple(_string_forms(context)))


@lru_cache(maxsize=256)
def _members_of_enums(forms: tuple[Form, ...]) -> dict[str, None]:
    return dict.fromkeys(sorted(value for form in forms for value in form.shape.values or ()))


def string_terms(context: Context) -> list[Term]:
    """For each form of string that its value may have, the characters between the quotes."""
    return [form.term for form in _string_forms(context)]


def asks_for(context: Context, kind: str) -> bool:
    """Whether the schema asks for a value of this kind here, and does not merely let one pass."""
    return isinstance(context, _Value) and any(kind in context.forms.asked[demands] for demands, _ in context.options)


def _string_forms(context: Context) -> list[Form]:
    return [form for form in context.scalars if form.kind == "string"] if isinstance(context, _Value) else []


class _Progress(metaclass=Interned):
    """How far an object or array of one form has come.

    `count` is its members so far, and stops where it no longer matters. `seen` has the named keys or the unique items
    among them, and `sought` what an array must still contain, and how often.
    """

    def __init__(self, form: Form, count: int, seen: frozenset[str], sought: frozenset[tuple[Demands, int]]) -> None:
        self.form, self.count, self.seen, self.sought = form, count, seen, sought
        #: About how many bytes its further members need. At 0 it may close.
        self.rest = NEVER
        if count == SPOILT:
            return
        if form.kind == "array":
            self.rest = form.bytes_of(form.items_needed(count, sought))
            return
        self.missing = form.required_by(form.shape.required | seen) - seen
        #: The members that it needs beyond those, only to reach its least size.
        self.fillers = max(form.fewest - count - len(self.missing), 0)
        if count + len(self.missing) <= form.most:
            for_missing = sum(key_bytes(key) + form.forms.least(form.named[key]) for key in self.missing)
            self.rest = for_missing + self.fillers * FILLER

    def with_key(self, key: str | None) -> "_Progress":
        seen = self.seen | {key} if key is not None and key in self.form.named else self.seen
        return _Progress(self.form, self._next_count(self.form.fewest), seen, self.sought)

    def items(self) -> Iterator[Option]:
        """The options for an array's next item."""
        form = self.form
        if self.count >= form.most:
            return
        own, count = form.shape.demands(self.count), self._next_count(max(form.fewest, len(form.named)))
        # The item may or may not count as each one that is sought.
        for picks in product(*([(demands,), ()] for demands, _ in self.sought)):
            found = [demands for pick in picks for demands in pick]
            left = [(demands, times - 1 if demands in found else times) for demands, times in self.sought]
            wanted, sought = own.union(*found), frozenset((demands, times) for demands, times in left if times)
            if not form.distinct:
                yield wanted, _Progress(form, count, self.seen, sought)
                continue
            for text, to_be_it in form.distinct.items():
                if text in self.seen:
                    # A repeat stays among the options, though it leads nowhere, so that all items share one lexeme.
                    yield wanted | to_be_it, _Progress(form, SPOILT, frozenset(), frozenset())
                else:
                    yield wanted | to_be_it, _Progress(form, count, self.seen | {text}, sought)

    def _next_count(self, enough: int) -> int:
        """Without an upper bound, all counts from `enough` on are one state."""
        return self.count if self.form.most > NEVER and self.count >= enough else self.count + 1

    def rest_after(self, key: str | None, demands: Demands) -> int:
        """About how many bytes the object needs after this key's colon."""
        # The 1 is for the comma or brace after its value.
        if key in self.missing:
            return self.rest - key_bytes(key) + 1
        if key in self.seen or self.count + len(self.missing) >= self.form.most:
            return NEVER
        return self.rest + self.form.forms.least(demands) + 1 - (FILLER if self.fillers else 0)


def _closing(progress: Collection[_Progress], outer: "_Value") -> Context | None:
    """The context after the closing bracket of the value that began at `outer`; None if it may not close yet."""
    onward = outer.reached({one.form for one in progress if one.rest == 0})
    if not onward:
        return None
    if outer.outer is None:
        return Context(_ENDINGS[None])
    return _Between(frozenset(filter(None, onward)), outer.outer)


def _next_member(progress: frozenset[_Progress], outer: "_Value", first: bool) -> Context | None:
    if next(iter(progress)).form.kind == "object":
        return _Key(progress, outer, first)
    options = frozenset(option for one in progress for option in one.items())
    return _Value(outer.forms, options, outer, progress if first else frozenset()) if options or first else None


def _after_member(progress: frozenset[_Progress], outer: "_Value", mark: str) -> Context | None:
    return _next_member(progress, outer, first=False) if mark == "," else _closing(progress, outer)


class _Value(Context):
    """Before a value. `outer` stood before its container, and `still_empty` are arrays that may close instead."""

    def __init__(
        self, forms: Forms, options: frozenset[Option], outer: "_Value | None", still_empty: frozenset[_Progress]
    ) -> None:
        self.forms, self.options, self.outer, self.still_empty = forms, options, outer, still_empty
        #: For each form that the value may have, the bytes that the text needs after it and its punctuation.
        self.beyond: dict[Form, int] = {}
        container = "array" if still_empty else None
        for demands, progress in options:
            rest = 0
            if progress and outer:
                container, rest = progress.form.kind, progress.rest + outer.after_closing(progress.form)
            for form in forms.of(demands):
                self.beyond[form] = min(rest, self.beyond.get(form, NEVER))
        scalars = [form for form in self.beyond if form.kind not in CONTAINERS]
        self.scalars = sorted(scalars, key=lambda form: form.number)
        brackets = self._bracket_rests()
        self.rests = [*brackets.values(), *(self.beyond[form] for form in self.scalars)]
        possible = "".join(bracket for bracket, rest in brackets.items() if rest < NEVER)
        self.lexeme = _value_lexeme(possible, tuple((form.kind, form.term) for form in self.scalars), container)

    def _bracket_rests(self) -> dict[str, int]:
        """The bytes that the text needs after each bracket."""
        rests = dict.fromkeys(_BRACKETS, NEVER)
        for form in self.beyond:
            if bracket := _OPENING.get(form.kind):
                rests[bracket] = min(rests[bracket], form.least() - 1 + self.after_closing(form))
        for array in self.still_empty:
            if array.rest == 0 and self.outer:
                rests["]"] = min(rests["]"], self.outer.after_closing(array.form))
        return rests

    def after_closing(self, form: Form) -> int:
        """The bytes that the text needs after this value's closing bracket, where the punctuation is still to come."""
        return self.beyond[form] + (1 if self.outer else 0)

    def reached(self, forms: set[Form]) -> "list[_Progress | None]":
        """Where the container may stand after a value that has these forms."""
        return [progress for demands, progress in self.options if not forms.isdisjoint(self.forms.of(demands))]

    def after(self, label: Label) -> Context | None:
        goals, mark = label
        if mark in "{[":
            fresh = [
                _Progress(form, 0, frozenset(), frozenset(sought for sought in form.shape.contained if sought[1]))
                for form in self.beyond
                if _OPENING.get(form.kind) == mark
            ]
            return _next_member(frozenset(fresh), self, first=True)
        assert self.outer, "the whole text's scalars end with the text"
        if min(goals) < len(_BRACKETS):
            return _closing(self.still_empty, self.outer)
        onward = self.reached({self.scalars[goal - len(_BRACKETS)] for goal in goals})
        alive = frozenset(one for one in onward if one and one.count != SPOILT)
        return _after_member(alive, self.outer, mark) if alive else None


@lru_cache(maxsize=4096)
def _value_lexeme(brackets: str, scalars: tuple[tuple[str, Term], ...], container: str | None) -> Term:
    goals = [literal(bracket, DONE) if bracket in brackets else NOTHING for bracket in _BRACKETS]
    goals += [(quoted if kind == "string" else joined)(term, _ENDINGS[container]) for kind, term in scalars]
    return _race(goals)


def _race(goals: list[Term]) -> Term:
    return AfterSpace(Race(tuple((goal, term) for goal, term in enumerate(goals) if term is not NOTHING)))


class _Between(Context):
    """After a member that was an object or an array."""

    def __init__(self, progress: frozenset[_Progress], outer: _Value) -> None:
        self.progress, self.outer = progress, outer
        self.lexeme = Race(((0, _ENDINGS[next(iter(progress)).form.kind]),))
        self.rests = [min(one.rest + outer.after_closing(one.form) for one in progress)]

    def after(self, label: Label) -> Context | None:
        return _after_member(self.progress, self.outer, label[1])


class _Keys(metaclass=Interned):
    """The lexeme of some objects' keys. Goal 0 is the closing brace; then come the `names`, and then the `classes`."""

    def __init__(self, forms: frozenset[Form]) -> None:
        self.forms = forms
        self.names = sorted({str(name) for form in forms for name in form.named})
        self.goals = {name: goal for goal, name in enumerate(self.names, start=1)}
        self.patterns = {pattern for form in forms for pattern in form.patterns}
        open_keys = {form.keys for form in forms if self.patterns or form.forms.of(form.others)}
        #: The terms that tell the other keys apart: each pattern, and all the keys that an open object allows.
        self.classes = list(self.patterns | open_keys)
        self.first_class = 1 + len(self.names)
        keys = [quoted(term, _COLON) for term in [*map(literal, self.names), *self.classes]]
        self.lexeme = _race([literal("}", DONE), *keys])

    @cached_property
    def allowed(self) -> dict[Form, list[tuple[int, str | None, Demands]]]:
        """For each form, the goals that it allows, each with its name if it has one, and its demands.

        A form that treats all unnamed keys alike leaves out the names that only other forms have.
        """
        return {form: list(self._allowed_by(form)) for form in self.forms}

    def _allowed_by(self, form: Form) -> Iterator[tuple[int, str | None, Demands]]:
        for name in map(str, form.named if form.has_plain_keys else self.names):
            if form.allows_key(name):
                yield self.goals[name], name, form.demands(name)
        for goal, term in enumerate(self.classes, start=self.first_class):
            if term is form.keys or term in self.patterns:
                yield goal, None, form.shape.demands(None, [term])


class _Key(Context):
    """Before a key. If it would be the `first`, the object may close instead."""

    def __init__(self, progress: frozenset[_Progress], outer: _Value, first: bool) -> None:
        self.progress, self.outer, self.first = progress, outer, first
        self.keys = _Keys(frozenset(one.form for one in progress))
        self.lexeme = self.keys.lexeme
        rests = [NEVER] * (self.keys.first_class + len(self.keys.classes))
        #: What the text needs after a key that a form does not name.
        unnamed: list[tuple[int, Form]] = []
        for one in progress:
            beyond = outer.after_closing(one.form)
            if first and one.rest == 0:
                rests[0] = min(rests[0], beyond)
            for goal, name, demands in self.keys.allowed[one.form]:
                rests[goal] = min(rests[goal], one.rest_after(name, demands) + beyond)
            if one.form.has_plain_keys and (rest := one.rest_after(None, one.form.others) + beyond) < NEVER:
                unnamed.append((rest, one.form))
        # Each name goes to the cheapest form that does not name it, so a union costs its keys and not their square.
        left = self.keys.names
        for rest, form in sorted(unnamed, key=itemgetter(0)):
            for name in left:
                if name not in form.named:
                    rests[self.keys.goals[name]] = min(rests[self.keys.goals[name]], rest)
            left = [name for name in left if name in form.named]
        self.rests = rests

    def after(self, label: Label) -> Context | None:
        goals, mark = label
        if mark == "}":
            return _closing(self.progress, self.outer) if self.first else None
        keys, forms = self.keys, self.outer.forms
        name = keys.names[min(goals) - 1] if min(goals) < keys.first_class else None
        matched = [keys.classes[goal - keys.first_class] for goal in goals if goal >= keys.first_class]
        options = []
        for one in self.progress:
            if name is None and one.form.keys in matched:
                demands = one.form.shape.demands(None, matched)
            elif name is not None and name not in one.seen and one.form.allows_key(name):
                demands = one.form.demands(name)
            else:
                continue
            onward = one.with_key(name)
            if onward.rest + forms.least(demands) < NEVER:
                options.append((demands, onward))
        return _Value(forms, frozenset(options), self.outer, frozenset()) if options else None
