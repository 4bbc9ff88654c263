# Comb against Gaussian under the oracle. The second seed chooses each one's setting, and the first is reported.
grammars: [L1, L3, L4, L5]
lengths: 32
decoders:
  - examples/comb.py:Comb:lag=0.125
  - examples/comb.py:Comb:lag=0.25
  - examples/comb.py:Comb:lag=0.5
  - gaussian:sigma=2
  - gaussian:sigma=10
  - gaussian:sigma=50
  - gaussian:sigma=256
  - uniform
steps: [2, 4, 8, 16, 32]
samplers: categorical
seeds: [0, 1]
