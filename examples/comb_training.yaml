# A small network that trains under Comb, and decodes by it.
decoder: examples/comb.py:Comb
data: {grammar: L3, l: 16, batch_size: 32}
model: {architecture: RPE, n_layers: 2, embed_dim: 32, dim_feedforward: 64, T: 8}
training: {epochs: 15, steps_per_epoch: 100, learning_rate: 0.006, ema_decay: 0.99}
evaluation: {eval_every: 5, eval_dataset: [unconditional, ood, limited], lengths: [16, 20, 32], eval_type: random}
paths: {experiment_name: comb}
