"""What earlier releases stored of a Lark file or a regex. Only the upgrades of stored files call this.

Release 0.1.0 let a terminal stand for every string that it matches whole, and took its fingerprint from the grammar
that it built. Release 0.2.0 did the same wherever that is Lark's language too, and elsewhere had today's fingerprint.
"""

from collections import defaultdict
from collections.abc import Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_ALPHABET, MAX_RULES
from unmasklab.languages.automaton import Automaton
from unmasklab.languages.context_free import ContextFree, Rules
from unmasklab.languages.lark.lexed import Intersection
from unmasklab.languages.lark.lexer import IGNORED, Lexer
from unmasklab.languages.lark.options import LarkOptions, is_lark
from unmasklab.languages.regex.countable import PRINTABLE_ASCII, atoms_of, characters_read, check_countable
from unmasklab.languages.regex.positions import LooksAround, position_automaton
from unmasklab.languages.regex.tree import parse_regex
from unmasklab.runtime.files import digest

if TYPE_CHECKING:
    from unmasklab.languages.lark.file import LarkGrammar


class ReleasedForm(NamedTuple):
    """A grammar as release 0.1.0 had it."""

    fingerprint: str | None
    alphabet: str
    #: Whether its terminals meant what they mean today, so that release 0.2.0 kept its fingerprint.
    was_kept: bool


def has_patterns(name: str) -> bool:
    return is_lark(name) or name.startswith("regex:")


def released_form(name: str) -> ReleasedForm:
    """For a name that `has_patterns`. Refuses one that release 0.1.0 could not read."""
    if name.lower().startswith("regex:"):
        return ReleasedForm(None, _whole_matches(name.partition(":")[2]).alphabet, was_kept=True)
    from unmasklab.languages.lark.file import read_lark

    return _released_lark(read_lark(name))


@lru_cache(maxsize=32)
def _released_lark(lark: "LarkGrammar") -> ReleasedForm:
    definition = _whole_terminals(lark)
    was_kept = lark.options == LarkOptions() and _reads_terminals_whole(lark)
    return ReleasedForm(digest(repr(definition).encode()), definition.alphabet, was_kept)


def _whole_matches(source: str) -> Automaton:
    """A pattern over printable ASCII and what it spells out by itself, without other forms of letters."""
    check_countable(regex := parse_regex(source))
    atoms, candidates = atoms_of([regex]), set(PRINTABLE_ASCII)
    for atom in atoms:
        if not atom.is_all_but_one:
            for low, high in atom.named_ranges():
                candidates.update(map(chr, range(low, min(high, low + MAX_ALPHABET) + 1)))
    try:
        return position_automaton(regex, characters_read(atoms, candidates))
    except LooksAround:
        raise InputError(f"release 0.1.0 could not read the pattern {source!r}") from None


def _whole_terminals(lark: "LarkGrammar") -> ContextFree:
    rules: Rules = defaultdict(list)
    gap: tuple[Hashable, ...] = ()
    if lark.ignored:
        _add_terminal(rules, ("ignored",), _automaton(lark, IGNORED))
        gap, rules["gap",] = (("gap",),), [(), (("ignored",),)]
    for rule in lark.rules:
        body: list[Hashable] = []
        for symbol in rule.expansion:
            name = (str(symbol.name),)
            if symbol.is_term and name not in rules:
                _add_terminal(rules, name, _automaton(lark, name[0]))
            body += [name, *gap] if symbol.is_term else [("rule", *name)]
        rules["rule", str(rule.origin.name)].append(tuple(body))
    rules["whole",] = [(*gap, ("rule", "start"))]
    return ContextFree(("whole",), dict(rules))


def _reads_terminals_whole(lark: "LarkGrammar") -> bool:
    """Whether the lexer takes just the whole matches of each terminal, wherever a sentence has it."""
    lexer = lark.lexer(lark.alphabet())
    lexed = Intersection(lark.over_terminals(), lexer)
    return lexed.sentence_ends <= lexer.final and all(
        _same_texts(lexer, states, _automaton(lark, terminal)) for terminal, states in lexed.entered.items()
    )


def _automaton(lark: "LarkGrammar", terminal: str) -> Automaton:
    if terminal == IGNORED:
        return _whole_matches(f"(?:{'|'.join(lark.patterns[name].source for name in lark.ignored)})+")
    return _whole_matches(lark.patterns[terminal].source)


def _same_texts(lexer: Lexer, states: set[int | None], automaton: Automaton) -> bool:
    seen: set[tuple[Any, Hashable]] = {(state, automaton.start) for state in states}
    for ours, theirs in (pending := list(seen)):
        if ours is None or theirs is None or (ours in lexer.ends) != automaton.accepts(theirs):
            return False
        moves = {character: target for target, characters in lexer.moves[ours].items() for character in characters}
        targets = {(moves.get(char), automaton.step(theirs, char)) for char in {*moves, *automaton.alphabet}}
        pending += targets - seen - {(None, None)}
        seen |= targets
    return True


def _add_terminal(rules: Rules, name: tuple[str], automaton: Automaton) -> None:
    """A symbol for each state of the automaton, and one for each set of characters between two."""
    table = automaton.tabulate(MAX_RULES, most_states=MAX_RULES)
    rules[name] = [((*name, 0),)]
    for state, targets in enumerate(table.moves.tolist()):
        rules[*name, state] = []
        for target in sorted(set(targets) - {-1}):
            characters = [char for char, to in zip(automaton.alphabet, targets, strict=True) if to == target]
            one_of: Hashable = characters[0]
            if len(characters) > 1:
                one_of = ("one of", "".join(characters))
                rules[one_of] = [(character,) for character in characters]
            if table.accepting[target]:
                rules[*name, state].append((one_of,))
            if table.moves[target].max() >= 0:
                rules[*name, state].append((one_of, (*name, target)))
