"""The three number systems of the dense engine.

*Scaled* numbers are float64, divided by their sum at each slot. That loses nothing while every number is 0 or tame,
which each step checks. *Logs* serve otherwise: they still multiply matrices, one band of magnitudes at a time.
*Best* is logs with max in place of sum.
"""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from unmasklab.core.arrays import Floats
from unmasklab.oracle.dense import kernels
from unmasklab.oracle.dense.kernels import BY_PRODUCT, TAME

# In nats. The product of two numbers from the bottom of a band does not underflow.
BAND = 340.0


class Underflow(Exception):
    """Scaled numbers could lose a state."""


def log(values: Floats) -> Floats:
    with np.errstate(divide="ignore"):
        return np.log(values)


def finite(logs: Floats) -> Floats:
    """0 in place of −inf, for logs that are to be subtracted."""
    return np.where(logs > -np.inf, logs, 0)


def log_sum(logs: Floats, axis: int) -> Floats:
    top = finite(logs.max(axis=axis, keepdims=True))
    return log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis)


def _bands(logs: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Parts that sum to exp(logs), each as plain numbers within a band of 1, and the log of each row's scale."""
    while (top := logs.max(axis=(1, 2), keepdims=True)).max(initial=-np.inf) > -np.inf:
        inside = logs > top - BAND
        yield np.exp(logs - finite(top), where=inside, out=np.zeros(logs.shape)), finite(top)
        logs = np.where(inside, -np.inf, logs)


class Weights:
    """A table, (oldest, kept, new), in the form that each system needs."""

    def __init__(self, values: Floats) -> None:
        self.values = np.ascontiguousarray(values)
        self.top = float(values.max()) or 1.0
        self.is_tame = bool(values.min(where=values > 0, initial=self.top) / self.top >= TAME)

    @cached_property
    def scaled(self) -> Floats:
        if not self.is_tame:
            raise Underflow
        return self.values / self.top

    @cached_property
    def logs(self) -> Floats:
        return log(self.values)

    @cached_property
    def bands(self) -> list[tuple[Floats, float]]:
        parts = _bands(self.logs.reshape(1, 1, -1))
        return [(part.reshape(self.values.shape), top.item()) for part, top in parts]

    @cached_property
    def reversed(self) -> "Weights":
        return Weights(self.values.transpose(2, 1, 0))

    def before(self, states: Floats) -> Floats:
        """Flat states as (row, oldest, kept)."""
        return states.reshape(len(states), *self.values.shape[:2])

    def after(self, states: Floats) -> Floats:
        """Flat states as (row, kept, new)."""
        return states.reshape(len(states), *self.values.shape[1:])


class Scaled:
    one, zero = 1.0, 0.0
    logs_of = staticmethod(log)
    total = staticmethod(log_sum)

    @staticmethod
    def product(logs: Floats, table: Weights) -> Floats:
        return Logs.product(logs, table)

    @staticmethod
    def advance(states: Floats, table: Weights, log_seen: Floats, out: Floats) -> Floats:
        """Fill `out` with the states after a step, and give the log of what each row was divided by."""
        seen, log_top, is_tame = kernels.exponentiate(log_seen)
        ways, before = kernels.choose_ways(states, seen), table.before(states)
        products = kernels.gathered(before, ways == BY_PRODUCT) @ table.scaled.transpose(1, 0, 2)
        sums = kernels.advance(before, table.scaled, seen, ways, np.ascontiguousarray(products), table.after(out))
        if not (is_tame and kernels.normalise(out, sums)):
            raise Underflow
        return finite(log(sums) + log_top + np.log(table.top))

    @staticmethod
    def stop(states: Floats, end: Weights) -> Floats:
        """The log of each row's weight of ending here."""
        return log(states @ end.scaled.ravel()) + np.log(end.top)

    @staticmethod
    def retreat(
        earlier: Floats,
        states: Floats,
        futures: Floats,
        table: Weights,
        end: Weights,
        log_stops: Floats,
        log_ratios: Floats,
    ) -> tuple[Floats, Floats]:
        """The posterior of a step's new value, and the futures of the `earlier` states.

        A state times its future is its posterior. `log_stops` weighs `end` in it, and `log_ratios` is what the step
        saw, over what it divided by.
        """
        seen, log_top, _ = kernels.exponentiate(log_ratios)
        ratios = seen * np.exp(np.minimum(log_top + np.log(table.top), -3 * np.log(TAME)))[:, None]
        stops, futures = np.exp(log_stops + np.log(end.top)), table.after(futures)
        ending = end.scaled.reshape(futures.shape[1:])
        posterior = kernels.absorb(table.after(states), futures, stops, ending, ratios)
        ways = kernels.choose_ways(earlier, seen)
        products = futures.compress(ways == BY_PRODUCT, axis=0).transpose(1, 0, 2) @ table.scaled.transpose(1, 2, 0)
        return posterior, kernels.retreat(
            table.before(earlier), table.scaled, futures, ways, np.ascontiguousarray(products)
        )


class Logs:
    """The same operations as `Scaled`."""

    one, zero = 0.0, -np.inf
    logs_of = staticmethod(np.asarray)
    total: Callable[[Floats, int], Floats] = staticmethod(log_sum)

    @staticmethod
    def product(logs: Floats, table: Weights) -> Floats:
        """The logs of states after a step, (row, kept, new), from those before it."""
        total = np.full((len(logs), *table.values.shape[1:]), -np.inf)
        for states, scale in _bands(table.before(logs)):
            by_kept = np.ascontiguousarray(states.transpose(2, 0, 1))
            for part, top in table.bands:
                product = (by_kept @ part.transpose(1, 0, 2)).transpose(1, 0, 2)
                np.logaddexp(total, log(product) + (scale + top), out=total)
        return total

    @classmethod
    def advance(cls, states: Floats, table: Weights, log_seen: Floats, out: Floats) -> Floats:
        np.add(cls.product(states, table), log_seen[:, None], out=table.after(out))
        top = finite(out.max(axis=1))
        out -= top[:, None]
        return top

    @classmethod
    def stop(cls, states: Floats, end: Weights) -> Floats:
        return cls.total(states + end.logs.ravel(), 1)

    @classmethod
    def retreat(
        cls,
        earlier: Floats,
        states: Floats,
        futures: Floats,
        table: Weights,
        end: Weights,
        log_stops: Floats,
        log_ratios: Floats,
    ) -> tuple[Floats, Floats]:
        futures = table.after(np.logaddexp(futures.reshape(states.shape), log_stops[:, None] + end.logs.ravel()))
        posterior = np.exp(table.after(states) + futures).sum(axis=1)
        backward = cls.product((futures + log_ratios[:, None]).transpose(0, 2, 1), table.reversed)
        return posterior, backward.transpose(0, 2, 1)


class Best(Logs):
    @staticmethod
    def total(logs: Floats, axis: int) -> Floats:
        return logs.max(axis=axis)

    @staticmethod
    def product(logs: Floats, table: Weights) -> Floats:
        return kernels.max_plus(table.before(logs), table.logs)


System = type[Scaled] | type[Logs]
