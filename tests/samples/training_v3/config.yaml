device: cpu
decoder: comb.py:Comb
data: {grammar: aNbN, l: 6, batch_size: 16}
model: {n_head: 2, n_layers: 1, embed_dim: 8, dim_feedforward: 8, T: 4}
training: {epochs: 2, steps_per_epoch: 5, num_warmup_steps: 5, ema_decay: 0.9}
evaluation: {eval_every: 2, n_samples: 40}
paths: {experiment_name: tiny}
