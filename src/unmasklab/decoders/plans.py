"""Reveal plans: their file, and the decoder that follows one."""

import json
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from unmasklab.core.arrays import Bools, Ints, settle
from unmasklab.core.errors import InputError, check_version
from unmasklab.core.limits import MAX_PLAN_BYTES, MAX_PLAN_STEPS
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.settings import Settings
from unmasklab.core.view import Step, View
from unmasklab.decoders.noise_level import Gamma, noise_level
from unmasklab.decoders.policy import Candidates, Policy, Singles, feature_count, find_candidates
from unmasklab.runtime.files import read_text
from unmasklab.runtime.outputs import FileKind
from unmasklab.targets.loading import load_grammar
from unmasklab.targets.released import has_patterns, released_form
from unmasklab.targets.vocabulary import Vocabulary

FORMAT, FORMAT_VERSION = "unmasklab plan", 1


class PlanFile(Settings):
    """What `unmasklab plan` saves, as JSON."""

    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    #: What it was made for. Only the canvas must fit: it may be tried on other grammars.
    grammar: str
    prior: str
    length: int = Field(ge=1)
    vocab_size: int = Field(ge=1)
    steps: int = Field(ge=1, le=MAX_PLAN_STEPS)
    #: The step of each slot, and 0 for SOS.
    reveal_step: list[int]
    #: The arrays of a `Policy`, which then chooses the slots in place of `reveal_step`.
    weights: dict[str, list[list[float]] | list[float]] | None = None

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if len(self.reveal_step) != self.length + 2 or not all(1 <= n <= self.steps for n in self.reveal_step[1:]):
            raise ValueError(f"reveal_step must have {self.length + 2} entries, after the first from 1 to {self.steps}")
        if self.weights is not None:
            units = len(self.weights.get("out", ()))
            shapes = (
                (self.steps, self.length + 2),
                (feature_count(self.vocab_size), units),
                (self.steps, units),
                (units,),
            )
            expected = dict(zip(Policy._fields, shapes, strict=True))
            if {name: np.shape(array) for name, array in self.weights.items()} != expected:
                raise ValueError("the weights do not fit its length, steps and vocabulary")
        return self

    @cached_property
    def policy(self) -> Policy | None:
        if self.weights is None:
            return None
        return Policy(**{name: np.array(array, np.float32) for name, array in self.weights.items()})

    def save(self, path: Path) -> None:
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in self.model_dump().items())
        FileKind("plan", lambda path: bool(read_plan(path))).write(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def read_plan(path: Path) -> PlanFile:
    return _parse_plan(path, read_text(path, MAX_PLAN_BYTES))


@lru_cache(maxsize=32)
def _parse_plan(path: Path, text: str) -> PlanFile:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a plan, or is cut short: {error}") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{path} is not a plan; make one with `unmasklab plan`")
    check_version(path, content.get("format_version"), FORMAT_VERSION)
    try:
        plan = PlanFile(**content)
    except InputError as error:
        raise InputError(f"the plan {path} is damaged: {error}") from None
    return upgrade(plan)


def upgrade(plan: PlanFile) -> PlanFile:
    """Release 0.1.0 missed some symbols of a pattern. A plan of such a grammar gets today's token ids."""
    if not has_patterns(plan.grammar):
        return plan
    try:
        today = load_grammar(plan.grammar).vocabulary
        if today.size == plan.vocab_size:
            return plan
        released = Vocabulary.of(released_form(plan.grammar).alphabet)
    except InputError:
        # A plan needs its grammar's file for nothing else.
        return plan
    if released.size != plan.vocab_size:
        return plan
    weights = None
    if plan.policy is not None:
        moved = {token: today.ids[symbol] for symbol, token in released.ids.items()}
        widened = plan.policy.widened([moved.get(token, token) for token in range(released.size)], today.size)
        weights = {name: array.tolist() for name, array in widened._asdict().items()}
    content = plan.model_dump()
    content.update(vocab_size=today.size, weights=weights)
    return PlanFile(**content)


class PolicyDecoder(Decoder):
    """Reveals every sure slot, and those unsure ones that its policy scores above 0, or else the best of them."""

    takes_steps: ClassVar[bool] = True
    #: Slots of at most this entropy count as sure.
    gamma: Gamma = 0.0

    def follow(self, policy: Policy, view: View) -> Step:
        if view.step == view.steps:
            return Step(reveal=view.masked)
        entropy = view.prediction.entropy()
        unsure = view.masked & (settle(entropy) > (noise_level(view, entropy) if self.gamma == "auto" else self.gamma))
        candidates = find_candidates(view, entropy, unsure)
        activations = policy.activations(candidates, view.step - 1)
        scores, chosen = np.full(unsure.shape, -np.inf), np.zeros_like(unsure)
        scores[unsure] = flat = policy.scores(candidates, view.step - 1, activations)
        chosen[unsure] = self.choose(view, candidates, activations, flat)
        fallback = view.best(scores) & ~chosen.any(axis=1, keepdims=True)
        return Step(reveal=~unsure | chosen | fallback)

    def choose(self, view: View, candidates: Candidates, activations: Singles, scores: Singles) -> Bools:
        return scores > 0


class Plan(PolicyDecoder):
    """Follows a plan that `unmasklab plan` saved. Its budget is the plan's. Spec: `plan`.

    Attributes
    ----------
    file
        The plan. It fits any denoiser with the same canvas length and token ids.
    gamma
        For an adaptive plan, the entropy up to which a slot counts as sure. A denoiser that is never quite sure
        needs more than 0, or `auto`, which finds that level in each pass.
    """

    file: Path

    @model_validator(mode="before")
    @classmethod
    def _take_the_plans_budget(cls, options: dict[str, Any]) -> dict[str, Any]:
        if options.get("block") is not None:
            raise ValueError("a plan covers the whole canvas, so it takes no `block`")
        if "file" not in options:
            return options
        steps = read_plan(Path(options["file"])).steps
        if options.get("steps") not in (None, steps):
            raise ValueError(f"the plan has {steps} steps, not {options['steps']}; leave `steps` out")
        return options | {"steps": steps}

    @cached_property
    def saved(self) -> PlanFile:
        return read_plan(self.file)

    def check(self, denoiser: Denoiser, canvas: Ints) -> None:
        saved = self.saved
        made_for = f"the plan {self.file} was made for {saved.grammar} at length {saved.length}"
        if canvas.shape[1] != saved.length + 2:
            raise InputError(f"{made_for}, but this canvas has length {canvas.shape[1] - 2}; make a plan for it")
        if denoiser.vocab_size != saved.vocab_size:
            raise InputError(f"{made_for}, with {saved.vocab_size} token ids, not {denoiser.vocab_size}")

    def step(self, view: View) -> Step:
        if self.saved.policy is None:
            return Step(reveal=view.masked & (np.array(self.saved.reveal_step) <= view.step))
        return self.follow(self.saved.policy, view)
