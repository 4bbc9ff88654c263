"""The profile that best explains a model's measured accuracies."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import Draws, Settings
from unmasklab.decoders import Autoregressive
from unmasklab.decoders.specs import decoder_file, load_decoder
from unmasklab.forecasting.simulation import simulate
from unmasklab.oracle.profiles import Profile
from unmasklab.runtime.plugins import explain_errors_in

#: Accuracy moves in steps as a number changes, so a fit tries a grid, and follows no slope.
CANDIDATES = [
    Profile(taste=taste, lapse=lapse, noise=noise, fade=fade)
    for taste, lapse, noise, fade in product((0.3, 1, 2.5), (0.003, 0.02, 0.08), (0.3, 0.6, 1), (0.005, 0.03))
]
#: A random schedule with many more steps than slots is as good as serial.
SERIAL_SPEED = 1.02


class Measurement(Settings):
    decoder: str
    steps: int | None = None
    accuracy: float = Field(ge=0, le=1)


class MeasuredTask(NamedTuple):
    prompts: list[Ints]
    decoders: list[Decoder]
    accuracy: Floats
    #: Which rows were measured at one token a step.
    serial: Bools
    #: Of the user's own decoders.
    files: list[Path | None]

    @classmethod
    def of(cls, prompts: list[Ints], measured: Any) -> "MeasuredTask":
        rows = measured.to_dicts() if isinstance(measured, pl.DataFrame) else measured
        if not isinstance(rows, Sequence) or not rows or not all(isinstance(row, Mapping) for row in rows):
            raise InputError("give measurements as a polars frame or a list of dicts, with decoder, steps and accuracy")
        decoders, accuracy, files = [], [], []
        for number, row in enumerate(rows, start=1):
            try:
                one = Measurement(**{key: value for key, value in row.items() if key in Measurement.model_fields})
                decoders.append(load_decoder(one.decoder, one.steps, process="masked"))
            except InputError as error:
                raise InputError(f"measurement {number}: {error}") from None
            accuracy.append(one.accuracy)
            files.append(decoder_file(one.decoder))
        with explain_errors_in(*files):
            serial = np.array([_is_serial(decoder, prompts[0]) for decoder in decoders])
        return cls(prompts, decoders, np.array(accuracy), serial, files)

    @property
    def serial_accuracy(self) -> float:
        """The mean of the rows at one token a step, or 1 if there is none."""
        return float(self.accuracy[self.serial].mean()) if self.serial.any() else 1.0

    def error(self, profile: Profile, draws: Draws) -> float:
        """The mean absolute error of the scaled forecast."""
        with explain_errors_in(*self.files):
            simulated = simulate(self.prompts, self.decoders, profile, draws).accuracy
        return float(np.abs(self.serial_accuracy * simulated - self.accuracy).mean())


def _is_serial(decoder: Decoder, answers: Ints) -> bool:
    """A step for each slot is not enough: with it, `uniform` and `dream` still write several tokens at once."""
    if isinstance(decoder, Autoregressive):
        return True
    if (decoder.steps or 0) < answers.shape[1]:
        return False
    speed = simulate([answers[:1]], [decoder], Profile(), Draws(samples=32, seed=0)).tokens_per_step[0]
    return bool(speed <= SERIAL_SPEED)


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
    if all(task.serial.all() for task in tasks):
        raise InputError("measurements at one token a step fit every profile alike; add some with fewer steps")
    errors = []
    for profile in CANDIDATES:
        errors.append(float(np.mean([task.error(profile, draws) for task in tasks])))
        progress(1)
    return CANDIDATES[int(np.argmin(errors))], min(errors)
