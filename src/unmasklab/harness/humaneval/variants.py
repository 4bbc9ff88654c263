"""The decoders that one run compares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from unmasklab.core.protocols import Sampler
from unmasklab.decoders.specs import load_decoder, split_spec, standard_spec


@dataclass(frozen=True)
class Variant:
    decoder: str
    steps: int | None
    sampler: str

    def __str__(self) -> str:
        return f"{self.decoder}{'' if self.steps is None else f', T = {self.steps}'}, {self.sampler}"


def variants_of(
    decoders: Sequence[str],
    samplers: Sequence[str],
    budgets: Sequence[int],
    sigmas: Sequence[float],
    gammas: Sequence[float],
) -> list[Variant]:
    """Every combination, once and in its standard spelling."""
    specs = [spec for decoder in decoders for spec in _specs(decoder, sigmas, gammas)]
    variants = []
    for sampler, spec, steps in product(samplers, specs, budgets):
        decoder = load_decoder(spec, steps)
        variants.append(Variant(standard_spec(spec, decoder), decoder.steps, Sampler(name=sampler).name))
    return list(dict.fromkeys(variants))


def _specs(spec: str, sigmas: Sequence[float], gammas: Sequence[float]) -> Iterator[str]:
    """A spec for each σ or γ, unless it states its own."""
    name, options = split_spec(spec)
    key, values = {"gaussian": ("sigma", sigmas), "eb": ("gamma", gammas), "bisect": ("gamma", gammas)}.get(
        name, ("", ())
    )
    if not values or key in map(str.lower, options):
        yield spec
        return
    for value in values:
        yield f"{name}:" + ",".join(f"{option}={given}" for option, given in {key: value, **options}.items())
