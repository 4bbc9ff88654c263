"""The command line: argument parsing and printing only.

Commands import their work when they run, so that `--help` answers without Numba.
"""

import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, Parameter

from unmasklab.cli import cells, plans, sweeps
from unmasklab.cli.printing import notice
from unmasklab.errors import InputError

app = App(
    name="unmasklab",
    help="Exact oracles for judging the samplers of masked diffusion language models.",
    default_parameter=Parameter(negative=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
COMMANDS: list[Callable[..., None]] = [
    sweeps.reproduce,
    cells.sample,
    cells.marginals,
    sweeps.sweep,
    sweeps.report,
    plans.plan,
]
for order, command in enumerate(COMMANDS):
    app.command(command, sort_key=order)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except (InputError, CycloptsError, OSError) as error:
        notice(f"error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        notice("interrupted; finished work is kept")
        sys.exit(130)
