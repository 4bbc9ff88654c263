"""A finished text, checked part by part, and mended where that leaves its content alone. No model is needed here."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby

from rapidfuzz.distance import Indel

from unmasklab.constraints.constraint import Constraint
from unmasklab.constraints.emptiness import has_members, is_emptied
from unmasklab.constraints.mending.api import mend_call
from unmasklab.constraints.mending.edits import MAKE_UP, MARK, dropping
from unmasklab.constraints.mending.mender import Mended, Repair, Unmendable, mend_text
from unmasklab.constraints.tools import call_constraint
from unmasklab.generation.queries import Query
from unmasklab.generation.templates import LoadedHole
from unmasklab.generation.tool_calls import ToolUse, with_usual_key
from unmasklab.pretrained.chats import CallFormat

_PIECE = re.compile(r"\w+|\s+|.")
_JSON_MARKS = "[]{},:\"'`"
#: What may stand around a label without changing what it means.
_BESIDE_LABEL = re.compile(r"""(?:[\w\s"'`“”‘’()\[\].,:;!]|\*\*)*""")


@dataclass(eq=False)
class Part:
    """What the model wrote in one hole, or as one call of a tool."""

    hole: LoadedHole
    #: Its place in the model's own text.
    start: int
    written: str
    #: The markers that a call lacks.
    opening: str = ""
    closing: str = ""
    #: Whether it has to become a call only because the user requires one.
    is_asked_for: bool = False
    #: Whether it is a call of no known tool, which the model must not write again as another.
    is_lost: bool = False
    #: None until it is valid.
    mended: Mended | None = None
    #: The nearest text that the constraint accepts, where the model has to decide on some of it.
    draft: Mended | None = None
    #: An empty value that came of writing it again. It stands only if the model, and not the guard, chose it.
    emptied: str = ""
    #: What is wrong with it, for an error.
    fault: str = ""

    @property
    def text(self) -> str:
        known = self.mended or self.draft
        return known.text if known else self.written

    @property
    def cost(self) -> float:
        """The least that it will cost, until it is mended."""
        known = self.mended or self.draft
        return known.cost if known else (dropping(len(self.written.split())) + MAKE_UP) / MARK

    def check(self, tools: ToolUse | None) -> None:
        constraint, written = self.hole.constraint, self.written
        if constraint is None or (tools.value(written) if tools else constraint.accepts(written)):
            self.mended = Mended(written)
            return
        try:
            draft = self._nearest_call(tools) if tools else _nearest(constraint.unvalidated or constraint, written)
        except Unmendable as error:
            self.fault = str(error)
            return
        if self._is_emptied(draft.text):
            self.fault = "mending would leave it empty"
            return
        self.draft = draft
        if any(repair.content or repair.ambiguous for repair in draft.repairs):
            self.fault = "mending would change its content"
        elif objection := constraint.objection(draft.text):
            self.fault = f"the pydantic model refuses {objection}"
        else:
            self.mended = draft

    def _nearest_call(self, tools: ToolUse) -> Mended:
        """From here on, the part is held to the tools that it may mean, so that no rewriting calls another."""
        call, named = with_usual_key(self.written), tools.named_in(self.written)
        is_exact = len(named) == 1 and named[0].name in call
        if is_exact and not tools.chosen:
            self.hole = replace(self.hole, constraint=call_constraint(named))
        # The user has chosen the tool, or has asked for a call where the model made none.
        is_free = bool(tools.chosen or self.is_asked_for)
        assert self.hole.constraint
        try:
            draft = mend_call(self.hole.constraint, call)
        except Unmendable:
            self.is_lost = not (is_exact or is_free)
            raise
        if not (is_exact or is_free):
            name = json.loads(draft.text)["name"]
            meant = [tool for tool in tools.tools if tool in named or tool.name == name]
            self.hole = replace(self.hole, constraint=call_constraint(meant))
        return draft if call == self.written else _respelt(self.written, draft)

    def _is_emptied(self, text: str) -> bool:
        """Whether a valid text holds nothing, although the model did not write it so."""
        if self.hole.notation != "json_schema":
            return not text.strip() and bool(self.written.strip())
        return is_emptied(text, self.written)

    def take(self, rewritten: str, may_be_empty: bool = False) -> None:
        """What the model wrote under the guard, if the last judge accepts it."""
        constraint = self.hole.constraint
        assert constraint
        if objection := constraint.objection(rewritten):
            self.fault = f"the pydantic model refuses {objection}"
        elif not constraint.accepts(rewritten):
            self.fault = "the decoder left no valid text; try `confidence`"
        elif "".join(rewritten.split()) in ("[]", "{}") and has_members(self.written):
            self.fault = "under the guard, the model leaves out all that it wrote"
        elif self._is_emptied(rewritten) and not may_be_empty:
            self.fault = "only the guard makes the answer empty; name the format in the prompt, or allow more steps"
            self.emptied = rewritten
        else:
            marks = _JSON_MARKS if self.hole.notation == "json_schema" else ""
            harmless = {_gist(one) for one in (self.draft.repairs if self.draft else ()) if not one.content}
            repairs = tuple(
                replace(one, content=_gist(one) not in harmless and (self.draft is None or _means(one, marks)))
                for one in differences(self.written, rewritten)
            )
            self.mended = Mended(
                rewritten, max(self.cost, sum(one.content for one in repairs) * MAKE_UP / MARK), repairs
            )


@dataclass(eq=False)
class Reply:
    """The model's own text for one query. What stands outside its parts never changes."""

    query: Query
    own: str
    parts: list[Part] = field(default_factory=list)
    #: Why it is not given back.
    refusal: str | None = None

    @classmethod
    def of(cls, query: Query, own: str, holes: tuple[str, ...], form: CallFormat) -> "Reply":
        """Checked, and mended as far as that goes without the model."""
        reply, position = cls(query, own), 0
        if query.tools:
            hole = LoadedHole(query.slots, query.tools.constraint)
            for call in query.tools.calls_in(own, form):
                written = own[call.start : call.end]
                reply.parts.append(Part(hole, call.start, written, call.opening, call.closing, call.is_asked_for))
        else:
            for fixed, hole, written in zip(query.around, query.holes, holes, strict=False):
                reply.parts.append(Part(hole, position + len(fixed), written))
                position += len(fixed) + len(written)
        for part in reply.parts:
            part.check(query.tools)
        reply.refusal = next((part.fault for part in reply.parts if part.is_lost), None)
        return reply

    @property
    def text(self) -> str:
        return self.around([])[0]

    @property
    def open_parts(self) -> list[Part]:
        return [] if self.refusal else [part for part in self.parts if part.mended is None]

    @property
    def repairs(self) -> tuple[Repair, ...]:
        """With their places in the model's own text."""
        repairs = []
        for part in self.parts:
            assert part.mended
            if part.opening:
                repairs.append(Repair(part.start, "", part.opening))
            repairs += [replace(one, start=part.start + one.start) for one in part.mended.repairs]
            if part.closing:
                repairs.append(Repair(part.start + len(part.written), "", part.closing))
        return tuple(repairs)

    def around(self, left_out: list[Part]) -> list[str]:
        """The text as it now stands, before, between and after some of its parts."""
        texts, done = [""], 0
        for part in self.parts:
            texts[-1] += self.own[done : part.start] + part.opening
            if part in left_out:
                texts.append("")
            else:
                texts[-1] += part.text
            texts[-1] += part.closing
            done = part.start + len(part.written)
        texts[-1] += self.own[done:]
        return texts

    def limit_cost(self, max_cost: float | None) -> None:
        cost = round(sum(part.cost + bool(part.opening) + bool(part.closing) for part in self.parts), 2)
        if max_cost is not None and cost > max_cost and not self.refusal:
            self.refusal = f"mending it costs {cost:g}, and max_cost is {max_cost:g}"


def differences(before: str, after: str) -> Iterator[Repair]:
    """Word by word."""
    old, new = _PIECE.findall(before), _PIECE.findall(after)
    starts = [0, *accumulate(map(len, old))]
    for is_equal, group in groupby(Indel.opcodes(old, new), lambda change: change.tag == "equal"):
        changes = list(group)
        if not is_equal:
            first, last = changes[0], changes[-1]
            dropped, added = old[first.src_start : last.src_end], new[first.dest_start : last.dest_end]
            yield Repair(starts[first.src_start], "".join(dropped), "".join(added))


def _nearest(constraint: Constraint, written: str) -> Mended:
    if constraint.notation == "choices":
        # A word's token carries the space before it, which is no fault of the model.
        if written.startswith(" ") and written[1:] in constraint.listed:
            return Mended(written[1:], 0, (Repair(0, " ", ""),))
        mended = mend_text(constraint, written)
        # One letter or sign makes another label, or another word.
        respelt = (replace(one, content=one.content or _changes_label(one)) for one in mended.repairs)
        return replace(mended, repairs=tuple(respelt))
    return mend_text(constraint, written)


def _changes_label(repair: Repair) -> bool:
    before, after = (text.casefold() for text in _gist(repair))
    if before == after:
        return False
    is_prefix = repair.start == 0 and repair.before.endswith(("!", "."))
    return is_prefix or bool(after.strip("_-")) or not _BESIDE_LABEL.fullmatch(before)


def _respelt(written: str, mended: Mended) -> Mended:
    """The mending of a call whose key was respelt first, with its repairs placed in the call as it was written."""
    (key,) = differences(written, with_usual_key(written))
    shift = len(key.before) - len(key.after)
    if any(
        one.start < key.start + len(key.after) and one.start + len(one.before) > key.start for one in mended.repairs
    ):
        content = any(one.content for one in mended.repairs)
        return replace(
            mended, repairs=tuple(replace(one, content=content) for one in differences(written, mended.text))
        )
    moved = (replace(one, start=one.start + shift * (one.start > key.start)) for one in mended.repairs)
    return replace(mended, repairs=tuple(sorted([key, *moved], key=lambda one: one.start)))


def _means(repair: Repair, marks: str) -> bool:
    """A sign means as much as a word, unless it is one of the `marks` that only lay a text out."""
    return any(not (one.isspace() or one in marks) for one in repair.before + repair.after)


def _gist(repair: Repair) -> tuple[str, str]:
    return repair.before.strip(), repair.after.strip()
