"""The harness's own command line, with our model registered and chosen."""

import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from lm_eval._cli import HarnessCLI
from lm_eval.config.evaluate_config import EvaluatorConfig
from lm_eval.utils import setup_logging

from unmasklab.core.errors import InputError
from unmasklab.harness.evaluation.model import NAME, REPORTED_COSTS


def run_harness(arguments: Sequence[str]) -> list[dict[str, Any]]:
    """Gives what each task cost. No flag that lets code run is ever added."""
    costs: list[dict[str, Any]] = []
    listening, own_arguments = REPORTED_COSTS.set(costs), sys.argv
    # The harness reads its arguments from nowhere else.
    sys.argv = ["unmasklab lm-eval", *arguments]
    try:
        setup_logging()
        harness = HarnessCLI()
        flags = harness.parse_args()
        if flags.command == "run":
            _fill_defaults(flags)
        harness.execute(flags)
    except SystemExit as error:
        if error.code:
            raise InputError("the harness stopped, for the reason above; see `unmasklab lm-eval run --help`") from None
    except ValueError as error:
        # This is how the harness refuses an unknown task, or one that needs consent.
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        if not frame.f_globals.get("__name__", "").startswith("lm_eval."):
            raise
        raise InputError(str(error)) from None
    finally:
        sys.argv = own_arguments
        REPORTED_COSTS.reset(listening)
    return costs


def _fill_defaults(flags: Namespace) -> None:
    """The harness would take its `hf` model, and `cuda:0` even where there is none."""
    try:
        config = EvaluatorConfig.load_yaml_config(flags.config) if flags.config else {}
    except TypeError as error:
        raise InputError(str(error)) from None
    flags.model = flags.model or config.get("model") or NAME
    if flags.model == NAME:
        flags.device = flags.device or config.get("device") or "auto"
