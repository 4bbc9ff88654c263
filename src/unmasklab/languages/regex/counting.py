"""Regular expressions as deterministic automata, so that each string counts once."""

from unmasklab.core.errors import InputError
from unmasklab.languages.automaton import Automaton
from unmasklab.languages.regex.countable import alphabet_of, check_countable
from unmasklab.languages.regex.matcher import BehindState, ConditionSet, Matcher
from unmasklab.languages.regex.positions import LooksAround, position_automaton
from unmasklab.languages.regex.program import Program
from unmasklab.languages.regex.tree import ParsedRegex, parse_regex


def regex_automaton(source: str) -> Automaton:
    """The pattern as a grammar, over printable ASCII and the characters that it names."""
    check_countable(regex := parse_regex(source))
    if not (alphabet := alphabet_of([regex])):
        raise InputError(f"the pattern {source!r} matches no string of one or more printable characters")
    return whole_matches(regex, alphabet)


def whole_matches(regex: ParsedRegex, alphabet: str) -> Automaton:
    """Accepts what `re.fullmatch` does. Positions are quicker, so the matcher runs only where they cannot."""
    try:
        return position_automaton(regex, alphabet)
    except LooksAround:
        return _matcher_automaton(regex, alphabet)


def _matcher_automaton(regex: ParsedRegex, alphabet: str) -> Automaton:
    """A state is what the rest of the text must meet, with what look-behinds have seen."""
    program = Program()
    first_place = program.add(regex, whole=True)
    matcher = Matcher(program)
    stand_in = {character: kind[0] for kind in program.kinds(alphabet) for character in kind}

    def step(state: tuple[ConditionSet, BehindState], character: str) -> tuple[ConditionSet, BehindState] | None:
        if character not in stand_in:
            return None
        context = matcher.after(state[1], stand_in[character])
        left = matcher.carry(state[0], stand_in[character], context)
        return None if left is None else (left, context)

    start = (matcher.look_ahead((first_place,), matcher.opening, wanted=True),), matcher.opening
    return Automaton(alphabet, start, step, accepts=lambda state: matcher.hold_at_end(state[0]))
