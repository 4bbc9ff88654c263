"""A training run, and the folder that it leaves."""

from collections.abc import Callable
from functools import partial
from math import ceil, exp, inf, isfinite, log
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
import yaml

from unmasklab.core.errors import InputError, explain_memory
from unmasklab.core.limits import MAX_ACTIVATIONS
from unmasklab.experiments.table import Row
from unmasklab.figures.learning import LOGGED, learning_curves
from unmasklab.figures.pictures import PICTURE, figure_files
from unmasklab.networks.checkpoint import Checkpoint, Header, read_checkpoint
from unmasklab.networks.denoiser import NetworkDenoiser
from unmasklab.networks.devices import choose_device
from unmasklab.networks.transformer import Transformer
from unmasklab.runtime.outputs import FileKind, check_writable, locked_folder
from unmasklab.runtime.progress import progress_bar
from unmasklab.training.config import LAST_CHECKPOINT, Config, load_config
from unmasklab.training.data import Strings
from unmasklab.training.evaluation import Exam
from unmasklab.training.learner import Learner
from unmasklab.training.losses import Loss

SNAPSHOT, LOG = "config_snapshot.yaml", "loss_log.txt"
SNAPSHOT_FILE = FileKind("snapshot", lambda path: path.read_bytes().startswith(b"format_version:"))
LOG_FILE = FileKind("log", lambda path: path.read_bytes().startswith("\t".join(LOGGED).encode() + b"\n"))
MOST_STEPS_PER_EPOCH = 16
VALIDATION_BATCHES = 16


def train(config: Config, outputs: Path, announce: Callable[[Row], object]) -> list[Row]:
    """Train, from the last checkpoint if there is one. Gives a row for each evaluation, and announces new ones."""
    trainer = Trainer(config, outputs)
    check_writable(trainer.models / LAST_CHECKPOINT)
    check_writable(trainer.figures / LOG)
    with locked_folder(trainer.folder), explain_memory("lower data.batch_size, under another paths.experiment_name"):
        trainer.resume()
        trainer.run(announce)
    return trainer.history


class Trainer:
    """Every random number follows from the seed and the epoch, so a resumed run equals an undisturbed one."""

    def __init__(self, config: Config, outputs: Path) -> None:
        if config.model.architecture == "oracle":
            raise InputError("the oracle has nothing to train; choose another model.architecture, or run eval")
        self.config, self.models, self.figures = config, config.models(outputs), config.figures(outputs)
        self.folder = outputs / config.paths.experiment_name
        self.oracle, self.device = config.cell().oracle(), choose_device(config.device)
        slots, model, data = len(self.oracle.blank), config.model, config.data
        per_slot = model.n_layers * (10 * model.embed_dim + 2 * model.dim_feedforward + model.n_head * slots)
        if (activations := data.batch_size * slots * (per_slot + 3 * self.oracle.vocab_size)) > MAX_ACTIVATIONS:
            raise InputError(
                f"a training step keeps about {activations:,} numbers, which passes the limit of {MAX_ACTIVATIONS:,}; "
                "lower data.batch_size or data.l"
            )
        self.exam, *_ = (Exam(config, name, data.l) for name in config.evaluation.eval_dataset)
        self.strings = Strings(self.oracle, data.train_split, config.seed)
        self.loss = Loss(
            name=config.loss,
            schedule=config.schedule.build(),
            steps=model.T,
            eos_weight=model.eos_weight,
            smallest_t=model.sampling_eps,
        )
        # A total weight says nothing of how many strings there are.
        log_strings = inf if self.oracle.weighted else self.oracle.log_count([self.oracle.blank])[0]
        log_batches = log_strings + log(data.train_split / data.batch_size)
        self.steps_per_epoch = config.training.steps_per_epoch or ceil(
            round(exp(min(log_batches, log(MOST_STEPS_PER_EPOCH))), 9)
        )
        torch.manual_seed(config.seed)
        self._learn_with(Transformer(model.shape, self.oracle.vocab_size, slots))
        self.history: list[Row] = []

    @property
    def epochs_done(self) -> int:
        return int(self.history[-1]["epoch"]) if self.history else 0

    def resume(self) -> None:
        """Take up the folder's run, or refuse if it is another's."""
        for snapshot in self.folder.rglob(SNAPSHOT):
            if any(snapshot.parent.glob("*.safetensors")):
                self._check_same_run(load_config(snapshot))
        if (last := self.models / LAST_CHECKPOINT).exists():
            try:
                checkpoint = read_checkpoint(last)
            except InputError as error:
                raise InputError(f"{error}. Move it away to train from the start") from None
            if "history" not in checkpoint.header.training:
                raise InputError(f"{last} has no optimiser state to go on from; move it away to train from the start")
            self._check_same_run(Config(**checkpoint.header.training["config"]))
            checkpoint = checkpoint.for_target(self.oracle)
            self._learn_with(checkpoint.network())
            self.learner.restore_moments(checkpoint.tensors)
            self.history = list(checkpoint.header.training["history"])
            self._write_log()
        if self.epochs_done < self.config.training.epochs:
            settings = yaml.safe_dump(self.config.model_dump(mode="json"), sort_keys=False)
            SNAPSHOT_FILE.write(self.models / SNAPSHOT, settings.encode())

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
                if epoch % self.config.evaluation.eval_every == 0 or epoch == epochs:
                    measured = {"loss": fmean(losses), "validation_loss": self._finite(self._validation_loss(), epoch)}
                    self.history.append({"epoch": epoch, **measured, **self.exam.sit(self.denoiser)})
                    self._save()
                    announce(self.history[-1])
                    losses = []

    def _learn_with(self, network: Transformer) -> None:
        self.denoiser = NetworkDenoiser(network.to(self.device), self.exam.oracle)
        self.learner = Learner(network, self.config.training)

    def _check_same_run(self, stored: Config) -> None:
        before, now = stored.identity(), self.config.identity()
        if changed := [key for key in now if before[key] != now[key]]:
            raise InputError(
                f"{self.folder} holds another run, with {changed[0]} = {before[changed[0]]}, not {now[changed[0]]}; "
                "choose another paths.experiment_name"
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
        self.learner.network.eval()
        batches = (self.loss.batch(self.strings.draw(size, rng, held_out=True), rng) for _ in range(VALIDATION_BATCHES))
        return fmean(self.learner.loss(batch).item() for batch in batches)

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
        Checkpoint(self.models / f"epoch_{self.epochs_done:06}.safetensors", header(training=config), weights).save()
        resumable = header(training=config | {"history": self.history})
        Checkpoint(self.models / LAST_CHECKPOINT, resumable, weights | self.learner.moments()).save()
        self._write_log()

    def _write_log(self) -> None:
        lines = [LOGGED, *([f"{row[name]:.6g}" for name in LOGGED] for row in self.history)]
        LOG_FILE.write(self.figures / LOG, "".join("\t".join(line) + "\n" for line in lines).encode())
        draw = partial(learning_curves, self.history, self.strings.holds_out)
        PICTURE.write(self.figures / "plot.png", figure_files(draw, ["png"])["png"])
