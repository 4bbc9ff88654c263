"""The base of every record that users fill in: checked at once, and refused in plain words."""

from typing import Annotated, Any, ClassVar, TypeVar

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError, match_name
from unmasklab.core.limits import MAX_RUN_SLOTS


def one_of(kind: str, *names: str) -> BeforeValidator:
    """A field that takes one of `names`, in any letter case."""
    return BeforeValidator(lambda value: match_name(kind, value, names))


OneOfSeveral = TypeVar("OneOfSeveral")
#: A list, or one value in its place.
Several = Annotated[
    list[OneOfSeveral],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1),
]
Prior = Annotated[str, one_of("prior", "strings", "lengths")]
SamplerName = Annotated[str, one_of("sampler", "categorical", "greedy")]
Ties = Annotated[str, one_of("tie rule", "left", "right", "random")]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
    key_kind: ClassVar[str] = "key"
    #: Other names that fields answer to.
    synonyms: ClassVar[dict[str, str]] = {}

    def __init__(self, /, **values: Any) -> None:
        named = {self.field_named(key): value for key, value in values.items()}
        if len(named) < len(values):
            raise InputError(f"one {self.key_kind} is given twice among {', '.join(values)}; keep one")
        try:
            super().__init__(**named)
        except ValidationError as error:
            raise InputError("; ".join(self._explain(problem) for problem in error.errors())) from None

    @classmethod
    def field_named(cls, key: str) -> str:
        return cls.synonyms.get(key.lower()) or match_name(cls.key_kind, key, cls.model_fields)

    @classmethod
    def _explain(cls, problem: Any) -> str:
        field = ".".join(part for part in problem["loc"] if isinstance(part, str))
        if problem["type"] == "missing":
            return f"the {cls.key_kind} {field!r} is missing"
        if problem["type"] == "value_error":
            return str(problem["ctx"]["error"])
        if problem["type"] == "model_type":
            return f"{field} must be a section of keys and values"
        return f"{field} is {problem['input']!r:.80}, but {problem['msg'].replace('Input', 'it')}"


class Draws(Settings):
    """How many samples to take, and from which seed."""

    samples: int = Field(ge=0)
    seed: int = Field(ge=0, lt=2**63)

    def check_fits(self, slots: int) -> None:
        if self.samples * slots > MAX_RUN_SLOTS:
            raise InputError(
                f"{self.samples:,} samples of {slots:,} slots pass the limit of {MAX_RUN_SLOTS:,} slots "
                f"a run; take at most {MAX_RUN_SLOTS // slots:,} samples for each seed"
            )

    def repeat(self, canvas: Ints) -> Ints:
        """A fresh array of `samples` canvases, from one canvas or from that many."""
        if len(canvas) not in (1, self.samples):
            raise InputError(f"{len(canvas)} canvases do not make {self.samples} samples; give one, or one each")
        self.check_fits(canvas.shape[1])
        return np.broadcast_to(canvas, (self.samples, canvas.shape[1])).copy()
