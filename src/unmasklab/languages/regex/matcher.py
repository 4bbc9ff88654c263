"""Python's backtracking matcher, run over a text one character at a time and with finitely many states.

A *thread* is one way to match so far. Threads stand in the order in which `re` would try them, so the first that
succeeds is the match: that gives lazy quantifiers and the order of alternatives their meaning. What depends on text
still to come, such as a look-ahead, is a *condition*, which later characters settle. What look-behinds need of the
text already read is the *context*.

Take `a+(?!b)`. After the text `a` there are two threads: first one that waits for another `a`, and then one that has
matched under the condition "no b comes next". If `b` comes, the first cannot read it and the second's condition fails.
"""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from unmasklab.languages.graphs import Numbering
from unmasklab.languages.regex.program import MATCHED, ForkPlace, LookPlace, LoopPlace, Program, ReadPlace

#: Conditions by their numbers, rising. All of them must hold.
ConditionSet = tuple[int, ...]
#: Each is a place in a pattern, with the conditions under which it is there.
Threads = tuple[tuple[int, ConditionSet], ...]
#: For each look-behind, the number of its threads.
BehindState = tuple[int, ...]
#: A thread that has just matched is at MATCHED. Then it is judged: for or against the condition that holds it.
FOR, AGAINST = -1, -2
#: The numbers of the two conditions that are settled.
FAILS, HOLDS = 0, 1


class _Race(NamedTuple):
    """A condition, which the first thread to succeed decides."""

    threads: Threads
    #: Whether a thread that is still running would decide for it.
    running: bool
    #: The outcome if none succeeds.
    otherwise: bool
    #: A condition with a context of its own. Once the text could end and meet it, `running` turns true.
    #: Only `ends_here_if_cut` sets one, for Lark's lexer `dynamic_complete`.
    trigger: tuple[int, BehindState] | None = None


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
        self.opening: BehindState = ()
        for start in self._behind:
            self.opening += (self._behind_threads(self.start((start,), self.opening)),)

    def look_ahead(self, starts: tuple[int, ...], context: BehindState, wanted: bool) -> int:
        """The condition that some pattern at `starts` matches here, or that none does."""
        return self._race(judged(self.start(starts, context), wanted), wanted, not wanted)

    def ends_here(self, threads: Threads) -> int:
        """The condition that the match ends here: that no thread which `re` tries earlier succeeds."""
        return self._race(judged(threads, True), False, False)

    def ends_here_if_cut(self, threads: Threads, alone: Threads, alone_context: BehindState) -> int:
        """The condition that the match ends here, or that a proper prefix of it, matched alone, does.

        `alone` are the threads of the same match in a text that starts with it.
        """
        return self._race(judged(threads, True), False, False, (self.ends_here(alone), alone_context))

    def carry(self, conditions: ConditionSet, character: str, context: BehindState) -> ConditionSet | None:
        """What is left of `conditions` after a character; None if one fails."""
        return conditions and all_of(self._step(condition, character, context) for condition in conditions)

    def hold_at_end(self, conditions: ConditionSet) -> bool:
        return all(map(self._holds_at_end, conditions))

    def _start(self, starts: tuple[int, ...], context: BehindState) -> Threads:
        return self._spread([(start, ()) for start in starts], context)

    def _advance(self, threads: Threads, character: str, context: BehindState) -> Threads:
        """Threads that have just matched are dropped: judge them first to keep them."""
        moved = []
        for place, conditions in threads:
            if place >= MATCHED:
                read = self._places[place]
                if not isinstance(read, ReadPlace) or not read.fits(character):
                    continue
                place = read.then
            if (left := self.carry(conditions, character, context)) is not None:
                moved.append((place, left))
        return self._spread(moved, context)

    def _after(self, before: BehindState, character: str) -> BehindState:
        context: BehindState = ()
        for start, number in zip(self._behind, before, strict=True):
            threads = self.advance(self._behind_threads.values[number], character, context)
            context += (self._behind_threads(tuple(sorted({*threads, *self.start((start,), context)}))),)
        return context

    def _spread(self, threads: list[tuple[int, ConditionSet]], context: BehindState) -> Threads:
        """Follow each thread up to its next character, depth first as `re` does."""
        # `idle` holds the repeats whose current round has read nothing. After such a round `re` tries no other.
        pending = [(place, conditions, frozenset[int]()) for place, conditions in reversed(threads)]
        seen, spread = set(), dict[tuple[int, ConditionSet], None]()
        while pending:
            if (visit := pending.pop()) in seen:
                continue
            seen.add(visit)
            place, conditions, idle = visit
            step = self._places[place] if place > MATCHED else None
            if isinstance(step, ForkPlace):
                pending += [(option, conditions, idle) for option in reversed(step.options)]
            elif isinstance(step, LoopPlace):
                ways = [(step.then, conditions, idle - {step.loop})]
                if step.loop not in idle:
                    ways.append((step.body, conditions, idle | {step.loop}))
                pending += reversed(ways) if step.lazy else ways
            elif isinstance(step, LookPlace):
                if (joined := all_of([*conditions, self._look(step, context)])) is not None:
                    pending.append((step.then, joined, idle))
            elif (place, ()) not in spread:
                spread[place, conditions] = None
        return tuple(spread)

    def _look(self, look: LookPlace, context: BehindState) -> int:
        if look.ahead:
            return self.look_ahead((look.subject,), context, look.wanted)
        matched = tuple(thread for thread in self._behind_threads.values[context[look.subject]] if thread[0] == MATCHED)
        return self._race(judged(matched, look.wanted), look.wanted, not look.wanted)

    def _race(
        self, threads: Threads, running: bool, otherwise: bool, trigger: tuple[int, BehindState] | None = None
    ) -> int:
        """The number of a condition, without the threads that cannot change its outcome."""
        if trigger and (self._holds_at_end(trigger[0]) or trigger[0] == FAILS):
            running, trigger = trigger[0] != FAILS, None
        # What each thread would decide. While the trigger is open, that is unknown for those that still run.
        if_running = None if trigger else running
        verdicts = [place == FOR if place < MATCHED else if_running for place, _ in threads]
        # From the last thread back: a sure success sets the default, and a thread that agrees with the default can go.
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
        # Where all agree, their order is of no account, and sorting makes equal conditions one.
        if len(set(verdicts)) == 1 and not trigger:
            threads = tuple(sorted(threads))
        return self._races(_Race(threads, running, otherwise, trigger))

    def _step_race(self, condition: int, character: str, context: BehindState) -> int:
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
    kept, decided = [], FOR if verdict else AGAINST
    for place, conditions in threads:
        kept.append((decided if place == MATCHED else place, conditions))
        if place <= MATCHED and not conditions:
            break
    return tuple(kept)


def all_of(conditions: Iterable[int]) -> ConditionSet | None:
    """Those that are still open; None if one has failed."""
    distinct = set(conditions)
    return None if FAILS in distinct else tuple(sorted(distinct - {HOLDS}))
