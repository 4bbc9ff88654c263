"""Summaries of a large vocabulary's logits, computed on their device and at masked slots only."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from unmasklab.core.arrays import Bools, Floats, Ints
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import Prediction
from unmasklab.core.sampling import Sampler, highest, nucleus, waiting_times

# Work goes piece by piece, so that its float32 and int64 copies stay a small part of the logits.
PIECES, FEWEST_SLOTS = 16, 4
# On a CPU, each thread's share of a piece has about this many entries, and stays in its cache.
CACHED_ENTRIES = 2**18


class LogitsPrediction(Prediction):
    """`logits` is (n, vocab): one row for each true entry of `masked`, in row order. MASK and other banned
    tokens have -inf.

    `revealed` gives the same for the other slots, and is called only if a decoder asks for them.
    """

    #: The last greedy draw on a canvas of masks, and its log probabilities. Decoders often ask for those next.
    _greedy: tuple[Ints, list[Tensor]] | None = None

    def __init__(
        self, logits: Tensor, masked: Bools, mask_id: int, revealed: Callable[[], Tensor] | None = None
    ) -> None:
        self.logits, self.masked, self.mask_id, self._revealed = logits, masked, mask_id, revealed

    def entropy(self) -> Floats:
        def of(piece: Tensor) -> Tensor:
            # The floor makes a banned token's term 0 in place of NaN.
            logs = torch.log_softmax(piece, dim=1, out=piece).clamp_(min=-1e4)
            return -logs.exp().mul_(logs).sum(dim=1)

        return self._on_canvas([of(piece) for piece in self._pieces(self.masked)])

    def top_probabilities(self, k: int = 1) -> Floats:
        k = min(k, self._empty.shape[1])
        rows = (torch.softmax(piece, dim=1, out=piece) for piece in self._pieces(self.masked))
        return self._on_canvas([one.amax(dim=1, keepdim=True) if k == 1 else one.topk(k).values for one in rows])

    def draw(self, where: Bools, sampler: Sampler, rng: np.random.Generator) -> Ints:
        if sampler.name != "greedy":
            return torch.cat([_draw(_weights(piece, sampler), rng) for piece in self._pieces(where)]).cpu().numpy()
        tokens, logs = [], []
        for piece in self._pieces(where):
            tokens.append(_likeliest(piece))
            logs.append(_log_prob(piece, tokens[-1]))
        drawn, canvas = torch.cat(tokens).cpu().numpy(), np.full(where.shape, self.mask_id)
        canvas[where & self.masked] = drawn
        self._greedy = canvas, logs
        return drawn

    def log_prob(self, tokens: Ints) -> Floats:
        asked = self.masked & (tokens != self.mask_id)
        if self._greedy and np.array_equal(self._greedy[0], np.where(asked, tokens, self.mask_id)):
            return self._on_canvas(self._greedy[1], asked)
        pairs = zip(self._pieces(asked), self._split(tokens[asked]), strict=True)
        return self._on_canvas([_log_prob(*pair) for pair in pairs], asked)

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

    def only_at(self, where: Bools) -> "LogitsPrediction":
        if where[self.masked].all():
            return self
        kept = self._tensor(np.flatnonzero(where[self.masked]))
        return LazyLogits(
            lambda out, places: self._fill(out, kept.take(places)), self._empty, self.masked & where, self.mask_id
        )

    def sharpened(self, sampler: Sampler) -> "LogitsPrediction":
        def fill(out: Tensor, places: Tensor) -> None:
            self._fill(out, places)
            torch.log(_weights(out, sampler), out=out)

        return LazyLogits(fill, self._empty.float(), self.masked, self.mask_id) if sampler.sharpens else self

    def best_by_noise(self, where: Bools, sampler: Sampler, keys: Ints, k: int = 1) -> tuple[Ints, Floats]:
        ids, tokens, scores = torch.arange(self._empty.shape[1], device=self._empty.device), [], []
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

    def shortlist(self, where: Bools, sampler: Sampler, size: int, mask_id: int) -> tuple[Ints, Floats, Floats]:
        parts = [_shortlist(_weights(piece, sampler), size) for piece in self._pieces(where)]
        tokens, weights, rest = (torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True))
        return tokens, weights.astype(np.float64), rest.astype(np.float64)

    def draw_unlisted(
        self, where: Bools, sampler: Sampler, listed: Ints, mask_id: int, rng: np.random.Generator
    ) -> Ints:
        pairs = zip(self._pieces(where), self._split(listed), strict=True)
        rests = (_weights(piece, sampler).scatter_(1, tokens, 0) for piece, tokens in pairs)
        return torch.cat([_draw(rest / rest.amax(dim=1, keepdim=True), rng) for rest in rests]).cpu().numpy()

    @cached_property
    def _empty(self) -> Tensor:
        """No rows, but their width, dtype and device."""
        return self.logits.new_empty(0, self.logits.shape[1])

    def _fill(self, out: Tensor, places: Tensor) -> None:
        copy_rows(out, self.logits.detach(), places)

    @property
    def _piece_size(self) -> int:
        size = max(FEWEST_SLOTS, int(self.masked.sum()) // PIECES)
        if not self._empty.is_cpu:
            return size
        return min(size, torch.get_num_threads() * max(1, CACHED_ENTRIES // self._empty.shape[1]))

    def _tensor(self, values: Ints) -> Tensor:
        return torch.as_tensor(values, device=self._empty.device)

    def _split(self, values: Ints, size: int | None = None) -> tuple[Tensor, ...]:
        return torch.split(self._tensor(values), size or self._piece_size)

    def _pieces(self, where: Bools, size: int | None = None) -> Iterator[Tensor]:
        """The rows at `where` in float32. Each piece writes over the last, since fresh memory is slow to touch."""
        parts = self._split(np.flatnonzero(where[self.masked]), size)
        room = self._empty.new_empty(len(parts[0]), self._empty.shape[1], dtype=torch.float32)
        for part in parts:
            piece = room[: len(part)]
            self._fill(piece, part)
            yield piece

    def _on_canvas(self, pieces: list[Tensor], where: Bools | None = None) -> Floats:
        values = torch.cat(pieces).cpu().numpy()
        spread = np.zeros(self.masked.shape + values.shape[1:])
        spread[self.masked if where is None else where] = values
        return spread


class LazyLogits(LogitsPrediction):
    """Makes rows as they are asked for, a piece at a time. Once `logits` is read, it holds them all.

    `fill(out, places)` writes the rows at some places among the masked slots into a float32 tensor. `empty` has no
    rows, but their width, dtype and device.
    """

    def __init__(
        self,
        fill: Callable[[Tensor, Tensor], None],
        empty: Tensor,
        masked: Bools,
        mask_id: int,
        revealed: Callable[[], Tensor] | None = None,
    ) -> None:
        self._make, self._empty, self.masked, self.mask_id, self._revealed = fill, empty, masked, mask_id, revealed

    @cached_property
    def logits(self) -> Tensor:  # type: ignore[override]
        logits = self._empty.new_empty(int(self.masked.sum()), self._empty.shape[1])
        for part, piece in zip(torch.split(logits, self._piece_size), self._pieces(self.masked), strict=True):
            part.copy_(piece)
        return logits

    def _fill(self, out: Tensor, places: Tensor) -> None:
        fill = super()._fill if "logits" in vars(self) else self._make
        fill(out, places)


def copy_rows(out: Tensor, rows: Tensor, places: Tensor) -> None:
    """Write `rows[places]` into `out`, which may have another dtype."""
    if rows.dtype == out.dtype:
        torch.index_select(rows, 0, places, out=out)
    else:
        out.copy_(rows.index_select(0, places))


def _likeliest(logits: Tensor) -> Tensor:
    """The first of each row's highest. On a CPU, NumPy finds it twenty times as fast."""
    return torch.from_numpy(logits.numpy().argmax(axis=1)) if logits.is_cpu else logits.argmax(dim=1)


