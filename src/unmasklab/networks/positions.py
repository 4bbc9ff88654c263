"""Position schemes. A relative one gives a term of the attention scores: (batch or 1, head, query, key)."""

from math import log

import torch
from torch import Tensor, nn

from unmasklab.networks.shape import Shape

FIRE_UNITS = 32


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Sines and cosines of `positions` at geometric frequencies, along a new last axis."""
    index = torch.arange(width, device=positions.device)
    angles = positions[..., None] * 10_000 ** (-2 * (index // 2) / width)
    return torch.where(index % 2 == 0, angles.sin(), angles.cos())


def _offsets(query: Tensor) -> Tensor:
    """The key's slot minus the query's: (query, key)."""
    slot = torch.arange(query.shape[2], device=query.device)
    return slot - slot[:, None]


class OffsetVectors(nn.Module):
    """A learned vector for each offset, met by the query (Shaw et al., 2018) and perhaps by the key too.

    Offsets beyond those of training share the farthest one's vector.
    """

    def __init__(self, shape: Shape, slots: int, *, meets_key: bool) -> None:
        super().__init__()
        self.reach, self.meets_key, width = slots - 1, meets_key, shape.embed_dim // shape.n_head
        self.vectors = nn.Parameter(torch.randn(2 * self.reach + 1, width))

    def forward(self, query: Tensor, key: Tensor) -> Tensor:
        vectors = self.vectors[_offsets(query).clamp(-self.reach, self.reach) + self.reach] * query.shape[3] ** -0.5
        term = torch.einsum("bhqw,qkw->bhqk", query, vectors)
        return term + torch.einsum("bhkw,qkw->bhqk", key, vectors) if self.meets_key else term


class BucketBias(nn.Module):
    """A learned bias for each head and bucket of offsets, as in T5: near offsets alone, far ones on a log scale."""

    def __init__(self, shape: Shape, slots: int) -> None:
        super().__init__()
        self.side, self.slots = shape.num_buckets // 2, slots
        self.bias = nn.Embedding(2 * self.side, shape.n_head)

    def forward(self, query: Tensor, key: Tensor) -> Tensor:
        offsets, near = _offsets(query), self.side // 2
        distance = offsets.abs()
        share = (distance.clamp(min=near) / near).log() / log(max(self.slots / near, 2))
        far = (near + share * (self.side - near)).long().clamp(max=self.side - 1)
        return self.bias(torch.where(distance < near, distance, far) + self.side * (offsets > 0)).permute(2, 0, 1)[None]


class FunctionalBias(nn.Module):
    """FIRE (Li et al., 2023): a small MLP of the log-scaled offset.

    It is made bidirectional by keeping the offset's sign, and by scaling it to the room on that side of the query.
    """

    def __init__(self, shape: Shape, slots: int) -> None:
        super().__init__()
        self.slots = slots
        self.log_stretch, self.log_threshold = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))
        self.mlp = nn.Sequential(nn.Linear(1, FIRE_UNITS), nn.ReLU(), nn.Linear(FIRE_UNITS, shape.n_head))

    def forward(self, query: Tensor, key: Tensor) -> Tensor:
        offsets, stretch = _offsets(query), self.log_stretch.exp()
        room = torch.where(offsets > 0, offsets[:, -1:], -offsets[:, :1]).maximum(self.slots * self.log_threshold.exp())
        scaled = offsets.sign() * (stretch * offsets.abs()).log1p() / (stretch * room).log1p()
        return self.mlp(scaled[:, :, None]).permute(2, 0, 1)[None]


def relative_scheme(shape: Shape, slots: int) -> nn.Module | None:
    match shape.architecture:
        case "RPE" | "RPE_KQ":
            return OffsetVectors(shape, slots, meets_key=shape.architecture == "RPE_KQ")
        case "T5":
            return BucketBias(shape, slots)
        case "FIRE":
            return FunctionalBias(shape, slots)
    return None


def has_absolute_positions(shape: Shape) -> bool:
    return shape.architecture not in ("RPE_KQ", "T5", "FIRE")
