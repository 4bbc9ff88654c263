device: cpu
decoding_strategy: ar
data: {grammar: nested.lark, l: 6, batch_size: 16, train_split: 0.75}
model: {n_layers: 1, embed_dim: 8, n_head: 2, dim_feedforward: 8, T: 4}
training: {epochs: 1, steps_per_epoch: 10, learning_rate: 0.03, num_warmup_steps: 5}
evaluation: {eval_every: 1, n_samples: 20}
paths: {experiment_name: tiny}