def _log_prob(piece: Tensor, tokens: Tensor) -> Tensor:
    """Writes over `piece`."""
    return torch.log_softmax(piece, dim=1, out=piece).gather(1, tokens[:, None])[:, 0]


def _weights(logits: Tensor, sampler: Sampler) -> Tensor:
    """In proportion to the probabilities after temperature, top-k and top-p."""
    # Relative to the likeliest token, and within float32's range, so that no temperature gives NaN.
    temperature = min(max(sampler.temperature, 1e-30), 1e30)
    weights = (logits - logits.amax(dim=1, keepdim=True)).div_(temperature).exp_()
    if sampler.top_k is not None:
        weights *= highest(logits, sampler.top_k, torch)
    if sampler.top_p < 1:
        weights *= nucleus(weights / weights.sum(dim=1, keepdim=True), sampler.top_p, torch)
    return weights


def _shortlist(weights: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Writes over `weights`."""
    top, tokens = weights.topk(min(size + 1, weights.shape[1]))
    if size < weights.shape[1] and ((top[:, -2] == top[:, -1]) & (top[:, -1] > 0)).any():
        # topk settles a tie at the list's end in no stated way.
        tokens = highest(weights, size, torch).nonzero()[:, 1].view(-1, size)
    tokens = tokens[:, :size]
    return tokens, weights.gather(1, tokens), weights.scatter_(1, tokens, 0).sum(dim=1)


def _draw(weights: Tensor, rng: np.random.Generator) -> Tensor:
    """Weights, up to 1, become 64-bit integers: their sums are exact on every device, so rounding loses no tail."""
    cumulative = weights.mul_(float(2**62 // weights.shape[1])).long().cumsum_(dim=1)
    points = torch.as_tensor(rng.integers(cumulative[:, -1:].cpu().numpy()), device=weights.device)
    return torch.searchsorted(cumulative, points, right=True)[:, 0]
