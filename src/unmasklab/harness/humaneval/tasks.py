"""HumanEval's tasks, as EvalPlus gets them."""

import sys
import zlib
from contextlib import redirect_stdout
from typing import Any

from unmasklab.core.errors import InputError, needs_extra

Task = dict[str, Any]


def load_tasks() -> dict[str, Task]:
    with needs_extra("code"):
        from evalplus.data import get_human_eval_plus
    try:
        # It reports its download on standard output.
        with redirect_stdout(sys.stderr):
            tasks = get_human_eval_plus()
        if not tasks:
            raise ValueError("the file holds no tasks")
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError, AssertionError) as error:
        raise InputError(
            f"EvalPlus cannot get HumanEval+: {error}; "
            "set HUMANEVAL_OVERRIDE_PATH to a whole copy of HumanEvalPlus.jsonl.gz"
        ) from None
    return tasks
