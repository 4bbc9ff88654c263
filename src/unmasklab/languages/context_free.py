"""Context-free grammars, and their normal form."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter

from unmasklab.languages.graphs import derivable, reached, representatives, reversed_edges

Rules = dict[Hashable, list[tuple[Hashable, ...]]]
#: For each nonterminal, what it becomes by a rule of one symbol.
Units = dict[Hashable, list[Hashable]]

# Derivations are counted up to two: that keeps an ambiguity visible, and a cycle finite.
MANY = 2
# Chains of one-symbol rules are cut short while that makes at most this many rules.
SHORTCUTS = 10_000


@dataclass(frozen=True)
class Remedies:
    """What to offer for an ambiguous grammar, by the names that `load_grammar` takes."""

    #: The same file under lexers that split a text in fewer ways, the mildest first.
    greedier: Mapping[str, Callable[[], "ContextFree"]]
    by_parses: str


@dataclass(frozen=True)
class ContextFree:
    """Alternatives for each nonterminal. A symbol without any is a character."""

    start: Hashable
    rules: Mapping[Hashable, Sequence[Sequence[Hashable]]]
    #: Characters that belong to the alphabet even if no rule has them.
    characters: str = field(default="", repr=False)
    remedies: Remedies | None = field(default=None, repr=False, compare=False)

    @property
    def alphabet(self) -> str:
        symbols = {symbol for bodies in self.rules.values() for body in bodies for symbol in body}
        return "".join(sorted({str(symbol) for symbol in symbols if symbol not in self.rules}.union(self.characters)))

    def normal_form(self) -> Rules:
        """The same non-empty strings by rules of one or two symbols; ambiguous just where this grammar is.

        A one-symbol rule names a character, or a symbol that stands earlier in the result.
        """
        rules = self._binarised()
        empty = empty_derivations(rules)
        pairs: Rules = {head: [body for body in bodies if len(body) == 2] for head, bodies in rules.items()}
        units = {head: [body[0] for body in bodies if len(body) == 1] for head, bodies in rules.items()}
        for head, bodies in pairs.items():
            for first, second in bodies:
                units[head] += [second] * empty[first] + [first] * empty[second]
        return _with_shortcuts(pairs, units) or _with_chains(pairs, units)

    def left_factored(self) -> Rules:
        """The same parses by rules of at most two symbols, in which alternatives share their first symbols."""
        short: Rules = {}
        names: dict[Hashable, Hashable] = {}
        for head, bodies in (pending := [(head, list(map(tuple, bodies))) for head, bodies in self.rules.items()]):
            short[head], rests = [body for body in bodies if not body], defaultdict(list)
            for body in filter(None, bodies):
                rests[body[0]].append(body[1:])
            for first, tails in rests.items():
                if len(tails) == 1 and len(tails[0]) <= 1:
                    short[head].append((first, *tails[0]))
                    continue
                if (key := tuple(tails)) not in names:
                    names[key] = ("rest", len(names))
                    pending.append((names[key], tails))
                short[head].append((first, names[key]))
        return short

    def with_joined_lists(self) -> "ContextFree":
        """The same parses, with each `x ("," x)*` as one list: its circuit then splits a span once and not twice."""
        rules: Rules = {}
        items: Rules = {}
        for head, bodies in self.rules.items():
            once = [tuple(body) for body in bodies if head not in body]
            if once and list(map(tuple, bodies)) == once + [(head, *body) for body in once]:
                items[head] = once
        for head, bodies in self.rules.items():
            rules[head] = []
            for symbols in bodies:
                body: list[Hashable] = []
                for symbol in symbols:
                    if body and symbol in items and all(item[-1:] == (body[-1],) for item in items[symbol]):
                        longer, any_list = ("list of several", symbol), ("list", symbol)
                        rules[longer] = [(any_list, *item) for item in items[symbol]]
                        rules[any_list], body[-1] = [(body[-1],), (longer,)], longer
                    else:
                        body.append(symbol)
                rules[head].append(tuple(body))
        return replace(self, rules=rules)

    def merged(self) -> "ContextFree":
        """The same parses with fewer nonterminals: one for all that have the same rules, and none for a mere alias.

        Every nonterminal must derive something.
        """
        aliases = {
            head: bodies[0]
            for head, bodies in self.rules.items()
            if len(bodies) == len(bodies[0] if bodies else ()) == 1 and head != self.start
        }
        meaning: dict[Hashable, Hashable] = {}
        for symbol in TopologicalSorter(aliases).static_order():
            meaning[symbol] = meaning[aliases[symbol][0]] if symbol in aliases else symbol
        rules = {
            head: [tuple(meaning.get(symbol, symbol) for symbol in body) for body in bodies]
            for head, bodies in self.rules.items()
            if head not in aliases
        }

        def describe(head: Hashable, block: Mapping[Hashable, int]) -> Hashable:
            bodies = Counter(tuple(block.get(symbol, symbol) for symbol in body) for body in rules[head])
            return frozenset(bodies.items())

        same = representatives(_children(rules), describe)
        names = {head: f"n{number}" for number, head in enumerate(dict.fromkeys(same.values()))}
        renamed = {symbol: names[first] for symbol, first in same.items()}
        merged: Rules = {
            name: [tuple(renamed.get(symbol, symbol) for symbol in body) for body in rules[head]]
            for head, name in names.items()
        }
        return replace(self, start=renamed[self.start], rules=merged)

    def _binarised(self) -> Rules:
        rules: Rules = {}
        for head, bodies in self.rules.items():
            rules[head] = []
            for number, symbols in enumerate(bodies):
                body = tuple(symbols[-2:])
                for size in range(len(symbols), 2, -1):
                    rules["rest", head, number, size] = [body]
                    body = symbols[size - 3], ("rest", head, number, size)
                rules[head].append(body)
        return rules


def empty_derivations(rules: Rules) -> Counter[Hashable]:
    """In how many ways each nonterminal derives the empty string, up to two."""
    nullable = derivable((head, body) for head, bodies in rules.items() for body in bodies)
    vanishing = {head: list(filter(nullable.issuperset, bodies)) for head, bodies in rules.items() if head in nullable}
    with_a_choice = [head for head, bodies in vanishing.items() if len(bodies) > 1]
    ambiguous = reached(with_a_choice, reversed_edges(_children(vanishing)))
    return Counter({head: MANY if head in ambiguous else 1 for head in vanishing})


def _children(rules: Rules) -> dict[Hashable, list[Hashable]]:
    return {head: [symbol for body in bodies for symbol in body] for head, bodies in rules.items()}


def _with_shortcuts(pairs: Rules, units: Units) -> Rules | None:
    """Each nonterminal goes straight to all that it becomes by one-symbol rules, once for each way."""

    def core(symbol: Hashable) -> Hashable:
        return ("core", symbol) if units.get(symbol) else symbol

    normal: Rules = {core(head): bodies for head, bodies in pairs.items()}
    budget = SHORTCUTS
    for head in filter(units.get, units):
        ways: Counter[Hashable] = Counter()
        pending = [head]
        while pending:
            symbol = pending.pop()
            if ways[symbol] < MANY:
                ways[symbol] += 1
                pending += units.get(symbol, [])
        normal[head] = [(core(symbol),) for symbol in ways.elements()]
        if (budget := budget - ways.total()) < 0:
            return None
    return normal


def _with_chains(pairs: Rules, units: Units) -> Rules:
    """One-symbol rules stay as they are, but that all on a cycle become one nonterminal, twice over."""
    while True:
        try:
            order = list(TopologicalSorter(units).static_order())
            return {head: pairs[head] + [(symbol,) for symbol in units[head]] for head in order if head in units}
        except CycleError as error:
            on_cycle = error.args[1][:1]
            leading_back = reached(on_cycle, reversed_edges(units))
            members = {symbol: None for symbol in reached(on_cycle, units) if symbol in leading_back}
            cycle = ("cycle", on_cycle[0])
            pairs[cycle] = [body for member in members for body in pairs[member]]
            units[cycle] = [symbol for member in members for symbol in units[member] if symbol not in members]
            for member in members:
                pairs[member], units[member] = [], [cycle] * MANY
