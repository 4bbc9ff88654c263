# The oracle in the network's place, so that every failure is the sampler's. It needs no torch.
#   unmasklab eval --config configs/config_oracle.yaml
#   unmasklab sweep --config configs/config_oracle.yaml --out-dir results/oracle
seed: 0
decoding_strategy: schedule_driven
sampling_strategy: categorical

data:
  grammar: aNbN
  l: 128

model:
  architecture: oracle
  T: 16

schedule:
  type: gaussian
  sigma: 100

evaluation:
  n_samples: 500
  eval_dataset: unconditional

paths:
  experiment_name: oracle

# Only `sweep` reads this. Without it, `sweep` runs the one cell above.
sweep:
  decoders: [uniform, "gaussian:sigma=20", "gaussian:sigma=100", "eb:gamma=0.5", ar]
  steps: [4, 16, 64, 256]
  samplers: [categorical, greedy]
