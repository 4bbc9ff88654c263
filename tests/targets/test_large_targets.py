"""Long chains of empty rules and of silent arcs. Work is counted in calls, which do not hang on the machine."""

import random
from math import comb, log

import numpy as np
import pytest
from support import calls_of

import unmasklab as ul
from unmasklab.languages.context_free import empty_derivations
from unmasklab.languages.graphs import least_costs
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import SILENT, WeightedAutomaton, WeightedContextFree

LENGTH = 3


def chain(size):
    rules = {f"A{i}": [([f"A{i + 1}"], 1.0)] for i in range(size)} | {f"A{size}": [([0], 0.5), ([], 0.25)]}
    return WeightedContextFree("S", {"S": [([0, "A0"], 1.0)], **rules}), 0.75


def long_body(size):
    rules = {f"A{i}": [([0], 0.5), ([], 1.0)] for i in range(size)}
    return WeightedContextFree("S", {"S": [(list(rules), 1.0)], **rules}), some_of(size)


def wide(size):
    rules = {f"A{i}": [([0], 0.5), ([], 1.0)] for i in range(size)}
    return WeightedContextFree("S", {"S": [([name], 1.0) for name in rules], **rules}), size / 2


def silent_arcs(size):
    """Each state leads to the next, by reading or silently."""
    source, states = np.tile(np.arange(size), 2), np.arange(size + 1)
    arcs = {"symbol": np.repeat([0, SILENT], size), "weight": np.repeat([0.5, 1], size)}
    automaton = WeightedAutomaton(initial=states == 0, source=source, target=source + 1, end=states == size, **arcs)
    return automaton, some_of(size)


def some_of(size):
    return sum(comb(size, chosen) / 2**chosen for chosen in range(1, LENGTH + 1))


@pytest.mark.parametrize("make", [chain, long_body, wide, silent_arcs])
def test_the_total_has_its_closed_form_and_the_work_is_linear(make):
    def check(size):
        definition, total = make(size)
        oracle = ul.Oracle(Grammar(name="large", vocabulary=Vocabulary.of("a"), definition=definition), LENGTH)
        assert oracle.log_count(oracle.blank[None])[0] == pytest.approx(log(total))

    check(4)
    assert calls_of(check, 400)[0] < 4.5 * calls_of(check, 100)[0]


def test_many_long_cycles_are_refused():
    rules = {f"A{i}": [([f"A{i // 100 * 100 + (i + 1) % 100}"], 0.5), ([0], 1.0)] for i in range(1_100)}
    with pytest.raises(ul.InputError, match="cubes of their sizes pass the limit"):
        WeightedContextFree("A0", rules)


def test_least_costs_and_empty_derivations_equal_plain_iteration():
    rng = random.Random(0)
    for _ in range(200):
        rules = [(rng.choice("ABCDE"), rng.randrange(4), rng.choices("ABCDEx", k=rng.randrange(4))) for _ in range(9)]
        least, ways = dict.fromkeys("ABCDEx", np.inf), dict.fromkeys("ABCDEx", 0)
        bodies = {name: [tuple(body) for head, _, body in rules if head == name] for name in "ABCDE"}
        for _ in range(12):
            for head, cost, body in rules:
                least[head] = min(least[head], cost + sum(map(least.get, body)))
            for head in bodies:
                ways[head] = min(2, sum(all(map(ways.get, b)) * max(map(ways.get, b), default=1) for b in bodies[head]))
        assert least_costs(rules) == {head: cost for head, cost in least.items() if cost < np.inf}
        assert empty_derivations(bodies) == {head: count for head, count in ways.items() if count}
