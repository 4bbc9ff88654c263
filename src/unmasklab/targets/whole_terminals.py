"""A Lark grammar in which a terminal stands for every string that it matches whole.

Release 0.1.0 read every file so. Wherever that is Lark's language too, the file is still built in this way, and so
keeps its fingerprint and its seeded draws. Elsewhere this tells which vocabulary a stored file of that release had.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_ALPHABET, MAX_RULES
from unmasklab.languages.automaton import Automaton
from unmasklab.languages.context_free import ContextFree, Rules
from unmasklab.languages.lark.file import LarkGrammar
from unmasklab.languages.lark.lexed import Intersection
from unmasklab.languages.lark.lexer import IGNORED, Lexer
from unmasklab.languages.regex.counting import Regex
from unmasklab.languages.regex.pattern import PRINTABLE_ASCII


def whole_matches(source: str) -> Automaton:
    """A pattern over printable ASCII and what it spells out by itself, without other forms of letters."""
    regex, candidates = Regex(source), set(PRINTABLE_ASCII)
    if regex.looks_around:
        raise InputError(f"release 0.1.0 could not read the pattern {source!r}")
    for atom in regex.pattern.atoms:
        for low, high in atom.named_ranges() if atom.code.name != "NOT_LITERAL" else ():
            candidates.update(map(chr, range(low, min(high, low + MAX_ALPHABET) + 1)))
    return regex.automaton("".join(sorted(regex.readers("".join(candidates)))))


def whole_terminals(lark: LarkGrammar) -> ContextFree:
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


def reads_terminals_whole(lark: LarkGrammar, lexer: Lexer, lexed: Intersection) -> bool:
    """Whether the lexer takes just the whole matches of each terminal, wherever a sentence has it."""
    return lexed.sentence_ends <= lexer.final and all(
        _same_texts(lexer, states, _automaton(lark, terminal)) for terminal, states in lexed.entered.items()
    )


def _automaton(lark: LarkGrammar, terminal: str) -> Automaton:
    if terminal == IGNORED:
        return whole_matches(f"(?:{'|'.join(lark.patterns[name].source for name in lark.ignored)})+")
    return whole_matches(lark.patterns[terminal].source)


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
            rules[*name, state] += [(one_of,)] if table.accepting[target] else []
            rules[*name, state] += [(one_of, (*name, target))] if table.moves[target].max() >= 0 else []
