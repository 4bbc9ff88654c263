"""The walks that automata and grammars share."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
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
