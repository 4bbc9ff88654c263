"""The command line: argument parsing and printing only.

Commands import their work when they run, so that `--help` answers without Numba.
"""

import atexit
import gc
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

from unmasklab.cli import (
    cells,
    code_eval,
    forecast,
    generation,
    law,
    lm_eval,
    mend,
    networks,
    plans,
    rank,
    split,
    sweeps,
)
from unmasklab.cli.exits import exit_status
from unmasklab.cli.flags import refuse_fractions
from unmasklab.cli.printing import notices_once
from unmasklab.core.errors import unknown_name

YOUNG_OBJECTS = 200_000

app = App(
    name="unmasklab",
    help="Exact oracles for judging the samplers of masked diffusion language models.",
    default_parameter=Parameter(negative=()),
    config=refuse_fractions,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
COMMANDS: list[Callable[..., None]] = [
    sweeps.reproduce,
    cells.sample,
    law.law,
    cells.marginals,
    sweeps.sweep,
    sweeps.report,
    rank.rank,
    forecast.forecast,
    plans.plan,
    networks.train,
    networks.eval,
    networks.investigate,
    generation.generate,
    mend.mend,
    split.split,
]
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)
app.command(code_eval.app)
app.command(lm_eval.app)


@app.default
def in_the_studys_manner(
    *words: Annotated[str, Parameter(show=False)],
    config: Path | None = None,
    mode: Literal["train", "eval", "investigate"] = "train",
    save: bool = False,
) -> None:
    """Exact oracles for judging the samplers of masked diffusion language models.

    Parameters
    ----------
    config
        In place of a command, as in the study: a config to run in --mode.
    mode
        The command to run on --config.
    save
        Keep eval's results in the experiment's folder. The other modes always do.
    """
    if words:
        raise unknown_name("command", words[0], (name for name in app if not name.startswith("-")))
    if config is None:
        app.help_print([])
    elif mode == "eval":
        networks.eval(config=config, save=save)
    else:
        getattr(networks, mode)(config=config)


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:
        # Imports make many objects and little garbage. Searching them, also at exit, takes a fifth of a short command.
        gc.set_threshold(YOUNG_OBJECTS)
        atexit.register(gc.freeze)
        warnings.formatwarning = notices_once()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_status():
        app(arguments, exit_on_error=False, print_error=False)
