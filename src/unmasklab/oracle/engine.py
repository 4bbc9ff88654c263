"""A circuit under one set of leaf weights: the kernels, with their memory taken care of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.oracle import kernels, shortcuts
from unmasklab.oracle.arithmetic import BEST, PLAIN, WIDE, in_system, workspace
from unmasklab.oracle.circuit import Circuit
from unmasklab.oracle.lanes import WIDTH, Room
from unmasklab.targets.vocabulary import EOS, MASK

# Plain numbers stay within this of 1, which leaves room below float64's 2¹⁰²⁴.
LOG_PLAIN_RANGE = 900 * np.log(2)
# Up to this many canvases are quicker one at a time than in the lanes of one block.
FEW_CANVASES = 3
# Past this many nats a slot, so few slots are sure that looking for them first does not pay.
RICH = 0.4
ONE = np.array([1.0, 0.0])


class Tilt(NamedTuple):
    """Further weights for the leaves of some slots of each canvas."""

    where: Bools
    #: From 0 to 1, a row for each true entry of `where`: (n, vocab). Or else (row, slot, vocab).
    factors: Floats


@dataclass(frozen=True)
class Engine:
    """Canvases must be checked already. Methods that return two arrays give the log totals second."""

    circuit: Circuit
    #: (leaf, 2): mantissa and exponent.
    weights: Floats
    system: tuple[int, ...] = PLAIN
    #: The log of a bound on every node. Without weights, it is the number of strings.
    log_ceiling: float = 0.0

    @classmethod
    def counting(cls, circuit: Circuit) -> "Engine":
        """Every leaf weighs 1, so that a string weighs what the circuit's edges give it."""
        return cls(circuit, np.tile(ONE, (circuit.slots * circuit.vocab, 1)))._in_range()

    @property
    def vocab(self) -> int:
        return self.circuit.vocab

    @property
    def edges(self) -> int:
        return int(self.circuit.starts[self.circuit.root + 1])

    def with_equal_lengths(self) -> "Engine":
        """Weigh each EOS by one over the weight of the strings that end there."""
        circuit = self.circuit
        derivatives = np.zeros_like(self.weights)
        self._run(kernels.derivatives, np.full((1, circuit.slots), MASK), None, derivatives)
        # The derivative by an EOS leaf is that weight, and unlike the marginal it cannot underflow.
        mantissas, exponents = derivatives[EOS :: circuit.vocab].T
        occurs = mantissas > 0
        fractions, shifts = np.frexp(1 / mantissas[occurs])
        weights = self.weights.copy()
        weights[EOS :: circuit.vocab][occurs] = np.column_stack([fractions, shifts - exponents[occurs]])
        return replace(self, weights=weights)._in_range()

    def log_total(self, canvas: Ints, tilt: Tilt | None = None) -> Floats:
        if tilt is None and len(canvas) > WIDTH:
            distinct, kinds = shortcuts.merged(canvas)
            return self._run(kernels.count, distinct, None)[kinds]
        log_total = self._run(kernels.count, canvas, tilt)
        return self._widened.log_total(canvas, tilt) if self._underflowed(log_total, tilt) else log_total

    def marginals(self, canvas: Ints, tilt: Tilt | None = None) -> tuple[Floats, Floats]:
        out = np.empty((len(canvas), len(self.weights)))
        log_total = self._run(kernels.marginals, canvas, tilt, self._scratch(canvas), out)
        if self._underflowed(log_total, tilt):
            return self._widened.marginals(canvas, tilt)
        return out.reshape(*canvas.shape, self.circuit.vocab), log_total

    def marginals_at(self, canvas: Ints, places: Ints, tilt: Tilt | None = None) -> tuple[Floats, Floats]:
        """The rows at `places`, which are flat indices of (canvas, slot) in any order: (place, vocab)."""
        out, order = np.empty((len(places), self.circuit.vocab)), np.argsort(places, kind="stable")
        log_total = self._run(kernels.marginals_at, canvas, tilt, self._scratch(canvas), places, order, out)
        if self._underflowed(log_total, tilt):
            return self._widened.marginals_at(canvas, places, tilt)
        return out, log_total

    def rows_at(self, canvas: Ints, places: Ints) -> tuple[Floats, Bools]:
        """The rows at the rising `places`, and the dead ends. Only distinct canvases that leave a choice get a pass."""
        rows = np.empty((len(places), self.circuit.vocab))
        if len(canvas) > 2 * WIDTH and self.log_ceiling < RICH * self.circuit.slots:
            bits = workspace("bits", self.circuit.leaf_derivatives + len(self.weights), shortcuts.WORDS)
            dead_end, has_choice = shortcuts.sure_rows(self.circuit, bits, canvas, places, rows)
            if not has_choice.any():
                return rows, dead_end
        else:
            dead_end, has_choice = None, np.ones(len(canvas), bool)
        distinct, kinds, moved, order = shortcuts.merged_with_places(canvas, has_choice, places)
        log_total = self._run(kernels.marginals_at, distinct, None, self._scratch(distinct), moved, order, rows)
        return rows, (log_total == -np.inf)[kinds] if dead_end is None else dead_end

    def sample(
        self, canvas: Ints, rng: np.random.Generator, tilt: Tilt | None = None, *, over_marginals: bool = False
    ) -> tuple[Ints, Floats]:
        """With `over_marginals` each factor is divided by its leaf's marginal, and the totals lose their meaning."""
        kernel = kernels.sample_over_marginals if over_marginals else kernels.sample
        completed, log_total = self._walk(kernel, canvas, tilt, rng.bit_generator.random_raw(len(canvas) + WIDTH))
        if self._underflowed(log_total, tilt):
            return self._widened.sample(canvas, rng, tilt, over_marginals=over_marginals)
        return completed, log_total

    def likeliest(self, canvas: Ints, tilt: Tilt | None = None) -> tuple[Ints, Floats]:
        """The completion by the heaviest path or parse, and the log of its weight.

        Under a tilt, the weight is the product of the tilt's factors alone.
        """
        engine = self._best if tilt is None else self._best_unweighted
        return engine._walk(kernels.sample, canvas, tilt, np.zeros(len(canvas) + WIDTH, np.uint64))

    def _in_range(self) -> "Engine":
        """In plain numbers if they can hold every product of a parse's weights, and every sum of those."""
        blank = np.full((1, self.circuit.slots), MASK)
        # No node exceeds the total with each weight raised to 1, and none but 0 is below the lightest parse's
        # weight with each lowered to 1.
        raised = self._reweighed(lambda logs: logs.clip(min=0), PLAIN)
        log_ceiling = float(raised.log_total(blank)[0])
        lowered = self._reweighed(lambda logs: (-logs).clip(min=0), BEST)
        is_light = lowered.weights[:, 1].any() or lowered.circuit.weights[:, 1].any()
        fits = log_ceiling < LOG_PLAIN_RANGE and not (is_light and lowered.log_total(blank)[0] > LOG_PLAIN_RANGE)
        return replace(self, system=PLAIN if fits else WIDE, log_ceiling=log_ceiling)

    def _reweighed(self, change: Callable[[Floats], Floats], system: tuple[int, ...]) -> "Engine":
        """With each weight's base-2 logarithm changed, and rounded up."""

        def changed(numbers: Floats) -> Floats:
            return np.column_stack([np.ones(len(numbers)), np.ceil(change(in_system(numbers, BEST)[:, 1]))])

        return Engine(self.circuit._replace(weights=changed(self.circuit.weights)), changed(self.weights), system)

    @cached_property
    def _widened(self) -> "Engine":
        return replace(self, system=WIDE)

    @cached_property
    def _best(self) -> "Engine":
        return replace(self, system=BEST)

    @cached_property
    def _best_unweighted(self) -> "Engine":
        return self._reweighed(np.zeros_like, BEST)

    @cached_property
    def _inputs(self) -> tuple[Circuit, kernels.Leaves]:
        """The circuit and its leaves, with their weights in this engine's system."""
        weights, nowhere = in_system(self.weights, self.system), np.empty(0, np.int64)
        circuit = self.circuit._replace(weights=in_system(self.circuit.weights, self.system))
        return circuit, kernels.Leaves(weights, nowhere, nowhere, weights, nowhere)

    def _underflowed(self, log_total: Floats, tilt: Tilt | None) -> bool:
        """A product that underflows loses under 2⁻¹⁰²², so a total far above that times the ceiling is exact."""
        return (
            tilt is not None and self.system == PLAIN and bool((log_total < self.log_ceiling - LOG_PLAIN_RANGE).any())
        )

    def _walk(
        self, kernel: Callable[..., None], canvas: Ints, tilt: Tilt | None, seeds: NDArray[np.uint64]
    ) -> tuple[Ints, Floats]:
        completed, scratch = canvas.copy(), self._scratch(canvas)
        return completed, self._run(kernel, completed, tilt, scratch, Room(seeds.view(np.float64), scratch.lanes))

    def _scratch(self, canvas: Ints) -> Room:
        return workspace("scratch", self.circuit.root + 1, _width(canvas))

    def _run(self, kernel: Callable[..., None], canvas: Ints, tilt: Tilt | None, *arguments: object) -> Floats:
        circuit, leaves = self._inputs
        if tilt is not None:
            places = np.flatnonzero(tilt.where)
            sources = places if tilt.factors.ndim == 3 else np.arange(len(places))
            factors = np.require(tilt.factors, np.float64, ["C", "W"]).reshape(-1, circuit.vocab)
            bounds = np.searchsorted(places, np.arange(len(canvas) + 1) * circuit.slots)
            leaves = kernels.Leaves(leaves.weights, places, sources, factors, bounds)
        log_totals = np.empty(len(canvas))
        work = workspace("nodes", circuit.leaf_derivatives, _width(canvas), self.system)
        kernel(circuit, work, leaves, canvas, log_totals, *arguments)
        return log_totals


def _width(canvas: Ints) -> int:
    return 1 if len(canvas) <= FEW_CANVASES else WIDTH
