"""The walks that automata and grammars share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from heapq import heapify, heappop, heappush
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)


class Numbering(Generic[Node]):
    """Numbers nodes in the order in which they come."""

    def __init__(self, *first: Node) -> None:
        self.values = list(first)
        self._numbers = {node: number for number, node in enumerate(first)}

    def __call__(self, node: Node) -> int:
        number = self._numbers.setdefault(node, len(self.values))
        if number == len(self.values):
            self.values.append(node)
        return number


def reached(starts: Iterable[Node], neighbours: Mapping[Node, Iterable[Node]]) -> dict[Node, None]:
    """The starts and all that they lead to, in the order found."""
    found = dict.fromkeys(starts)
    for node in (pending := list(found)):
        for neighbour in neighbours.get(node, ()):
            if neighbour not in found:
                found[neighbour] = None
                pending.append(neighbour)
    return found


def reversed_edges(children: Mapping[Node, Iterable[Node]]) -> dict[Node, list[Node]]:
    parents = defaultdict(list)
    for parent, targets in children.items():
        for child in targets:
            parents[child].append(parent)
    return parents


def least_costs(rules: Sequence[tuple[Node, int, Sequence[Node]]]) -> dict[Node, int]:
    """The cost of each head that can be derived at all, by Knuth's form of Dijkstra's algorithm.

    A rule is (head, cost, children), and derives its head at that cost plus those of its children.
    """
    users = defaultdict(list)
    for number, (_, _, children) in enumerate(rules):
        for child in children:
            users[child].append(number)
    costs, lacking = [cost for _, cost, _ in rules], [len(children) for _, _, children in rules]
    ready = [(cost, number) for number, cost in enumerate(costs) if not lacking[number]]
    heapify(ready)
    least: dict[Node, int] = {}
    while ready:
        cost, number = heappop(ready)
        if (head := rules[number][0]) in least:
            continue
        least[head] = cost
        for user in users.get(head, ()):
            costs[user] += cost
            lacking[user] -= 1
            if not lacking[user]:
                heappush(ready, (costs[user], user))
    return least


def derivable(rules: Iterable[tuple[Node, Sequence[Node]]]) -> set[Node]:
    """The heads that have a rule, (head, children), whose children are all derivable in turn."""
    return set(least_costs([(head, 0, children) for head, children in rules]))


def representatives(
    children: Mapping[Node, Iterable[Node]], describe: Callable[[Node, Mapping[Node, int]], Hashable]
) -> dict[Node, Node]:
    """For each node, the first that no chain of descriptions tells apart from it: Moore's minimisation.

    All nodes start in one block, and a block is split wherever its nodes' descriptions differ, until none do.
    `describe` sees a node's children only through the numbers of their blocks.
    """
    parents, block = reversed_edges(children), dict.fromkeys(children, 0)
    sizes, dirty = Counter(block.values()), dict.fromkeys(children)
    while dirty:
        splits: dict[int, dict[Hashable, list[Node]]] = defaultdict(lambda: defaultdict(list))
        for node in dirty:
            splits[block[node]][describe(node, block)].append(node)
        dirty = {}
        for number, parts in splits.items():
            # A node whose child has moved differs from those whose children have not, and these keep the number.
            leaving = sorted(parts.values(), key=len)
            if sum(map(len, leaving)) == sizes[number]:
                leaving.pop()
            for part in leaving:
                block |= dict.fromkeys(part, len(sizes))
                sizes[number] -= len(part)
                sizes[len(sizes)] = len(part)
                dirty |= dict.fromkeys(parent for node in part for parent in parents.get(node, ()))
    first: dict[int, Node] = {}
    return {node: first.setdefault(number, node) for node, number in block.items()}
