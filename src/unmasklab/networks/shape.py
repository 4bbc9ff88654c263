"""What a network is built from."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from unmasklab.core.limits import MAX_PARAMETERS
from unmasklab.core.settings import Settings, one_of

CAUSAL = ("autoregressive", "RE")
BIDIRECTIONAL = ("classic", "v2", "RPE", "RPE_KQ", "T5", "FIRE", "timestep")


class Shape(Settings):
    """This name is part of a loaded network's fingerprint, which tables store."""

    architecture: Annotated[str, one_of("architecture", *BIDIRECTIONAL, *CAUSAL, "oracle")] = "classic"
    n_head: int = Field(default=4, ge=1)
    n_layers: int = Field(default=4, ge=1, le=1000)
    embed_dim: int = Field(default=64, ge=1)
    dim_feedforward: int = Field(default=256, ge=1)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    layer_norm_eps: float = Field(default=1e-5, gt=0)
    num_buckets: int = Field(default=32, ge=4, le=10_000)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.architecture == "oracle":
            return self
        if self.embed_dim % self.n_head:
            raise ValueError(
                f"n_head {self.n_head} does not divide embed_dim {self.embed_dim}; make the width a multiple of it"
            )
        weights = self.n_layers * self.embed_dim * (4 * self.embed_dim + 2 * self.dim_feedforward)
        if weights > MAX_PARAMETERS:
            raise ValueError(
                f"the network has {weights:,} weights, past the limit of {MAX_PARAMETERS:,}; make it smaller"
            )
        return self

    @property
    def causal(self) -> bool:
        return self.architecture in CAUSAL
