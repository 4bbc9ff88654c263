"""Masked models from Hugging Face, as denoisers. Torch is imported only when one is loaded."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unmasklab.core.errors import InputError, match_name, needs_extra
from unmasklab.pretrained.families import Facts

if TYPE_CHECKING:
    from torch.nn import Module

    from unmasklab.pretrained.model import PretrainedModel

DTYPES = ("auto", "float32", "bfloat16", "float16")


def load_model(
    name: "str | Path | Module",
    tokenizer: Any = None,
    *,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | dict[str, Any] | None = None,
    trust_remote_code: bool = False,
    revision: str | None = None,
    mask_id: int | None = None,
    shifted: bool | None = None,
    end_ids: Sequence[int] | None = None,
    attention_block: int | None = None,
) -> "PretrainedModel":
    """A masked model as a `Denoiser`, which threads may share.

    Parameters
    ----------
    name
        A hub id or a folder, of a model or of a LoRA adapter; or a loaded module, which is put in evaluation mode.
    tokenizer
        A tokenizer of transformers. A module needs one; a checkpoint has its own.
    device
        `auto` takes a GPU if there is one, and leaves a loaded module where it is.
    dtype
        `auto` takes bfloat16 where CUDA has it and otherwise float32, and leaves a loaded module as it is.
    device_map
        In place of `device`, spreads the layers over several devices as transformers does: "auto", or a dict.
    trust_remote_code
        Whether the code that comes with a checkpoint may run.
    revision
        A branch, tag or commit on the hub, for the weights, the tokenizer and the code.
    mask_id
        The mask token. It is never guessed: state it where the checkpoint does not.
    shifted
        Whether output i predicts slot i + 1, and not slot i. State it for a family that we do not know.
    end_ids
        The tokens that end a text, in place of the checkpoint's.
    attention_block
        For a block-causal model, the slots in a block. A slot sees its own block and the earlier ones.

    Returns
    -------
    PretrainedModel
        The denoiser, for `generate`, `decode` and the rest.
    """
    dtype = match_name("dtype", dtype, DTYPES)
    facts = Facts(mask_id=mask_id, shifted=shifted, end_ids=end_ids, attention_block=attention_block)  # type: ignore[arg-type]
    if device_map is not None and device != "auto":
        raise InputError("a device and a device map both say where the model goes; give one of them")
    with needs_extra("hf"):
        from unmasklab.pretrained.loading import ModelFiles, adopt, load
    if isinstance(name, str | os.PathLike):
        files = ModelFiles(os.fspath(name), revision, trust_remote_code)
        return load(files, tokenizer, device, dtype, facts, device_map)
    if revision is not None:
        raise InputError("a revision is for a hub id, not for a module that is already loaded; leave it out")
    if device_map is not None:
        raise InputError("a module that is already loaded keeps its devices; give device_map to its from_pretrained")
    return adopt(name, tokenizer, device, dtype, facts)


def check_model(model: object) -> None:
    """Refuse what `load_model` did not give."""
    if not hasattr(model, "codec"):
        raise InputError(
            f"this needs a model from load_model, not {type(model).__name__}; call load_model with a hub id, a folder, "
            "or a loaded module and its tokenizer. Any other denoiser runs with decode"
        )
