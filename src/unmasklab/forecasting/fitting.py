"""The profile that best explains a model's measured accuracies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import Draws, Settings
from unmasklab.decoders.specs import load_decoder
from unmasklab.forecasting.simulation import simulate
from unmasklab.oracle.profiles import Profile

#: Accuracy moves in steps as a number changes, so a fit tries a grid, and follows no slope.
CANDIDATES = [
    Profile(taste=taste, lapse=lapse, noise=noise, fade=fade)
    for taste, lapse, noise, fade in product((0.3, 1, 2.5), (0.003, 0.02, 0.08), (0.3, 0.6, 1), (0.005, 0.03))
]


class Measurement(Settings):
    decoder: str
    steps: int | None = None
    accuracy: float = Field(ge=0, le=1)


class MeasuredTask(NamedTuple):
    prompts: list[Ints]
    decoders: list[Decoder]
    accuracy: Floats

    @classmethod
    def of(cls, prompts: list[Ints], measured: Any) -> "MeasuredTask":
        rows = measured.to_dicts() if isinstance(measured, pl.DataFrame) else measured
        if not isinstance(rows, Sequence) or not rows or not all(isinstance(row, Mapping) for row in rows):
            raise InputError("give measurements as a polars frame or a list of dicts, with decoder, steps and accuracy")
        decoders, accuracy = [], []
        for number, row in enumerate(rows, start=1):
            try:
                one = Measurement(**{key: value for key, value in row.items() if key in Measurement.model_fields})
                decoders.append(load_decoder(one.decoder, one.steps))
            except InputError as error:
                raise InputError(f"measurement {number}: {error}") from None
            accuracy.append(one.accuracy)
        return cls(prompts, decoders, np.array(accuracy))

    @property
    def serial_accuracy(self) -> float:
        """The mean of the rows with a step for each slot, or 1 if there is none."""
        serial = [(decoder.steps or 0) >= self.prompts[0].shape[1] for decoder in self.decoders]
        return float(self.accuracy[serial].mean()) if any(serial) else 1.0

    def error(self, profile: Profile, draws: Draws) -> float:
        """The mean absolute error of the scaled forecast."""
        simulated = simulate(self.prompts, self.decoders, profile, draws).accuracy
        return float(np.abs(self.serial_accuracy * simulated - self.accuracy).mean())


def best_profile(
    tasks: Iterable[MeasuredTask], draws: Draws, progress: Callable[[int], object] = lambda _: None
) -> tuple[Profile, float]:
    """With its mean error. Each task counts equally."""
    tasks = list(tasks)
    if not any(task.serial_accuracy and any(len(answers) > 1 for answers in task.prompts) for task in tasks):
        raise InputError(
            "these measurements fit every profile alike; give a task that has several right answers for a prompt, "
            "and that the model sometimes solves at one token a step"
        )
    errors = []
    for profile in CANDIDATES:
        errors.append(float(np.mean([task.error(profile, draws) for task in tasks])))
        progress(1)
    return CANDIDATES[int(np.argmin(errors))], min(errors)
