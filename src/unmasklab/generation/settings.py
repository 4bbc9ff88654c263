"""How the prompts of one call are answered. What differs between prompts is in each one's `Query`."""

from pydantic import Field

from unmasklab.core.errors import InputError
from unmasklab.core.sampling import Sampler
from unmasklab.core.settings import Settings


class _SlotCount(Settings):
    max_new_tokens: int = Field(ge=1)


class GenerationSettings(Settings):
    """The arguments of `generate` that have these names."""

    sampler: Sampler = Field(default_factory=Sampler)
    seed: int = Field(default=0, ge=0, lt=2**63)
    batch_size: int = Field(ge=1)
    min_new_tokens: int = Field(default=0, ge=0)
    find_length: bool | None = None

    def checked_slots(self, max_new_tokens: int) -> int:
        slots = _SlotCount(max_new_tokens=max_new_tokens).max_new_tokens
        if self.min_new_tokens > slots:
            raise InputError(f"min_new_tokens is {self.min_new_tokens}, but max_new_tokens only {slots}")
        return slots
