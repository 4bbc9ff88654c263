"""Valid completions of a span: a search proposes them, and the constraint's judge has the last word.

The search knows most of a constraint, but not all. Take a list of distinct integers, and a model that is sure of
`[1, 2, 2]`. `Writer.complete` then takes these steps:

1. *Search.* The lattice holds lists of integers. Had it held nothing, wider searches would follow.
2. *Draw and judge.* Its best string is `[1, 2, 2]`, and the judge points at the second 2.
3. *Count more.* A constraint's second *style* counts the large sizes that its first leaves to the judge.
4. *Shake.* The slots at fault get flatter weights with noise, and the search runs again: `[1, 2, 7]` passes.

If all of it fails, a completion that is known from before stands. Without one, the result is a `DeadEnd`.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from threading import Lock
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from unmasklab.constraints.constraint import KEPT, Constraint
from unmasklab.constraints.terms.terms import Context
from unmasklab.constraints.tokens.graph import Graph
from unmasklab.constraints.tokens.lattice import Beam, Lattice, WeighedSlots, search
from unmasklab.constraints.tokens.lexicon import Lexicon
from unmasklab.core.arrays import Bools, Ints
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
# The beam of a search that only asks whether there is a text, and that of one which may run many times.
NARROW, MODEST = 8, 32

_GROWING = Lock()


@lru_cache(maxsize=4 * KEPT)
def _graph(start: Context, lexicon: Lexicon) -> Graph:
    return Graph(start, lexicon)


class DeadEnd(NamedTuple):
    """No valid completion was found."""

    #: The slot that no text got past, or at which the judge found the fault.
    slot: int
    #: Whether the search left nothing out. If it did, other weights may still lead to a text.
    certain: bool


class _Search(NamedTuple):
    """A lattice, and how to search like that again. Without a beam, the constraint's own was used."""

    lattice: Lattice
    beam: Beam | None = None
    style: int = 0


