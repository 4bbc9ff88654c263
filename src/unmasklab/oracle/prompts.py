"""Prompts: the partial canvases that decoding starts from, and on which p is conditioned."""

import os
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from unmasklab.core.arrays import Bools, Ints
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError, unknown_name
from unmasklab.core.limits import MAX_CORPUS_BYTES, MAX_DRAWS_PER_PROMPT
from unmasklab.core.settings import Draws
from unmasklab.core.specs import Options
from unmasklab.oracle.exact import ExactDenoiser
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.records import parse_json_lines, parse_lines
from unmasklab.targets.vocabulary import MASK, is_content

#: A spec, a file, canvases as text, or canvases. None stands for the target's own prompts, or else a blank canvas.
PromptsLike = str | os.PathLike[str] | Sequence[str] | ArrayLike | None
#: The study's sets, which `training/prompts.py` makes. p cannot complete all of them, so no cell starts from one.
PROMPT_SETS = ("unconditional", "diffusion", "limited", "randomised", "complete", "ood")


class PromptRule(Options):
    """Makes each prompt by hiding part of a draw from p."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def shortest(self) -> int:
        """The fewest symbols that a draw needs."""

    @abstractmethod
    def hidden(self, slot: Ints, sizes: Annotated[Ints, "row 1"], rng: np.random.Generator) -> Bools:
        """The slots to mask, in draws of `sizes` symbols."""

    def suits(self, oracle: ExactDenoiser, prompts: Ints, drawn: Ints) -> Bools:
        return np.ones(len(prompts), bool)

    def canvases(self, oracle: ExactDenoiser, draws: Draws) -> Ints:
        if self.shortest > oracle.length:
            raise InputError(f"the prompts {self} need a length of {self.shortest} or more, not {oracle.length}")
        rng, slot = np.random.default_rng([draws.seed, 7]), np.arange(len(oracle.blank))
        found, tried, batch = np.empty((0, len(slot)), np.int64), 0, draws.samples
        while len(found) < draws.samples:
            if tried > MAX_DRAWS_PER_PROMPT * (len(found) + 20):
                raise InputError(f"only {len(found):,} of {tried:,} draws from p suit the prompts {self}; ask for less")
            drawn = oracle.sample(batch, int(rng.integers(2**63)))
            sizes = is_content(drawn).sum(axis=1)
            drawn, sizes = drawn[sizes >= self.shortest], sizes[sizes >= self.shortest]
            prompts = np.where(self.hidden(slot, sizes[:, None], rng), MASK, drawn)
            found = np.concatenate([found, prompts[self.suits(oracle, prompts, drawn)]])
            tried, batch = tried + batch, max(batch, 256)
        return found[: draws.samples]

    def __str__(self) -> str:
        return self.spec(self.name)


class SpanRule(PromptRule):
    """Hides from `min` to `max` neighbouring symbols, and gives all else, the end too."""

    name: ClassVar[str] = "span"
    min: int = Field(ge=1)
    max: int = Field(ge=1, lt=2**62)

    @classmethod
    def parse(cls, listed: str) -> Self:
        if short := re.fullmatch(r"\s*(\d+)\s*(?:(?:-|–|\.\.)\s*(\d+)\s*)?", listed):
            listed = f"min={short[1]},max={short[2] or short[1]}"
        return super().parse(listed)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min is {self.min}, which is above max, {self.max}")
        return self

    @property
    def shortest(self) -> int:
        return self.min

    def hidden(self, slot: Ints, sizes: Ints, rng: np.random.Generator) -> Bools:
        width = rng.integers(self.min, np.minimum(self.max, sizes), endpoint=True)
        first = rng.integers(1, sizes - width + 1, endpoint=True)
        return (first <= slot) & (slot < first + width)


class PrefixRule(PromptRule):
    """Gives the first symbols."""

    name: ClassVar[str] = "prefix"
    first: ClassVar[str] = "symbols"
    symbols: int = Field(ge=1)

    @property
    def shortest(self) -> int:
        return self.symbols

    def hidden(self, slot: Ints, sizes: Ints, rng: np.random.Generator) -> Bools:
        return np.tile(slot > self.symbols, (len(sizes), 1))


class KeepRule(PrefixRule):
    """Gives symbols at random slots, and the end: a puzzle's clues."""

    name: ClassVar[str] = "keep"
    #: Whether they must leave one completion.
    unique: bool = False

    def hidden(self, slot: Ints, sizes: Ints, rng: np.random.Generator) -> Bools:
        content = (slot > 0) & (slot <= sizes)
        ranks = np.where(content, rng.random(content.shape), 1).argsort(axis=1, kind="stable").argsort(axis=1)
        return content & (ranks >= self.symbols)

    def suits(self, oracle: ExactDenoiser, prompts: Ints, drawn: Ints) -> Bools:
        if not self.unique:
            return super().suits(oracle, prompts, drawn)
        return (np.count_nonzero(oracle.marginals(prompts), axis=2) == 1).all(axis=1)


