"""A network with its optimiser: one step of training, and what a checkpoint keeps of both."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from unmasklab.core.errors import InputError
from unmasklab.networks.checkpoint import NETWORK, Checkpoint
from unmasklab.networks.transformer import Transformer
from unmasklab.training.config import Training
from unmasklab.training.losses import TrainingBatch

OPTIMISER = "optimiser."
#: The weights that the optimiser moves, where the network is their average.
LATEST = "latest."
# The weight 1/t makes a rare batch's gradient huge.
LARGEST_GRADIENT = 1.0


class Learner:
    def __init__(self, network: Transformer, settings: Training) -> None:
        self.network, self.settings = network, settings
        self.optimiser = torch.optim.AdamW(network.parameters(), weight_decay=settings.weight_decay, fused=True)
        #: The network that is measured and saved.
        self.result = deepcopy(network) if settings.ema_decay else network

    def loss(self, batch: TrainingBatch, network: Transformer | None = None) -> Tensor:
        """The mean, in nats a string."""
        network = network or self.network
        device = self.network.head.weight.device
        target, canvas = (torch.tensor(array, device=device) for array in (batch.target, batch.canvas))
        t, weights = (torch.tensor(array, dtype=torch.float32, device=device) for array in (batch.t, batch.weights))
        surprise = cross_entropy(network(canvas, t).flatten(0, 1), target.flatten(), reduction="none")
        return surprise @ weights.flatten() / len(target)

    def step(self, batch: TrainingBatch, number: int) -> float:
        """Step `number`, from 1. The rate rises over the warm-up, and then falls as an inverse square root."""
        warm_up = max(1, self.settings.num_warmup_steps)
        share = min(number / warm_up, (warm_up / number) ** 0.5)
        self.optimiser.param_groups[0]["lr"] = self.settings.learning_rate * share
        self.optimiser.zero_grad()
        loss = self.loss(batch)
        (loss / batch.target.shape[1]).backward()
        torch.nn.utils.clip_grad_norm_(self.optimiser.param_groups[0]["params"], LARGEST_GRADIENT)
        self.optimiser.step()
        if self.settings.ema_decay:
            self._average(self.settings.ema_decay, number)
        return loss.item()

    @torch.no_grad()
    def _average(self, decay: float, number: int) -> None:
        """The weights of k steps ago count `decay` ** k, and the random ones before the first step not at all."""
        for average, latest in zip(self.result.parameters(), self.network.parameters(), strict=True):
            average.lerp_(latest, (1 - decay) / (1 - decay**number))

    def weights(self) -> dict[str, Tensor]:
        return self.result.state_dict(prefix=NETWORK)

    def progress(self) -> dict[str, Tensor]:
        """What training needs to go on, beside `weights`."""
        latest = self.network.state_dict(prefix=LATEST) if self.settings.ema_decay else {}
        return latest | {
            f"{OPTIMISER}{name}.{kind}": value
            for name, parameter in self.network.named_parameters()
            for kind, value in self.optimiser.state[parameter].items()
        }

    def restore(self, checkpoint: Checkpoint) -> None:
        tensors = checkpoint.tensors
        self.result.load_state_dict(checkpoint.network().state_dict())
        if self.settings.ema_decay:
            self.network.load_state_dict(checkpoint.network(LATEST).state_dict())
        try:
            state = {
                index: {
                    kind: tensors[f"{OPTIMISER}{name}.{kind}"].clone() for kind in ("step", "exp_avg", "exp_avg_sq")
                }
                for index, (name, _) in enumerate(self.network.named_parameters())
            }
        except KeyError as error:
            raise InputError(f"the checkpoint {checkpoint.path} is damaged: it lacks the tensor {error}") from None
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
