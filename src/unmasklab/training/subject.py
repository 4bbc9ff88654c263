"""What `eval` and `investigate` measure: the oracle, or a checkpoint's network."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from unmasklab.core.errors import needs_extra
from unmasklab.core.protocols import Denoiser
from unmasklab.oracle.oracle import Oracle
from unmasklab.training.config import Config, stored_config, trained_profile

if TYPE_CHECKING:
    from unmasklab.networks.checkpoint import Checkpoint


@dataclass(frozen=True)
class Subject:
    #: The user's config, with the checkpoint's own network and training in it.
    config: Config
    #: Read once, so that a run which is still training can't put another in its place halfway.
    checkpoint: "Checkpoint | None" = None

    @property
    def trained_with(self) -> Config | None:
        return stored_config(self.checkpoint) if self.checkpoint else None

    def denoiser(self, oracle: Oracle) -> Denoiser:
        return oracle if self.checkpoint is None else self.checkpoint.denoiser(oracle, self.config.device)


def subject_of(config: Config, outputs: Path, path: Path | None = None) -> Subject:
    """The checkpoint at `path`, or else the last one of the config's experiment, which this config must have made."""
    if path is None and config.model.architecture == "oracle":
        return Subject(config)
    with needs_extra("train"):
        from unmasklab.networks.checkpoint import read_checkpoint
    checkpoint = read_checkpoint(path) if path else config.own_checkpoint(outputs, "give --checkpoint {}")
    if config.has_edited_noise(checkpoint):
        warnings.warn(f"{config.schedule.spec} has changed since {checkpoint.path} was trained under it", stacklevel=2)
    elif (
        (trained := trained_profile(checkpoint))
        and not config.schedule.is_stated
        and trained.spec != config.schedule.spec
    ):
        warnings.warn(f"{checkpoint.path} was trained under the noise {trained.spec}", stacklevel=2)
    return Subject(config.with_training_of(checkpoint), checkpoint)
