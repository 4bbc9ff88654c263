"""The decoders that one run compares."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from unmasklab.core.sampling import Sampler
from unmasklab.core.specs import spell_spec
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
        decoder = load_decoder(spec, steps, process="masked")
        variants.append(Variant(standard_spec(spec, decoder), decoder.steps, Sampler(name=sampler).name))
    return list(dict.fromkeys(variants))


def _specs(spec: str, sigmas: Sequence[float], gammas: Sequence[float]) -> list[str]:
    """A spec for each σ or γ, unless it states its own."""
    name, options = split_spec(spec)
    if name == "gaussian":
        key, values = "sigma", sigmas
    elif name in ("eb", "bisect"):
        key, values = "gamma", gammas
    else:
        return [spec]
    if not values or key in map(str.lower, options):
        return [spec]
    return [spell_spec(name, {key: value, **options}) for value in values]
