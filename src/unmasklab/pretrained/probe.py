"""Whether a network reads both ways. One that attends only leftwards cannot fill a gap, whatever its files say.

One pass runs four rows, in which ░ is the mask and a capital is a changed token:

    a b ░ d ░ f g ░
    A B ░ D ░ f g ░    How far do earlier tokens move the later logits? That sets the scale.
    a b ░ d ░ F G ░    Do later tokens move the earlier logits, by more than rounding?
    a b ░ d ░ f G ░    The same from the next slot on, in case a block starts at the first.
"""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel

from unmasklab.core.arrays import Ints
from unmasklab.core.errors import InputError
from unmasklab.pretrained.blocks import passes_for
from unmasklab.pretrained.families import Family
from unmasklab.pretrained.text import Codec

WIDTH, MASKED = 8, [2, 4, 7]
#: The tokens change from each of these slots on. No block of two slots or more starts at both.
CUTS = (5, 6)
#: A move is rounding if it is below this share of what earlier tokens cause. Experts round by their share of a batch.
ROUNDING = 0.03


def reading_both_ways(name: str, network: Any, codec: Codec, family: Family) -> Family:
    """`family`, with a two-way mask if the network needs one."""
    # Blocks of one slot are causal by the user's own word, and a module without weights has learnt no direction.
    if family.block == 1 or codec.context < WIDTH or next(network.parameters(), None) is None:
        return family
    canvas, is_transformers = probe_canvas(codec, family), isinstance(network, PreTrainedModel)
    if is_transformers:
        # Its owner's hooks may record its logits, or move them between slots.
        network = copy.copy(network)
        vars(network)["_forward_hooks"] = {}
    try:
        logits = _logits(network, family, canvas)
    except (InputError, torch.OutOfMemoryError):
        raise
    # A model's own code can raise anything.
    except Exception as error:
        if not is_transformers:
            # A user's own module may take only canvases of its own shape.
            return family
        cause = first_line(error)
        given = "with a two-way attention mask, so it may read only leftwards" if family.equals else "at its first pass"
        raise InputError(f"{name} fails {given}: {cause}; choose another masked model, or check its code") from error
    if not _reads_only_leftwards(logits):
        return family
    opened = replace(family, attention="additive", was_causal=True)
    if _heeds_mask(network, opened, canvas, logits):
        return opened
    raise InputError(
        f"{name} is causal: a later token moves none of its earlier logits, even with a two-way attention mask. "
        "It reads only leftwards, and cannot fill masks; choose a masked model"
    )


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def probe_canvas(codec: Codec, family: Family) -> Ints:
    """A row of random tokens, then that row with its start changed, and then with its end changed from each cut."""
    ordinary = np.setdiff1d(np.arange(min(codec.size, 1_000)), [codec.mask_id, *codec.controls])
    # Some block-causal models take only whole blocks.
    width = min(WIDTH + -WIDTH % (family.block or 1), codec.context)
    rng = np.random.default_rng(0)
    places = rng.integers(len(ordinary), size=width)
    first, other = ordinary[places], ordinary[places - 1]
    slots = np.arange(width)
    changed = [slots < 0, slots < min(CUTS) - 1, *(slots >= cut for cut in CUTS)]
    canvas = np.where(changed, other, first)
    canvas[:, MASKED] = codec.mask_id
    return canvas


@torch.inference_mode()
def _logits(network: Any, family: Family, canvas: Ints) -> Tensor:
    """At the first `WIDTH` slots: (row, slot, vocab)."""
    rows, slots = np.indices((len(canvas), WIDTH)).reshape(2, -1)
    logits, _ = passes_for(network, family).run(canvas, np.ones(canvas.shape, bool), (rows, slots))
    return logits.float().reshape(len(canvas), WIDTH, -1)


def _reads_only_leftwards(logits: Tensor) -> bool:
    backwards = max(mean_move(logits[0, :cut], row[:cut]) for cut, row in zip(CUTS, logits[2:], strict=True))
    return backwards < _rounding(logits)


def _heeds_mask(network: Any, opened: Family, canvas: Ints, causal: Tensor) -> bool:
    """A misread mask may move logits too. So a causal mask must first give the logits that the network had."""
    try:
        again = _logits(network, replace(opened, block=1), canvas)
        return mean_move(again, causal) < _rounding(causal) and not _reads_only_leftwards(
            _logits(network, opened, canvas)
        )
    except Exception:
        return False


def _rounding(logits: Tensor) -> float:
    return ROUNDING * mean_move(logits[0, min(CUTS) - 1 :], logits[1, min(CUTS) - 1 :])


def mean_move(first: Tensor, second: Tensor) -> float:
    """The most that a slot's logits differ, on average over the vocabulary."""
    return float((first - second).nan_to_num(0, 0, 0).abs().mean(dim=-1).max())
