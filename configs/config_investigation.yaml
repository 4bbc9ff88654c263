# Whose fault are the failures of the network that configs/config.yaml trains, when it has 16 steps?
#   unmasklab investigate --config configs/config_investigation.yaml
seed: 0
device: auto
decoding_strategy: schedule_driven
sampling_strategy: categorical

data:
  grammar: aNbN
  l: 32

# The network's own shape comes from its checkpoint.
model:
  T: 16

schedule:
  type: gaussian
  sigma: 5

evaluation:
  n_samples: 500

paths:
  experiment_name: aNbN
