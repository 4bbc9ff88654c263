"""A training step beside a bare `nn.TransformerEncoder` step of the same size, on one thread.

Ours includes drawing the strings and their masks. The bare step has an embedding, a head, a loss and AdamW.
"""

from pathlib import Path

import numpy as np
import torch
from timing import compare, print_row
from torch import nn

from unmasklab.networks.shape import BIDIRECTIONAL
from unmasklab.training.config import load_config
from unmasklab.training.trainer import Trainer

MOST = 1.2
CONFIG = load_config(Path(__file__).parent.parent / "configs/config.yaml").model_copy(update={"device": "cpu"})


def our_step(architecture):
    model = CONFIG.model.model_copy(update={"architecture": architecture})
    trainer, rng = Trainer(CONFIG.model_copy(update={"model": model}), Path("outputs")), np.random.default_rng(0)
    return lambda: trainer.learner.step(trainer.loss.batch(trainer.strings.draw(CONFIG.data.batch_size, rng), rng), 1)


def bare_step():
    model, oracle = CONFIG.model, CONFIG.cell().oracle()
    layer = nn.TransformerEncoderLayer(
        model.embed_dim, model.n_head, model.dim_feedforward, model.dropout, batch_first=True
    )
    network = nn.Sequential(
        nn.Embedding(oracle.vocab_size, model.embed_dim),
        nn.TransformerEncoder(layer, model.n_layers, enable_nested_tensor=False),
        nn.Linear(model.embed_dim, oracle.vocab_size),
    )
    optimiser, tokens = torch.optim.AdamW(network.parameters()), torch.tensor(oracle.sample(CONFIG.data.batch_size))

    def step():
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimiser.step()

    return step


def main():
    torch.set_num_threads(1)
    print(f"{'architecture':<46}{'unmasklab':>15}{'bare encoder':>15}")
    for architecture in (*BIDIRECTIONAL, "autoregressive"):
        ours, bare = compare(our_step(architecture), bare_step())
        print_row(
            architecture,
            ours,
            bare,
            f"{ours / bare:7.2f}×  (at most {MOST}×: {'met' if ours <= MOST * bare else 'MISSED'})",
        )


if __name__ == "__main__":
    main()
