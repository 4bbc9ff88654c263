"""A Hugging Face network as a denoiser."""

import copy
import hashlib
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache as once
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from unmasklab.core.arrays import Canvases, Floats, Ints, RowInts, SlotFlags
from unmasklab.core.canvases import check_canvas
from unmasklab.core.errors import InputError, match_name
from unmasklab.core.logits import LogitsPrediction
from unmasklab.core.protocols import BlockCall, Denoiser
from unmasklab.pretrained.blocks import passes_for
from unmasklab.pretrained.caches import StoredPass, check_cache
from unmasklab.pretrained.families import CACHES, Facts, Family
from unmasklab.pretrained.rows import BlockLogits, LogitsAt, Packed, runs_of
from unmasklab.pretrained.text import PADDING, Codec
from unmasklab.runtime.files import digest

#: Some rows of a call, their logits at the wanted slots, and those at any others.
PassedRows = tuple[slice, Tensor, LogitsAt]


class PretrainedModel(Denoiser):
    """Canvases may have any width. A shorter row is filled up with `PADDING`, which the network never attends to."""

    cache: str | None = None
    reads_time = False

    def __init__(
        self, name: str, network: Any, codec: Codec, family: Family, facts: Facts, compiled: Any = None
    ) -> None:
        # In training mode, CoDA adds noise to its input.
        self.name, self.network, self.codec, self.family, self.facts = name, network.eval(), codec, family, facts
        self.mask_id, self.end_ids = codec.mask_id, codec.end_ids
        stated = getattr(getattr(network, "config", None), "vocab_size", None)
        self.vocab_size = stated or max(codec.size, codec.mask_id + 1)
        self._passes = passes_for(network, family, compiled)
        self._pack = partial(Packed, filler=codec.tokenizer.pad_token_id or 0, shifted=family.shifted)
        self._can_cache = False
        # Offloaded weights come and go during a pass, so threads take turns.
        self._offloads = any(weight.is_meta for weight in network.parameters())
        self._turn: AbstractContextManager[Any] = threading.RLock() if self._offloads else nullcontext()

    @property
    def device(self) -> torch.device:
        return self._passes.device

    def cached(self, cache: str | None) -> "PretrainedModel":
        """This model with a cache of keys and values, which makes decoding faster and a little different.

        Parameters
        ----------
        cache
            After a block's first pass, "prefix" runs the block and all after it, and "dual" the block alone.
            None runs every slot. A block-causal model keeps its exact cache, whichever is given.

        Returns
        -------
        PretrainedModel
            It shares the network with this one, which stays as it is.
        """
        cache = None if cache is None else match_name("cache", cache, CACHES)
        if cache == self.cache or self.family.block:
            return self
        if cache and not self._can_cache:
            with self._running():
                # A copy is not compiled, and the check's shapes are not worth compiling.
                check_cache(self.name, passes_for(copy.copy(self.network), self.family), self._pack, self.codec)
            self._can_cache = True
        twin = copy.copy(self)
        twin.cache = cache
        return twin

    def __call__(self, canvas: Annotated[Ints, "row slot"], t: Annotated[Floats, "row"]) -> LogitsPrediction:
        return self._predict(canvas, canvas == self.mask_id)

    def predict_given(self, canvas: Canvases, t: Annotated[Floats, "row"], given: SlotFlags) -> LogitsPrediction:
        return self(np.where(self._padding(canvas, given), PADDING, canvas), t)

    def open_block(self, canvas: Canvases, block: SlotFlags, given: SlotFlags) -> BlockCall | None:
        if (given | (canvas == self.mask_id)).all():
            self.forget_passes()
        if not (self.cache or ((canvas == self.mask_id) & ~block).any()):
            return None
        padding = self._padding(canvas, given)
        opening = np.where(padding, PADDING, canvas)
        groups = self._groups(opening)
        stored = once(
            lambda group: StoredPass(self._passes, self._pack, opening[groups == group], block[groups == group])
        )

        def cached_parts(cache: str, asked: Canvases, rows: RowInts, wanted: SlotFlags) -> Iterator[PassedRows]:
            for run in runs_of(groups[rows]):
                group = groups[rows[run.start]]
                # A group's rows are neighbours.
                own = rows[run] - np.searchsorted(groups, group)
                for part, *logits in self._from_stored(cache, stored(group), asked[run], own, wanted[run]):
                    yield slice(run.start + part.start, run.start + part.stop), *logits  # type: ignore[misc]

        def call(asked: Canvases, rows: RowInts) -> LogitsPrediction:
            asked = np.where(padding[rows], PADDING, asked)
            wanted = block[rows] & (asked == self.mask_id)
            return self._predict(asked, wanted, cached_parts(self.cache, asked, rows, wanted) if self.cache else None)

        return call

    def forget_passes(self) -> None:
        """Drop the finished blocks of a block-causal model, as each decode does at its start.

        The network may have changed in a way that leaves no trace, such as through a weight's `.data` or by a hook.
        """
        self._passes.forget()

    def stores_opening_pass(self) -> bool:
        return self.cache is not None

    def checked_canvases(self, canvas: ArrayLike) -> Canvases:
        """Rows may be padded already, or differ in length."""
        if isinstance(canvas, list | tuple) and canvas and all(np.ndim(row) == 1 for row in canvas):
            width = max(map(len, canvas))
            canvas = [[PADDING] * (width - len(row)) + np.asarray(row).tolist() for row in canvas]
        tokens = np.asarray(canvas.cpu() if isinstance(canvas, Tensor) else canvas)
        if tokens.dtype.kind != "i":
            return super().checked_canvases(tokens)
        checked = check_canvas(np.where(tokens == PADDING, 0, tokens), None, self.vocab_size, or_single=True)
        rows, pad = np.where(tokens == PADDING, PADDING, checked), self.codec.tokenizer.pad_token_id
        if self._pad_is_text and rows.shape[1] > 1 and (rows[:, :2] == pad).all(axis=1).any():
            raise InputError(
                f"a row starts with padding, but the token {pad} is also this tokenizer's start or end token, so it "
                f"would be read as text; give the rows unpadded, or pad them with {PADDING}"
            )
        return rows

    def attention_blocks_of(self, canvas: Annotated[Ints, "row slot"]) -> Annotated[Ints, "row slot"] | None:
        if not self.family.block:
            return None
        return ((~self._padding(canvas, canvas != self.mask_id)).cumsum(axis=1) - 1) // self.family.block

    def fingerprint(self) -> str:
        """Changes with any weight, with the dtype, the cache, the facts that were stated, and a mask that it needs."""
        weights = hashlib.sha256()
        for parameter in self._weights():
            weights.update(parameter.detach().cpu().flatten().view(torch.uint8).numpy().data)
        if self.family.was_causal:
            weights.update(b"two-way mask")
        if self.facts != Facts():
            weights.update(self.facts.model_dump_json().encode())
        weights.update((self.cache or "").encode())
        return digest(weights.digest())

    def _weights(self) -> Iterator[Tensor]:
        if not self._offloads:
            yield from self.network.parameters()
            return
        from accelerate.utils import align_module_device

        for name, _ in self.network.named_parameters():
            path, _, own_name = name.rpartition(".")
            with self._turn, align_module_device(module := self.network.get_submodule(path)):
                yield getattr(module, own_name)

    @property
    def _pad_is_text(self) -> bool:
        tokenizer = self.codec.tokenizer
        return tokenizer.pad_token_id in (None, tokenizer.bos_token_id, tokenizer.eos_token_id)

    def _padding(self, canvas: Canvases, given: SlotFlags) -> SlotFlags:
        """`PADDING`, and the tokenizer's padding at either end of a row, unless that token is also part of a text."""
        tokenizer, padding = self.codec.tokenizer, canvas == PADDING
        if self._pad_is_text:
            return padding
        blank = padding | (given & (canvas == tokenizer.pad_token_id))
        from_left, from_right = (np.logical_and.accumulate(row, axis=1) for row in (blank, blank[:, ::-1]))
        return padding | from_left | from_right[:, ::-1]

    def _groups(self, canvas: Canvases) -> RowInts:
        """Numbers the rows that share a pass. Without an attention mask, only neighbours of one length can."""
        lengths = (canvas != PADDING).sum(axis=1)
        return ((np.diff(lengths, prepend=lengths[0]) != 0) & (self.family.attention is None)).cumsum()

    def _predict(
        self, canvas: Canvases, wanted: SlotFlags, passes: Iterator[PassedRows] | None = None
    ) -> LogitsPrediction:
        """Makes the logits of the `wanted` slots now, and the others when they are asked for."""
        self.codec.check_fits(int((canvas != PADDING).sum(axis=1).max()))
        full = ((run, *self._full_pass(canvas[run], wanted[run])) for run in runs_of(self._groups(canvas)))
        with self._running():
            runs, first, later = zip(*(passes or full), strict=True)
            logits = self._drawable(list(first))
            if not logits.amax(dim=1).isfinite().all():
                raise InputError(f"{self.name} gave logits that are not finite; try --dtype float32")

        def logits_at(where: SlotFlags) -> Tensor:
            with self._running():
                return self._drawable([at(where[run]) for run, at in zip(runs, later, strict=True)])

        masked = canvas == self.mask_id
        if np.array_equal(wanted, masked):
            return LogitsPrediction(logits, masked, self.mask_id, lambda: logits_at(~masked))
        return BlockLogits(LogitsPrediction(logits, wanted, self.mask_id), masked, logits_at)

    def _full_pass(self, canvas: Canvases, wanted: SlotFlags) -> tuple[Tensor, LogitsAt]:
        packed = self._pack(canvas)
        logits, elsewhere = self._passes.run(packed.ids, packed.real, packed.places(wanted))
        return logits, lambda where: elsewhere(packed.places(where))

    def _from_stored(
        self, cache: str, stored: StoredPass, canvas: Canvases, rows: RowInts, wanted: SlotFlags
    ) -> Iterator[PassedRows]:
        if np.array_equal(canvas, stored.canvas[rows]):
            yield slice(0, len(rows)), stored.logits_at(rows, wanted), partial(stored.logits_at, rows)
            return
        # A decoder may ask about a canvas that it has changed outside the block. The cache would hide that change.
        covered = stored.covers(cache, canvas, rows)
        for run in runs_of(covered.astype(np.int64)):
            if covered[run.start]:
                yield run, *stored.again(cache, canvas[run], rows[run], wanted[run])
            else:
                yield run, *self._full_pass(canvas[run], wanted[run])

    @contextmanager
    def _running(self) -> Iterator[None]:
        with self._turn, torch.inference_mode(), _evaluating(self.network):
            yield

    def _drawable(self, parts: list[Tensor]) -> Tensor:
        logits = (parts[0] if len(parts) == 1 else torch.cat(parts))[:, : self.vocab_size]
        if lacking := self.vocab_size - logits.shape[1]:
            logits = torch.nn.functional.pad(logits, (0, lacking), value=-torch.inf)
        # The output layer is often wider than the tokenizer.
        logits[:, self.codec.size :] = logits[:, self.mask_id : self.mask_id + 1] = -torch.inf
        return logits


@contextmanager
def _evaluating(network: Any) -> Iterator[None]:
    """Its owner may have gone back to training it."""
    training = [module for module in network.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True
