"""Python's backtracking matcher, run over a text one character at a time and with finitely many states.

A *thread* is one way to match so far. Threads stand in the order in which `re` would try them, so the first that
succeeds is the match: that gives lazy quantifiers and the order of alternatives their meaning. What depends on text
still to come, such as a look-ahead, is a *condition*, which later characters settle. What look-behinds need of the
text already read is the *context*.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from re import _parser
from typing import Any, Generic, NamedTuple, TypeVar

from unmasklab.languages.regex.pattern import (
    ATOMS,
    LOOK_AROUNDS,
    REPEATS,
    Atom,
    Pattern,
    check_positions,
    compiled,
    inner_flags,
)

#: Conditions by their numbers, rising. All of them must hold.
Conditions = tuple[int, ...]
#: Each is a place in a pattern, with the conditions under which it is there.
Threads = tuple[tuple[int, Conditions], ...]
#: For each look-behind, the number of its threads.
Context = tuple[int, ...]
#: The places of a thread that has matched: just now, or before, for or against the condition that holds it.
MATCHED, FOR, AGAINST = 0, -1, -2
#: The numbers of the two conditions that are settled.
FAILS, HOLDS = 0, 1

_ANCHORS = {
    "AT_BEGINNING": r"(?<!(?s:.))",
    "AT_BEGINNING_STRING": r"(?<!(?s:.))",
    "AT_END": r"(?!(?s:[^\n]|\n.))",
    "AT_END_STRING": r"(?!(?s:.))",
    "AT_BOUNDARY": r"(?<=\w)(?!\w)|(?<!\w)(?=\w)",
    "AT_NON_BOUNDARY": r"(?<=\w)(?=\w)|(?<!\w)(?!\w)",
}
_LINE_ANCHORS = _ANCHORS | {"AT_BEGINNING": r"(?<![^\n])", "AT_END": r"(?![^\n])"}

Value = TypeVar("Value", bound=Hashable)


class Numbering(Generic[Value]):
    """Numbers values in the order in which they come."""

    def __init__(self, *first: Value) -> None:
        self.values = list(first)
        self._numbers = {value: number for number, value in enumerate(first)}

    def __call__(self, value: Value) -> int:
        number = self._numbers.setdefault(value, len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number


class _Read(NamedTuple):
    fits: Callable[[str], object]
    then: int


class _Choice(NamedTuple):
    options: tuple[int, ...]


class _Repeat(NamedTuple):
    #: The same for every copy of one repeat.
    loop: int
    body: int
    then: int
    lazy: bool


class _Look(NamedTuple):
    ahead: bool
    wanted: bool
    #: The place where a look-ahead starts, or the number of a look-behind.
    subject: int
    then: int


class Program:
    """Patterns as a graph of places, with repeats written out and anchors as look-arounds."""

    def __init__(self) -> None:
        self.places: list[_Read | _Choice | _Repeat | _Look] = [_Choice(())]
        #: Where each look-behind starts; an inner one comes before that which holds it.
        self.behind: list[int] = []
        self.atoms = Numbering[Atom]()
        self._behind_numbers: dict[tuple[str, int], int] = {}
        self._positions = 0

    def add(self, pattern: Pattern, whole: bool = False) -> int:
        """The place where `pattern` starts. With `whole` it must match up to the end of the text."""
        self._positions = 0
        with pattern.named_in_errors():
            end = self._sequence(_parser.parse(r"\Z" if whole else ""), 0, MATCHED)
            return self._sequence(pattern.items, pattern.flags, end)

    def _new(self, place: _Read | _Choice | _Repeat | _Look) -> int:
        self.places.append(place)
        return len(self.places) - 1

    def _sequence(self, items: Any, flags: int, then: int) -> int:
        for code, value in reversed(list(items)):
            then = self._item(code, value, flags, then)
        return then

    def _item(self, code: Any, value: Any, flags: int, then: int) -> int:
        if code.name in ATOMS:
            self._count()
            atom = Atom.of(code, value, flags)
            self.atoms(atom)
            return self._new(_Read(compiled(atom).match, then))
        if code.name in REPEATS:
            return self._repeat(value, code.name == "MIN_REPEAT", flags, then)
        if code.name in LOOK_AROUNDS:
            ahead = value[0] > 0
            subject = self._sequence(value[1], flags, MATCHED) if ahead else self._look_behind(value[1], flags)
            return self._new(_Look(ahead, code.name == "ASSERT", subject, then))
        if code.name == "SUBPATTERN":
            return self._sequence(value[3], inner_flags(value, flags), then)
        if code.name == "AT":
            anchors = _LINE_ANCHORS if flags & re.MULTILINE else _ANCHORS
            return self._sequence(_parser.parse(anchors[value.name]), flags & ~re.IGNORECASE, then)
        options = value[1] if code.name == "BRANCH" else []
        return self._new(_Choice(tuple(self._sequence(option, flags, then) for option in options)))

    def _count(self) -> None:
        self._positions += 1
        check_positions(self._positions)

    def _look_behind(self, items: Any, flags: int) -> int:
        key = repr(items), flags
        if key not in self._behind_numbers:
            start = self._sequence(items, flags, MATCHED)
            self._behind_numbers[key] = len(self.behind)
            self.behind.append(start)
        return self._behind_numbers[key]

    def _repeat(self, repeat: Any, lazy: bool, flags: int, then: int) -> int:
        least, most, items = repeat

        def copy(then: int) -> int:
            positions, start = self._positions, self._sequence(items, flags, then)
            if self._positions == positions:
                self._count()
            return start

        loop, start = self._new(_Choice(())), then
        if most == _parser.MAXREPEAT:
            self.places[loop], start = _Repeat(loop, copy(loop), then, lazy), loop
        else:
            for _ in range(most - least):
                start = self._new(_Repeat(loop, copy(start), then, lazy))
        for _ in range(least):
            start = copy(start)
        return start


class _Race(NamedTuple):
    """A condition, which the first thread to succeed decides."""

    threads: Threads
    #: Whether a thread that is still running would decide for it.
    running: bool
    #: The outcome if none succeeds.
    otherwise: bool
    #: A condition with a context of its own. Once the text could end and meet it, `running` turns true.
    trigger: tuple[int, Context] | None = None


class Matcher:
    """Runs a finished program. Where a method takes a character, its context is that after the character."""

    def __init__(self, program: Program) -> None:
        self._places, self._behind = program.places, program.behind
        self._races = Numbering(_Race((), False, False), _Race((), False, True))
        self._behind_threads = Numbering[Threads]()
        self.start = cache(self._start)
        self.advance = cache(self._advance)
        self.after = cache(self._after)
        self._step = cache(self._step_race)
        self._holds_at_end = cache(self._race_at_end)
        #: The context at the start of a text.
        self.opening: Context = ()
        for start in self._behind:
            self.opening += (self._behind_threads(self.start((start,), self.opening)),)

    def look_ahead(self, starts: tuple[int, ...], context: Context, wanted: bool) -> int:
        """The condition that some pattern at `starts` matches here, or that none does."""
        return self._race(judged(self.start(starts, context), wanted), wanted, not wanted)

    def ends_here(self, threads: Threads) -> int:
        """The condition that the match ends here: that no thread which `re` tries earlier succeeds."""
        return self._race(judged(threads, True), False, False)

    def ends_here_if_cut(self, threads: Threads, alone: Threads, alone_context: Context) -> int:
        """The condition that the match ends here, or that a proper prefix of it, matched alone, does.

        `alone` are the threads of the same match in a text that starts with it.
        """
        return self._race(judged(threads, True), False, False, (self.ends_here(alone), alone_context))

    def carry(self, conditions: Conditions, character: str, context: Context) -> Conditions | None:
        """What is left of `conditions` after a character; None if one fails."""
        return conditions and all_of(self._step(condition, character, context) for condition in conditions)

    def hold_at_end(self, conditions: Conditions) -> bool:
        return all(map(self._holds_at_end, conditions))

    def _start(self, starts: tuple[int, ...], context: Context) -> Threads:
        return self._spread([(start, ()) for start in starts], context)

    def _advance(self, threads: Threads, character: str, context: Context) -> Threads:
        """Threads that have just matched are dropped: judge them first to keep them."""
        moved = []
        for place, conditions in threads:
            if place >= MATCHED:
                read = self._places[place]
                if not isinstance(read, _Read) or not read.fits(character):
                    continue
                place = read.then
            if (left := self.carry(conditions, character, context)) is not None:
                moved.append((place, left))
        return self._spread(moved, context)

    def _after(self, before: Context, character: str) -> Context:
        context: Context = ()
        for start, number in zip(self._behind, before, strict=True):
            threads = self.advance(self._behind_threads.values[number], character, context)
            context += (self._behind_threads(tuple(sorted({*threads, *self.start((start,), context)}))),)
        return context

    def _spread(self, threads: list[tuple[int, Conditions]], context: Context) -> Threads:
        """Follow each thread up to its next character, depth first as `re` does."""
        # `idle` holds the repeats whose current round has read nothing. After such a round `re` tries no other.
        pending = [(place, conditions, frozenset[int]()) for place, conditions in reversed(threads)]
        seen, spread = set(), dict[tuple[int, Conditions], None]()
        while pending:
            if (visit := pending.pop()) in seen:
                continue
            seen.add(visit)
            place, conditions, idle = visit
            step = self._places[place] if place > MATCHED else None
            if isinstance(step, _Choice):
                pending += [(option, conditions, idle) for option in reversed(step.options)]
            elif isinstance(step, _Repeat):
                ways = [(step.then, conditions, idle - {step.loop})]
                ways += [] if step.loop in idle else [(step.body, conditions, idle | {step.loop})]
                pending += reversed(ways) if step.lazy else ways
            elif isinstance(step, _Look):
                if (joined := all_of([*conditions, self._look(step, context)])) is not None:
                    pending.append((step.then, joined, idle))
            elif (place, ()) not in spread:
                spread[place, conditions] = None
        return tuple(spread)

    def _look(self, look: _Look, context: Context) -> int:
        if look.ahead:
            return self.look_ahead((look.subject,), context, look.wanted)
        matched = tuple(thread for thread in self._behind_threads.values[context[look.subject]] if thread[0] == MATCHED)
        return self._race(judged(matched, look.wanted), look.wanted, not look.wanted)

    def _race(
        self, threads: Threads, running: bool, otherwise: bool, trigger: tuple[int, Context] | None = None
    ) -> int:
        """The number of a condition, without the threads that cannot change its outcome."""
        if trigger and (self._holds_at_end(trigger[0]) or trigger[0] == FAILS):
            running, trigger = trigger[0] != FAILS, None
        verdicts = [place == FOR if place < MATCHED else None if trigger else running for place, _ in threads]
        while verdicts:
            place, conditions = threads[len(verdicts) - 1]
            if place < MATCHED and not conditions:
                otherwise = place == FOR
            if verdicts[-1] != otherwise:
                break
            verdicts.pop()
        if not verdicts:
            return HOLDS if otherwise else FAILS
        threads = threads[: len(verdicts)]
        if len(set(verdicts)) == 1 and not trigger:
            threads = tuple(sorted(threads))
        return self._races(_Race(threads, running, otherwise, trigger))

    def _step_race(self, condition: int, character: str, context: Context) -> int:
        threads, running, otherwise, trigger = self._races.values[condition]
        if trigger:
            own_context = self.after(trigger[1], character)
            trigger = self._step(trigger[0], character, own_context), own_context
        return self._race(judged(self.advance(threads, character, context), running), running, otherwise, trigger)

    def _race_at_end(self, condition: int) -> bool:
        race = self._races.values[condition]
        for place, conditions in race.threads:
            if place < MATCHED and self.hold_at_end(conditions):
                return place == FOR
        return race.otherwise


def judged(threads: Threads, verdict: bool) -> Threads:
    """Threads that have just matched get their verdict. None can win that stands after a sure success."""
    kept = []
    for place, conditions in threads:
        kept.append((place if place != MATCHED else FOR if verdict else AGAINST, conditions))
        if place <= MATCHED and not conditions:
            break
    return tuple(kept)


def all_of(conditions: Iterable[int]) -> Conditions | None:
    """Those that are still open; None if one has failed."""
    distinct = set(conditions)
    return None if FAILS in distinct else tuple(sorted(distinct - {HOLDS}))
