"""A circuit under one set of leaf weights: the kernels, with their memory taken care of."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from unmasklab.arrays import Bools, Floats, Ints
from unmasklab.grammars.vocabulary import EOS, MASK
from unmasklab.oracle import kernels
from unmasklab.oracle.arithmetic import workspace
from unmasklab.oracle.circuit import Circuit

# Leaves room below float64's 2¹⁰²⁴ for a prior's weights, which are reciprocals of counts.
LARGEST_PLAIN_TOTAL = 2.0**900


@dataclass(frozen=True)
class Engine:
    """Canvases must be checked already. Methods that return two arrays give the log totals second."""

    circuit: Circuit
    #: (leaf, 2): mantissa and exponent.
    weights: Floats
    wide: bool

    @classmethod
    def counting(cls, circuit: Circuit) -> "Engine":
        """Every string weighs 1."""
        weights = np.tile([1.0, 0.0], (circuit.slots * circuit.vocab, 1))
        plain = cls(circuit, weights, wide=False)
        fits = plain.log_total(np.full((1, circuit.slots), MASK))[0] < np.log(LARGEST_PLAIN_TOTAL)
        return plain if fits else cls(circuit, weights, wide=True)

    def with_equal_lengths(self) -> "Engine":
        """Weigh each EOS by one over the number of strings that end there."""
        circuit = self.circuit
        derivatives = np.zeros_like(self.weights)
        self._run(kernels.derivatives, np.full((1, circuit.slots), MASK), derivatives)
        # The derivative by an EOS leaf is that number, and unlike the marginal it cannot underflow.
        mantissas, exponents = derivatives[EOS :: circuit.vocab].T
        occurs = mantissas > 0
        weights = self.weights.copy()
        weights[EOS :: circuit.vocab][occurs] = np.column_stack([1 / mantissas[occurs], -exponents[occurs]])
        return Engine(circuit, weights, self.wide)

    def log_total(self, canvas: Ints) -> Floats:
        return self._run(kernels.count, canvas)

    def marginals(self, canvas: Ints) -> tuple[Floats, Floats]:
        out = np.empty((len(canvas), len(self.weights)))
        log_total = self._run(kernels.marginals, canvas, self._rows(), out)
        return out.reshape(*canvas.shape, self.circuit.vocab), log_total

    def marginals_at(self, canvas: Ints, where: Bools) -> tuple[Floats, Floats]:
        places = np.flatnonzero(where)
        out = np.empty((len(places), self.circuit.vocab))
        return out, self._run(kernels.marginals_at, canvas, self._rows(), places, out)

    def sample(self, canvas: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
        completed = canvas.copy()
        return completed, self._run(kernels.sample, completed, rng)

    def _rows(self) -> Floats:
        return workspace(len(self.weights), wide=False)

    def _run(self, kernel: Callable[..., None], canvas: Ints, *arguments: object) -> Floats:
        totals = np.empty((len(canvas), 2))
        kernel(
            self.circuit, workspace(self.circuit.leaf_derivatives, self.wide), self.weights, canvas, totals, *arguments
        )
        with np.errstate(divide="ignore"):
            return np.log(totals[:, 0]) + totals[:, 1] * np.log(2)
