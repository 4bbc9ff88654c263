"""Decoder specs: `name` or `name:key=value,key=value`."""

from unmasklab.decoding.adaptive import Autoregressive, EntropyBounded
from unmasklab.decoding.schedules import Gaussian, Uniform
from unmasklab.errors import InputError, match_name
from unmasklab.protocols import Decoder

BUILT_IN: dict[str, type[Decoder]] = {
    "uniform": Uniform,
    "gaussian": Gaussian,
    "ar": Autoregressive,
    "eb": EntropyBounded,
}


def load_decoder(spec: str, steps: int | None = None) -> Decoder:
    """The decoder that `spec` names. One that takes no step budget ignores `steps`."""
    name, options = split_spec(spec)
    kind = decoder_class(name)
    try:
        return kind(**options, steps=steps if kind.takes_steps else None)
    except InputError as error:
        raise InputError(f"decoder {spec!r}: {error}") from None


def decoder_class(name: str) -> type[Decoder]:
    return BUILT_IN[match_name("decoder", name, BUILT_IN)]


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    """A spec's name, and its options as text."""
    name, _, listed = spec.partition(":")
    options: dict[str, str] = {}
    for option in filter(str.strip, listed.split(",")):
        key, equals, value = (part.strip() for part in option.partition("="))
        if not equals:
            raise InputError(f"decoder {spec!r}: write the option {option!r} as key=value")
        if key.lower() == "steps":
            raise InputError(f"decoder {spec!r}: give the step budget apart from the spec, as `steps`")
        if key in options:
            raise InputError(f"decoder {spec!r}: the option {key!r} is given twice; keep one")
        options[key] = value
    return name.strip(), options


def standard_spec(spec: str, decoder: Decoder) -> str:
    """One spelling for the spec that `decoder` was loaded from: its own options first, numbers shortest."""
    name = match_name("decoder", split_spec(spec)[0], BUILT_IN)
    keys = sorted(type(decoder).model_fields, key=lambda key: key in Decoder.model_fields)
    given = [key for key in keys if key in decoder.model_fields_set and key != "steps"]
    options = ",".join(f"{key}={_spell(getattr(decoder, key))}" for key in given)
    return f"{name}:{options}" if options else name


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
