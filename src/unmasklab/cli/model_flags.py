"""Flags that every command on a pretrained model shares."""

from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter


@Parameter(name="*", group="For a model that unmasklab does not know, or knows wrongly")
@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """Arguments of `load_model`.

    Parameters
    ----------
    revision
        A branch, tag or commit of the model on the hub.
    device_map
        In place of --device, spread the layers over all GPUs and then the CPU: auto, balanced or sequential.
    mask_id
        The mask token's id, where the model's files do not state it.
    shifted
        Whether output i predicts slot i + 1, and not slot i.
    end_ids
        The ids of the tokens that end a text.
    attention_block
        For a block-causal model, the slots in a block.
    """

    revision: Annotated[str | None, Parameter(group="Parameters")] = None
    device_map: Annotated[str | None, Parameter(group="Parameters")] = None
    mask_id: int | None = None
    shifted: Annotated[bool | None, Parameter(negative="--no-shifted")] = None
    end_ids: Annotated[list[int] | None, Parameter(consume_multiple=1)] = None
    attention_block: int | None = None


NO_FLAGS = ModelFlags()
