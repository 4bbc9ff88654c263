"""Valid completions of a span: a search proposes them, and the constraint's judge has the last word."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from threading import Lock

import numpy as np
from scipy.special import log_softmax

from unmasklab.constraints.constraint import KEPT, Constraint
from unmasklab.constraints.terms.terms import Context
from unmasklab.constraints.tokens.graph import Graph
from unmasklab.constraints.tokens.lattice import Lattice, WeighedSlots, search
from unmasklab.constraints.tokens.lexicon import Lexicon
from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_SHORTEST_TOKENS

# Bytes of one constraint's graph. Past them it is dropped, and found again as it is needed.
MAX_GRAPH_BYTES = 150_000_000
# Nodes in the widest search for a completion, over all its slots. It runs only where narrower ones found none.
MAX_SEARCH_NODES = 40_000
# Draws from one lattice that the judge may turn down, and then searches with the faulty slots shaken.
REDRAWS, SHAKES = 24, 30
# A shaken slot keeps this share of its log-probabilities, cut off at the other number.
SHAKEN_SHARE, SHAKEN_FLOOR = 0.6, -30.0
# The beam of a search that only asks whether there is a text.
NARROW = 8

_GROWING = Lock()


@lru_cache(maxsize=4 * KEPT)
def _graph(start: Context, lexicon: Lexicon) -> Graph:
    return Graph(start, lexicon)


class Writer:
    def __init__(self, constraint: Constraint, lexicon: Lexicon) -> None:
        self.constraint, self.lexicon = constraint, lexicon

    def is_valid(self, tokens: Ints) -> bool:
        return not self._faulty(tokens).any()

    def lattice(
        self, span: WeighedSlots, greedy: bool, guides: Sequence[Ints], width: int = 0, style: int = 0
    ) -> Lattice:
        """By default with the constraint's own beam, which is wider on a short span."""
        start = self.constraint.starts[min(style, len(self.constraint.starts) - 1)]
        with _GROWING:
            if _graph(start, self.lexicon).bytes > MAX_GRAPH_BYTES:
                _graph.cache_clear()
            whole, width = 0 if width else self.constraint.whole, width or self.constraint.width(len(span.tokens))
            return search(_graph(start, self.lexicon), span, greedy, width, guides, whole)

    def complete(
        self,
        span: WeighedSlots,
        greedy: bool,
        rng: np.random.Generator,
        known: Ints | None,
        first: Lattice | None = None,
    ) -> Ints | None:
        """A valid completion, or None. `known` is one from before, and `first` the usual lattice, if at hand."""
        guides = [] if known is None else [known]
        lattice, width, style = first or self.lattice(span, greedy, guides), 0, 0
        if not lattice.found and known is None:
            lattice, width, style = self._widened(lattice, greedy)
        shakes, furthest, is_weighted = 0, 0, len(span.logs) > 0
        while lattice.found and shakes < SHAKES:
            for _ in range(1 if greedy else REDRAWS):
                tokens = lattice.draw(greedy, rng)
                if not (faulty := self._faulty(tokens)).any():
                    return tokens
            if style == 0 and len(self.constraint.starts) > 1:
                # The next style counts larger sizes, which may be all that is wrong.
                lattice, style = self.lattice(span, greedy, guides, width, 1), 1
                continue
            # Each fault further on gets its own tries.
            place = int(faulty.argmax())
            shakes, furthest = 0 if place > furthest else shakes + 1, max(place, furthest)
            # A fault that outlasts many shakes has its cause elsewhere.
            faulty |= shakes >= SHAKES // 2 or not faulty[span.masked].any()
            if is_weighted:
                span = span._replace(logs=list(_shaken(span.logs, faulty[span.masked], rng)))
            else:
                # Little noise tries the shortest texts first.
                span = span._replace(
                    logs=self._varied(tokens[span.masked], faulty[span.masked], 0.1 * 1.5**shakes, rng)
                )
            lattice, greedy = self.lattice(span, True, guides, width or 4 * NARROW, style), True
        return known

    def any_completion(self, tokens: Ints, masked: np.ndarray) -> Ints | None:
        if not masked.any():
            return tokens if self.is_valid(tokens) else None
        if masked.all() and len(self.shortest) <= len(tokens) and self.lexicon.end_ids:
            return np.pad(self.shortest, (0, len(tokens) - len(self.shortest)), constant_values=self.lexicon.end_ids[0])
        return self._short_completion(tokens, masked)

    @cached_property
    def shortest(self) -> Ints:
        """The fewest tokens that were found to make a valid text, without an end token."""
        slots = 2 * self.constraint.least + 16
        tokens = (
            self._short_completion(np.zeros(slots, int), np.ones(slots, bool))
            if slots <= 4 * MAX_SHORTEST_TOKENS
            else None
        )
        if tokens is not None:
            return tokens[: len(self.lexicon.pieces(tokens))]
        if slots > 4 * MAX_SHORTEST_TOKENS:
            raise InputError(f"the constraint's shortest text passes the limit of {MAX_SHORTEST_TOKENS:,} tokens")
        if not self.lexicon.has_every_byte:
            raise InputError("this model's tokens spell no text that the constraint accepts; choose a byte-level model")
        raise InputError(
            "the search found no text that the constraint accepts; check it for demands that contradict each other, "
            "and rewrite any look-behind or back-reference, which the search can only guess at"
        )

    def _short_completion(self, tokens: Ints, masked: np.ndarray) -> Ints | None:
        span = WeighedSlots(tokens, masked, ())
        first = self.lattice(span, True, [], self.constraint.width(len(tokens)) if self.constraint.finite else NARROW)
        return self.complete(span, True, np.random.default_rng(0), None, first)

    def _widened(self, lattice: Lattice, greedy: bool) -> tuple[Lattice, int, int]:
        """After a search that found nothing: wider ones, over all that the constraint allows."""
        style, widest = len(self.constraint.starts) - 1, MAX_SEARCH_NODES // len(lattice.span.tokens)
        for width in sorted({max(widest // 8, NARROW), max(widest, NARROW)}):
            if lattice.found or (lattice.complete and not style) or self.constraint.finite:
                break
            lattice = self.lattice(lattice.span, greedy, [], width, style)
            if lattice.found:
                return lattice, width, style
        return lattice, 0, style

    def _varied(self, tokens: Ints, faulty: np.ndarray, noise: float, rng: np.random.Generator) -> np.ndarray:
        """Log-probabilities for a search that has none. It keeps the tokens before the fault, and then ends soon."""
        logs, kept = np.full((len(tokens), len(self.lexicon.places)), -1, np.float32), int(faulty.argmax())
        logs[:kept] = SHAKEN_FLOOR
        logs[np.arange(kept), tokens[:kept]] = 0
        logs[faulty] -= noise * rng.random((int(faulty.sum()), logs.shape[1]), np.float32)
        return logs

    def _faulty(self, tokens: Ints) -> np.ndarray:
        """The slots that spell what the judge finds wrong, with one more on each side."""
        text = self.lexicon.text(tokens)
        fault = slice(0, 0) if text is None else self.constraint.fault(text)
        faulty = np.full(len(tokens), text is None)
        if text is not None and fault is not None:
            ends = np.cumsum([len(piece or b"") for piece in self.lexicon.pieces(tokens)])
            first, last = np.searchsorted(ends, [len(text[:end].encode()) for end in (fault.start, fault.stop)])
            faulty[first : last + 2] = True
        return faulty


def _shaken(logs: Sequence[np.ndarray], where: np.ndarray, rng: np.random.Generator) -> Iterable[np.ndarray]:
    noise = rng.gumbel(size=2 * len(logs[0])).astype(np.float32)
    for row, shake in zip(logs, where, strict=True):
        first = rng.integers(len(row))
        # A banned token stays so: it may be the mask.
        flatter = np.where(np.isneginf(row), row, SHAKEN_SHARE * row.clip(SHAKEN_FLOOR)) if shake else row
        yield log_softmax(flatter + noise[first : first + len(row)]) if shake else row
