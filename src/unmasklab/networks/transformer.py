"""One pre-norm transformer for every architecture."""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention

from unmasklab.networks.positions import has_absolute_positions, relative_scheme, sinusoids
from unmasklab.networks.shape import Shape
from unmasklab.targets.vocabulary import MASK

# Spreads t, from 0 to 1, over the sinusoids' range.
TIME_SCALE = 100


class Norm(nn.Module):
    """Layer norm, which `timestep` scales and shifts by the time."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(shape.embed_dim, shape.layer_norm_eps)
        self.by_time = nn.Linear(shape.embed_dim, 2 * shape.embed_dim) if shape.architecture == "timestep" else None

    def forward(self, hidden: Tensor, time: Tensor | None) -> Tensor:
        if self.by_time is None:
            return self.norm(hidden)
        scale, shift = self.by_time(time)[:, None].chunk(2, dim=2)
        return torch.addcmul(shift, self.norm(hidden), 1 + scale)


class Layer(nn.Module):
    def __init__(self, shape: Shape, slots: int) -> None:
        super().__init__()
        self.shape, width = shape, shape.embed_dim
        self.before_attention, self.before_mlp = Norm(shape), Norm(shape)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.relative = relative_scheme(shape, slots)
        self.mlp = nn.Sequential(
            nn.Linear(width, shape.dim_feedforward), nn.ReLU(), nn.Linear(shape.dim_feedforward, width)
        )

    def forward(self, hidden: Tensor, time: Tensor | None, maps: list[Tensor] | None) -> Tensor:
        projected = self.project(self.before_attention(hidden, time))
        query, key, value = (
            part.transpose(1, 2) for part in projected.unflatten(2, (3, self.shape.n_head, -1)).unbind(2)
        )
        if maps is not None:
            # The attention's weights are what it makes of one-hot values.
            one_hot = torch.eye(key.shape[2], device=key.device).expand(*key.shape[:2], -1, -1)
            maps.append(self._attend(query, key, one_hot))
        hidden = hidden + self._drop(self.merge(self._attend(query, key, value).transpose(1, 2).flatten(2)))
        return hidden + self._drop(self.mlp(self.before_mlp(hidden, time)))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.relative is None:
            return scaled_dot_product_attention(query, key, value, is_causal=self.shape.causal)
        # The fused kernel takes no learned bias, and its fallback is slower than this.
        scores = torch.add(self.relative(query, key), query @ key.mT, alpha=query.shape[3] ** -0.5)
        return scores.softmax(dim=3) @ value

    def _drop(self, update: Tensor) -> Tensor:
        return dropout(update, self.shape.dropout, self.training)


class Transformer(nn.Module):
    """From canvases, (batch, slot), and times, (batch,), to logits, (batch, slot, vocab), with -inf for MASK.

    Output i predicts slot i; a causal network does so from the slots before it. `slots` is the width that it is
    trained on, but it takes any.
    """

    def __init__(self, shape: Shape, vocab_size: int, slots: int) -> None:
        super().__init__()
        self.shape, width = shape, shape.embed_dim
        self.embed = nn.Embedding(vocab_size, width)
        self.embed_time = (
            nn.Sequential(nn.Linear(width, width), nn.SiLU()) if shape.architecture == "timestep" else None
        )
        self.layers = nn.ModuleList(Layer(shape, slots) for _ in range(shape.n_layers))
        self.before_head, self.head = Norm(shape), nn.Linear(width, vocab_size)

    def forward(self, canvas: Tensor, t: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        """Each layer's attention, (batch, head, query, key), is appended to `maps`."""
        hidden, width = self.embed(canvas), self.shape.embed_dim
        if has_absolute_positions(self.shape):
            hidden = hidden + sinusoids(torch.arange(canvas.shape[1], device=canvas.device), width)
        time = self.embed_time(sinusoids(TIME_SCALE * t, width)) if self.embed_time else None
        for layer in self.layers:
            hidden = layer(hidden, time, maps)
        logits = self.head(self.before_head(hidden, time))
        if self.shape.causal:
            logits = torch.cat([torch.zeros_like(logits[:, :1]), logits[:, :-1]], dim=1)
        return logits.masked_fill(torch.arange(logits.shape[2], device=canvas.device) == MASK, -torch.inf)
