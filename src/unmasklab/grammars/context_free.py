"""Context-free grammars, and their normal form."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

Rules = dict[Hashable, list[tuple[Hashable, ...]]]

# Derivations are counted up to two: that keeps an ambiguity visible, and a cycle finite.
MANY = 2


@dataclass(frozen=True)
class ContextFree:
    """Alternatives for each nonterminal. A symbol without any is a character."""

    start: Hashable
    rules: Mapping[Hashable, Sequence[Sequence[Hashable]]]

    @property
    def alphabet(self) -> str:
        symbols = {symbol for bodies in self.rules.values() for body in bodies for symbol in body}
        return "".join(sorted(str(symbol) for symbol in symbols if symbol not in self.rules))

    def normal_form(self) -> Rules:
        """The same non-empty strings by rules of one or two symbols; ambiguous just where this grammar is.

        A one-symbol rule names a character, or a symbol that stands earlier in the result.
        """
        rules = self._binarised()
        empty = _empty_derivations(rules)
        pairs: Rules = {}
        units: dict[Hashable, list[Hashable]] = defaultdict(list)
        for head, bodies in rules.items():
            pairs[head] = [body for body in bodies if len(body) == 2]
            units[head] += [body[0] for body in bodies if len(body) == 1]
            for first, second in pairs[head]:
                units[head] += [second] * empty[first] + [first] * empty[second]

        def core(symbol: Hashable) -> Hashable:
            return ("core", symbol) if units.get(symbol) else symbol

        normal: Rules = {core(head): bodies for head, bodies in pairs.items()}
        for head in rules:
            if units[head]:
                normal[head] = [(core(symbol),) for symbol in _unit_closure(head, units)]
        return normal

    def _binarised(self) -> Rules:
        rules: Rules = {}
        for head, bodies in self.rules.items():
            rules[head] = []
            for number, symbols in enumerate(bodies):
                body = tuple(symbols)
                while len(body) > 2:
                    rest = ("rest", head, number, len(body))
                    rules[rest] = [body[-2:]]
                    body = (*body[:-2], rest)
                rules[head].append(body)
        return rules


def _empty_derivations(rules: Rules) -> Counter[Hashable]:
    ways: Counter[Hashable] = Counter()
    changed = True
    while changed:
        changed = False
        for head, bodies in rules.items():
            found = 0
            for body in bodies:
                counts = [ways[symbol] for symbol in body]
                found += max(counts, default=1) if all(counts) else 0
            if min(found, MANY) > ways[head]:
                ways[head], changed = min(found, MANY), True
    return ways


def _unit_closure(head: Hashable, units: Mapping[Hashable, list[Hashable]]) -> list[Hashable]:
    """`head` and all that it becomes by one-symbol rules, once for each way."""
    ways: Counter[Hashable] = Counter()
    pending = [head]
    while pending:
        symbol = pending.pop()
        if ways[symbol] < MANY:
            ways[symbol] += 1
            pending += units.get(symbol, [])
    return list(ways.elements())
