"""Decoder specs: `name` or `name:key=value,key=value`. The name may be `file.py:Class`."""

import re
from pathlib import Path
from typing import Any

from unmasklab import decoders
from unmasklab.core.errors import InputError, match_name
from unmasklab.core.protocols import Decoder
from unmasklab.core.specs import parse_options, spell_spec
from unmasklab.decoders.plugins import load_plugin
from unmasklab.runtime.files import digest, read_text
from unmasklab.runtime.plugins import explain_errors_in, plugin_file, plugin_fingerprint

#: The decoders of masked diffusion, which run on every denoiser.
BUILT_IN: dict[str, type[Decoder]] = {
    "uniform": decoders.Uniform,
    "gaussian": decoders.Gaussian,
    "ar": decoders.Autoregressive,
    "eb": decoders.EntropyBounded,
    "random": decoders.Random,
    "left": decoders.Left,
    "confidence": decoders.Confidence,
    "llada": decoders.Llada,
    "entropy": decoders.Entropy,
    "margin": decoders.Margin,
    "threshold": decoders.Threshold,
    "dream": decoders.Dream,
    "fastdllm": decoders.FastDllm,
    "llada2": decoders.Llada2,
    "halton": decoders.Halton,
    "factor": decoders.Factor,
    "dus": decoders.Dus,
    "maskgit": decoders.MaskGit,
    "klass": decoders.Klass,
    "remdm": decoders.Remdm,
    "wino": decoders.Wino,
    "edit": decoders.Edit,
    "bisect": decoders.Bisect,
    "spaced": decoders.Spaced,
    "speculative": decoders.Speculative,
    "plan": decoders.Plan,
}
UNIFORM_STATE: dict[str, type[Decoder]] = {"ancestral": decoders.Ancestral, "renoise": decoders.Renoise}
BY_NAME = BUILT_IN | UNIFORM_STATE


def load_decoder(spec: str, steps: int | None = None, *, process: str | None = None) -> Decoder:
    """The decoder that `spec` names. One that takes no step budget ignores `steps`.

    Given a `process`, "masked" or "uniform", it refuses a decoder of the other one.
    """
    name, options = split_spec(spec)
    kind = load_plugin(name) if plugin_file(name) else BY_NAME[name]
    if process is not None:
        kind.check_made_for(process, name)
    try:
        with explain_errors_in(plugin_file(name)):
            values: dict[str, Any] = {**options, "steps": steps if kind.takes_steps else None}
            return kind(**values)
    except InputError as error:
        raise InputError(f"decoder {spec!r}: {error}") from None


def split_spec(spec: str) -> tuple[str, dict[str, str]]:
    """A spec's name in its standard spelling, and its options as text."""
    if plugin := re.fullmatch(r"(.+?\.py:\w*)(?::(.*))?", spec.strip(), re.DOTALL):
        name, listed = plugin[1], plugin[2] or ""
    elif spec.endswith(".py"):
        raise InputError(f"decoder {spec!r}: name the class too, as file.py:Class")
    elif "=" in spec.partition(":")[0]:
        raise InputError(f"unknown decoder {spec!r}; in a YAML list, put quotes around a spec that has a comma")
    else:
        name, _, listed = spec.partition(":")
        name = match_name("decoder", name, BY_NAME)
    try:
        options = parse_options(listed)
    except InputError as error:
        raise InputError(f"decoder {spec!r}: {error}") from None
    if "steps" in map(str.lower, options):
        raise InputError(f"decoder {spec!r}: give the step budget apart from the spec, as `steps`")
    return name, options


def standard_spec(spec: str, decoder: Decoder) -> str:
    """One spelling for the spec that `decoder` was loaded from: its own options first, numbers shortest."""
    name = split_spec(spec)[0]
    keys = sorted(type(decoder).model_fields, key=lambda key: key in Decoder.model_fields)
    given = [key for key in keys if key in decoder.model_fields_set and key != "steps"]
    return spell_spec(name, {key: getattr(decoder, key) for key in given})


def decoder_file(spec: str) -> Path | None:
    """The file of a user's decoder."""
    return plugin_file(split_spec(spec)[0])


def spec_fingerprint(spec: str) -> str | None:
    """Of the user's decoder or the plan behind a spec, if there is one."""
    name, options = split_spec(spec)
    return digest(read_text(Path(options["file"]), None).encode()) if name == "plan" else plugin_fingerprint(name)