RULES: dict[str, type[PromptRule]] = {rule.name: rule for rule in (SpanRule, PrefixRule, KeepRule)}


@dataclass(frozen=True)
class _Listed:
    canvases: Annotated[Ints, "prompt slot"]
    #: None for the blank canvas of a target that brings no prompts.
    spelling: str | None


def starting_canvases(
    oracle: ExactDenoiser, prompts: PromptsLike, samples: int, seed: int
) -> Annotated[Ints, "sample slot"]:
    """A prompt for each sample. A rule makes a new one each time.

    Listed prompts are taken in turn. A round that is not whole takes a random choice, since a list may be sorted.
    """
    draws, source = Draws(samples=samples, seed=seed), _resolve(oracle, prompts)
    draws.check_fits(len(oracle.blank))
    if isinstance(source, PromptRule):
        return source.canvases(oracle, draws)
    listed = len(source.canvases)
    rounds, rest = divmod(draws.samples, listed)
    chosen = np.random.default_rng([draws.seed, 9]).choice(listed, rest, replace=False)
    return source.canvases[np.concatenate([np.tile(np.arange(listed), rounds), np.sort(chosen)])]


def each_prompt(oracle: ExactDenoiser, prompts: PromptsLike, samples: int, seed: int) -> Annotated[Ints, "prompt slot"]:
    """Each listed prompt once, or `samples` of a rule's, and at least one."""
    draws, source = Draws(samples=max(1, samples), seed=seed), _resolve(oracle, prompts)
    if not isinstance(source, PromptRule):
        return source.canvases
    draws.check_fits(len(oracle.blank))
    return source.canvases(oracle, draws)


def count_prompts(oracle: ExactDenoiser, prompts: PromptsLike) -> int | None:
    """How many are listed; None for a rule."""
    source = _resolve(oracle, prompts)
    return None if isinstance(source, PromptRule) else len(source.canvases)


def rule_of(oracle: ExactDenoiser, prompts: PromptsLike) -> PromptRule | None:
    """None where they are listed."""
    spec = oracle.grammar.prompts if prompts is None else prompts
    source = _from_spec(oracle, spec) if isinstance(spec, str) and not _file_of(spec) else None
    return source if isinstance(source, PromptRule) else None


def standard_prompts(oracle: ExactDenoiser, prompts: PromptsLike) -> str | None:
    """Their one spelling in a table, which is None where there are none. Refuses prompts that cannot be used."""
    source = _resolve(oracle, prompts)
    return str(source) if isinstance(source, PromptRule) else source.spelling


def prompts_fingerprint(prompts: PromptsLike) -> str | None:
    """Of the file behind them, if there is one."""
    file = _file_of(prompts)
    return digest(read_text(file, MAX_CORPUS_BYTES).encode()) if file else None


