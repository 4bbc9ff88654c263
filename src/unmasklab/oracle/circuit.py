"""A grammar at one length, as a sum-product circuit with its own derivative appended."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_EDGES, MAX_NODES
from unmasklab.targets.vocabulary import EOS, PAD, SOS


class Circuit(NamedTuple):
    """Node n is the sum of weights[weight[e]] · node[left[e]] · node[right[e]] over e in starts[n]:starts[n + 1].

    In order, the nodes are: a leaf for each (slot, token); the constant 1; the inner nodes up to `root`,
    the total; the total's derivative by each inner node, downward; and from `leaf_derivatives` on, its
    derivative by each leaf. So one kernel runs both the upward and the downward pass.
    """

    starts: NDArray[np.uint32]
    left: NDArray[np.uint32]
    right: NDArray[np.uint32]
    #: Empty where every edge weighs 1.
    weight: NDArray[np.uint32]
    #: Whether each edge is its node's last. LLVM would unroll a counted loop, at a loss for so few edges.
    last: Bools
    #: Positive numbers, each as a mantissa and an exponent.
    weights: Floats
    slots: int
    vocab: int
    root: int
    leaf_derivatives: int


class CircuitTooLarge(InputError):
    """Past the limit on nodes or on edges."""


def check_size(nodes: int, edges: int, length: int) -> None:
    """Compilers count first and call this, so that no memory goes to a circuit that is then refused."""
    for size, most, kind in ((nodes, MAX_NODES, "nodes"), (edges, MAX_EDGES, "edges")):
        if size > most:
            raise CircuitTooLarge(
                f"at length {length} the grammar's circuit has more than {most:,} {kind}, "
                "which is the limit; use a shorter length or a simpler grammar"
            )


def no_string(length: int, exactly: bool = False) -> InputError:
    sizes, mend = (f"exactly {length}", "change") if exactly else (f"1 to {length}", "raise")
    return InputError(f"the grammar has no valid string of {sizes} symbols; {mend} the length or check the grammar")


class CircuitBuilder:
    """Collects edges between keys: integers, with gaps allowed, that rise from children to parents."""

    def __init__(self, length: int, vocab: int) -> None:
        self.slots, self.vocab = length + 2, vocab
        self.one = self.slots * vocab
        #: Keys from here on are the compiler's.
        self.first_free = self.one + self.slots
        self._first_padded = self.slots
        self._edges: list[Ints] = []
        self._weights = [np.array([[1.0, 0.0]])]

    def weights(self, mantissas: Floats, exponents: ArrayLike = 0) -> Ints:
        """The numbers by which `add` knows the positive weights mantissas · 2^exponents."""
        first = sum(map(len, self._weights))
        fractions, shifts = np.frexp(mantissas)
        self._weights.append(np.column_stack([fractions, shifts + np.asarray(exponents)]))
        return first + np.arange(len(mantissas))

    def leaf(self, slot: ArrayLike, token: ArrayLike) -> Ints:
        return np.asarray(slot) * self.vocab + np.asarray(token)

    def add(self, parent: ArrayLike, left: ArrayLike, right: ArrayLike, weight: ArrayLike = 0) -> None:
        """Add weight · left · right to parent. The four broadcast together."""
        edges = np.empty((4, *np.broadcast(parent, left, right, weight).shape), np.int64)
        edges[0], edges[1], edges[2], edges[3] = parent, left, right, weight
        self._edges.append(edges.reshape(4, -1))

    def padding(self, slot: ArrayLike) -> Ints:
        """PAD in every slot from `slot` on."""
        return self.one + self.slots - np.asarray(slot)

    def add_ending(self, parent: ArrayLike, length: ArrayLike, weight: ArrayLike = 0) -> None:
        """Add to parent the EOS and the padding that follow content of `length`."""
        slot = np.asarray(length) + 1
        self.add(parent, self.leaf(slot, EOS), self.padding(slot + 1), weight)
        self._first_padded = min(self._first_padded, int(slot.min()) + 1)

    def finish(self, body: int) -> Circuit:
        """The circuit for SOS followed by `body`, which is the highest key."""
        padded = np.arange(self._first_padded, self.slots)
        self.add(self.padding(padded), self.leaf(padded, PAD), self.padding(padded + 1))
        self.add(body + 1, self.leaf(0, SOS), body)
        keys = np.concatenate(self._edges, axis=1)
        self._edges.clear()
        node_keys = np.concatenate([np.arange(self.one + 1), np.unique(keys[0])])
        parent, left, right = (np.searchsorted(node_keys, row).astype(np.uint32) for row in keys[:3])
        weight = keys[3].astype(np.uint32)
        del keys
        root = len(node_keys) - 1
        leaf_derivatives = 2 * root - self.one

        derivative = np.empty(root + 1, np.uint32)
        derivative[: self.one] = leaf_derivatives + np.arange(self.one)
        derivative[self.one + 1 : root] = np.arange(leaf_derivatives - 1, root, -1)
        derivative[root] = self.one
        targets, firsts, seconds, weights = [parent], [left], [right], [weight]
        for child, sibling in ((left, right), (right, left)):
            varies = child != self.one
            targets.append(derivative[child[varies]])
            firsts.append(derivative[parent[varies]])
            seconds.append(sibling[varies])
            weights.append(weight[varies])

        target = np.concatenate(targets)
        order = np.argsort(target, kind="stable")
        starts = np.cumsum(np.bincount(target + 1, minlength=leaf_derivatives + self.one + 1), dtype=np.uint32)
        left, right = np.concatenate(firsts)[order], np.concatenate(seconds)[order]
        last = np.zeros(len(left), bool)
        last[starts[self.one + 2 :] - 1] = True
        weight = np.concatenate(weights)[order] if weight.any() else np.empty(0, np.uint32)
        table = np.concatenate(self._weights)
        return Circuit(starts, left, right, weight, last, table, self.slots, self.vocab, root, leaf_derivatives)
