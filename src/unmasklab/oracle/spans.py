"""A context-free grammar, laid over the spans of the canvas as a circuit.

With S -> "a" T | "a" "b" and T -> S "b" at length 4, S fills the widths 2 and 4, and T the width 3. From (S, 4) at
offset 0 a parse reaches (T, 3) at offset 1, and from that (S, 2) at offset 1. Each becomes a node, with an edge for
each rule and split: (S, 4, 0) is the leaf "a" of the first slot times (T, 3, 1). No parse has (S, 2) at offset 2, so
that gets no node.
"""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np

from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_RULE_WIDTHS
from unmasklab.languages.context_free import ContextFree, Rules
from unmasklab.oracle.circuit import Circuit, CircuitBuilder, CircuitTooLarge, check_size, no_string
from unmasklab.oracle.trellis import places_of
from unmasklab.targets.vocabulary import Vocabulary
from unmasklab.targets.weighted import WeightedContextFree, token_ids


def compile_context_free(grammar: ContextFree, vocabulary: Vocabulary, length: int) -> Circuit:
    def compiled(written: ContextFree) -> Circuit:
        builder, rules = CircuitBuilder(length, vocabulary.size), written.normal_form()
        return _lay_out(builder, rules, {head: [0] * len(rules[head]) for head in rules}, written.start, vocabulary)

    try:
        return compiled(grammar)
    except CircuitTooLarge:
        # Only as a second try, since other nodes give other draws from the same seed.
        return compiled(grammar.with_joined_lists())


def compile_weighted_rules(grammar: WeightedContextFree, vocabulary: Vocabulary, length: int) -> Circuit:
    def named(symbol: Hashable) -> Hashable:
        # Wrapped, since a nonterminal may be spelt as a word is.
        return vocabulary.names[int(token_ids(symbol))] if isinstance(symbol, int) else (symbol,)

    builder = CircuitBuilder(length, vocabulary.size)
    rules: Rules = {named(head): [tuple(map(named, body)) for body, _ in ways] for head, ways in grammar.normal.items()}
    logs = np.array([log for ways in grammar.normal.values() for _, log in ways])
    numbers = iter(builder.weights(np.exp2(logs - np.floor(logs)), np.floor(logs)).tolist())
    weights = {head: [next(numbers) for _ in bodies] for head, bodies in rules.items()}
    return _lay_out(builder, rules, weights, named(grammar.start), vocabulary)


class Widths:
    """Which widths of span each symbol can fill, as the bits of an integer."""

    def __init__(self, rules: Rules, vocabulary: Vocabulary, length: int) -> None:
        if sum(map(len, rules.values())) * length > MAX_RULE_WIDTHS:
            raise InputError(
                f"the grammar's rules times the length pass {MAX_RULE_WIDTHS:,}, which is the limit; "
                "use a shorter length or a simpler grammar"
            )
        self.length = length
        self._bits: dict[Hashable, int] = {**dict.fromkeys(vocabulary.ids, 1 << 1), **dict.fromkeys(rules, 0)}
        #: The same with bit `length` − width for each width, so that one AND finds all the splits of a pair.
        self._mirrored = {symbol: bits and 1 << length - 1 for symbol, bits in self._bits.items()}
        for width in range(1, length + 1):
            for head, bodies in rules.items():
                if any(self._split_bits(body, width) for body in bodies):
                    self._bits[head] |= 1 << width
                    self._mirrored[head] |= 1 << length - width

    def of(self, symbol: Hashable) -> list[int]:
        return _set_bits(self._bits[symbol])

    def splits(self, body: tuple[Hashable, ...], width: int) -> list[int]:
        """The widths that the first symbol of `body` can take when the whole fills `width`."""
        return _set_bits(self._split_bits(body, width))

    def _split_bits(self, body: tuple[Hashable, ...], width: int) -> int:
        return self._bits[body[0]] & (self._mirrored[body[1]] >> self.length - width if body[1:] else 1 << width)


def _set_bits(bits: int) -> list[int]:
    places = []
    while bits:
        places.append(bits.bit_length() - 1)
        bits ^= 1 << places[-1]
    return places[::-1]


def _lay_out(
    builder: CircuitBuilder, rules: Rules, weights: dict[Hashable, list[int]], start: Hashable, vocabulary: Vocabulary
) -> Circuit:
    """A node for each (symbol, width, offset) in some parse: the weight of what it derives there."""
    length = builder.slots - 2
    widths = Widths(rules, vocabulary, length)
    lengths = widths.of(start)
    if not lengths:
        raise no_string(length)
    used = list(_used_spans(rules, widths, start, leaves=builder.one))
    rank = {symbol: number for number, symbol in enumerate(rules)}

    def key(symbol: Hashable, width: int, offset: int = 0) -> tuple[int, int]:
        """The builder's key for its node at `offset`, and how much that rises with each further offset."""
        if symbol not in rank:
            return (offset + 1) * builder.vocab + vocabulary.ids[str(symbol)], builder.vocab
        return builder.first_free + (width * len(rules) + rank[symbol]) * length + offset, 1

    # Each way to fill a (symbol, width) is listed once, and then repeated for all the offsets of that item.
    # A way is seven numbers: its item, its weight, the parent's key, and a key and a rise for each of two children.
    ways, item_of_offset, all_offsets = array("q"), array("q"), array("q")
    for item, (head, width, offset_bits) in enumerate(used):
        all_offsets.extend(_set_bits(offset_bits))
        item_of_offset.extend([item] * offset_bits.bit_count())
        for body, weight in zip(rules[head], weights[head], strict=True):
            for split in widths.splits(body, width):
                rest = key(body[1], width - split, split) if body[1:] else (builder.one, 0)
                ways.extend((item, weight, key(head, width)[0], *key(body[0], split), *rest))
    items, *columns = np.reshape(ways, (-1, 7)).T
    offsets = np.take(all_offsets, places_of(np.asarray(item_of_offset), items))
    weight_of, parent, left, left_rise, right, right_rise = np.repeat(columns, np.bincount(item_of_offset)[items], 1)
    builder.add(parent + offsets, left + left_rise * offsets, right + right_rise * offsets, weight_of)
    del offsets, weight_of, parent, left, left_rise, right, right_rise

    endings = builder.first_free + (length + 1) * len(rules) * length + np.array(lengths)
    builder.add_ending(endings, lengths)
    whole = int(endings[-1]) + 1
    builder.add(whole, [key(start, width)[0] for width in lengths], endings)
    return builder.finish(whole)


def _used_spans(rules: Rules, widths: Widths, start: Hashable, leaves: int) -> Iterator[tuple[Hashable, int, int]]:
    """Each (symbol, width) that the start reaches, with its offsets as the bits of an integer."""
    used: dict[tuple[Hashable, int], int] = defaultdict(int)
    used.update({(start, width): 1 for width in widths.of(start)})
    nodes, edges = leaves, 0
    for width in range(widths.length, 0, -1):
        for head in reversed(rules):
            offsets = used.pop((head, width), 0)
            if not offsets:
                continue
            nodes += offsets.bit_count()
            for body in rules[head]:
                splits = widths.splits(body, width)
                edges += len(splits) * offsets.bit_count()
                for split in splits:
                    used[body[0], split] |= offsets
                    if len(body) == 2:
                        used[body[1], width - split] |= offsets << split
            check_size(nodes, edges, widths.length)
            yield head, width, offsets