def _resolve(oracle: ExactDenoiser, prompts: PromptsLike) -> PromptRule | _Listed:
    if prompts is None:
        return _resolve(oracle, oracle.grammar.prompts) if oracle.grammar.prompts else _Listed(oracle.blank[None], None)
    if file := _file_of(prompts):
        return _Listed(_parsed(oracle, _lines(file)), f"file:{file}")
    if isinstance(prompts, str):
        return _from_spec(oracle, prompts)
    if isinstance(prompts, list | tuple | np.ndarray) and all(isinstance(text, str) for text in prompts):
        canvases = _parsed(oracle, {f"prompt {number}": str(text) for number, text in enumerate(prompts)})
    else:
        canvases = check_canvas(cast(ArrayLike, prompts), len(oracle.blank), oracle.vocab_size, or_single=True)
        _check_alive(oracle, canvases, [f"prompt {number}" for number in range(len(canvases))])
    return _Listed(canvases, f"given:{digest(canvases.tobytes())}")


def _from_spec(oracle: ExactDenoiser, spec: str) -> PromptRule | _Listed:
    name, colon, rest = spec.partition(":")
    name = name.strip().lower() if colon else ""
    if name in RULES:
        try:
            return RULES[name].parse(rest)
        except InputError as error:
            raise InputError(f"the prompts {spec!r}: {error}") from None
    text = rest if name == "canvas" else spec
    try:
        canvas = _parsed(oracle, {f"the prompt {text!r:.80}": text})[0]
    except InputError as error:
        if spec.strip().lower() in PROMPT_SETS:
            raise InputError(
                f"{spec} is a prompt set, which only `unmasklab sample --prompts {spec}` and `unmasklab eval` measure; "
                "here give a partial canvas, file:F, or a rule such as prefix:4"
            ) from None
        if name == "canvas" or not name.isalpha():
            raise
        raise InputError(f"{error}. Or: {unknown_name('kind of prompts', name, [*RULES, 'file', 'canvas'])}") from None
    if (canvas == oracle.blank).all():
        return _Listed(canvas[None], "canvas:" if oracle.grammar.prompts else None)
    return _Listed(canvas[None], f"canvas:{oracle.grammar.vocabulary.as_prompt(canvas)}")


def _file_of(prompts: PromptsLike) -> Path | None:
    if isinstance(prompts, os.PathLike):
        return Path(prompts)
    if not isinstance(prompts, str) or prompts.lstrip().lower().startswith("canvas:"):
        return None
    if named := re.fullmatch(r"\s*file[:=](.+)", prompts, re.IGNORECASE):
        return Path(named[1].strip())
    return Path(prompts) if prompts.lower().endswith((".txt", ".jsonl")) else None


def _lines(file: Path) -> dict[str, str]:
    """Each prompt of a file, by its place. In JSONL a line is a string, or an object with the key `prompt`."""
    parse = parse_json_lines if file.suffix.lower() == ".jsonl" else parse_lines
    prompts = {}
    for number, record in parse(read_text(file, MAX_CORPUS_BYTES), file).items():
        place, text = f"{file}, line {number}", record.get("prompt") if isinstance(record, dict) else record
        if not isinstance(text, str):
            raise InputError(f'{place} must be a JSON string, or an object such as {{"prompt": "ab_"}}')
        prompts[place] = text
    if not prompts:
        raise InputError(f"{file} holds no prompt; write one canvas a line")
    return prompts


def _parsed(oracle: ExactDenoiser, texts: dict[str, str]) -> Ints:
    Draws(samples=len(texts), seed=0).check_fits(len(oracle.blank))
    canvases = np.empty((len(texts), len(oracle.blank)), np.int64)
    for row, (place, text) in enumerate(texts.items()):
        try:
            canvases[row] = oracle.grammar.vocabulary.parse(text, oracle.length)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    _check_alive(oracle, canvases, list(texts))
    return canvases


def _check_alive(oracle: ExactDenoiser, canvases: Ints, places: list[str]) -> None:
    if not len(canvases):
        raise InputError("the list of prompts is empty")
    if len(dead := np.flatnonzero(np.isneginf(oracle.log_prob(canvases)))):
        raise InputError(
            f"{places[dead[0]]} has no completion under {oracle.grammar.name} at length {oracle.length}, "
            "so p cannot be conditioned on it"
        )
