format_version: 1
seed: 0
device: cpu
notes: null
decoding_strategy: ar
decoder: null
sampling_strategy: categorical
temperature: 1.0
eb_gamma: 0.1
data:
  grammar: aNbN
  l: 8
  prior: strings
  batch_size: 16
  train_split: 0.75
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
  epochs: 4
  steps_per_epoch: 10
  learning_rate: 0.03
  num_warmup_steps: 5
  weight_decay: 0.01
  loss_type: eq8
schedule:
  type: uniform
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
