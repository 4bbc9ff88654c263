decoding_strategy: ar
data: {grammar: L1, l: 16, batch_size: 32}
model: {architecture: RPE, n_head: 3, n_layers: 3, embed_dim: 48, dim_feedforward: 96}
training: {epochs: 40, steps_per_epoch: 100, learning_rate: 6e-3}
evaluation: {eval_every: 20, eval_dataset: [unconditional, ood], lengths: [16, 20, 32], eval_type: random}
paths: {experiment_name: L1-RPE}
