"""A cell: everything that one row of results depends on."""

from dataclasses import dataclass
from functools import lru_cache

from unmasklab.decoding.specs import load_decoder, standard_spec
from unmasklab.errors import InputError
from unmasklab.grammars.loading import load_grammar
from unmasklab.oracle.oracle import Oracle
from unmasklab.protocols import Sampler
from unmasklab.settings import Draws


@dataclass(frozen=True, kw_only=True)
class Cell:
    grammar: str
    length: int
    prior: str = "strings"
    denoiser: str = "oracle"
    decoder: str
    steps: int | None = None
    sampler: str = "categorical"
    temperature: float = 1.0
    top_p: float = 1.0
    guard: bool = False
    samples: int = 500
    seed: int = 0

    def checked(self) -> "Cell":
        """The same cell in its one standard spelling. Refuses a cell that cannot run."""
        decoder = load_decoder(self.decoder, self.steps)
        sampler = Sampler(name=self.sampler, temperature=self.temperature, top_p=self.top_p)
        if self.samples < 1:
            raise InputError(f"samples is {self.samples}, but a cell needs at least 1")
        draws = Draws(samples=self.samples, seed=self.seed)
        oracle = self.oracle()
        draws.check_fits(len(oracle.blank))
        return Cell(
            grammar=oracle.grammar.name,
            length=oracle.length,
            prior=oracle.prior,
            decoder=standard_spec(self.decoder, decoder),
            steps=decoder.steps,
            sampler=sampler.name,
            temperature=sampler.temperature,
            top_p=sampler.top_p,
            samples=draws.samples,
            seed=draws.seed,
        )

    def oracle(self) -> Oracle:
        return _cached_oracle(load_grammar(self.grammar), self.length, self.prior)

    def __str__(self) -> str:
        steps = "" if self.steps is None else f", T = {self.steps}"
        return (
            f"{self.grammar}, l = {self.length}, {self.decoder}{steps}, {self.sampler}, "
            f"{self.samples} samples, seed {self.seed}"
        )


# Cells come grouped by grammar, and a circuit can be large.
_cached_oracle = lru_cache(maxsize=2)(Oracle)
