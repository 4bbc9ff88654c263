"""The tables of a split, all on the spans that every decoder has finished."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from unmasklab.core.errors import InputError
from unmasklab.runtime.csv_format import CsvFormat, Row
from unmasklab.split.store import SPLIT_FILE, Cost, Entry, Output, SplitConditions, Text, open_store

NATS = ("parallel_nll", "serial_nll", "sampling_cost")
REFILL = ("right_tokens", "right_spans")
OUTPUT = ("output_nll", "output_entropy")
SCORES = (*NATS, *REFILL, "cache_cost", *OUTPUT, "coupling_gain")
_SCORE_COLUMNS = {column: float for score in SCORES for column in (score, f"{score}_se")}
SUMMARY_FILE = "split.csv"
SUMMARY = CsvFormat(
    name="split",
    version=2,
    columns={
        "decoder": str,
        "steps": int,
        "spans": int,
        "nfe": float,
        "rounds": float,
        **_SCORE_COLUMNS,
        "format_version": int,
    },
    never_empty=("decoder", "spans", "nfe", "format_version"),
    since={score + end: 2 for score in ("cache_cost", *OUTPUT, "coupling_gain") for end in ("", "_se")},
)


@dataclass(frozen=True, eq=False)
class Split:
    """What `split_texts` measured. Costs are in nats a span, and each `_se` is a standard error over spans."""

    conditions: SplitConditions
    texts: list[Text]
    #: For each decoder and step budget, its cost on each of `texts`.
    costs: dict[tuple[str, int | None], list[Cost]]
    #: How many texts were shorter than the span.
    skipped: int = 0
    #: By text, decoder and step budget.
    outputs: dict[tuple[int, str, int | None], Output] = field(default_factory=dict)

    @classmethod
    def of(cls, conditions: SplitConditions, entries: Iterable[Entry], skipped: int = 0) -> Self:
        texts, by_decoder = [], dict[tuple[str, int | None], dict[int, Cost]]()
        outputs = {}
        for entry in entries:
            if isinstance(entry, Text):
                texts.append(entry)
            elif isinstance(entry, Cost):
                by_decoder.setdefault((entry.decoder, entry.steps), {})[entry.text] = entry
            elif isinstance(entry, Output):
                outputs[entry.text, entry.decoder, entry.steps] = entry
        shared = [text for text in texts if all(text.text in costs for costs in by_decoder.values())]
        paired = {key: [costs[text.text] for text in shared] for key, costs in by_decoder.items()}
        return cls(conditions, shared, paired, skipped, outputs)

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The results that are stored in `folder`."""
        entries = open_store(folder).done
        conditions = entries.get("conditions")
        if isinstance(conditions, SplitConditions):
            split = cls.of(conditions, entries.values())
            if split.costs and split.texts:
                return split
        raise InputError(f"{folder / SPLIT_FILE} holds no span that every decoder has finished; run `split` again")

    @property
    def nats(self) -> tuple[str, ...]:
        """The costs that were measured."""
        if all(cost.parallel is None for costs in self.costs.values() for cost in costs):
            return ()
        asked = {"cache_cost": self.conditions.cache, "coupling_gain": self.conditions.couple}
        return (*NATS, *(score for score, condition in asked.items() if condition))

    @property
    def written(self) -> tuple[str, ...]:
        """The scores of what the decoders write that were measured."""
        has_outputs = any(self.output_of(cost) for costs in self.costs.values() for cost in costs)
        if self.conditions.refill:
            return (*REFILL, *OUTPUT) if has_outputs else REFILL
        return ("right_tokens", *OUTPUT) if has_outputs else ()

    def output_of(self, cost: Cost) -> Output | None:
        return self.outputs.get((cost.text, cost.decoder, cost.steps))

    def per_text(self) -> pl.DataFrame:
        """A row for each decoder, step budget and text. `text` is its place among those given, from 0."""
        columns = {"decoder": str, "steps": int, "text": int, "nfe": int, "rounds": int} | dict.fromkeys(SCORES, float)
        rows = (
            cost.model_dump(include=set(columns)) | _scores(cost, self.output_of(cost))
            for costs in self.costs.values()
            for cost in costs
        )
        return pl.DataFrame(rows, schema=columns)

    def summary(self) -> pl.DataFrame:
        """A row for each decoder and step budget: its mean passes, and each score with its standard error."""
        rows = (
            {"decoder": decoder, "steps": steps, "spans": len(costs)}
            | {"nfe": np.mean([cost.nfe for cost in costs]), "rounds": np.mean([cost.rounds for cost in costs])}
            | dict(_means(self._table(costs)))
            for (decoder, steps), costs in self.costs.items()
        )
        return SUMMARY.frame(rows).drop("format_version")

    def differences(self) -> pl.DataFrame:
        """For each pair of the summary's rows, the later one's scores less the earlier one's, paired text by text."""
        tables = {key: self._table(costs) for key, costs in self.costs.items()}
        names = {"decoder": str, "steps": int, "other_decoder": str, "other_steps": int}
        # Two infinite scores have no difference.
        with np.errstate(invalid="ignore"):
            rows = [
                dict(zip(names, (*key, *other), strict=True)) | dict(_means(tables[key] - tables[other]))
                for other, key in combinations(tables, 2)
            ]
        return pl.DataFrame(rows, schema=names | _SCORE_COLUMNS)

    def against_first(self) -> list[Row]:
        """The differences from the first decoder, at the same step budget where both take one."""
        first = next(iter(self.costs))[0]
        return [
            row
            for row in self.differences().to_dicts()
            if row["other_decoder"] == first and len({row["steps"], row["other_steps"]} - {None}) < 2
        ]

    def _table(self, costs: list[Cost]) -> np.ndarray:
        """(text, score), with NaN for what was not measured."""
        return np.array([list(_scores(cost, self.output_of(cost)).values()) for cost in costs], float)


def label(decoder: str, steps: int | None) -> str:
    return decoder if steps is None else f"{decoder}, T = {steps}"


def with_error(row: Row, score: str, sign: str = "") -> str:
    if row[score] is None:
        return "–"
    digits, error = 3 if score in REFILL else 2, row[f"{score}_se"]
    return f"{row[score]:{sign}z.{digits}f}" + ("" if error is None else f" ± {error:.{digits}f}")


def _scores(cost: Cost, output: Output | None) -> dict[str, float | None]:
    nats = (sum(cost.parallel), sum(cost.serial), cost.sampling_cost) if cost.parallel and cost.serial else (None,) * 3
    right = output.right if output else cost.right
    refill = (float(np.mean(right)), float(all(right))) if right else (None, None)
    written = (output.nll, output.entropy) if output else (None, None)
    return dict(zip(SCORES, (*nats, *refill, cost.cache_cost, *written, cost.coupling_gain), strict=True))


def _means(table: np.ndarray) -> Iterator[tuple[str, float | None]]:
    for score, values in zip(SCORES, table.T, strict=True):
        measured = not (np.isnan(values).any() or {np.inf, -np.inf} <= set(values))
        yield score, float(values.mean()) if measured else None
        has_spread = len(values) > 1 and np.isfinite(values).all()
        error = float(values.std(ddof=1) / np.sqrt(len(values))) if has_spread else None
        yield f"{score}_se", error
