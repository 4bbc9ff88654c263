"""Summaries of a large vocabulary's logits, computed on their device and at masked slots only."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import Prediction
from unmasklab.core.sampling import Sampler, nucleus, waiting_times

# Work goes piece by piece, so that its float32 and int64 copies stay a small part of the logits.
PIECES, FEWEST_SLOTS = 16, 4


class LogitsPrediction(Prediction):
    """`logits` is (n, vocab): one row for each true entry of `masked`, in row order. Banned tokens have -inf.

    `revealed` gives the same for the other slots, and is called only if a decoder asks for them.
    """

    def __init__(
        self, logits: Tensor, masked: Bools, mask_id: int, revealed: Callable[[], Tensor] | None = None
    ) -> None:
        self.logits, self.masked, self.mask_id, self._revealed = logits, masked, mask_id, revealed

    def entropy(self) -> Floats:
        def of(piece: Tensor) -> Tensor:
            # The floor makes a banned token's term 0 in place of NaN.
            logs = piece.log_softmax(dim=1).clamp_(min=-1e4)
            return -logs.exp().mul_(logs).sum(dim=1)

        return self._on_canvas([of(piece) for piece in self._pieces(self.masked)])

    def top_probabilities(self, k: int = 1) -> Floats:
        k = min(k, self.logits.shape[1])
        return self._on_canvas([piece.softmax(dim=1).topk(k).values for piece in self._pieces(self.masked)])

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        pieces = self._pieces(where)
        drawn = [piece.argmax(dim=1) if sampler.name == "greedy" else _draw(piece, sampler, rng) for piece in pieces]
        return torch.cat(drawn).cpu().numpy()

    def log_prob(self, tokens: Ints) -> Floats:
        asked = self.masked & (tokens != self.mask_id)
        wanted = self._split(tokens[asked])
        pairs = zip(self._pieces(asked), wanted, strict=True)
        return self._on_canvas([piece.log_softmax(dim=1).gather(1, ids[:, None])[:, 0] for piece, ids in pairs], asked)

    def probabilities(self) -> Floats:
        return self._on_canvas([piece.softmax(dim=1) for piece in self._pieces(self.masked)])

    def kl_from(self, earlier: Prediction) -> Floats:
        if not isinstance(earlier, LogitsPrediction):
            return super().kl_from(earlier)

        def of(piece: Tensor, other: Tensor) -> Tensor:
            logs = piece.log_softmax(dim=1)
            return torch.where(logs > -1e4, logs.exp() * (logs - other.log_softmax(dim=1)), 0).sum(dim=1)

        both = self.masked & earlier.masked
        pairs = zip(self._pieces(both), earlier._pieces(both, self._piece_size), strict=True)
        return self._on_canvas([of(*pair).nan_to_num(torch.inf, torch.inf) for pair in pairs], both)

    def at_revealed(self) -> "LogitsPrediction":
        if self._revealed is None:
            raise InputError("this denoiser has no rows at revealed slots; mask them, and call view.predict")
        return LogitsPrediction(self._revealed(), ~self.masked, self.mask_id)

    def take(self, rows: Ints) -> "LogitsPrediction":
        places = (self.masked.cumsum() - 1).reshape(self.masked.shape)[rows][self.masked[rows]]
        logits = self.logits[torch.as_tensor(places, device=self.logits.device)]
        revealed = self._revealed and (lambda: self.at_revealed().take(rows).logits)
        return LogitsPrediction(logits, self.masked[rows], self.mask_id, revealed)

    def best_by_noise(self, where: Bools, sampler: Sampler, keys: Ints, k: int = 1) -> tuple[Ints, Floats]:
        ids, tokens, scores = torch.arange(self.logits.shape[1], device=self.logits.device), [], []
        for piece, part in zip(self._pieces(where), self._split(keys[where]), strict=True):
            if sampler.name != "greedy":
                piece = (_weights(piece, sampler) / waiting_times(part, ids, torch)).log_()
            # Unlike topk, max gives a tie to the lowest id.
            best = []
            for _ in range(k):
                best.append(piece.max(dim=1, keepdim=True))
                piece.scatter_(1, best[-1].indices, -torch.inf)
            tokens.append(torch.cat([one.indices for one in best], dim=1))
            scores.append(torch.cat([one.values for one in best], dim=1))
        return torch.cat(tokens).cpu().numpy(), torch.cat(scores).cpu().numpy().astype(np.float64)

    @property
    def _piece_size(self) -> int:
        return max(FEWEST_SLOTS, len(self.logits) // PIECES)

    def _split(self, values: Ints, size: int | None = None) -> tuple[Tensor, ...]:
        return torch.split(torch.as_tensor(values, device=self.logits.device), size or self._piece_size)

    def _pieces(self, where: Bools, size: int | None = None) -> Iterator[Tensor]:
        parts = self._split(np.flatnonzero(where[self.masked]), size)
        return (self.logits.index_select(0, part).float() for part in parts)

    def _on_canvas(self, pieces: list[Tensor], where: Bools | None = None) -> Floats:
        values = torch.cat(pieces).cpu().numpy()
        spread = np.zeros(self.masked.shape + values.shape[1:])
        spread[self.masked if where is None else where] = values
        return spread


def _weights(logits: Tensor, sampler: Sampler) -> Tensor:
    """In proportion to the probabilities after temperature and top-p."""
    # Relative to the likeliest token, and within float32's range, so that no temperature gives NaN.
    temperature = min(max(sampler.temperature, 1e-30), 1e30)
    weights = (logits - logits.amax(dim=1, keepdim=True)).div_(temperature).exp_()
    if sampler.top_p < 1:
        weights *= nucleus(weights / weights.sum(dim=1, keepdim=True), sampler.top_p, torch)
    return weights


def _draw(logits: Tensor, sampler: Sampler, rng: np.random.Generator) -> Tensor:
    """Weights become 64-bit integers: their sums are exact on every device, so rounding loses no tail."""
    cumulative = _weights(logits, sampler).mul_(float(2**62 // logits.shape[1])).long().cumsum_(dim=1)
    points = torch.as_tensor(rng.integers(cumulative[:, -1:].cpu().numpy()), device=logits.device)
    return torch.searchsorted(cumulative, points, right=True)[:, 0]
