"""Denoiser specs: `oracle`, `oracle:slip=…`, `oracle:timeless`, `profile:…`, a checkpoint's path, or `file.py:name`."""

import inspect
from copy import copy
from operator import attrgetter
from pathlib import Path
from typing import Any

from unmasklab.bench.objects import NamedObject, SpecOrObject, value_of
from unmasklab.core.errors import InputError
from unmasklab.core.functions import as_denoiser
from unmasklab.core.protocols import Denoiser, check_denoiser
from unmasklab.networks import load_checkpoint
from unmasklab.oracle.imperfect import Flaws, ImperfectOracle
from unmasklab.oracle.oracle import Oracle
from unmasklab.oracle.profiles import Profile, ProfiledOracle
from unmasklab.oracle.uniform_state import TIMELESS, UniformStateOracle
from unmasklab.runtime.files import digest, read_bytes
from unmasklab.runtime.plugins import load_named, plugin_file, plugin_fingerprint


def standard_denoiser(spec: SpecOrObject, oracle: Oracle, seed: int) -> SpecOrObject:
    """An object that a spec would make again, such as `oracle.imperfect(slip=0.1)`, is spelt as that spec."""
    given = value_of(spec)
    if isinstance(given, Profile):
        return str(given)
    if type(given) is ImperfectOracle and _same(given.oracle, oracle) and (given.seed == seed or not given.flaws.noise):
        return given.flaws.spec("oracle")
    if _same(given, oracle):
        return "oracle"
    if type(given) is UniformStateOracle and _same(given.oracle, oracle) and given.timeless:
        return TIMELESS
    if isinstance(spec, NamedObject):
        return spec
    if _is_timeless(spec):
        return TIMELESS
    if (flaws := Flaws.of_spec(spec)) is not None:
        return flaws.spec("oracle")
    if (profile := Profile.of_spec(spec)) is not None:
        return str(profile)
    return spec.strip() if plugin_file(spec) else str(Path(spec))


def denoiser_fingerprint(spec: SpecOrObject) -> str | None:
    if isinstance(spec, NamedObject):
        return spec.fingerprint
    if _is_timeless(spec) or Flaws.of_spec(spec) is not None or Profile.of_spec(spec) is not None:
        return None
    return plugin_fingerprint(spec) if plugin_file(spec) else digest(_read_checkpoint(Path(spec)))


def load_denoiser(spec: SpecOrObject, oracle: Oracle, seed: int) -> Denoiser:
    """The denoiser that `spec` names, for `oracle`'s canvases."""
    if isinstance(spec, NamedObject):
        return _fitted(spec.value, spec.name, oracle)
    if _is_timeless(spec):
        return oracle.uniform_state(timeless=True)
    if (flaws := Flaws.of_spec(spec)) is not None:
        return flaws.applied_to(oracle, seed)
    if (profile := Profile.of_spec(spec)) is not None:
        return ProfiledOracle(oracle, profile, seed)
    if plugin_file(spec):
        return _fitted(load_named(spec, "denoiser", callable), spec, oracle)
    _read_checkpoint(Path(spec))
    network = load_checkpoint(spec, oracle)
    # The result must not depend on how many cores a worker has.
    network.threads = 1
    return network


def _is_timeless(spec: str) -> bool:
    return "".join(spec.lower().split()) == TIMELESS


def _same(given: object, oracle: Oracle) -> bool:
    target = attrgetter("grammar", "length", "prior")
    return type(given) is type(oracle) and target(given) == target(oracle)


def _read_checkpoint(path: Path) -> bytes:
    try:
        return read_bytes(path)
    except InputError as error:
        raise InputError(
            f"{error}; a denoiser is oracle, oracle:slip=…,smoothing=…,noise=…, profile:llada, "
            "a checkpoint, or file.py:name"
        ) from None


def _fitted(value: Any, name: str, oracle: Oracle) -> Denoiser:
    """From a denoiser, a class or function that makes one from its argument `oracle`, or a function to logits."""
    if isinstance(value, type) or inspect.isfunction(value):
        parameters = inspect.signature(value).parameters
        named = (one for one in parameters.values() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
        required = {one.name for one in named if one.default is one.empty}
        if "oracle" in parameters and required <= {"oracle"}:
            value = value(oracle=oracle)
        elif isinstance(value, type):
            raise InputError(f"{name} is a class; give an instance, or let its __init__ take the argument `oracle`")
    if callable(value) and not hasattr(value, "blank"):
        value = as_denoiser(value, mask_id=oracle.mask_id, vocab_size=oracle.vocab_size)
    check_denoiser(value)
    if (value.vocab_size, value.mask_id) != (oracle.vocab_size, oracle.mask_id):
        raise InputError(
            f"{name} has {value.vocab_size} token ids with MASK at {value.mask_id}, "
            f"but {oracle.grammar.name} has {oracle.vocab_size} with MASK at {oracle.mask_id}"
        )
    if value.blank is None:
        value = copy(value)
        value.blank = oracle.blank
    if len(value.blank) != len(oracle.blank):
        raise InputError(f"{name} is made for length {len(value.blank) - 2}, not {oracle.length}")
    return value
