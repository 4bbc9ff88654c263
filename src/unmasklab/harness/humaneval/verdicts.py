"""`verdicts.jsonl` gains a line for each program that was tested, so that scoring resumes."""

import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from evalplus.eval import TIMEOUT
from pydantic import BaseModel

from unmasklab.core.errors import check_version
from unmasklab.harness.humaneval.execution import Job, Verdict, check_machine, judge
from unmasklab.harness.humaneval.journals import journal_kind
from unmasklab.harness.sandbox.processes import memory_limit
from unmasklab.runtime.files import digest
from unmasklab.runtime.progress import progress_bar
from unmasklab.runtime.store import Record, Store
from unmasklab.runtime.workers import map_unordered

FORMAT_VERSION, VERDICTS_FILE = 1, "verdicts.jsonl"
#: Raise it when a program could get another verdict than before, so that stored ones are tested again.
RULES_VERSION = 2


class _StoredVerdict(BaseModel):
    task_id: str
    #: A fingerprint of the program, the task's tests, the limits and the rules.
    tested: str
    parses: bool
    base: Literal["pass", "fail"]
    plus: Literal["pass", "fail"]
    format_version: int


def verdicts_of(jobs: Sequence[Job], folder: Path, workers: int) -> dict[str, dict[str, Verdict]]:
    """By task and program. Time-outs are not kept, since a busy machine causes them too."""
    journal_kind("list of verdicts", _parse).check(folder / VERDICTS_FILE)
    store = Store(folder / VERDICTS_FILE, _parse)
    store.resume(lambda *_: None)
    keys = {job.task["task_id"]: _keys(job) for job in jobs}
    verdicts = {
        task_id: {program: store.done[key] for program, key in own.items() if key in store.done}
        for task_id, own in keys.items()
    }
    left = [
        job._replace(programs=programs)
        for job in jobs
        if (programs := [program for program in job.programs if program not in verdicts[job.task["task_id"]]])
    ]
    if left:
        check_machine(left[0])
    with (
        # Ctrl-C kills the workers before they can remove their scratch folders.
        TemporaryDirectory(prefix="unmasklab-", ignore_cleanup_errors=True) as scratch,
        progress_bar("tasks", len(jobs), len(jobs) - len(left)) as advance,
        closing(map_unordered(judge, [job._replace(scratch=scratch) for job in left], workers, _name)) as judged,
    ):
        for task_id, found in judged:
            verdicts[task_id] |= found
            store.add(
                _StoredVerdict(
                    task_id=task_id, tested=keys[task_id][program], format_version=FORMAT_VERSION, **verdict._asdict()
                ).model_dump()
                for program, verdict in found.items()
                if TIMEOUT not in verdict
            )
            advance(1)
    return verdicts


def _name(job: Job) -> str:
    return f"Testing the solutions of {job.task['task_id']}"


def _keys(job: Job) -> dict[str, str]:
    rules = [RULES_VERSION, job.open_ended, float(job.time_limit), memory_limit(), job.sandbox]
    tests = digest(json.dumps([job.task, *rules]).encode())
    return {program: digest(json.dumps([tests, program]).encode()) for program in job.programs}


def _parse(record: Record) -> tuple[str, Verdict]:
    if "format_version" in record:
        check_version("it", record["format_version"], FORMAT_VERSION)
    line = _StoredVerdict.model_validate(record)
    return line.tested, Verdict(line.parses, line.base, line.plus)
