"""How the prompts of one call are answered. What differs between prompts is in each one's `Query`."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from unmasklab.core.errors import InputError
from unmasklab.core.sampling import Sampler
from unmasklab.core.settings import Settings, one_of
from unmasklab.pretrained.families import CACHES


class _SlotCount(Settings):
    max_new_tokens: int = Field(ge=1)


class GenerationSettings(Settings):
    """The arguments of `generate` that have these names."""

    sampler: Sampler = Field(default_factory=Sampler)
    seed: int = Field(default=0, ge=0, lt=2**63)
    batch_size: int = Field(ge=1)
    min_new_tokens: int = Field(default=0, ge=0)
    find_length: bool | None = None
    guard_when: Annotated[str, one_of("guard_when", "late", "always")] = "late"
    max_cost: float | None = Field(default=None, ge=0, allow_inf_nan=True)
    early_exit: bool = True
    guidance: float | None = Field(default=None, ge=0, le=1000)
    cache: Annotated[str, one_of("cache", *CACHES)] | None = None
    enable_thinking: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None

    @property
    def chat_options(self) -> dict[str, Any]:
        thinking = {} if self.enable_thinking is None else {"enable_thinking": self.enable_thinking}
        return (self.chat_template_kwargs or {}) | thinking

    @property
    def guards_every_step(self) -> bool:
        return self.guard_when == "always" or bool(self.find_length)

    @model_validator(mode="after")
    def _has_a_text_to_price(self) -> "GenerationSettings":
        if self.max_cost is not None and self.guards_every_step:
            raise ValueError(
                "max_cost limits the mending of a free text, but guard_when=always and find_length guard every step; "
                "leave out one of them"
            )
        return self

    @model_validator(mode="after")
    def _has_a_free_decode_to_couple(self) -> "GenerationSettings":
        if self.sampler.couple is not None and self.guards_every_step:
            raise ValueError(
                "`couple` acts on the free decode, but guard_when=always and find_length guard every step, and a guard "
                "draws slots together in its own way; leave out one of them"
            )
        return self

    def checked_slots(self, max_new_tokens: int) -> int:
        slots = _SlotCount(max_new_tokens=max_new_tokens).max_new_tokens
        if self.min_new_tokens > slots:
            raise InputError(f"min_new_tokens is {self.min_new_tokens}, but max_new_tokens only {slots}")
        return slots
