"""An interpolated n-gram, fitted to a stream of symbol numbers.

After a context h that was seen c(h) times, with t(h) different symbols next, the symbol w has the probability
(c(h, w) + s·t(h)·P(w | h without its oldest symbol)) / (c(h) + s·t(h)). The smoothing s = 1 is Witten and Bell's.
The empty context takes plain frequencies, and one that was never seen takes the next shorter one's.
"""

from dataclasses import dataclass

import numpy as np

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_DENSE_WEIGHTS, MAX_EDGES
from unmasklab.targets.weighted import SILENT, NGram, WeightedAutomaton

# A pass spends about as long on one arc as on this many entries of a dense table.
ENTRIES_PER_ARC = 15


@dataclass(frozen=True)
class _Level:
    """The contexts of one length, and the pairs of a context and a next symbol that were seen.

    The pairs, in their order, are the next level's contexts.
    """

    #: For each context: the one of the level before that lacks its oldest symbol, and that one's share.
    shorter: Ints
    backoff: Floats
    #: For each pair.
    context: Ints
    symbol: Ints
    weight: Floats


def fit_ngram(stream: Ints, symbols: int, order: int, smoothing: float, lines: bool) -> NGram | WeightedAutomaton:
    """The same law as a table or as arcs, whichever makes a pass quicker.

    With `lines`, the number `symbols` ends each line of the stream, and strings begin and end as lines do.
    """
    levels = _count(stream, symbols, order, smoothing, lines)
    arcs = len(levels[-1].symbol) + len(levels[-1].backoff) + symbols * sum(len(level.backoff) for level in levels[:-1])
    entries = symbols * (symbols + 1) ** (order - 1)
    # With lines, the start is the context of one line's end, which is the last pair of the empty context.
    start = len(levels[0].symbol) if lines and order > 1 else 0
    if order == 1 or entries <= min(ENTRIES_PER_ARC * arcs, MAX_DENSE_WEIGHTS):
        return _as_table(levels, symbols, start, lines)
    if arcs > MAX_EDGES:
        raise InputError(f"the n-gram has {arcs:,} arcs, past the limit of {MAX_EDGES:,}; lower its order or vocab")
    return _as_arcs(levels, symbols, start, lines)


def _count(stream: Ints, symbols: int, order: int, smoothing: float, lines: bool) -> list[_Level]:
    levels: list[_Level] = []
    # The context before each place of the stream, or -1 where none is as long as this level's.
    before, shorter, keys = np.zeros(len(stream), np.int64), np.zeros(1, np.int64), np.empty(0, np.int64)
    for size in range(order):
        counted, earlier_keys = before >= 0, keys
        pairs = before * (symbols + 1) + stream
        keys, pair, counts = _tally(pairs[counted])
        context, symbol = np.divmod(keys, symbols + 1)
        # The empty context has no shorter one to lean on.
        spare = (smoothing if size else 0.0) * np.bincount(context, minlength=len(shorter))
        total = np.bincount(context, counts, len(shorter)) + spare
        backoff = np.divide(spare, total, out=np.ones(len(total)), where=total > 0)
        levels.append(_Level(shorter, backoff, context, symbol, counts / total[context]))
        shorter = np.searchsorted(earlier_keys, shorter[context] * (symbols + 1) + symbol)
        # Each pair is the context of the next place, unless a line ends with it.
        before[counted] = np.where((stream[counted] == symbols) & (size > 0), -1, pair)
        before = np.roll(before, 1)
        if not lines:
            before[0] = -1
    return levels


def _tally(numbers: Ints) -> tuple[Ints, Ints, Ints]:
    """The distinct numbers in order, each number's place among them, and how often each of them comes."""
    if numbers.max(initial=0) > len(numbers):
        return np.unique(numbers, return_inverse=True, return_counts=True)
    # A long text has few distinct pairs, and counting them is far quicker than sorting it.
    counts = np.bincount(numbers)
    distinct = np.flatnonzero(counts)
    return distinct, (np.cumsum(counts > 0) - 1)[numbers], counts[distinct]


def _written_out(levels: list[_Level], symbols: int, order: int) -> tuple[Floats, Ints]:
    """For the contexts of all `levels` in turn: each symbol's probability, and the longest context that it leads to."""
    rows, moves, states = [np.zeros((1, symbols + 1))], [np.zeros((1, symbols + 1), np.int64)], 0
    for size, level in enumerate(levels):
        states += len(level.backoff)
        rows.append(level.backoff[:, None] * rows[-1][level.shorter])
        rows[-1][level.context, level.symbol] += level.weight
        moves.append(moves[-1][level.shorter])
        if size < order - 1:
            moves[-1][level.context, level.symbol] = states + np.arange(len(level.symbol))
    return np.concatenate(rows[1:]), np.concatenate(moves[1:])


def _as_table(levels: list[_Level], symbols: int, start: int, lines: bool) -> NGram:
    rows, moves = _written_out(levels, symbols, len(levels))
    moves[:, symbols], states = start, np.array(start)
    for _ in levels[1:]:
        states = moves[states]
    return NGram(table=rows[states, :symbols], end=rows[states, symbols] if lines else None)


def _as_arcs(levels: list[_Level], symbols: int, start: int, lines: bool) -> WeightedAutomaton:
    """Only the longest contexts back off by a silent arc. A second such arc would forget a symbol that counts."""
    top = levels[-1]
    rows, moves = _written_out(levels[:-1], symbols, len(levels))
    longest, shorter = len(rows) + np.arange(len(top.backoff)), len(rows) - len(levels[-2].backoff) + top.shorter
    state, read = np.nonzero(rows)
    source = np.concatenate([state, longest[top.context], longest])
    symbol = np.concatenate([read, top.symbol, np.full(len(longest), SILENT)])
    target = np.concatenate([moves[state, read], moves[shorter[top.context], top.symbol], shorter])
    weight = np.concatenate([rows[state, read], top.weight, top.backoff])
    # A seen n-gram has two paths. For the likeliest string, its own arc takes the other's weight too.
    best = weight.copy()
    best[len(state) : -len(longest)] += top.backoff[top.context] * rows[shorter[top.context], top.symbol]
    # A line's end is a silent arc to one last state.
    ends, states, kept = symbol == symbols, np.arange(len(rows) + len(longest) + 1), weight > 0
    return WeightedAutomaton(
        initial=(states == start).astype(float),
        source=source[kept],
        symbol=np.where(ends, SILENT, symbol)[kept],
        target=np.where(ends, states[-1], target)[kept],
        weight=weight[kept],
        best_weight=best[kept],
        end=(states == states[-1]).astype(float) if lines else None,
    )
