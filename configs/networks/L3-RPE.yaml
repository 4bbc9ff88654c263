decoding_strategy: ar
data: {grammar: L3, l: 24, batch_size: 32}
model: {architecture: RPE, n_head: 3, n_layers: 3, embed_dim: 48, dim_feedforward: 96}
training: {epochs: 80, steps_per_epoch: 100, learning_rate: 6e-3}
evaluation: {eval_every: 20, eval_dataset: [unconditional, ood, limited], lengths: [24, 28, 48], eval_type: random}
paths: {experiment_name: L3-RPE}
