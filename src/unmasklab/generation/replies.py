"""A finished text, checked part by part, and mended where that leaves its content alone. No model is needed here."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby

from rapidfuzz.distance import Indel

from unmasklab.constraints.constraint import Constraint
from unmasklab.constraints.mending.edits import MAKE_UP, MARK, dropping
from unmasklab.constraints.mending.mender import Mended, Repair, Unmendable, mend_text
from unmasklab.generation.queries import Query
from unmasklab.generation.templates import LoadedHole
from unmasklab.generation.tool_calls import ToolUse, with_usual_key
from unmasklab.pretrained.chats import CallFormat

_PIECE = re.compile(r"\w+|\s+|.")
#: A key, or a list's first item.
_MEMBERS = re.compile(r'"\w+"\s*:|\[\s*(?:\d+|"[^"]+")\s*[,\]]')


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
    #: None until it is valid.
    mended: Mended | None = None
    #: The nearest text that the constraint accepts, where the model has to decide on some of it.
    draft: Mended | None = None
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
            self.draft = _nearest(constraint.unvalidated or constraint, with_usual_key(written) if tools else written)
        except Unmendable as error:
            self.fault = str(error)
            return
        if tools and with_usual_key(written) != written:
            self.draft = _respelt(written, self.draft)
        if any(repair.content or repair.ambiguous for repair in self.draft.repairs):
            self.fault = "mending would change its content"
        elif objection := constraint.objection(self.draft.text):
            self.fault = f"the pydantic model refuses {objection}"
        else:
            self.mended = self.draft

    def take(self, rewritten: str) -> None:
        """What the model wrote under the guard, if the last judge accepts it."""
        constraint = self.hole.constraint
        assert constraint
        if objection := constraint.objection(rewritten):
            self.fault = f"the pydantic model refuses {objection}"
        elif not constraint.accepts(rewritten):
            self.fault = "the decoder left no valid text; try `confidence`"
        elif "".join(rewritten.split()) in ("[]", "{}") and _MEMBERS.search(self.written):
            self.fault = "under the guard, the model leaves out all that it wrote"
        else:
            harmless = {_gist(one) for one in (self.draft.repairs if self.draft else ()) if not one.content}
            repairs = tuple(
                replace(one, content=_gist(one) not in harmless and (self.draft is None or _has_words(one)))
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
                reply.parts.append(Part(hole, call.start, own[call.start : call.end], call.opening, call.closing))
        else:
            for fixed, hole, written in zip(query.around, query.holes, holes, strict=False):
                reply.parts.append(Part(hole, position + len(fixed), written))
                position += len(fixed) + len(written)
        for part in reply.parts:
            part.check(query.tools)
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
            repairs += [Repair(part.start, "", part.opening)] * bool(part.opening)
            repairs += [replace(one, start=part.start + one.start) for one in part.mended.repairs]
            repairs += [Repair(part.start + len(part.written), "", part.closing)] * bool(part.closing)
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
        # One letter makes another label, or another word.
        respelt = (replace(one, content=one.content or _changes_letters(one)) for one in mended.repairs)
        return replace(mended, repairs=tuple(respelt))
    return mend_text(constraint, written)


def _changes_letters(repair: Repair) -> bool:
    return any(map(str.isalnum, repair.after)) and repair.before.strip().casefold() != repair.after.casefold()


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


def _has_words(repair: Repair) -> bool:
    return any(map(str.isalnum, repair.before + repair.after))


def _gist(repair: Repair) -> tuple[str, str]:
    return repair.before.strip(), repair.after.strip()
