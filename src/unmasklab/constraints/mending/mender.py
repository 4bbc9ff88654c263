"""From a constraint and a text to the mended text, which the constraint's own judge has accepted."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from rapidfuzz.distance import Indel

from unmasklab.constraints.constraint import Constraint
from unmasklab.constraints.mending.edits import MARK, TextEdit
from unmasklab.constraints.mending.json_edits import JsonEditor
from unmasklab.constraints.mending.json_outline import Outline
from unmasklab.constraints.mending.places import first_place
from unmasklab.constraints.mending.search import Editor, Node, OutOfSteps, Search, in_doubt
from unmasklab.constraints.mending.text_edits import TextEditor
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_EARLEY_CHARACTERS, MAX_MEND_CHARACTERS, MAX_MEND_STEPS

# So many results are shown to the judge, whose verdict may be stricter than the terms'.
MOST_JUDGED = 20
# So often a schema may be compiled again, to keep apart the branches of a `oneOf` that a result fits together.
MOST_LESSONS = 4
# What the judge's work on one result counts as, besides a step for each so many characters.
JUDGE_STEPS, JUDGED_PER_STEP = 1_000, 8

#: The first and one past the last of some characters.
Stretch = tuple[int, int]


@dataclass(frozen=True)
class Repair:
    """One change. `before` stood at `start` in the text that was given, and `after` took its place."""

    start: int
    before: str
    after: str
    #: Whether another mending costs the same, and gives something else here.
    ambiguous: bool = False
    #: Whether it drops or makes up a value, or changes a label or a name by more than its spelling explains.
    content: bool = False


@dataclass(frozen=True)
class Mended:
    """A valid text, and how it came from the one that was given."""

    text: str
    #: The sum of the repairs' weights, where a punctuation mark is 1. It is 0 for a text that was valid.
    cost: float = 0.0
    #: In the order of the text.
    repairs: tuple[Repair, ...] = ()


class Unmendable(InputError):
    """A text that was not made valid, which is kept in `text`."""

    def __init__(self, message: str, text: str = "") -> None:
        super().__init__(message)
        self.text = text


def mend_text(
    constraint: Constraint, text: str, *, protected: Sequence[Stretch] = (), max_cost: float | None = None
) -> Mended:
    """The `protected` stretches stay whole: nothing in one is changed or dropped, and nothing is put inside one."""
    if _is_valid(constraint, text):
        return Mended(text)
    if len(text) > MAX_MEND_CHARACTERS:
        raise Unmendable(f"the text is not valid, and mending takes at most {MAX_MEND_CHARACTERS:,} characters", text)
    mending = _Mending(constraint, text, _merged(protected))
    mended = mending.as_json() if constraint.notation == "json_schema" else mending.as_text()
    if max_cost is not None and mended.cost > max_cost:
        first = where(text, mended.repairs[0].start)
        raise Unmendable(f"mending costs {mended.cost:g}, and max_cost is {max_cost:g}; it starts at {first}", text)
    return mended


def _is_valid(constraint: Constraint, text: str) -> bool:
    # A grammar's terms say no sooner than Earley's parser does.
    if constraint.notation == "grammar" and len(text) <= MAX_EARLEY_CHARACTERS:
        end = first_place(constraint.starts[0]).read(text)
        return end is not None and end.accepts and constraint.accepts(text)
    # A text that is too long to be judged may be one that LALR takes once it is mended.
    with suppress(InputError):
        return constraint.accepts(text)
    return False


def where(text: str, position: int, excerpt: bool = True) -> str:
    line, column = text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position)
    return f"line {line}, column {column}" + f" ({text[position : position + 30]!r})" * excerpt


class _Mending:
    def __init__(self, constraint: Constraint, text: str, protected: Sequence[Stretch]) -> None:
        self.constraint, self.text, self.protected = constraint, text, protected
        self.steps_left, self.furthest = MAX_MEND_STEPS, 0
        #: The values that fit the terms, but not the judge.
        self.refused: list[Stretch] = []

    def as_text(self) -> Mended:
        labels = self.constraint.listed if self.constraint.notation == "choices" else ()
        editor = TextEditor(self.text, first_place(self.constraint.starts[0]), labels)
        for path in islice(self._paths(editor), min(MOST_JUDGED, 1 + MAX_EARLEY_CHARACTERS // (len(self.text) + 1))):
            mended = self._result(path)
            if self._fault(mended) is None:
                return _with_loss(mended) if self.text.strip() and not mended.text.strip() else mended
        if len(self.text) > MAX_EARLEY_CHARACTERS:
            # If it is too long to be judged, that is the cause to name.
            self._fault(Mended(self.text))
        raise self._failure()

    def as_json(self) -> Mended:
        outline, starts = Outline(self.text), self.constraint.starts
        turned_down: list[str] = []

        def cheapest() -> list[Node] | None:
            after_clash = starts[0] not in self.constraint.starts
            return next(self._paths(JsonEditor(self.text, first_place(starts[0]), outline, after_clash)), None)

        while path := cheapest():
            mended = self._only_trimmed(path) or self._result(path)
            if (fault := self._fault(mended)) is None:
                was_empty = not outline.values and not any(repair.after for repair in mended.repairs)
                if not was_empty and not any(node.edit.keeps for node in path):
                    raise Unmendable("the text holds no value that fits the schema, even in part", self.text)
                return _with_loss(mended) if outline.is_cut else mended
            if objection := self.constraint.objection(mended.text):
                raise Unmendable(f"the pydantic model refuses the text: {objection}", self.text)
            turned_down.append(mended.text)
            # Later starts hold more of the schema. Past them, the value that the judge names has to go.
            stretch = _source(mended, fault.start), _source(mended, fault.stop - 1) + 1
            if len(turned_down) <= MOST_LESSONS and (wiser := self.constraint.start_after(turned_down)):
                starts = [wiser]
            elif starts[1:]:
                starts = starts[1:2]
            elif stretch in self.refused or not mended.text[: fault.start].strip():
                shown = f"{mended.text[fault]!r:.80}"
                raise Unmendable(f"the schema refuses {shown}, and no mending was found that it accepts", self.text)
            else:
                self.refused = _merged([*self.refused, stretch])
        raise self._failure()

    def _paths(self, editor: Editor[Any]) -> Iterator[list[Node]]:
        search = Search(editor, self.steps_left, self._allows if self.protected or self.refused else None)
        counted = 0
        try:
            for end in search.ends():
                self.steps_left, counted = self.steps_left - search.steps + counted, search.steps
                yield end.path()
        except OutOfSteps:
            self.steps_left = 0
        self.furthest = search.furthest

    def _fault(self, mended: Mended) -> slice | None:
        self.steps_left -= JUDGE_STEPS + len(mended.text) // JUDGED_PER_STEP
        try:
            return self.constraint.fault(mended.text)
        except InputError as error:
            raise Unmendable(str(error), self.text) from None

    def _failure(self) -> Unmendable:
        blocking = [start for start, end in self.protected if end > self.furthest] or [
            s for s, _ in self.protected[-1:]
        ]
        if blocking:
            place = where(self.text, blocking[0])
            return Unmendable(f"no valid text was found that keeps the given text at {place}", self.text)
        cause = f"takes over {MAX_MEND_STEPS:,} steps" if self.steps_left <= 0 else "found no valid text"
        place = where(self.text, self.furthest)
        return Unmendable(f"the text is too far from valid: mending {cause}, and got as far as {place}", self.text)

    def _allows(self, edit: TextEdit) -> bool:
        if edit.keeps and _overlaps(self.refused, edit.start, edit.end):
            return False
        if not edit.cost or not _overlaps(self.protected, edit.start, edit.end):
            return True
        # A new spelling may leave the protected part of a string as it is.
        return edit.keeps and not any(
            change.tag != "equal"
            and _overlaps(self.protected, edit.start + change.src_start, edit.start + change.src_end)
            for change in Indel.opcodes(self.text[edit.start : edit.end], edit.written)
        )

    def _only_trimmed(self, path: list[Node]) -> Mended | None:
        """The terms leave out some odd values that the judge accepts, which then need no edits."""
        trimmed = [*path[:2], path[-1]]
        if any(node.edit.cost for node in path[2:-1]) and any(node.edit.cost for node in trimmed):
            mended = self._result(trimmed, doubts=False)
            if self.constraint.accepts(mended.text):
                return mended
        return None

    def _result(self, path: list[Node], doubts: bool = True) -> Mended:
        doubted = in_doubt(path) if doubts else set()
        repairs: list[Repair] = []
        pieces: list[str] = []
        done = letters = 0
        for node in path:
            edit = node.edit
            if not edit.cost:
                continue
            # A new mark goes before the white space, unless an edit has passed that.
            start, end = max(edit.start, done), max(edit.end, done)
            before, goes_on = self.text[start:end], bool(repairs) and start == done
            # One letter of a fixed word is spelling. More may make another word.
            letters = letters * goes_on + (edit.cost == MARK and (before + edit.written).isalpha())
            repair = Repair(start, before, edit.written, node in doubted, edit.content or letters > 1)
            repairs.append(_joined(repairs.pop(), repair) if goes_on else repair)
            pieces += self.text[done:start], edit.written
            done = end
        cost = sum(node.edit.cost for node in path) / MARK
        return Mended("".join(pieces) + self.text[done:], cost, tuple(repairs))


def _with_loss(mended: Mended) -> Mended:
    """Its last repair counts as content: the text was cut short there, or nothing is left of it."""
    return replace(mended, repairs=(*mended.repairs[:-1], replace(mended.repairs[-1], content=True)))


def _joined(first: Repair, second: Repair) -> Repair:
    before, after = first.before + second.before, first.after + second.after
    return Repair(first.start, before, after, first.ambiguous or second.ambiguous, first.content or second.content)


def _merged(stretches: Sequence[Stretch]) -> list[Stretch]:
    """In order, with those that overlap made one. Text may still go between two that only touch."""
    merged: list[Stretch] = []
    for start, end in sorted(stretches):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _overlaps(stretches: Sequence[Stretch], start: int, end: int) -> bool:
    index = bisect_right(stretches, start, key=lambda stretch: stretch[1])
    return index < len(stretches) and stretches[index][0] < end


def _source(mended: Mended, position: int) -> int:
    """Where a character of the mended text came from."""
    shift = 0
    for repair in mended.repairs:
        if position < repair.start + shift:
            break
        if position < repair.start + shift + len(repair.after):
            return repair.start
        shift += len(repair.after) - len(repair.before)
    return position - shift
