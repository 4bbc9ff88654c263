"""A context-free grammar as a term. Its states are Earley's columns, with equal ones merged.

Take `start: "(" start ")" | "x"`. The first column waits for `(` or `x`. A `(` leads to a column with the one item
(start, `start ")"`, the first column). An `x` there finishes the inner `start`, which leaves the item (start, `")"`,
the first column): an item's origin is the stack.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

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
        #: The fewest bytes of a row of symbols.
        self.width = cache(lambda symbols: sum(self.widths[symbol] for symbol in symbols))
        self.rules = {head: [body for body in bodies if self.width(body) < NEVER] for head, bodies in rules.items()}


class _Column(Term):
    """`begun` are the items that began earlier. Finished ones are dropped, so that a list's rounds share a column."""

    def __init__(self, grammar: _Grammar, begun: frozenset[EarleyItem]) -> None:
        self.grammar, self.begun = grammar, begun
        self.accepts = any(head == WHOLE and grammar.width(rest) == 0 for head, rest, _ in begun)
        self.least = self._least_of(begun)

    @cached_property
    def waiting(self) -> dict[str, set[EarleyItem]]:
        """For each symbol that may come next, the items as they are once it is read."""
        waiting: dict[str, set[EarleyItem]] = {}
        items, seen = list(self.begun), set(self.begun)
        for head, rest, origin in items:
            if not rest:
                continue
            if rest[0] not in waiting:
                waiting[rest[0]] = set()
                items += [(rest[0], body, None) for body in self.grammar.rules.get(rest[0], ())]
            waiting[rest[0]].add((head, rest[1:], origin or (None if head == WHOLE else self)))
            if self.grammar.widths[rest[0]] == 0 and (passed := (head, rest[1:], origin)) not in seen:
                items.append(passed)
                seen.add(passed)
        return waiting

    @cached_property
    def owed(self) -> dict[str, int]:
        """For each symbol that begins here, the fewest bytes that must follow it."""
        ways: list[tuple[str, int, SymbolNames]] = []
        for symbol, items in self.waiting.items():
            ways += [(symbol, self.grammar.width(rest), (head,)) for head, rest, origin in items if origin is self]
            ways.append((symbol, self._least_of(item for item in items if item[2] is not self), ()))
        return least_costs(ways)

    def _least_of(self, items: Iterable[EarleyItem]) -> int:
        """The fewest bytes that finish the text, by one of these items that began earlier."""
        width = self.grammar.width
        return min([width(rest) + (origin.owed[head] if origin else 0) for head, rest, origin in items], default=NEVER)

    def find_moves(self) -> Moves:
        terminals = self.grammar.terminals
        onward = [terminals[name].whole(self._after(name)) for name in self.waiting if name in terminals]
        return either(onward + [terminals[name].whole(self) for name in self.grammar.ignored]).moves

    def _after(self, terminal: str) -> Term:
        """The next column. Each item that may end with the terminal wakes those that waited for its head."""
        items = list(self.waiting[terminal])
        seen, width = set(items), self.grammar.width
        for head, rest, origin in items:
            if origin and width(rest) == 0:
                fresh = origin.waiting[head] - seen
                items += fresh
                seen |= fresh
        begun = frozenset(item for item in items if item[1] or item[0] == WHOLE)
        return _Column(self.grammar, begun) if self.grammar.ignored or any(item[1] for item in begun) else EMPTY
