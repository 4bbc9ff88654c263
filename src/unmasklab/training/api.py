"""Training from Python. Torch is imported only when it starts."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unmasklab.core.errors import InputError, needs_extra
from unmasklab.core.protocols import Decoder
from unmasklab.decoders.plugins import is_decoder_class
from unmasklab.networks import load_checkpoint
from unmasklab.training.config import LAST_CHECKPOINT, load_config

if TYPE_CHECKING:
    from unmasklab.networks.denoiser import NetworkDenoiser


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    out_dir: str | os.PathLike[str] = "outputs",
    *,
    seed: int | None = None,
) -> "NetworkDenoiser":
    """Train a network, as `unmasklab train` does. Call it again to resume, or to get a finished run's network.

    Parameters
    ----------
    config
        A YAML file such as configs/config.yaml, or a dict with the same keys. Schedules and decoders are specs.
    out_dir
        The run's folder, `paths.experiment_name`, goes here.
    seed
        In place of the config's. The run's folder is then named after it.

    Returns
    -------
    Denoiser
        The network of the last checkpoint.
    """
    if not isinstance(config, str | os.PathLike | Mapping):
        raise InputError(f"the config is a {type(config).__name__}; give the path of a YAML file, or a dict")
    settings = load_config(_as_read(config) if isinstance(config, Mapping) else Path(config))
    for line in settings.notices():
        warnings.warn(line, stacklevel=2)
    if seed is not None:
        settings = settings.reseeded(seed)
    with needs_extra("train"):
        import torch

        from unmasklab.training import trainer
    # Training seeds torch, which must not change the caller's own random numbers.
    with torch.random.fork_rng(range(torch.cuda.device_count())):
        trainer.train(settings, Path(out_dir), announce=lambda _: None)
    last = settings.models(Path(out_dir)) / LAST_CHECKPOINT
    return load_checkpoint(last, settings.cell().oracle(), device=settings.device)


def _as_read(value: Any) -> Any:
    """As a YAML file would give it: keys and paths are text, and a key without a value is left out."""
    if isinstance(value, Decoder) or is_decoder_class(value):
        name = getattr(value, "__name__", type(value).__name__)
        raise InputError(
            f"the config holds the Python object {name}, but a run's snapshot must be able to name its schedule and "
            f"decoder; give a spec, such as gaussian:sigma=8, or file.py:{name} with the class in a file of its own"
        )
    if isinstance(value, Mapping):
        return {str(key): _as_read(inner) for key, inner in value.items() if inner is not None}
    if isinstance(value, list | tuple | range):
        return list(map(_as_read, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value
