"""`split.jsonl`: a run's conditions, its spans, and what each token cost under each decoder."""

from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from unmasklab.core.errors import InputError, check_version
from unmasklab.core.settings import Settings
from unmasklab.runtime.store import Record, Store

SPLIT_FILE = "split.jsonl"
VERSION = 2
_CLASHES = {
    "weights": "the model's weights differ",
    "counts": "its `couple` had other counts or another strength, or only one of the two runs has a `couple`",
    "attention_block": "its decoders did not take this model's own blocks in turn, as they now do",
}


class SplitConditions(Settings):
    """What all results of one folder share."""

    key_kind: ClassVar[str] = "option"

    model: str
    #: A fingerprint of the model's weights.
    weights: str | None = None
    span: int | None = Field(ge=1)
    context: int | None = Field(ge=0)
    seed: int = Field(ge=0, lt=2**63)
    refill: bool
    #: Since version 2, like `Cost.cached`.
    cache: Literal["prefix", "dual"] | None = None
    #: The size of a block-causal model's blocks, which the decoders took in turn. In version 1 they never did.
    attention_block: int | None = None
    #: `Sampler.couple`, and a fingerprint of its counts and strength. Since version 2, like `Cost.gains`.
    couple: str | None = None
    counts: str | None = None


class Text(Settings):
    text: int
    #: A fingerprint of the canvas and of its span.
    tokens: str
    #: The text before the span, each of its tokens, and the text after.
    shown: list[str]


class Output(Settings):
    """What a decoder wrote into a span, by categorical sampling. Since version 2."""

    text: int
    decoder: str
    steps: int | None
    #: Whether a greedy refill wrote each token.
    right: list[bool]
    written: str
    #: From left to right. Only an oracle makes it infinite.
    nll: float = Field(allow_inf_nan=True)
    entropy: float


class Cost(Settings):
    """One decoder on one span. The lists have an entry for each token."""

    text: int
    decoder: str
    steps: int | None
    #: A fingerprint of the user's file or object behind the decoder.
    source: str | None
    nfe: int
    rounds: int
    step: list[int]
    #: None for a decoder that looks at its draws or takes tokens back. Its passes and steps are those of its `Output`.
    parallel: list[float] | None
    serial: list[float] | None
    #: Whether a greedy refill wrote the token, where that was asked for.
    right: list[bool] | None
    #: `parallel` over the same steps with a cache, where that was asked for.
    cached: list[float] | None = None
    #: What the coupled draw has taken off `parallel`, where that was asked for.
    gains: list[float] | None = None

    @property
    def sampling_cost(self) -> float | None:
        return None if self.parallel is None or self.serial is None else sum(self.parallel) - sum(self.serial)

    @property
    def cache_cost(self) -> float | None:
        return None if self.cached is None or self.parallel is None else sum(self.cached) - sum(self.parallel)

    @property
    def coupling_gain(self) -> float | None:
        return None if self.gains is None else sum(self.gains)

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        lists = self.step, self.parallel, self.serial, self.right, self.cached, self.gains
        if len({len(each) for each in lists if each is not None}) > 1 or (self.parallel is None) != (
            self.serial is None
        ):
            raise ValueError("its lists differ in length; delete that line, and its work will run again")
        return self


Entry = SplitConditions | Text | Cost | Output
KINDS: dict[str, type[Entry]] = {"conditions": SplitConditions, "text": Text, "cost": Cost, "output": Output}


def key_of(entry: Entry) -> Hashable:
    if isinstance(entry, Output):
        return "output", entry.text, entry.decoder, entry.steps
    if isinstance(entry, Cost):
        return entry.text, entry.decoder, entry.steps
    return entry.text if isinstance(entry, Text) else "conditions"


def open_store(folder: Path) -> Store[Hashable, Entry]:
    return Store(folder / SPLIT_FILE, _parse)


def records_of(entries: Iterable[Entry]) -> list[Record]:
    names = {kind: name for name, kind in KINDS.items()}
    return [{"kind": names[type(entry)], **entry.model_dump(), "format_version": VERSION} for entry in entries]


def _parse(record: Record) -> tuple[Hashable, Entry]:
    values = dict(record)
    check_version("it", values.pop("format_version", None), VERSION)
    entry = KINDS[values.pop("kind")](**values)
    return key_of(entry), entry


def resume(
    store: Store[Hashable, Entry],
    conditions: SplitConditions,
    texts: Iterable[Text],
    skipped: Iterable[int],
    sources: dict[tuple[str, int | None], str | None],
) -> None:
    """Take up a run that may have more texts or decoders than the stored one, but no changed ones.

    `skipped` has the numbers of the texts that are too short for a span.
    """
    now = {text.text: text.tokens for text in texts} | dict.fromkeys(skipped)
    stored = {entry.text: entry.tokens for entry in store.done.values() if isinstance(entry, Text)}
    # Spans are stored in their order, so a text that the store lacks before its last one was skipped.
    last = max(stored, default=-1)
    changed = [number for number in now if number <= last and now[number] != stored.get(number)]

    def clash(_: Hashable, entry: Entry) -> str | None:
        if isinstance(entry, Output):
            return None
        if isinstance(entry, Text):
            return f"text {min(changed) + 1} has changed" if changed else None
        if isinstance(entry, Cost):
            same = sources.get((entry.decoder, entry.steps), entry.source) == entry.source
            return None if same else f"the decoder {entry.decoder} has changed"
        for name, value in entry:
            # A model is known by its weights and a `couple` by its counts, so their files may move.
            may_differ = name == "couple" or (name == "model" and entry.weights)
            if value != getattr(conditions, name) and not may_differ:
                return _CLASHES.get(name, f"its {name} was {value}")
        return None

    if store.done and "conditions" not in store.done:
        raise InputError(f"{store.path} has lost its first line, which says what was run; choose another folder")
    store.resume(clash)
