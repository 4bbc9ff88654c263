"""A random stream for each sample, so that what one draws does not depend on the others in its batch."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np

from unmasklab.core.arrays import Canvases, Ints, RowInts, SlotFlags, SlotFloats, SlotInts
from unmasklab.core.predictions import Prediction
from unmasklab.core.sampling import Sampler, mix
from unmasklab.decoding.chance import Chance

_NONE = np.zeros(0, np.int64)


class SharedGenerator(Exception):
    """A decoder asked for `View.rng`. Nobody knows which of its draws go to which row, so each must run alone."""


class _SteadyGenerator(np.random.Generator):
    """NumPy rejects some draws by a bound's last bits. Those of a sum of weights change with a batch's rounding."""

    def integers(self, low: Any, *others: Any, **options: Any) -> Any:
        if others or options or not isinstance(low, np.ndarray):
            return super().integers(low, *others, **options)
        return np.minimum((self.random(low.shape) * low).astype(np.int64), low - 1)

    def __reduce__(self) -> Any:
        return type(self), (self.bit_generator,)


class Streams(Chance):
    """`seeds` has one for each sample, and `padding` the slots on its left, for which nothing is drawn."""

    def __init__(self, sampler: Sampler, seeds: Sequence[int], padding: Sequence[int], mask_id: int) -> None:
        self.sampler, self.mask_id = sampler, mask_id
        self._seeds, self._padding = np.array(seeds, np.int64), padding
        self._own = [Chance(sampler, seed, mask_id, _SteadyGenerator(np.random.PCG64(seed))) for seed in seeds]
        #: The sample of each row.
        self._samples: Sequence[int] = range(len(seeds))

    def of_rows(self, samples: RowInts) -> "Streams":
        narrowed = copy(self)
        narrowed._samples = samples.tolist()
        return narrowed

    def generator(self) -> np.random.Generator:
        if len(self._own) > 1:
            raise SharedGenerator
        return self._own[0].generator()

    def tokens(self, prediction: Prediction, canvas: Canvases, samples: RowInts, where: SlotFlags) -> Ints:
        drawn = self.of_rows(samples)._each_row(where)
        return np.concatenate([_NONE, *(own.tokens(prediction, canvas, samples, slots) for own, slots in drawn)])

    def proposals(self, prediction: Prediction, where: SlotFlags) -> Ints:
        return np.concatenate([_NONE, *(own.proposals(prediction, slots) for own, slots in self._each_row(where))])

    def uniform(self, shape: tuple[int, ...]) -> SlotFloats:
        return self._by_row(shape, lambda rng, slots: rng.random(slots))

    def gumbel(self, shape: tuple[int, ...]) -> SlotFloats:
        return self._by_row(shape, lambda rng, slots: rng.gumbel(size=slots))

    def shuffled_slots(self, shape: tuple[int, ...]) -> SlotInts:
        return self.uniform(shape).argsort(axis=1)

    def noise(self, samples: RowInts, slots: int, stream: int) -> SlotInts:
        return mix(mix(self._seeds[samples], np.array([stream]))[:, None], np.arange(slots)[::-1])

    def _each_row(self, where: SlotFlags) -> Iterator[tuple[Chance, SlotFlags]]:
        """Each row's own stream, with `where` narrowed to that row."""
        rows = np.arange(len(where))[:, None]
        for row in np.flatnonzero(where.any(axis=1)).tolist():
            yield self._own[self._samples[row]], where & (rows == row)

    def _by_row(self, shape: tuple[int, ...], draw: Callable[[np.random.Generator, int], Any]) -> SlotFloats:
        values = np.zeros(shape)
        for row, sample in zip(values, self._samples, strict=True):
            padding = self._padding[sample]
            row[padding:] = draw(self._own[sample].generator(), len(row) - padding)
        return values
