"""From a finished run's samples to its tables of scores."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean

from evalplus.eval import FAIL, PASS, TIMEOUT, estimate_pass_at_k

from unmasklab.core.arrays import Floats
from unmasklab.core.errors import InputError
from unmasklab.harness.humaneval.benchmarks import BENCHMARKS
from unmasklab.harness.humaneval.execution import MOST_SECONDS, Job, Verdict
from unmasklab.harness.humaneval.scores import (
    CONDITIONS,
    COSTS,
    DIFFERENCES,
    DIFFERENCES_FILE,
    FORMAT_VERSION,
    SCORES,
    SCORES_FILE,
    TESTS,
)
from unmasklab.harness.humaneval.store import Manifest, SampleStore
from unmasklab.harness.humaneval.tasks import load_tasks
from unmasklab.harness.humaneval.variants import Variant
from unmasklab.harness.humaneval.verdicts import verdicts_of
from unmasklab.metrics.intervals import wilson
from unmasklab.metrics.paired import paired_difference
from unmasklab.runtime.csv_format import Row
from unmasklab.runtime.outputs import locked_folder
from unmasklab.runtime.workers import worker_count

#: pass@k is given for these, and for the number of samples.
KS = (1, 5, 10, 100)


@dataclass(frozen=True)
class JudgedVariant:
    variant: Variant
    #: The mean `nfe` and `rounds` of a sample.
    costs: dict[str, float]
    #: By task, then by sample.
    verdicts: list[list[Verdict]]

    def pass_at(self, k: int, tests: str) -> Floats:
        """For each task, the chance that k of its samples hold one that passes."""
        passed = [sum(getattr(verdict, tests) == PASS for verdict in task) for task in self.verdicts]
        return estimate_pass_at_k(len(self.verdicts[0]), passed, k)


def score(
    folder: Path, time_limit: float = 1.0, workers: int | None = None, *, sandbox: bool = True
) -> tuple[list[Row], list[Row]]:
    """Test the samples in `folder`, and write and give its scores and its paired differences."""
    workers = worker_count(workers)
    if not 0 < time_limit <= MOST_SECONDS:
        raise InputError(f"the time limit is {time_limit} seconds, but must be above 0 and at most {MOST_SECONDS}")
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}; give the --out-dir of a `code-eval run`")
    with locked_folder(folder):
        store = SampleStore(folder)
        manifest = store.finished()
        SCORES.check(folder / SCORES_FILE)
        DIFFERENCES.check(folder / DIFFERENCES_FILE)
        outcomes = _outcomes(store, manifest, time_limit, workers, sandbox)
        shared = manifest.conditions.model_dump(include=set(CONDITIONS)) | {"format_version": FORMAT_VERSION}
        scores = [shared | row for outcome in outcomes for row in _scores(outcome)]
        differences = [shared | row for row in _differences(outcomes)]
        DIFFERENCES.write(folder / DIFFERENCES_FILE, differences)
        SCORES.write(folder / SCORES_FILE, scores)
    return scores, differences


def _outcomes(
    store: SampleStore, manifest: Manifest, time_limit: float, workers: int, sandbox: bool
) -> list[JudgedVariant]:
    tasks = load_tasks()
    if unknown := [task_id for task_id in manifest.tasks if task_id not in tasks]:
        raise InputError(f"EvalPlus has no task {unknown[0]}; score with the tasks that the run had")
    programs: dict[str, list[str]] = {task_id: [] for task_id in manifest.tasks}
    for key in manifest.wanted():
        programs[key[1]].append(store.samples[key].solution)
    open_ended = BENCHMARKS[manifest.conditions.benchmark].open_ended
    jobs = [
        Job(tasks[task_id], list(dict.fromkeys(own)), open_ended, time_limit, sandbox)
        for task_id, own in programs.items()
    ]
    verdicts = verdicts_of(jobs, store.folder, workers)
    outcomes = []
    for variant, _ in manifest.variants:
        numbers = range(manifest.conditions.samples_of(variant))
        samples = {task_id: [store.samples[variant, task_id, number] for number in numbers] for task_id in programs}
        costs = {cost: fmean(getattr(sample, cost) for own in samples.values() for sample in own) for cost in COSTS}
        found = [[verdicts[task_id][sample.solution] for sample in own] for task_id, own in samples.items()]
        outcomes.append(JudgedVariant(variant, costs, found))
    return outcomes


def _scores(outcome: JudgedVariant) -> Iterator[Row]:
    tasks, samples = len(outcome.verdicts), len(outcome.verdicts[0])
    verdicts = [verdict for task in outcome.verdicts for verdict in task]
    row = asdict(outcome.variant) | outcome.costs | {"tasks": tasks, "samples": samples}
    row["parses"] = sum(verdict.parses for verdict in verdicts) / len(verdicts)
    for tests in TESTS:
        statuses = Counter(getattr(verdict, tests) for verdict in verdicts)
        row |= {f"{tests}_wrong": statuses[FAIL], f"{tests}_timeouts": statuses[TIMEOUT]}
    for k in sorted({min(k, samples) for k in KS} | {samples}):
        for tests in TESTS:
            # The tasks are the trials. Scores between 0 and 1 vary less than hits do, so the interval errs wide.
            solved = outcome.pass_at(k, tests).sum()
            row |= _with_interval(tests, solved / tasks, *wilson(solved, tasks))
        yield row | {"k": k}


def _differences(outcomes: Sequence[JudgedVariant]) -> Iterator[Row]:
    for other, one in combinations(outcomes, 2):
        if one.variant.sampler == other.variant.sampler:
            row = asdict(one.variant) | one.costs | {f"other_{cost}": mean for cost, mean in other.costs.items()}
            row |= {"other_decoder": other.variant.decoder, "other_steps": other.variant.steps}
            for tests in TESTS:
                row |= _with_interval(tests, *paired_difference(one.pass_at(1, tests), other.pass_at(1, tests)))
            yield row


def _with_interval(name: str, value: float, low: float, high: float) -> Row:
    return {name: float(value), f"{name}_low": float(low), f"{name}_high": float(high)}
