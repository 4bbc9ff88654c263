"""HumanEval's tasks, from the file that EvalPlus downloads."""

import gzip
import sys
import warnings
import zlib
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from unmasklab.core.errors import InputError, needs_extra
from unmasklab.runtime.files import as_text, read_bytes
from unmasklab.runtime.records import parse_json_lines

Task = dict[str, Any]

TASK_COUNT = 164
_KEYS: dict[str, Any] = {
    **dict.fromkeys(("task_id", "prompt", "canonical_solution", "entry_point"), str),
    **dict.fromkeys(("base_input", "plus_input"), list),
    "atol": int | float,
}
_GZIP_START = b"\x1f\x8b"
_GIVE_A_COPY = "set HUMANEVAL_OVERRIDE_PATH to a whole copy of HumanEvalPlus.jsonl.gz"


def load_tasks() -> dict[str, Task]:
    with needs_extra("code"):
        from evalplus.data import humaneval
    try:
        # It reports its download on standard output. Its public reader would not say which file or line is bad.
        with redirect_stdout(sys.stderr):
            path = Path(humaneval._ready_human_eval_plus_path())
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"EvalPlus cannot download HumanEval+: {error}; {_GIVE_A_COPY}") from None
    is_cached = not humaneval.HUMANEVAL_OVERRIDE_PATH
    try:
        tasks = _read(path)
        if len(tasks) < TASK_COUNT and all(task_id.startswith("HumanEval/") for task_id in tasks):
            short = f"{path} has only {len(tasks)} of HumanEval's {TASK_COUNT} tasks"
            if is_cached or not tasks:
                raise InputError(short)
            # The user may have chosen them.
            warnings.warn(f"{short}; if it is cut short, {_GIVE_A_COPY}", stacklevel=2)
    except InputError as error:
        mend = "delete it, and EvalPlus will download it again" if is_cached else _GIVE_A_COPY
        raise InputError(f"{error}. If the file is cut short or damaged, {mend}") from None
    return tasks


def _read(path: Path) -> dict[str, Task]:
    content = read_bytes(path)
    if content.startswith(_GZIP_START):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} cannot be unpacked: {error}") from None
    tasks: dict[str, Task] = {}
    for line, task in parse_json_lines(as_text(content, path), path).items():
        for key, kind in _KEYS.items():
            if not isinstance(task, dict) or not isinstance(task.get(key), kind):
                raise InputError(f"{path}, line {line} is no task of HumanEval+: its {key} is missing or wrong")
        if tasks.setdefault(task["task_id"], task) != task:
            raise InputError(f"{path}, line {line} has another task under the id {task['task_id']}")
    return tasks
