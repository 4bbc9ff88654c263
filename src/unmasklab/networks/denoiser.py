"""A trained network in the oracle's place."""

import numpy as np
import torch
from torch import Tensor

from unmasklab.core.arrays import Floats, Ints
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError
from unmasklab.core.limits import MAX_NETWORK_LENGTH
from unmasklab.core.predictions import ArrayPrediction
from unmasklab.core.protocols import Denoiser
from unmasklab.networks.devices import thread_count
from unmasklab.networks.holdout import Holdout, Lessons
from unmasklab.networks.transformer import Transformer
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.vocabulary import MASK

# A pass takes this many slots at once, which keeps its activations near the cache.
CHUNK_SLOTS = 2**12


class NetworkDenoiser(Denoiser):
    """Works on `oracle`'s canvases. It never consults that oracle; the guard may. It never gives an `unseen` id."""

    blank: Ints
    #: For its passes; by default as many as torch has.
    threads: int | None = None

    def __init__(
        self, network: Transformer, oracle: Oracle, unseen: tuple[int, ...] = (), lessons: Lessons | None = None
    ) -> None:
        if oracle.length > MAX_NETWORK_LENGTH:
            raise InputError(f"the length is {oracle.length:,}, but the limit for a network is {MAX_NETWORK_LENGTH:,}")
        self._network, self.oracle, self._never = network, oracle, [MASK, *unseen]
        self.mask_id, self.vocab_size, self.blank = MASK, oracle.vocab_size, oracle.blank
        self.lessons = lessons

    @property
    def reads_time(self) -> bool:
        return self._network.embed_time is not None

    def holdout(self) -> Holdout | None:
        """Tells the strings that it was trained on from the others, if that is known."""
        return self.lessons.holdout(self.oracle) if self.lessons else None

    def __call__(self, canvas: Ints, t: Floats | None = None) -> ArrayPrediction:
        canvas = check_canvas(canvas, len(self.blank), self.vocab_size)
        t = (canvas == MASK).mean(axis=1) if t is None else np.asarray(t, np.float64)
        # In early steps and in small languages many rows are alike, and share a pass.
        inputs = np.column_stack([canvas, t.view(np.int64)]) if self._network.embed_time else canvas
        keys = inputs.view(f"V{inputs.shape[1] * inputs.itemsize}").ravel()
        _, distinct, copies = np.unique(keys, return_index=True, return_inverse=True)
        chunks = np.array_split(distinct, 1 + len(distinct) * canvas.shape[1] // CHUNK_SLOTS)
        with thread_count(self.threads):
            logits = torch.cat([self._logits(canvas[chunk], t[chunk]).cpu() for chunk in chunks])
            logits[:, :, self._never] = -torch.inf
            table = logits.double().softmax(dim=2).numpy()
        if np.isnan(table).any():
            raise InputError("the network gives NaN; its training diverged, so lower the learning rate and train again")
        # A finite logit never means 0, which would make the learning error infinite.
        floor = np.full(self.vocab_size, np.finfo(float).tiny)
        floor[self._never] = 0
        table = np.maximum(table, floor)[copies]
        table[canvas != MASK] = canvas[canvas != MASK][:, None] == np.arange(self.vocab_size)
        return ArrayPrediction(table, MASK)

    def attention(self, canvas: Ints, t: float) -> Floats:
        """The attention over one canvas: (layer, head, query, key)."""
        maps: list[Tensor] = []
        self._logits(canvas[None], np.array([t]), maps)
        return torch.cat(maps).cpu().double().numpy()

    @torch.no_grad()
    def _logits(self, canvas: Ints, t: Floats, maps: list[Tensor] | None = None) -> Tensor:
        device = self._network.head.weight.device
        return self._network.eval()(
            torch.tensor(canvas, device=device), torch.tensor(t, dtype=torch.float32, device=device), maps
        )
