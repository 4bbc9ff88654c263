"""The normal form of a weighted context-free grammar: no empty rule, no long one, and no cycle of unit rules.

Weights are `Decimal`s here, since a product of tiny ones must not underflow.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal, localcontext
from graphlib import TopologicalSorter
from math import prod
from typing import Any

import numpy as np

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_CYCLE, MAX_CYCLE_CUBES
from unmasklab.languages.graphs import derivable

DecimalRules = dict[Hashable, list[tuple[tuple[Hashable, ...], Decimal]]]
#: Bodies of one or two symbols, each with the base-2 logarithm of its weight.
#: A one-symbol body names a symbol number, or a nonterminal that stands earlier.
NormalRules = dict[Hashable, list[tuple[tuple[Hashable, ...], float]]]


ZERO, ONE = Decimal(0), Decimal(1)
# A cycle this heavy weighs 1, but for the rounding of its rules' weights.
DIVERGENT = ONE - Decimal("1e-14")
CONVERGED = Decimal("1e-12")


def normal_form(rules: Mapping[Hashable, Sequence[tuple[Sequence[Hashable], float]]]) -> NormalRules:
    with localcontext(Context(prec=40, Emin=MIN_EMIN, Emax=MAX_EMAX)):
        short = _binarised(rules)
        normal = _without_unit_cycles(_without_empty(short, _empty_weights(short)))
        return {head: [(body, _log2(weight)) for body, weight in bodies] for head, bodies in normal.items()}


def _log2(weight: Decimal) -> float:
    tens = 0 if abs(weight.adjusted()) < 300 else weight.adjusted()
    return float(np.log2(float(weight.scaleb(-tens))) + tens * np.log2(10))


def _binarised(rules: Mapping[Hashable, Sequence[tuple[Sequence[Hashable], float]]]) -> DecimalRules:
    short: DecimalRules = {head: [] for head in rules}
    for head, alternatives in rules.items():
        for symbols, weight in alternatives:
            if weight > 0:
                body = tuple(symbols[-2:])
                for symbol in reversed(symbols[:-2]):
                    rest = ("rest", head, len(short))
                    short[rest], body = [(body, ONE)], (symbol, rest)
                short[head].append((body, Decimal(float(weight))))
    return short


def _empty_weights(rules: DecimalRules) -> dict[Hashable, Decimal]:
    """The weight with which each nonterminal derives nothing, for those that can."""
    nullable = derivable((head, body) for head in rules for body, _ in rules[head])
    empty = {head: ZERO for head in rules if head in nullable}
    vanishing = {head: [rule for rule in rules[head] if nullable.issuperset(rule[0])] for head in empty}
    children = {head: [symbol for body, _ in vanishing[head] for symbol in body] for head in vanishing}
    for group in _components(children):
        if len(group) == 1 and (head := group[0]) not in children[head]:
            empty[head] = sum((weight * prod(map(empty.__getitem__, body)) for body, weight in vanishing[head]), ZERO)
            continue
        while not _newton_step(group, vanishing, empty):
            pass
    return empty


def _newton_step(group: list[Hashable], rules: DecimalRules, empty: dict[Hashable, Decimal]) -> bool:
    """Raise the group's weights toward the least solution of their equations. True once they are there."""
    place = {head: number for number, head in enumerate(group)}
    slopes, gaps = np.full((len(group), len(group)), ZERO), np.array([-empty[head] for head in group])
    for head in group:
        for body, weight in rules[head]:
            values = [empty[symbol] for symbol in body]
            gaps[place[head]] += weight * prod(values)
            for index, symbol in enumerate(body):
                if symbol in place:
                    slopes[place[head], place[symbol]] += weight * prod(values[:index] + values[index + 1 :])
    steps = dict(zip(group, _closure(slopes, group, "empty") @ gaps, strict=True))
    for head in group:
        empty[head] += steps[head]
    return all(steps[head] <= CONVERGED * empty[head] for head in group)


def _without_empty(rules: DecimalRules, empty: dict[Hashable, Decimal]) -> DecimalRules:
    kept: DecimalRules = {head: [rule for rule in bodies if rule[0]] for head, bodies in rules.items()}
    for head, bodies in rules.items():
        for body, weight in bodies:
            if len(body) == 2:
                kept[head] += [((stays,), weight * empty[goes]) for stays, goes in (body, body[::-1]) if goes in empty]
    # A symbol that could only vanish now derives nothing, so no cycle through it counts.
    fertile = derivable((head, [one for one in body if one in empty]) for head in empty for body, _ in kept[head])
    return kept | {head: [] for head in empty if head not in fertile}


def _without_unit_cycles(rules: DecimalRules) -> DecimalRules:
    """A nonterminal on a cycle becomes a sum over the cycle's members, of their rules that leave it."""
    units = {head: [body[0] for body, _ in rules[head] if len(body) == 1 and body[0] in rules] for head in rules}
    normal: DecimalRules = {}
    for group in _components(units):
        if len(group) == 1 and group[0] not in units[group[0]]:
            normal[group[0]] = rules[group[0]]
            continue
        place = {(head,): number for number, head in enumerate(group)}
        moves = np.full((len(group), len(group)), ZERO)
        for head in group:
            normal["leaving", head] = [rule for rule in rules[head] if rule[0] not in place]
            for body, weight in rules[head]:
                if body in place:
                    moves[place[head,], place[body]] += weight
        for head, totals in zip(group, _closure(moves, group, "unit"), strict=True):
            normal[head] = [((("leaving", member),), total) for member, total in zip(group, totals, strict=True)]
    return normal


def _closure(moves: Any, names: list[Hashable], kind: str) -> Any:
    """The total weight of all walks between each two members, by eliminating one member at a time."""
    for member in range(len(names)):
        if moves[member, member] >= DIVERGENT:
            cycle = [name for name in names if isinstance(name, str)] or names
            raise InputError(
                f"the cycle of {kind} rules through {', '.join(map(str, cycle[:5]))} diverges: its weights have "
                "no finite sum; lower them or break the cycle"
            )
        moves = moves + np.outer(moves[:, member] / (1 - moves[member, member]), moves[member])
    return moves + np.identity(len(names), object)


def _components(children: Mapping[Hashable, Iterable[Hashable]]) -> list[list[Hashable]]:
    """The groups that reach each other, each after all that it reaches."""
    # SciPy takes longer to import than a small run takes, and only weighted grammars need it here.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    number = {head: index for index, head in enumerate(children)}
    pairs = np.array([(number[head], number[child]) for head in children for child in children[head]], np.int32)
    pairs = pairs.reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(number) + 1,) * 2)
    labels = connected_components(graph, connection="strong")[1]
    groups: dict[int, list[Hashable]] = {}
    for head, label in zip(children, labels.tolist(), strict=False):
        groups.setdefault(label, []).append(head)
        if len(groups[label]) > MAX_CYCLE:
            raise InputError(f"{head} is on a cycle of over {MAX_CYCLE} unit or empty rules, which is the limit")
    if sum(len(group) ** 3 for group in groups.values() if group[1:]) > MAX_CYCLE_CUBES:
        raise InputError(
            f"the cycles of unit or empty rules are too many: the cubes of their sizes pass the limit of "
            f"{MAX_CYCLE_CUBES:,} in sum; break the longest ones"
        )
    order = TopologicalSorter[int](dict.fromkeys(groups, ()))
    for parent, child in labels[pairs].tolist():
        if parent != child:
            order.add(parent, child)
    return [groups[label] for label in order.static_order()]
