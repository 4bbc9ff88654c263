"""The command that forecasts each decoder's accuracy on a real model."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from unmasklab.cli import flags
from unmasklab.cli.printing import print_json, print_line, print_table
from unmasklab.core.errors import InputError


def forecast(
    *,
    answers: Path,
    tokenizer: str,
    decoder: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    slots: int | None = None,
    steps: Annotated[list[int] | None, Parameter(consume_multiple=True)] = None,
    like: str | None = None,
    measured: Path | None = None,
    accuracy: float = 0.9,
    serial_accuracy: float | None = None,
    samples: int = 200,
    seed: flags.Seed = 0,
    out: Path = Path("forecast.png"),
    json: flags.Json = False,
) -> None:
    """Forecast each decoder's greedy accuracy on a real model, from your right answers alone.

    Parameters
    ----------
    answers
        JSON Lines, with a list of one prompt's right answers on each line; or a .json file with a list of those.
    tokenizer
        The model's tokenizer.json, its folder or its Hugging Face id.
    decoder
        Decoder specs; by default left, random, confidence, entropy, margin and five thresholds.
    slots
        How many tokens the model writes; by default one more than the longest answer has.
    steps
        The step budgets; by default the slots, halved down to 1.
    like
        The model's profile: llada (the default), dream, or numbers such as taste=1,noise=0.5.
    measured
        In place of --like, fit a profile to this CSV of decoder, steps and accuracy, measured on these prompts.
    accuracy
        The accuracy that you want, from 0 to 1.
    serial_accuracy
        The model's accuracy at one token a step, which scales the forecast; by default that in --measured, or 1.
    samples
        The least number of decodes behind each row.
    out
        The plot, a .png or .pdf file.
    """
    from unmasklab.core.settings import Draws
    from unmasklab.figures.pictures import MARKED_PICTURE, figure_file
    from unmasklab.forecasting import api
    from unmasklab.forecasting.advice import advice, fastest, forecast_figure, usual_error
    from unmasklab.forecasting.answers import splitter_of, tokenized
    from unmasklab.forecasting.files import read_answers, read_measured
    from unmasklab.forecasting.fitting import CANDIDATES, MeasuredTask, best_profile
    from unmasklab.oracle.profiles import Profile
    from unmasklab.runtime.progress import progress_bar

    extension = out.suffix.lower().removeprefix(".")
    if extension not in ("png", "pdf"):
        raise InputError(f"--out is {out}, but must be a .png or .pdf file")
    if not 0 <= accuracy <= 1:
        raise InputError(f"--accuracy is {accuracy:g}, but must be a share from 0 to 1, such as 0.9")
    if measured is not None and (like is not None or slots is None):
        raise InputError("--measured fits the profile, so leave out --like, and give the --slots that you measured on")
    scale = 1.0 if serial_accuracy is None else serial_accuracy
    request = api.Request(slots=slots, steps=steps, serial_accuracy=scale, samples=samples)
    profile, draws = Profile.of("llada" if like is None else like), Draws(samples=samples, seed=seed)
    MARKED_PICTURE.check(out)
    prompts = tokenized(read_answers(answers), splitter_of(tokenizer), request.slots)
    cells = api.cells_of(decoder or api.CHECKED_DECODERS, steps, prompts[0].shape[1])
    note = usual_error(profile)
    if measured is not None:
        task = MeasuredTask.of(prompts, read_measured(measured))
        with progress_bar("profiles", len(CANDIDATES)) as advance:
            profile, error = best_profile([task], Draws(samples=min(samples, api.FIT_SAMPLES), seed=seed), advance)
        scale = task.serial_accuracy if serial_accuracy is None else scale
        note = f"The fit, {profile}, is on average {100 * error:.0f} points off your rows; expect more on others."
    if scale != 1:
        note += f" All figures are scaled by {scale:.0%}, the accuracy at one token a step."
    elif serial_accuracy is None and measured is None:
        note += " That accuracy is taken to be 100%; give --serial-accuracy if it is less."
    frame = api.forecast_frame(prompts, cells, profile, draws, scale)
    MARKED_PICTURE.write(out, figure_file(lambda: forecast_figure(frame, accuracy, note), extension))
    sentence = f"{advice(frame, accuracy)} {note}"
    if json:
        summary = {"profile": str(profile), "serial_accuracy": scale, "fastest": fastest(frame, accuracy)}
        print_json(summary | {"advice": sentence, "plot": str(out), "rows": frame.to_dicts()})
        return
    print_table(frame.columns, frame.iter_rows())
    print_line(f"{sentence}\nThe plot is in {out}.")
