"""A run's folder: `run.json` says what was asked, and `samples.jsonl` gains a line for each finished sample."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from unmasklab.core.errors import InputError, check_version
from unmasklab.core.limits import MAX_TASK_SAMPLES
from unmasklab.core.settings import Settings, one_of
from unmasklab.harness.humaneval.benchmarks import BENCHMARKS
from unmasklab.harness.humaneval.journals import journal_kind
from unmasklab.harness.humaneval.scores import RUN_FILE
from unmasklab.harness.humaneval.variants import Variant
from unmasklab.runtime.files import read_text
from unmasklab.runtime.outputs import FileKind
from unmasklab.runtime.store import Record, Store

FORMAT_VERSION = 3
SAMPLES_FILE, ASIDE_FILE = "samples.jsonl", "set_aside.jsonl"

#: A variant, a task's id and a sample's number.
SampleKey = tuple[Variant, str, int]


class SampleConditions(Settings):
    """What all samples of a folder share."""

    benchmark: Annotated[str, one_of("benchmark", *BENCHMARKS)]
    model: str
    max_new_tokens: int = Field(ge=1)
    num_samples: int = Field(ge=1, le=MAX_TASK_SAMPLES)
    temperature: float = Field(ge=0)
    top_p: float = Field(gt=0, le=1)
    #: Since version 3, like `Manifest.counts`.
    couple: str | None = None
    seed: int = Field(ge=0, lt=2**63)

    def samples_of(self, variant: Variant) -> int:
        return 1 if variant.sampler == "greedy" else self.num_samples


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")

    format_version: int = FORMAT_VERSION
    conditions: SampleConditions
    #: Fingerprints: of the model, of the counts behind `couple`, of each variant's file, and of each task's tokens.
    weights: str
    counts: str | None = None
    variants: list[tuple[Variant, str | None]] = Field(min_length=1)
    tasks: dict[str, str] = Field(min_length=1)

    def wanted(self) -> Iterator[SampleKey]:
        for task_id in self.tasks:
            for variant, _ in self.variants:
                yield from ((variant, task_id, number) for number in range(self.conditions.samples_of(variant)))


@dataclass(frozen=True)
class Sample:
    #: The whole program, not yet sanitised.
    solution: str
    nfe: int
    rounds: int


class _StoredSample(BaseModel):
    task_id: str
    decoder: str
    steps: int | None
    sampler: str
    sample: int
    nfe: int
    rounds: int
    solution: str


class SampleStore:
    """Hold the folder's lock while using it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._manifest = self._read_manifest() if (folder / RUN_FILE).exists() else None
        # We write the manifest first, so samples without one are somebody else's.
        if self._manifest is None:
            FileKind("list of samples", lambda _: False).check(folder / SAMPLES_FILE)
        self._store = Store(folder / SAMPLES_FILE, _parse)
        self.samples = self._store.done

    def begin(self, manifest: Manifest) -> None:
        """Take up a run. It may ask for more than the folder holds, but must have written the same."""
        abandoned = self._abandoned(self._stored(), manifest) if self.samples else {}
        for name in (SAMPLES_FILE, ASIDE_FILE) if abandoned else (SAMPLES_FILE,):
            journal_kind("list of samples", _parse).check(self.folder / name)
        self._store.resume(lambda key, _: None if key in abandoned else self._clash(key, self._stored(), manifest))
        self._store.set_aside(abandoned, self.folder / ASIDE_FILE)
        # What a user has noted in the file stays.
        manifest = manifest.model_copy(update=self._manifest.model_extra if self._manifest else None)
        kind = FileKind("record of a run", lambda _: self._manifest is not None)
        kind.write(self.folder / RUN_FILE, manifest.model_dump_json(indent=1).encode() + b"\n")
        self._manifest = manifest

    def add(self, samples: dict[SampleKey, Sample]) -> None:
        self._store.add(
            _StoredSample(task_id=task_id, sample=number, **asdict(variant), **asdict(sample)).model_dump()
            for (variant, task_id, number), sample in samples.items()
        )

    def finished(self) -> Manifest:
        """The run's manifest, if every sample that it asked for is here."""
        manifest, mend = self._stored(), "repeat its `code-eval run` command to finish it"
        if self._store.is_cut_short():
            raise InputError(f"{self._store.path} is cut short; {mend}")
        if lacking := list(dict.fromkeys(key[1] for key in manifest.wanted() if key not in self.samples)):
            raise InputError(
                f"{self._store.path} lacks samples of {len(lacking)} of its {len(manifest.tasks)} tasks, "
                f"such as {lacking[0]}; {mend}"
            )
        return manifest

    def _stored(self) -> Manifest:
        if self._manifest is None:
            raise InputError(f"{self.folder} has no {RUN_FILE}; give a folder that `code-eval run` wrote, or a new one")
        return self._manifest

    def _abandoned(self, stored: Manifest, asked: Manifest) -> dict[SampleKey, Sample]:
        """The samples of users' decoders that did not finish, and that have since been edited or left out."""
        unfinished = {key[0] for key in stored.wanted() if key not in self.samples}
        gone = {variant for variant, file in set(stored.variants) - set(asked.variants) if file}
        return {key: sample for key, sample in self.samples.items() if key[0] in unfinished & gone}

    def _clash(self, key: SampleKey, stored: Manifest, asked: Manifest) -> str | None:
        for (name, before), (_, now) in zip(stored.conditions, asked.conditions, strict=True):
            # A model or a file of counts has many names, but one fingerprint.
            if before != now and name not in ("model", "couple"):
                return f"its --{name.replace('_', '-')} was {before}, not {now}"
        if stored.weights != asked.weights:
            return "the model's weights or dtype have changed, or its --cache"
        if stored.counts != asked.counts:
            couple = stored.conditions.couple
            return f"its --couple was {couple}, with other counts or strength" if couple else "it had no --couple"
        (variant, task_id, _), files_now = key, dict(asked.variants)
        if variant not in files_now or task_id not in asked.tasks:
            return f"this run leaves out ({variant}) on {task_id}"
        if dict(stored.variants).get(variant) != files_now[variant]:
            return f"the file behind {variant.decoder} has changed"
        if stored.tasks.get(task_id) != asked.tasks[task_id]:
            return f"{task_id}, the tokenizer or its chat template has changed"
        return None

    def _read_manifest(self) -> Manifest:
        path = self.folder / RUN_FILE
        text = read_text(path, None)
        try:
            content = dict(json.loads(text))
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged or cut short; restore it, or choose another folder") from None
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        try:
            return Manifest.model_validate(content)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{path} is damaged at {place}; restore it, or choose another folder") from None


def upgrade(record: Record) -> Record:
    """A sample of version 1 lacks its rounds, since each canvas was one. Its `run.json` needs no change."""
    return record if record.get("rounds") is not None else record | {"rounds": record["nfe"]}


def _parse(record: Record) -> tuple[SampleKey, Sample]:
    line = _StoredSample.model_validate(upgrade(record))
    sample = Sample(line.solution, line.nfe, line.rounds)
    return (Variant(line.decoder, line.steps, line.sampler), line.task_id, line.sample), sample
