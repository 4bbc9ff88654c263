"""A training run, and the folder that it leaves."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import ceil, exp, isfinite, log
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from unmasklab.bench.table import Row
from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.limits import MAX_ACTIVATIONS
from unmasklab.figures.learning import learning_curves
from unmasklab.figures.pictures import PICTURE, figure_file
from unmasklab.networks.checkpoint import CHECKPOINT, Checkpoint, Header, read_checkpoint
from unmasklab.networks.denoiser import NetworkDenoiser
from unmasklab.networks.devices import choose_device
from unmasklab.networks.transformer import Transformer
from unmasklab.oracle.oracle import Oracle
from unmasklab.runtime.outputs import locked_folder
from unmasklab.runtime.progress import progress_bar
from unmasklab.training.config import LAST_CHECKPOINT, Config, stored_config
from unmasklab.training.data import Strings
from unmasklab.training.evaluation import Exam
from unmasklab.training.folder import (
    LOG,
    PLOT,
    SNAPSHOT,
    epoch_name,
    log_file,
    log_text,
    read_snapshot,
    snapshot_file,
    snapshot_text,
)
from unmasklab.training.learner import Learner
from unmasklab.training.losses import Loss
from unmasklab.training.noise import PROFILE

MOST_STEPS_PER_EPOCH = 16
VALIDATION_BATCHES = 16


def train(config: Config, outputs: Path, announce: Callable[[Row], object]) -> list[Row]:
    """Train, from the last checkpoint if there is one. Gives a row for each evaluation, and announces new ones."""
    config = _with_noise_of_its_run(config, outputs)
    with config.schedule.explaining_errors():
        trainer = Trainer(config, outputs)
    # Before the lock too, which is a file, so that a refusal leaves the folder just as it was.
    trainer.check_folder()
    with locked_folder(trainer.folder), explain_memory("lower data.batch_size, under another paths.experiment_name"):
        trainer.resume()
        with config.schedule.explaining_errors():
            trainer.run(announce)
    return trainer.history


def _with_noise_of_its_run(config: Config, outputs: Path) -> Config:
    """Up to 0.2.0 a decoder did not imply the noise. A run that began so, under uniform noise, goes on so."""
    if config.schedule.is_stated or config.schedule.spec == "uniform":
        return config
    last, snapshot = (config.models(outputs) / name for name in (LAST_CHECKPOINT, SNAPSHOT))
    stored = None
    # What can't be read is refused, with its reason, when the folder is checked.
    with suppress(InputError):
        if last.is_file():
            stored = stored_config(read_checkpoint(last))
        elif any(snapshot.parent.glob("*.safetensors")):
            stored = read_snapshot(snapshot)
    if stored is None or stored.decoder != config.decoder or stored.schedule.spec != "uniform":
        return config
    warnings.warn(
        f"{last.parent} was trained under uniform noise, and keeps it. To train under {config.schedule.spec}, "
        "choose another paths.experiment_name",
        stacklevel=3,
    )
    return config.model_copy(update={"schedule": stored.schedule})


def _check_step_fits(config: Config, oracle: Oracle) -> None:
    slots, model = len(oracle.blank), config.model
    per_slot = model.n_layers * (10 * model.embed_dim + 2 * model.dim_feedforward + model.n_head * slots)
    activations = config.data.batch_size * slots * (per_slot + 3 * oracle.vocab_size)
    if activations > MAX_ACTIVATIONS:
        raise InputError(
            f"a training step keeps about {activations:,} numbers, which passes the limit of {MAX_ACTIVATIONS:,}; "
            "lower data.batch_size or data.l"
        )


def _batches_in_language(config: Config, oracle: Oracle) -> int:
    """As many as hold each training string once, up to a limit."""
    # A total weight says nothing of how many strings there are.
    if oracle.weighted:
        return MOST_STEPS_PER_EPOCH
    log_batches = oracle.log_count([oracle.blank])[0] + log(config.data.train_split / config.data.batch_size)
    return ceil(round(exp(min(log_batches, log(MOST_STEPS_PER_EPOCH))), 9))


class Trainer:
    """Every random number follows from the seed and the epoch, so a resumed run sees what an undisturbed one would.

    On one CPU with as many threads, the two end with the same weights. A GPU may add up in another order each time.
    """

    def __init__(self, config: Config, outputs: Path) -> None:
        if config.model.architecture == "oracle":
            raise InputError("the oracle has nothing to train; choose another model.architecture, or run eval")
        self.config, self.models, self.figures = config, config.models(outputs), config.figures(outputs)
        self.folder = outputs / config.paths.experiment_name
        self.oracle, self.device = config.cell().oracle(), choose_device(config.device)
        slots, model, data = len(self.oracle.blank), config.model, config.data
        _check_step_fits(config, self.oracle)
        # Training follows the first prompt set. Making the others refuses those that `eval` could not run.
        self.exam, *_ = (Exam(config, name, data.l) for name in config.evaluation.eval_dataset)
        self.strings = Strings(self.oracle, data.train_split, config.seed)
        self.loss = Loss(
            name=config.loss,
            schedule=config.schedule.build(),
            steps=model.T,
            eos_weight=model.eos_weight,
            smallest_t=model.sampling_eps,
        )
        self.loss.check(slots)
        self.profile = None if model.causal else config.schedule.profile(slots)
        self.steps_per_epoch = config.training.steps_per_epoch or _batches_in_language(config, self.oracle)
        torch.manual_seed(config.seed)
        network = Transformer(model.shape, self.oracle.vocab_size, slots)
        self.learner = Learner(network.to(self.device), config.training)
        self.denoiser = NetworkDenoiser(self.learner.result, self.exam.oracle)
        self.history: list[Row] = []

    @property
    def epochs_done(self) -> int:
        return int(self.history[-1]["epoch"]) if self.history else 0

    def check_folder(self) -> Checkpoint | None:
        """Refuse another run's folder, and any file that this run would replace but did not write.

        Gives the checkpoint to go on from, and changes nothing.
        """
        for snapshot in self.folder.rglob(SNAPSHOT):
            if snapshot.is_file() and snapshot.stat().st_size and any(snapshot.parent.glob("*.safetensors")):
                self._check_same_run(read_snapshot(snapshot), snapshot)
        last = self._own_checkpoint(self.models / LAST_CHECKPOINT)
        if last and "history" not in last.header.training:
            raise InputError(f"{last.path} has no optimiser state to go on from; move it away to train from the start")
        done, epochs = (last and last.header.epoch) or 0, self.config.training.epochs
        for path in sorted(self.models.glob("epoch_*.safetensors")):
            number = path.stem.removeprefix("epoch_")
            epoch = int(number) if number.isdecimal() else 0
            if path.name == epoch_name(epoch) and done < epoch <= epochs and self._is_saved(epoch):
                self._own_checkpoint(path)
        if done < epochs:
            stored = last and stored_config(last)
            snapshot_file([stored.notes, self.config.notes] if stored else None).check(self.models / SNAPSHOT)
        log_file(last.header.training["history"] if last else []).check(self.figures / LOG)
        PICTURE.check(self.figures / PLOT)
        return last

    def resume(self) -> None:
        if last := self.check_folder():
            self.learner.restore(last)
            self.history = list(last.header.training["history"])
            self._write_log()
        if self.epochs_done < self.config.training.epochs:
            snapshot_file(None).write(self.models / SNAPSHOT, snapshot_text(self.config).encode())

    def run(self, announce: Callable[[Row], object]) -> None:
        epochs, losses = self.config.training.epochs, []
        with progress_bar("steps", epochs * self.steps_per_epoch, self.epochs_done * self.steps_per_epoch) as advance:
            for epoch in range(self.epochs_done + 1, epochs + 1):
                rng = np.random.default_rng([self.config.seed, 4, epoch])
                torch.manual_seed(int(rng.integers(2**63)))
                self.learner.network.train()
                for step in range((epoch - 1) * self.steps_per_epoch, epoch * self.steps_per_epoch):
                    batch = self.loss.batch(self.strings.draw(self.config.data.batch_size, rng), rng)
                    losses.append(self._finite(self.learner.step(batch, step + 1), epoch))
                    advance(1)
                if self._is_saved(epoch):
                    measured = {"loss": fmean(losses), "validation_loss": self._finite(self._validation_loss(), epoch)}
                    self.history.append({"epoch": epoch, **measured, **self.exam.sit(self.denoiser)})
                    self._save()
                    announce(self.history[-1])
                    losses = []

    def _is_saved(self, epoch: int) -> bool:
        return epoch % self.config.evaluation.eval_every == 0 or epoch == self.config.training.epochs

    def _own_checkpoint(self, path: Path) -> Checkpoint | None:
        """The checkpoint at a path that this run writes, if there is one. Another run's is refused."""
        try:
            CHECKPOINT.check(path)
            if not path.exists():
                return None
            checkpoint = read_checkpoint(path)
        except InputError as error:
            raise InputError(f"{error}. Move it away to train anew" if path.is_file() else str(error)) from None
        if (stored := stored_config(checkpoint)) is None:
            raise InputError(f"{path} is not a checkpoint of this run, so it is left as it is; move it away")
        self._check_same_run(stored, path)
        if self.config.has_edited_noise(checkpoint):
            raise InputError(
                f"{self.config.schedule.spec} has changed since {path} was trained under it; "
                "undo that, or choose another paths.experiment_name"
            )
        return checkpoint.for_target(self.oracle)

    def _check_same_run(self, stored: Config, source: Path) -> None:
        before, now = stored.identity(), self.config.identity()
        if changed := [key for key in now if before[key] != now[key]]:
            raise InputError(
                f"{self.folder} holds another run, with {changed[0]} = {before[changed[0]]}, not {now[changed[0]]}, "
                f"in {source.name}; choose another paths.experiment_name"
            )

    def _finite(self, loss: float, epoch: int) -> float:
        if not isfinite(loss):
            kept = f"the checkpoint of epoch {self.epochs_done} is kept" if self.history else "no checkpoint was saved"
            raise InputError(
                f"the loss turned NaN in epoch {epoch}, and {kept}; "
                "lower training.learning_rate, under another paths.experiment_name"
            )
        return loss

    @torch.no_grad()
    def _validation_loss(self) -> float:
        """On the same strings and masks each time; held-out strings, if there are any."""
        rng, size = np.random.default_rng([self.config.seed, 5]), self.config.data.batch_size
        network = self.learner.result.eval()
        batches = (self.loss.batch(self.strings.draw(size, rng, held_out=True), rng) for _ in range(VALIDATION_BATCHES))
        return fmean(self.learner.loss(batch, network).item() for batch in batches)

    def _save(self) -> None:
        header = partial(
            Header,
            grammar=self.oracle.grammar.name,
            fingerprint=self.oracle.grammar.fingerprint,
            length=self.oracle.length,
            prior=self.oracle.prior,
            vocab_size=self.oracle.vocab_size,
            symbols=self.oracle.grammar.vocabulary.ids,
            shape=self.config.model.shape,
        )
        config, weights = {"config": self.config.model_dump(mode="json")}, self.learner.weights()
        if self.profile:
            weights[PROFILE] = torch.tensor(self.profile.table)
        dated = header(training=config | {"epoch": self.epochs_done})
        Checkpoint(self.models / epoch_name(self.epochs_done), dated, weights).save()
        resumable = header(training=config | {"history": self.history})
        Checkpoint(self.models / LAST_CHECKPOINT, resumable, weights | self.learner.progress()).save()
        self._write_log()

    def _write_log(self) -> None:
        log_file([]).write(self.figures / LOG, log_text(self.history).encode())
        draw = partial(learning_curves, self.history, self.strings.holds_out, self.profile)
        PICTURE.write(self.figures / PLOT, figure_file(draw))
