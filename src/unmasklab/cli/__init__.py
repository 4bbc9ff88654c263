"""The command line: argument parsing and printing only.

Commands import their work when they run, so that `--help` answers without Numba.
"""

import atexit
import gc
import inspect
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Group, Parameter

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
    processes,
    rank,
    split,
    sweeps,
)
from unmasklab.cli.exits import exit_status
from unmasklab.cli.flags import refuse_fractions
from unmasklab.cli.printing import notices_once
from unmasklab.core.errors import unknown_name
from unmasklab.runtime.workers import spare_this_process

YOUNG_OBJECTS = 200_000

app = App(
    name="unmasklab",
    help="Exact oracles for judging the samplers of masked diffusion language models.",
    default_parameter=Parameter(negative=()),
    config=refuse_fractions,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
DESIGN = Group("Design a sampler", sort_key=0)
RUN = Group("Run a model", sort_key=1)
VALID = Group(
    "Get valid output",
    sort_key=2,
    help="To keep a masked model's text valid as it writes, use `generate` with --json-schema, --regex or --grammar.",
)
STUDY = Group("Without a command, as in the study", sort_key=3)
OTHER = Group("About", sort_key=4)
#: Each command with its use, and the line that lists it. The command's own help goes on with its docstring.
COMMANDS: list[tuple[Group, Callable[..., None], str]] = [
    (DESIGN, cells.sample, "Try one sampler on a grammar, and see what it writes."),
    (DESIGN, sweeps.sweep, "Measure many samplers and settings into one table."),
    (DESIGN, sweeps.report, "Turn results into figures and a web page."),
    (DESIGN, rank.rank, "Find out which samplers suit your own text."),
    (DESIGN, plans.plan, "Search for the best order in which to reveal tokens."),
    (DESIGN, law.law, "Work out the exact chance of each output of a sampler."),
    (DESIGN, cells.marginals, "Show which tokens can fill the blanks of a string."),
    (DESIGN, networks.train, "Train a small network on a grammar."),
    (DESIGN, networks.eval, "Measure how often a trained network is right."),
    (DESIGN, networks.investigate, "Find out whether the network or the sampler is at fault."),
    (DESIGN, processes.processes, "Compare masked with uniform-state diffusion."),
    (DESIGN, sweeps.reproduce, "Repeat the study that this tool grew from."),
    (RUN, generation.generate, "Write text with a pretrained model."),
    (RUN, split.split, "Measure what revealing many tokens at once costs a model."),
    (RUN, forecast.forecast, "Estimate a large model's accuracy without running it."),
    (RUN, code_eval.app, "Score a model's code on HumanEval."),
    (RUN, lm_eval.app, "Score a model on GSM8K and other benchmarks."),
    (VALID, mend.mend, "Repair any model's text to fit a schema or a grammar."),
]
for order, (group, command, line) in enumerate(COMMANDS):
    if isinstance(command, App):
        command.help, command.group, command.sort_key = line, group, order
        app.command(command)
    else:
        app.command(command, help=f"{line}\n\n{inspect.getdoc(command)}", group=group, sort_key=order)
app["--help"].group = app["--version"].group = OTHER


@app.default
def in_the_studys_manner(
    *words: Annotated[str, Parameter(show=False)],
    config: Annotated[Path | None, Parameter(group=STUDY)] = None,
    mode: Annotated[Literal["train", "eval", "investigate"], Parameter(group=STUDY)] = "train",
    save: Annotated[bool, Parameter(group=STUDY)] = False,
) -> None:
    """Exact oracles for judging the samplers of masked diffusion language models.

    Parameters
    ----------
    config
        A config to run in --mode.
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
        spare_this_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_status():
        app(arguments, exit_on_error=False, print_error=False)
