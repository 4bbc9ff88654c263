"""The noise of training: a config's section `schedule`, and what a checkpoint remembers of it."""

import re
from contextlib import AbstractContextManager
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import field_validator, model_validator

from unmasklab.core.arrays import Floats
from unmasklab.core.errors import InputError, match_name
from unmasklab.core.protocols import Decoder
from unmasklab.core.settings import Settings
from unmasklab.core.specs import spell_spec
from unmasklab.decoders.plugins import load_plugin
from unmasklab.decoders.schedules import Gaussian, Schedule
from unmasklab.decoders.specs import BUILT_IN, decoder_file, load_decoder, split_spec, standard_spec
from unmasklab.runtime.plugins import explain_errors_in, plugin_file

PROFILE_TIMES = np.arange(65) / 64
#: The name of the profile among a checkpoint's tensors.
PROFILE = "noise.profile"
_NAMES = ("categorical", *(name for name, kind in BUILT_IN.items() if issubclass(kind, Schedule)))


class Profile(NamedTuple):
    """A schedule as numbers, which can be drawn and compared without its file."""

    spec: str
    #: pᵢ(t) at PROFILE_TIMES.
    table: Annotated[Floats, "time slot"]

    def at(self, times: Floats) -> Floats:
        """For some of PROFILE_TIMES."""
        return self.table[np.searchsorted(PROFILE_TIMES, times)]

    def agrees_with(self, other: "Profile") -> bool:
        return self.table.shape == other.table.shape and np.allclose(self.table, other.table, rtol=0, atol=1e-9)


class Noise(Settings):
    """Only `checked`, `build` and `profile` run a user's file, so a stored one may be read and compared."""

    key_kind: ClassVar[str] = "config key"

    #: Any schedule's spec.
    type: str = "uniform"
    #: The study gives Gaussian's option a key of its own.
    sigma: float | None = None

    @field_validator("type", mode="before")
    @classmethod
    def _check_name(cls, spec: Any) -> str:
        if not isinstance(spec, str):
            raise ValueError(f"schedule.type is {spec!r:.80}, but must be a spec, such as uniform or file.py:Class")
        if ".py" in spec:
            split_spec(spec)
            return spec
        name, colon, options = spec.partition(":")
        return match_name("schedule", name, _NAMES) + colon + options

    @model_validator(mode="after")
    def _check_sigma(self) -> Self:
        if self.type == "gaussian" and not (self.sigma or 0) > 0:
            raise ValueError(f"the gaussian schedule needs a schedule.sigma above 0, not {self.sigma}")
        return self

    @classmethod
    def implied(cls, spec: str) -> Self:
        """One that the config does not state."""
        return cls.model_construct(set(), type=spec)

    @property
    def is_stated(self) -> bool:
        return "type" in self.model_fields_set

    @property
    def is_built_in(self) -> bool:
        return decoder_file(self.spec) is None

    @property
    def spec(self) -> str:
        if self.type == "gaussian":
            return standard_spec("gaussian", Gaussian(sigma=self.sigma or 0, steps=1))
        return re.sub(r"\Acategorical(?=:|\Z)", "uniform", self.type)

    def checked(self) -> "Noise":
        """In its one spelling, with `sigma` in the spec if the schedule has that option. Refuses any other decoder."""
        if self.type in _NAMES:
            return self
        name, options = split_spec(self.spec)
        spec = self.spec
        if takes_sigma := self.sigma is not None and "sigma" in decoder_kind(name).model_fields:
            spec = spell_spec(name, {"sigma": self.sigma} | {key.lower(): value for key, value in options.items()})
        schedule = Noise(type=spec).build()
        if takes_sigma and dict(schedule)["sigma"] != self.sigma:
            raise InputError(f"schedule.type is {self.type}, but schedule.sigma is {self.sigma:g}; keep one sigma")
        return Noise(type=standard_spec(spec, schedule), sigma=None if takes_sigma else self.sigma)

    def build(self) -> Schedule:
        schedule = load_decoder(self.spec, 1)
        if not isinstance(schedule, Schedule):
            raise InputError(f"schedule.type {self.type} is no subclass of unmasklab.Schedule; give it as `decoder`")
        return schedule

    def profile(self, slots: int) -> Profile:
        schedule = self.build()
        with self.explaining_errors():
            schedule.check_rises(slots)
            return Profile(self.spec, schedule.probability_at(PROFILE_TIMES[:, None], np.arange(slots), slots))

    def explaining_errors(self) -> AbstractContextManager[None]:
        return explain_errors_in(decoder_file(self.spec))


def decoder_kind(name: str) -> type[Decoder]:
    return load_plugin(name) if plugin_file(name) else BUILT_IN[name]


def noise_of_decoder(spec: str) -> Noise | None:
    """The noise that a decoder stands for, if it is a schedule. Options such as `block` are for decoding alone."""
    name, options = split_spec(spec)
    if not (plugin_file(name) or name in _NAMES) or not issubclass(kind := decoder_kind(name), Schedule):
        return None
    for_decoding = Gaussian.model_fields.keys() - {"sigma"} if issubclass(kind, Gaussian) else Decoder.model_fields
    own = {key: value for key, value in options.items() if key.lower() not in for_decoding}
    return Noise.implied(Noise(type=spell_spec(name, own)).checked().spec)
