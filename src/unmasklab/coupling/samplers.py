"""A sampler's `couple`, read for one denoiser."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from unmasklab.core.errors import InputError
from unmasklab.core.protocols import Decoder, Denoiser
from unmasklab.core.sampling import CONTEXT, TARGET, CoupleSpec, Sampler
from unmasklab.coupling.counts import NO_COUNTS
from unmasklab.coupling.lifts import FOR_CONTEXT, FOR_SYMBOLS, FOR_TEXT, Lift
from unmasklab.coupling.sources import counts_in, target_counts
from unmasklab.coupling.spelling import spelling_of


class _ReadySampler(Sampler):
    """It holds what its file held when that was read. Each public call makes one, and hands it down."""

    _lift: Lift


def coupled(sampler: Sampler, denoiser: Denoiser) -> Sampler:
    """The sampler, ready to draw for `denoiser`. One that couples nothing is ready as it is."""
    if sampler.couple is None or isinstance(sampler, _ReadySampler):
        return sampler
    ready = _ReadySampler(**dict(sampler))
    ready._lift = _lift_for(CoupleSpec.parse(sampler.couple), denoiser)
    return ready


def _lift_for(spec: CoupleSpec, denoiser: Denoiser) -> Lift:
    if spec.file == CONTEXT:
        counts, recipe = NO_COUNTS, FOR_CONTEXT
    elif spec.file == TARGET:
        counts, recipe = target_counts(denoiser), FOR_SYMBOLS
    else:
        spelling = spelling_of(denoiser)
        counts = counts_in(Path(spec.file), spec.field, spelling)
        recipe = FOR_TEXT if spelling.is_text else FOR_SYMBOLS
    if spec.strength is not None:
        recipe = recipe._replace(strength=spec.strength)
    return _shared_lift(counts, recipe, max(counts.size, denoiser.vocab_size), denoiser.mask_id)


def lift_of(sampler: Sampler) -> Lift:
    assert isinstance(sampler, _ReadySampler), "a sampler goes through `coupled` before it draws"
    return sampler._lift


def fingerprint_of(sampler: Sampler) -> str | None:
    """Of how a sampler from `coupled` is coupled."""
    return None if sampler.couple is None else lift_of(sampler).fingerprint


def check_can_couple(sampler: Sampler, decoder: Decoder, guarded: bool = False) -> None:
    """Refuse what is known before any pass. The loop catches a decoder that does not say that it looks."""
    if sampler.couple is None:
        return
    if decoder.made_for != Decoder.made_for:
        raise InputError(f"the process {decoder.made_for} has no coupled draw; leave out `couple`")
    if guarded:
        raise InputError("a guard draws the slots of a step together in its own way; leave out the guard or `couple`")
    if decoder.looks_at_draws():
        raise cannot_couple(decoder)


def check_before_loading(sampler: Sampler, decoders: Iterable[Decoder]) -> None:
    """Refuse what we can before the wait for a model."""
    for decoder in decoders:
        check_can_couple(sampler, decoder)
    file = sampler.couple and CoupleSpec.parse(sampler.couple).file
    if file and file != CONTEXT and not Path(file).exists():
        raise InputError(f"cannot read {file}: there is no such file; `couple` takes a file of texts or of counts")


def cannot_couple(decoder: Decoder) -> InputError:
    return InputError(
        f"the decoder {type(decoder).__name__} looks at drawn tokens or takes tokens back, so its draws cannot be "
        "coupled; leave out `couple`, or take a decoder that chooses its slots first, such as confidence or left"
    )


_shared_lift = lru_cache(maxsize=2)(Lift)
