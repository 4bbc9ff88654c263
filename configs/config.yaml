# A diffusion model on L3 (aⁿbⁿ): unmasklab train --config configs/config.yaml
seed: 0
device: auto
decoding_strategy: ar
sampling_strategy: categorical
temperature: 1.0

data:
  grammar: aNbN
  l: 32
  batch_size: 64
  train_split: 1.0

model:
  architecture: classic
  n_head: 3
  n_layers: 3
  embed_dim: 48
  dim_feedforward: 96
  dropout: 0.0
  T: 32
  eos_weight: 1.0
  sampling_eps: 1e-3

training:
  epochs: 80
  steps_per_epoch: 100
  learning_rate: 5e-3
  num_warmup_steps: 100
  weight_decay: 0.01
  loss_type: eq8

# A Gaussian front shows the network the canvases that left-to-right decoding meets. Uniform noise seldom does.
schedule:
  type: gaussian
  sigma: 5

evaluation:
  eval_every: 10
  n_samples: 500
  eval_dataset: unconditional
  eval_type: full

paths:
  experiment_name: aNbN
  models_dir: models
  figures_dir: figures
