"""`forecast` and `fit_profile`."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import Field

from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import Draws, Settings
from unmasklab.core.specs import spell_spec
from unmasklab.decoders.specs import decoder_file, load_decoder
from unmasklab.forecasting.answers import splitter_of, tokenized
from unmasklab.forecasting.fitting import MeasuredTask, best_profile
from unmasklab.forecasting.simulation import simulate
from unmasklab.oracle.profiles import Profile
from unmasklab.runtime.plugins import explain_errors_in

#: Those whose forecasts were checked against published scores.
CHECKED_DECODERS = (
    *("left", "random", "confidence", "entropy", "margin"),
    *(f"threshold:theta={theta}" for theta in (0.9, 0.8, 0.7, 0.6, 0.5)),
)
FIT_SAMPLES = 100
COLUMNS = {"decoder": pl.String, "steps": pl.Int64, "tokens_per_step": pl.Float64, "accuracy": pl.Float64}
#: The name, the decoder and the user's file, if any, of a row of a forecast.
Entrant = tuple[str, Decoder, Path | None]


class Request(Settings):
    slots: int | None = Field(default=None, ge=1)
    steps: list[int] | None = Field(default=None, min_length=1)
    serial_accuracy: float = Field(default=1.0, ge=0, le=1)
    samples: int = Field(ge=1)


def forecast(
    answers: Iterable[Iterable[str]],
    tokenizer: Any,
    decoders: str | Decoder | Iterable[str | Decoder] = CHECKED_DECODERS,
    *,
    slots: int | None = None,
    steps: int | Iterable[int] | None = None,
    like: str | Profile = "llada",
    serial_accuracy: float = 1.0,
    samples: int = 200,
    seed: int = 0,
) -> pl.DataFrame:
    """Forecast each decoder's greedy accuracy on a real model, from the right answers alone.

    Parameters
    ----------
    answers
        For each prompt, a list of all its right answers, as the model would write them.
    tokenizer
        A Hugging Face tokenizer; its id, folder or `tokenizer.json`; or a function from a text to its tokens.
    decoders
        Specs, such as "threshold:theta=0.9" or "file.py:Class". A `Decoder` serves too, and keeps its own steps.
    slots
        How many tokens the model writes; by default one more than the longest answer has.
    steps
        The step budgets; by default `slots`, halved again and again down to 1, or to one for each block.
    like
        The model's profile: "llada", "dream", what `fit_profile` gives, or numbers such as "taste=1,noise=0.5".
    serial_accuracy
        The model's accuracy at one token a step, which scales the forecast. The oracle cannot know it.
    samples
        The least number of decodes behind each row. All prompts get equally many.
    seed
        The seed of every random choice.

    Returns
    -------
    polars.DataFrame
        `decoder`, `steps`, `tokens_per_step` and `accuracy`. A decoder without a budget has one row, with no `steps`.
    """
    budgets: list[Any] = list(steps) if isinstance(steps, Iterable) and not isinstance(steps, str) else [steps]
    request = Request(
        slots=slots, steps=None if steps is None else budgets, serial_accuracy=serial_accuracy, samples=samples
    )
    profile, draws = Profile.of(like), Draws(samples=request.samples, seed=seed)
    prompts = tokenized(answers, splitter_of(tokenizer), request.slots)
    cells = cells_of(decoders, request.steps, prompts[0].shape[1])
    return forecast_frame(prompts, cells, profile, draws, request.serial_accuracy)


def fit_profile(
    tasks: Iterable[Mapping[str, Any]], tokenizer: Any, *, samples: int = FIT_SAMPLES, seed: int = 0
) -> Profile:
    """Fit a profile to the greedy accuracies that you measured on a model.

    Parameters
    ----------
    tasks
        A dict for each task, with `answers` and `slots` as `forecast` takes them, and `measured`: a polars frame or
        a list of dicts, with `decoder`, `steps` and `accuracy`. Rows at one token a step give the task's
        `serial_accuracy`.
    tokenizer
        As for `forecast`.
    samples
        The least number of decodes for each row and each candidate.
    seed
        The seed of every random choice.

    Returns
    -------
    Profile
        The candidate with the least mean absolute error, for `like`.
    """
    listed = list(tasks) if isinstance(tasks, Iterable) else []
    if not listed or not all(isinstance(t, Mapping) and set(t) == {"answers", "slots", "measured"} for t in listed):
        raise InputError("give a list of tasks, each a dict with the keys answers, slots and measured")
    split, draws = splitter_of(tokenizer), Draws(samples=Request(samples=samples).samples, seed=seed)
    measured = []
    for task in listed:
        prompts = tokenized(task["answers"], split, Request(slots=task["slots"], samples=samples).slots)
        measured.append(MeasuredTask.of(prompts, task["measured"]))
    return best_profile(measured, draws)[0]


def cells_of(decoders: Any, steps: Sequence[int] | None, slots: int) -> list[Entrant]:
    is_one = isinstance(decoders, str | Decoder) or not isinstance(decoders, Iterable)
    cells: list[Entrant] = []
    for given in [decoders] if is_one else decoders:
        if isinstance(given, Decoder):
            given.check_made_for("masked")
            options = given.model_dump(exclude_defaults=True, exclude={"steps"})
            cells.append((spell_spec(type(given).__name__, options), given, None))
        elif isinstance(given, str):
            budgets = steps or _halved(slots, load_decoder(given, slots).block or slots)
            by_steps = {one.steps: one for one in (load_decoder(given, budget, process="masked") for budget in budgets)}
            cells += [(given, decoder, decoder_file(given)) for decoder in by_steps.values()]
        else:
            raise InputError(f"{given!r:.80} is no decoder; give a spec such as 'confidence', or a Decoder")
    if not cells:
        raise InputError("there are no decoders; give at least one")
    return cells


def _halved(slots: int, block: int) -> list[int]:
    """The default step budgets. Each block needs a step."""
    return [max(ceil(slots / 2**power), ceil(slots / block)) for power in range(slots.bit_length() + 1)]


def forecast_frame(
    prompts: list[Ints], cells: list[Entrant], profile: Profile, draws: Draws, serial_accuracy: float
) -> pl.DataFrame:
    names, decoders, files = zip(*cells, strict=True)
    with explain_errors_in(*files):
        accuracy, speed = simulate(prompts, decoders, profile, draws)
    columns = [names, [decoder.steps for decoder in decoders], speed, serial_accuracy * accuracy]
    return pl.DataFrame(dict(zip(COLUMNS, columns, strict=True)), schema=COLUMNS)
