"""A cell: everything that one row of results depends on."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from unmasklab.bench.denoisers import denoiser_fingerprint, load_denoiser, standard_denoiser
from unmasklab.bench.objects import NamedObject, SpecOrObject, split_name, value_of
from unmasklab.core.arrays import Canvases
from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import Sampler
from unmasklab.core.settings import Draws
from unmasklab.coupling.samplers import check_can_couple, coupled, fingerprint_of
from unmasklab.decoders.schedules import Uniform
from unmasklab.decoders.specs import decoder_file, load_decoder, spec_fingerprint, standard_spec
from unmasklab.decoding.processes import process_named
from unmasklab.decoding.stages import stages
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.prompts import prompts_fingerprint, standard_prompts, starting_canvases
from unmasklab.runtime.plugins import explain_errors_in, plugin_file
from unmasklab.targets.grammar import Grammar
from unmasklab.targets.loading import load_grammar


@dataclass(frozen=True, kw_only=True)
class Cell:
    """Its grammar, prompts, denoiser and decoder are specs, or the names of `objects`.

    It compares, prints and is stored by those names alone.
    """

    grammar: str
    length: int
    prior: str = "strings"
    prompts: str | None = None
    process: str = "masked"
    denoiser: str = "oracle"
    decoder: str
    steps: int | None = None
    sampler: str = "categorical"
    temperature: float = 1.0
    top_p: float = 1.0
    couple: str | None = None
    guard: bool = False
    samples: int = 500
    seed: int = 0
    #: What was given in the place of a spec, by its field.
    objects: Mapping[str, NamedObject] = field(default_factory=dict, compare=False, repr=False)

    @staticmethod
    def of(*, grammar: SpecOrObject, length: int | None = None, prior: str | None = None, **others: Any) -> "Cell":
        """From specs and objects alike. The length and the prior are by default a task's or an oracle's own."""
        given = value_of(grammar)
        if length is None:
            length = given.length if isinstance(given, Oracle) else load_grammar(given).length
        if prior is None:
            prior = given.prior if isinstance(given, Oracle) else Cell.prior
        values: dict[str, Any] = {"grammar": grammar, "length": length, "prior": prior, **others}
        objects = {part: value for part, value in values.items() if isinstance(value, NamedObject)}
        values |= {part: value.name for part, value in objects.items()}
        if length is None:
            raise InputError(f"{values['grammar']} has no length of its own; give the length")
        return Cell(**values, objects=objects)

    def changed(self, **changes: Any) -> "Cell":
        """A copy with other values, which may be objects."""
        return Cell.of(**{part: self.given(part) for part in self.columns()} | changes)

    def given(self, part: str) -> Any:
        """The `NamedObject` that a field names, or else the field's own value."""
        return self._object(part) or getattr(self, part)

    def _object(self, part: str) -> NamedObject | None:
        named = self.objects.get(part)
        # A copy with another spec in the field must not run the old object.
        return named if named and named.name == getattr(self, part) else None

    def columns(self) -> dict[str, Any]:
        """As a table has it."""
        return {name: value for name, value in vars(self).items() if name != "objects"}

    def checked(self) -> "Cell":
        """The same cell in its one standard spelling. Refuses a cell that cannot run."""
        decoder, process = self.load_decoder(), process_named(self.process)
        decoder.check_made_for(process.name, self.decoder)
        process.check_draws(guarded=self.guard)
        sampler = self._stated_sampler()
        check_can_couple(sampler, decoder, self.guard)
        draws = Draws(samples=self.samples, seed=self.seed)
        if draws.samples < 1:
            raise InputError(f"samples is {self.samples}, but a cell needs at least 1")
        oracle = self.oracle()
        draws.check_fits(len(oracle.blank))
        cell = Cell.of(
            grammar=self._object("grammar") or oracle.grammar.name,
            length=oracle.length,
            prior=oracle.prior,
            prompts=_standard_prompts(oracle, self.given("prompts")),
            process=process.name,
            denoiser=standard_denoiser(self.given("denoiser"), oracle, draws.seed),
            decoder=self._object("decoder") or standard_spec(self.decoder, decoder),
            steps=decoder.steps,
            sampler=sampler.name,
            temperature=sampler.temperature,
            top_p=sampler.top_p,
            couple=sampler.couple,
            guard=self.guard,
            samples=draws.samples,
            seed=draws.seed,
        )
        starts = cell.starts()
        # Refuses a `couple` whose counts cannot be had.
        cell.load_sampler()
        with self.explaining_errors():
            list(stages(cell.load_denoiser(), decoder, oracle.blank[None] if starts is None else starts))
        return cell

    def oracle(self) -> Oracle:
        given = value_of(self.given("grammar"))
        if isinstance(given, Oracle) and (given.length, given.prior) == (self.length, self.prior):
            return given
        grammar = self._load_grammar()
        with explain_errors_in(plugin_file(self.grammar)):
            return _cached_oracle(grammar, self.length, self.prior)

    def _load_grammar(self) -> Grammar:
        given = value_of(self.given("grammar"))
        return given.grammar if isinstance(given, Oracle) else load_grammar(given)

    def load_decoder(self) -> Decoder:
        given = value_of(self.given("decoder"))
        if isinstance(given, str):
            return load_decoder(given, self.steps, process=process_named(self.process).name)
        if isinstance(given, type):
            return given(steps=self.steps if given.takes_steps else None)  # type: ignore[attr-defined]
        if self.steps is None or not given.takes_steps:
            return given.model_copy()
        # A copy skips validation, so a built-in decoder checks the budget.
        return given.model_copy(update={"steps": Uniform(steps=self.steps).steps})

    def load_sampler(self) -> Sampler:
        return coupled(self._stated_sampler(), self.oracle())

    def _stated_sampler(self) -> Sampler:
        return Sampler(name=self.sampler, temperature=self.temperature, top_p=self.top_p, couple=self.couple)

    def load_denoiser(self) -> Denoiser:
        oracle = self.oracle()
        with explain_errors_in(plugin_file(self.denoiser)):
            denoiser = load_denoiser(self.given("denoiser"), oracle, self.seed)
        return process_named(self.process).denoiser_from(denoiser)

    def starts(self) -> Canvases | None:
        """Each sample's prompt; None where all start from the blank canvas."""
        if self.prompts is None:
            return None
        prompts, fingerprint = self.given("prompts"), self._prompts_fingerprint()
        return _cached_starts(self.oracle(), prompts, fingerprint, self.samples, self.seed).copy()

    def explaining_errors(self) -> AbstractContextManager[None]:
        """Around work that runs the user's files."""
        decoder = None if self._object("decoder") else decoder_file(self.decoder)
        return explain_errors_in(plugin_file(self.grammar), plugin_file(self.denoiser), decoder)

    def with_the_plans_budget(self) -> "Cell":
        """A plan has its own steps, whatever the cell's are."""
        return replace(self, steps=None) if split_name(self.decoder)[0] == "plan" else self

    def inputs(self) -> str | None:
        """A fingerprint of the files and objects behind this cell, if there are any."""
        grammar, decoder = self._object("grammar"), self._object("decoder")
        parts = [
            (grammar and grammar.fingerprint) or self._load_grammar().fingerprint,
            (decoder and decoder.fingerprint) or spec_fingerprint(self.decoder),
            denoiser_fingerprint(self.given("denoiser")),
            self._prompts_fingerprint(),
            self.couple and fingerprint_of(self.load_sampler()),
        ]
        return "".join(filter(None, parts)) or None

    def _prompts_fingerprint(self) -> str | None:
        return None if self.prompts is None or self._object("prompts") else prompts_fingerprint(self.prompts)

    def __str__(self) -> str:
        parts = [
            self.grammar,
            f"l = {self.length}",
            self.prior != Cell.prior and f"prior {self.prior}",
            self.prompts and f"prompts {self.prompts}",
            self.process != Cell.process and f"process {self.process}",
            self.denoiser != Cell.denoiser and self.denoiser,
            self.decoder,
            self.steps and f"T = {self.steps}",
            self.sampler,
            self.temperature != 1 and f"temperature {self.temperature:g}",
            self.top_p != 1 and f"top-p {self.top_p:g}",
            self.couple and f"coupled by {self.couple}",
            self.guard and "guarded",
            f"{self.samples} samples",
            f"seed {self.seed}",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))


def _standard_prompts(oracle: Oracle, prompts: SpecOrObject | None) -> SpecOrObject | None:
    name = standard_prompts(oracle, value_of(prompts))
    return NamedObject(name, prompts.value) if name and isinstance(prompts, NamedObject) else name


@lru_cache(maxsize=4)
def _cached_starts(oracle: Oracle, prompts: SpecOrObject, fingerprint: str | None, samples: int, seed: int) -> Canvases:
    return starting_canvases(oracle, value_of(prompts), samples, seed)


# Cells come grouped by grammar, and a circuit can be large.
_cached_oracle = lru_cache(maxsize=2)(Oracle)
