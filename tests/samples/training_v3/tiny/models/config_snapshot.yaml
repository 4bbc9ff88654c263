format_version: 2
seed: 0
device: cpu
notes: null
decoding_strategy: schedule_driven
decoder: comb.py:Comb
sampling_strategy: categorical
temperature: 1.0
eb_gamma: 0.1
data:
  grammar: aNbN
  l: 6
  prior: strings
  batch_size: 16
  train_split: 1.0
model:
  architecture: classic
  n_head: 2
  n_layers: 1
  embed_dim: 8
  dim_feedforward: 8
  dropout: 0.0
  layer_norm_eps: 1.0e-05
  num_buckets: 32
  T: 4
  eos_weight: 1.0
  sampling_eps: 0.001
training:
  epochs: 2
  steps_per_epoch: 5
  learning_rate: 0.001
  num_warmup_steps: 5
  weight_decay: 0.01
  loss_type: eq8
  ema_decay: 0.9
schedule:
  type: comb.py:Comb
  sigma: null
evaluation:
  eval_every: 2
  n_samples: 40
  eval_dataset:
  - unconditional
  eval_type: full
  lengths: null
paths:
  experiment_name: tiny
  models_dir: models
  figures_dir: figures
sweep: {}
