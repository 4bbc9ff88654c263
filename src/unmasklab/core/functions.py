"""Any function that gives logits, as a denoiser."""

import math
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from unmasklab.core.arrays import Canvases, RowFloats, SlotFlags
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError
from unmasklab.core.predictions import ArrayPrediction, Prediction
from unmasklab.core.protocols import Denoiser
from unmasklab.core.settings import Settings

# Past this vocabulary a tensor of logits stays on its device, and is summarised there in float32.
LARGEST_TABLE = 4_096
# Each thread's last prediction that reads a function's own tensor, weakly held.
_borrower = threading.local()


class _Ids(Settings):
    mask_id: int = Field(ge=0)
    vocab_size: int = Field(ge=2)


def as_denoiser(
    function: Callable[[Any], Any], mask_id: int, vocab_size: int, blank: ArrayLike | None = None
) -> Denoiser:
    """Make a denoiser of a function or a torch module.

    Parameters
    ----------
    function
        From canvases, (row, slot), to logits, (row, slot, vocab): an array, a tensor, or an object with `logits`.
        A function gets NumPy integers. A module gets a LongTensor on its device, without gradients, and should be in
        `eval` mode.
    mask_id
        The token that stands for a masked slot. It is never drawn.
    vocab_size
        The number of token ids, MASK among them. If MASK is the last, the logits may leave it out.
    blank
        The canvas that decoding starts from, (slot,), such as an oracle's. Without it, `decode` needs `canvas=`.

    Returns
    -------
    Denoiser
        For `decode`, `split_error`, `law`, `measure` and `sweep`.
    """
    if not callable(function) or isinstance(function, type):
        raise InputError(f"as_denoiser needs a function or a torch module that gives logits, not {function!r:.80}")
    ids = _Ids(mask_id=mask_id, vocab_size=vocab_size)
    if ids.mask_id >= ids.vocab_size:
        raise InputError(f"mask_id is {mask_id}, but must be below vocab_size, which counts MASK too")
    starts = None if blank is None else check_canvas(blank, None, ids.vocab_size, or_single=True)
    if starts is not None and len(starts) != 1:
        raise InputError(f"blank has {len(starts)} canvases, but must be one; give several to decode as canvas=")
    return FunctionDenoiser(function, ids, starts)


class FunctionDenoiser(Denoiser):
    reads_time = False

    def __init__(self, function: Callable[[Any], Any], ids: _Ids, starts: Canvases | None) -> None:
        self.function, self.mask_id, self.vocab_size = function, ids.mask_id, ids.vocab_size
        self.blank = None if starts is None else starts[0].copy()
        self.name = getattr(function, "__name__", type(function).__name__)

    def __call__(self, canvas: Canvases, t: RowFloats | None = None) -> Prediction:
        canvas = np.asarray(canvas)
        _end_borrowing()
        logits, masked = self._logits(canvas), canvas == self.mask_id
        if not isinstance(logits, np.ndarray):
            if self.vocab_size > LARGEST_TABLE:
                return self._on_device(logits, masked)
            logits = logits.cpu().double().numpy()
        table = np.full((*canvas.shape, self.vocab_size), -np.inf)
        table[:, :, : logits.shape[2]] = logits
        table[:, :, self.mask_id] = -np.inf
        top = table.max(axis=2, keepdims=True)
        self._check_finite(np.isfinite(top[masked]).all())
        # A network need not give anything useful at a revealed slot.
        unusable = ~np.isfinite(top[:, :, 0])
        table[unusable] = np.where(np.arange(self.vocab_size) == canvas[unusable][:, None], 0, -np.inf)
        top[unusable] = 0
        np.exp(table - top, out=table)
        return ArrayPrediction(table / table.sum(axis=2, keepdims=True), self.mask_id)

    def _logits(self, canvas: Canvases) -> Any:
        torch = sys.modules.get("torch")
        if torch and isinstance(self.function, torch.nn.Module):
            held = [*self.function.parameters(), *self.function.buffers()]
            with torch.no_grad():
                output = self.function(torch.tensor(canvas, dtype=torch.long, device=held[0].device if held else None))
        else:
            output = self.function(canvas.copy())
        logits = getattr(output, "logits", output)
        if isinstance(logits, tuple) and logits:
            logits = logits[0]
        logits = logits.detach() if hasattr(logits, "detach") else np.asarray(logits)
        # Where MASK is the last token, the logits may end before it.
        widths = (self.vocab_size, self.mask_id) if self.mask_id == self.vocab_size - 1 else (self.vocab_size,)
        if logits.ndim != 3 or tuple(logits.shape[:2]) != canvas.shape or logits.shape[2] not in widths:
            raise InputError(
                f"the denoiser {self.name} gave a {type(output).__name__} of shape {tuple(logits.shape)}, "
                f"but must give logits of shape {(*canvas.shape, self.vocab_size)}"
            )
        return logits

    def _on_device(self, logits: Any, masked: SlotFlags) -> Prediction:
        """Copies and checks only the rows that are asked for."""
        import torch

        from unmasklab.core.logits import LazyLogits, copy_rows

        flat, slots = logits.flatten(0, 1), torch.as_tensor(np.flatnonzero(masked), device=logits.device)

        def fill(out: torch.Tensor, places: torch.Tensor) -> None:
            copy_rows(out[:, : flat.shape[1]], flat, slots.take(places))
            out[:, self.mask_id] = -np.inf
            self._check_finite(all(map(math.isfinite, out.amax(dim=1).tolist())))

        def revealed() -> torch.Tensor:
            rows = torch.nn.functional.pad(logits[~masked], (0, self.vocab_size - flat.shape[1]))
            rows[:, self.mask_id] = -np.inf
            return rows

        prediction = LazyLogits(fill, flat.new_empty(0, self.vocab_size), masked, self.mask_id, revealed)
        _borrower.latest = weakref.ref(prediction)
        return prediction

    def _check_finite(self, finite: Any) -> None:
        if not finite:
            raise InputError(f"the denoiser {self.name} gave a masked slot NaN or +inf, or no token but MASK")


def _end_borrowing() -> None:
    """A function may write over its last answer, as a CUDA graph does. A prediction still in use takes a copy first."""
    latest = vars(_borrower).pop("latest", None)
    if latest and (prediction := latest()):
        _ = prediction.logits
