"""A context-free grammar as a term. Its states are Earley's columns, with equal ones merged.

Take `start: "(" start ")" | "x"`. The first column waits for `(` or `x`. A `(` leads to a column with the one item
(start, `start ")"`, the first column). An `x` there finishes the inner `start`, which leaves the item (start, `")"`,
the first column): an item's origin is the stack.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from unmasklab.constraints.terms.patterns import PatternTerms
from unmasklab.constraints.terms.terms import EMPTY, NEVER, NOTHING, Moves, Term, either
from unmasklab.languages.graphs import least_costs

SymbolNames = tuple[str, ...]
#: A rule's head, the symbols that it has yet to read, and the column in which it began (None for this one).
EarleyItem = tuple[str, SymbolNames, "_Column | None"]
# The head of the rule that holds the whole text, which no grammar can name.
WHOLE = ""


def grammar_term(
    start: str,
    rules: Mapping[str, Sequence[SymbolNames]],
    terminals: Mapping[str, PatternTerms],
    ignored: Sequence[str],
) -> Term:
    """Each terminal stands for all that its pattern matches, and the `ignored` ones may stand anywhere."""
    grammar = _Grammar(rules, terminals, ignored)
    return _Column(grammar, frozenset([(WHOLE, (start,), None)])) if grammar.widths[start] < NEVER else NOTHING


class _Grammar:
    def __init__(
        self, rules: Mapping[str, Sequence[SymbolNames]], terminals: Mapping[str, PatternTerms], ignored: Sequence[str]
    ) -> None:
        self.terminals, self.ignored = terminals, ignored
        ways: list[tuple[str, int, SymbolNames]] = [(name, one.part.width, ()) for name, one in terminals.items()]
        ways += [(head, 0, body) for head, bodies in rules.items() for body in bodies]
        #: The fewest bytes of each symbol.
        self.widths = defaultdict(lambda: NEVER, least_costs(ways))
        self.rules = {head: [body for body in bodies if self.width(body) < NEVER] for head, bodies in rules.items()}

    def width(self, symbols: SymbolNames) -> int:
        return sum(self.widths[symbol] for symbol in symbols)


class _Column(Term):
    """`begun` are the items that began earlier. Finished ones are dropped, so that a list's rounds share a column."""

    def __init__(self, grammar: _Grammar, begun: frozenset[EarleyItem]) -> None:
        self.grammar, self.begun = grammar, begun
        self.accepts = any(head == WHOLE and grammar.width(rest) == 0 for head, rest, _ in begun)
        self.least = min(grammar.width(rest) + (origin.owed[head] if origin else 0) for head, rest, origin in begun)

    @cached_property
    def waiting(self) -> dict[str, list[EarleyItem]]:
        """For each symbol that may come next, the items as they are once it is read."""
        waiting: dict[str, list[EarleyItem]] = {}
        items, seen = list(self.begun), set(self.begun)
        for head, rest, origin in items:
            if not rest:
                continue
            waiting.setdefault(rest[0], []).append((head, rest[1:], origin or (None if head == WHOLE else self)))
            fresh: set[EarleyItem] = {(rest[0], body, None) for body in self.grammar.rules.get(rest[0], ())}
            if self.grammar.widths[rest[0]] == 0:
                fresh.add((head, rest[1:], origin))
            items += fresh - seen
            seen |= fresh
        return waiting

    @cached_property
    def owed(self) -> dict[str, int]:
        """For each symbol that begins here, the fewest bytes that must follow it."""
        ways: list[tuple[str, int, SymbolNames]] = []
        for symbol, items in self.waiting.items():
            for head, rest, origin in items:
                earlier = origin.owed[head] if origin and origin is not self else 0
                ways.append((symbol, self.grammar.width(rest) + earlier, (head,) if origin is self else ()))
        return dict.fromkeys(self.waiting, NEVER) | least_costs(ways)

    def find_moves(self) -> Moves:
        terminals = self.grammar.terminals
        onward = [terminals[name].whole(self._after(name)) for name in self.waiting if name in terminals]
        return either(onward + [terminals[name].whole(self) for name in self.grammar.ignored]).moves

    def _after(self, terminal: str) -> Term:
        """The next column. Each item that may end with the terminal wakes those that waited for its head."""
        items = list(self.waiting[terminal])
        seen = set(items)
        for head, rest, origin in items:
            if origin and self.grammar.width(rest) == 0:
                fresh = set(origin.waiting[head]) - seen
                items += fresh
                seen |= fresh
        begun = frozenset(item for item in items if item[1] or item[0] == WHOLE)
        return _Column(self.grammar, begun) if self.grammar.ignored or any(item[1] for item in begun) else EMPTY
