"""Running solutions against a task's tests. They run in the sandbox, and their answers are judged here."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from evalplus.config import DEFAULT_GT_TIME_LIMIT_FACTOR
from evalplus.eval import FAIL, PASS, TIMEOUT, is_floats
from evalplus.gen.util import trusted_exec

from unmasklab.core.errors import InputError
from unmasklab.harness.humaneval.sanitising import sanitise
from unmasklab.harness.humaneval.statements import parses
from unmasklab.harness.humaneval.tasks import Task
from unmasklab.harness.sandbox.processes import MEMORY_VARIABLE, BadAnswer, NoAnswer, Runner, start_runner

#: Loading a program may take the first, and all tests of one kind the second.
LOAD_SECONDS, MOST_SECONDS = 10.0, 60
# EvalPlus's tolerances.
FLOAT_ATOL, RTOL = 1e-6, 1e-7


class Verdict(NamedTuple):
    parses: bool
    #: PASS, FAIL or TIMEOUT. To pass `plus` is to pass both kinds of test.
    base: str
    plus: str


class Job(NamedTuple):
    task: Task
    programs: list[str]
    open_ended: bool
    time_limit: float
    sandbox: bool = True
    #: Where the solutions' scratch folders go; by default, among the temporary files.
    scratch: str | None = None


def judge(job: Job) -> tuple[str, dict[str, Verdict]]:
    """The task's id, and the verdict on each program."""
    statuses: dict[str, tuple[str, str]] = {}
    verdicts = {}
    with start_runner(job.sandbox, job.scratch) as runner:
        base, plus = (_Tests(runner, job.task, kind, job.time_limit) for kind in ("base", "plus"))
        for program in job.programs:
            code = sanitise(program, job.task["entry_point"]) if job.open_ended else program
            if code not in statuses:
                status = base.run(code) if parses(code) else FAIL
                statuses[code] = status, plus.run(code) if status == PASS else status
            verdicts[program] = Verdict(parses(program), *statuses[code])
    return job.task["task_id"], verdicts


def check_machine(job: Job) -> None:
    """Under too tight a limit every solution fails. So a canonical one must pass first."""
    with start_runner(job.sandbox, job.scratch) as runner:
        status = _Tests(runner, job.task, "base", LOAD_SECONDS).run(_canonical_program(job.task))
    if status != PASS:
        raise InputError(
            f"the canonical solution of {job.task['task_id']} does not pass here, so no score could be trusted; "
            f"if memory is limited too tightly, raise {MEMORY_VARIABLE}, or set it to -1 for no limit"
        )


@dataclass
class _Tests:
    runner: Runner
    task: Task
    kind: str
    time_limit: float

    def run(self, code: str) -> str:
        tests = zip(self.task[f"{self.kind}_input"], *self._canonical, strict=True)
        with self.runner.solution() as solution:
            try:
                solution.load(code, self.task["entry_point"], max(LOAD_SECONDS, self.time_limit))
                for arguments, expected, seconds in tests:
                    allowed = max(self.time_limit, DEFAULT_GT_TIME_LIMIT_FACTOR * seconds)
                    answer = solution.call(arguments, min(allowed, max(MOST_SECONDS - solution.seconds, 1e-9)))
                    if not _is_right(self.task, arguments, answer, expected):
                        return FAIL
            except BadAnswer:
                return FAIL
            except NoAnswer:
                return TIMEOUT
        return PASS

    @cached_property
    def _canonical(self) -> tuple[list[Any], list[float]]:
        """The canonical solution's output and seconds for each test."""
        inputs = self.task[f"{self.kind}_input"]
        return trusted_exec(_canonical_program(self.task), inputs, self.task["entry_point"], record_time=True)


def _canonical_program(task: Task) -> str:
    return task["prompt"] + task["canonical_solution"]


def _is_right(task: Task, arguments: list[Any], answer: Any, expected: Any) -> bool:
    try:
        if task["entry_point"] == "find_zero":
            # A polynomial may have several roots, and any will do.
            return abs(sum(factor * math.pow(answer, n) for n, factor in enumerate(arguments[0]))) <= task["atol"]
        if answer == expected:
            return True
        atol = task["atol"] or (FLOAT_ATOL if is_floats(expected) else 0)
        if not atol or type(answer) is not type(expected) or np.shape(answer) != np.shape(expected):
            return False
        return bool(np.allclose(answer, expected, rtol=RTOL, atol=atol))
    except (TypeError, ValueError, OverflowError, RecursionError):
        return False
