"""The transformer, its position schemes, and checkpoints as denoisers. Torch is imported only when one is loaded."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from unmasklab.core.errors import InputError, needs_extra
from unmasklab.networks.stored_grammar import is_python
from unmasklab.oracle.oracle import Oracle
from unmasklab.targets.loading import load_grammar

if TYPE_CHECKING:
    from unmasklab.networks.denoiser import NetworkDenoiser


def load_checkpoint(
    path: str | os.PathLike[str], oracle: Oracle | None = None, *, device: str = "cpu"
) -> "NetworkDenoiser":
    """A trained network, as a `Denoiser`.

    Parameters
    ----------
    path
        A checkpoint that `unmasklab train` wrote.
    oracle
        Of the same grammar and prior, at any length; by default the one that it was trained on. A checkpoint never
        runs code, so a grammar in a Python file must be given: `Oracle(load_grammar("file.py:name"), length)`.
    device
        A torch device's name, or `auto` for a GPU where there is one.

    Returns
    -------
    Denoiser
        It works on `oracle`'s canvases.
    """
    with needs_extra("train"):
        from unmasklab.networks.checkpoint import read_checkpoint
    checkpoint = read_checkpoint(Path(path))
    header = checkpoint.header
    if oracle is None:
        if is_python(header.grammar):
            raise InputError(
                f"{path} was trained on a grammar in a Python file, and a checkpoint never runs code. If you trust "
                "that file, name it yourself, as the second argument: "
                f"ul.Oracle(ul.load_grammar({header.grammar!r}), {header.length}, {header.prior!r})"
            )
        oracle = Oracle(load_grammar(header.grammar), header.length, header.prior)
    return checkpoint.denoiser(oracle, device)