class Writer:
    def __init__(self, constraint: Constraint, lexicon: Lexicon) -> None:
        self.constraint, self.lexicon = constraint, lexicon

    def is_valid(self, tokens: Ints, reach: int = 0) -> bool:
        """Whether they spell a valid text, which does not end in the first `reach` slots."""
        return self.lexicon.text_length(tokens) >= reach and not self._faulty(tokens).any()

    def lattice(
        self, span: WeighedSlots, greedy: bool, guides: Sequence[Ints], beam: Beam | None = None, style: int = 0
    ) -> Lattice:
        """By default with the constraint's own beam, which is wider on a short span."""
        start = self.constraint.starts[style]
        beam = beam or Beam(self.constraint.width(len(span.tokens)), self.constraint.whole)
        with _GROWING:
            if _graph(start, self.lexicon).bytes > MAX_GRAPH_BYTES:
                _graph.cache_clear()
            return search(_graph(start, self.lexicon), span, greedy, beam, guides)

    def complete(
        self,
        span: WeighedSlots,
        greedy: bool,
        rng: np.random.Generator,
        known: Ints | None,
        first: Lattice | None = None,
    ) -> Ints | DeadEnd:
        """`known` is a valid completion from before, and `first` the usual lattice, if at hand."""
        guides = [] if known is None else [known]
        latest = _Search(first or self.lattice(span, greedy, guides))
        if not latest.lattice.found and known is None:
            latest = self._widened(latest.lattice, greedy)
        found = self._judged(latest, greedy, rng, guides)
        return known if isinstance(found, DeadEnd) and known is not None else found

    def any_completion(self, tokens: Ints, masked: Bools, reach: int) -> Ints | DeadEnd:
        """One that needs no model, and is short."""
        if not masked.any():
            return tokens if self.is_valid(tokens, reach) else self._fault_in(tokens)
        if masked.all() and len(self.shortest) <= len(tokens) and self.lexicon.end_ids:
            return np.pad(self.shortest, (0, len(tokens) - len(self.shortest)), constant_values=self.lexicon.end_ids[0])
        return self._short_completion(WeighedSlots(tokens, masked, (), reach))

    @cached_property
    def shortest(self) -> Ints:
        """The fewest tokens that were found to make a valid text, without an end token."""
        slots = 2 * self.constraint.least + 16
        if slots > 4 * MAX_SHORTEST_TOKENS:
            raise InputError(f"the constraint's shortest text passes the limit of {MAX_SHORTEST_TOKENS:,} tokens")
        found = self._short_completion(WeighedSlots(np.zeros(slots, int), np.ones(slots, bool), ()))
        if not isinstance(found, DeadEnd):
            return found[: self.lexicon.text_length(found)]
        if not self.lexicon.has_every_byte:
            raise InputError("this model's tokens spell no text that the constraint accepts; choose a byte-level model")
        raise InputError(
            "the search found no text that the constraint accepts; check it for demands that contradict each other, "
            "and rewrite any look-behind or back-reference, which the search can only guess at"
        )

    def _short_completion(self, span: WeighedSlots) -> Ints | DeadEnd:
        beam = Beam(self.constraint.width(len(span.tokens)) if self.constraint.finite else NARROW)
        return self.complete(span, True, np.random.default_rng(0), None, self.lattice(span, True, [], beam))

    def _widened(self, lattice: Lattice, greedy: bool) -> _Search:
        """After a search that found nothing: wider ones, over all that the constraint allows."""
        span, style = lattice.span, len(self.constraint.starts) - 1
        if self.constraint.finite:
            return _Search(lattice)
        if span.reach:
            # A beam that is wide at every slot would cost too much on a long span. Given tokens say where it must be.
            beams = [Beam(MODEST, retries=True)]
        else:
            widest = MAX_SEARCH_NODES // len(span.tokens)
            beams = [Beam(width) for width in sorted({max(widest // 8, NARROW), max(widest, NARROW)})]
        for beam in beams:
            if lattice.complete and not style:
                break
            lattice = self.lattice(span, greedy, [], beam, style)
            if lattice.found:
                return _Search(lattice, beam, style)
        return _Search(lattice)

    def _judged(
        self, latest: _Search, greedy: bool, rng: np.random.Generator, guides: Sequence[Ints]
    ) -> Ints | DeadEnd:
        """Draw, and search again, until the judge accepts a text."""
        lattice, beam, style = latest
        span, shakes, furthest = lattice.span, 0, 0
        if not lattice.found:
            return DeadEnd(len(lattice.layers) - 1, lattice.complete)
        while lattice.found and shakes < SHAKES:
            for _ in range(1 if greedy else REDRAWS):
                tokens = lattice.draw(greedy, rng)
                if not (faulty := self._faulty(tokens)).any():
                    return tokens
            if style == 0 and len(self.constraint.starts) > 1:
                lattice, style = self.lattice(span, greedy, guides, beam, style=1), 1
                continue
            # Each fault further on gets its own tries.
            place = int(faulty.argmax())
            shakes, furthest = 0 if place > furthest else shakes + 1, max(place, furthest)
            if shakes >= SHAKES // 2 or not faulty[span.masked].any():
                # The fault has its cause elsewhere.
                faulty[:] = True
            if len(latest.lattice.span.logs):
                logs: Sequence[np.ndarray] | np.ndarray = list(_shaken(span.logs, faulty[span.masked], rng))
            else:
                # Little noise tries the shortest texts first.
                logs = self._varied(tokens[span.masked], faulty[span.masked], 0.1 * 1.5**shakes, rng)
            span, greedy = span._replace(logs=logs), True
            lattice = self.lattice(span, greedy, guides, beam or Beam(MODEST), style)
        return DeadEnd(int(self._faulty(tokens).argmax()), certain=False)

    def _fault_in(self, tokens: Ints) -> DeadEnd:
        """Of a full span. A schema's judge says where; of other texts only the search can."""
        if self.constraint.notation != "json_schema":
            lattice = self.lattice(WeighedSlots(tokens, np.zeros(len(tokens), bool), ()), True, [])
            if not lattice.found:
                return DeadEnd(len(lattice.layers) - 1, certain=True)
        return DeadEnd(int(self._faulty(tokens).argmax()), certain=True)

    def _varied(self, tokens: Ints, faulty: Bools, noise: float, rng: np.random.Generator) -> np.ndarray:
        """Log-probabilities for a search that has none. It keeps the tokens before the fault, and then ends soon."""
        logs, kept = np.full((len(tokens), len(self.lexicon.places)), -1, np.float32), int(faulty.argmax())
        logs[:kept] = SHAKEN_FLOOR
        logs[np.arange(kept), tokens[:kept]] = 0
        logs[faulty] -= noise * rng.random((int(faulty.sum()), logs.shape[1]), np.float32)
        return logs

    def _faulty(self, tokens: Ints) -> Bools:
        """The slots that spell what the judge finds wrong, with one more on each side."""
        text = self.lexicon.text(tokens)
        fault = slice(0, 0) if text is None else self.constraint.fault(text)
        faulty = np.full(len(tokens), text is None)
        if text is not None and fault is not None:
            ends = np.cumsum([len(piece or b"") for piece in self.lexicon.pieces(tokens)])
            first, last = np.searchsorted(ends, [len(text[:end].encode()) for end in (fault.start, fault.stop)])
            faulty[first : last + 2] = True
        return faulty


def _shaken(logs: Sequence[np.ndarray], where: Bools, rng: np.random.Generator) -> Iterable[np.ndarray]:
    """The rows at `where`, flatter and with noise. Each takes its own stretch of one draw of noise, which is costly."""
    noise = rng.gumbel(size=2 * len(logs[0])).astype(np.float32)
    for row, shake in zip(logs, where, strict=True):
        first = rng.integers(len(row))
        if not shake:
            yield row
            continue
        # A banned token stays so: it may be the mask.
        flatter = np.where(np.isneginf(row), row, SHAKEN_SHARE * row.clip(SHAKEN_FLOOR))
        yield log_softmax(flatter + noise[first : first + len(row)])
