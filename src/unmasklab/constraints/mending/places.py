"""Where a text stands in a constraint: a context, and a term within its lexeme."""

from collections.abc import Iterator
from functools import cached_property
from heapq import heappop, heappush
from itertools import count

from unmasklab.constraints.terms.terms import NEVER, Context, Interned, Term

# The search for a shortest ending gives up after so many places.
MOST_TRIED = 1_500
# These stand for the letters, the digits and the punctuation within a run of characters.
_PLAIN = "a0A-"


class Place(metaclass=Interned):
    """`fresh` says that a bracket has just opened."""

    def __init__(self, context: Context, term: Term, fresh: bool) -> None:
        self.context, self.term, self.fresh, self.accepts = context, term, fresh, term.accepts
        #: About how many bytes the text still needs.
        self.rest = min((need + context.rests[goal] for goal, need in term.needs()), default=NEVER)
        self._onward: dict[str, Place | None] = {}

    def read(self, text: str) -> "Place | None":
        """None where no valid text goes on like this."""
        place = self
        for character in text:
            try:
                onward = place._onward[character]
            except KeyError:
                onward = place._onward[character] = place._step(character)
            if onward is None:
                return None
            place = onward
        return place

    def _step(self, character: str) -> "Place | None":
        point = ord(character)
        term = next((target for low, high, target in self.term.moves if low <= point < high), None)
        if term is None:
            return None
        if term.label is None:
            place = Place(self.context, term, False)
        elif context := self.context.after(term.label):
            place = Place(context, context.lexeme, character in "[{")
        else:
            return None
        return place if place.rest < NEVER else None

    def options(self) -> Iterator[tuple[str, "Place"]]:
        """For each run of characters that may come next, one of each sort, and where it leads."""
        for low, high, _ in self.term.moves:
            plain = [character for character in _PLAIN if low <= ord(character) < high]
            for character in dict.fromkeys([*plain, chr(low), chr(high - 1)]):
                if place := self.read(character):
                    yield character, place

    @cached_property
    def ending(self) -> str | None:
        """A short text that makes the whole valid."""
        order, seen = count(), {self}
        waiting = [(self.rest, 0, "", self)]
        while waiting and len(seen) < MOST_TRIED:
            *_, text, place = heappop(waiting)
            if place.accepts:
                return text
            for character, onward in place.options():
                if onward not in seen:
                    seen.add(onward)
                    unusual = not character.isascii() or not character.isprintable()
                    heappush(waiting, (2 * onward.rest + unusual, next(order), text + character, onward))
        return None


def first_place(start: Context) -> Place:
    return Place(start, start.lexeme, False)
