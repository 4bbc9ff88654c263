# All 13 decoders on the study's six grammars and the three examples. From the repository's root:
#   unmasklab sweep --config configs/decoders.yaml --out-dir results/decoders
#   unmasklab report results/decoders
- &everything
  grammars: [L1, L2, L3, L5]
  lengths: [128]
  decoders:
    - uniform
    - gaussian:sigma=2
    - gaussian:sigma=10
    - gaussian:sigma=50
    - gaussian:sigma=100
    - ar
    - eb:gamma=0.1
    - eb:gamma=1
    - eb:gamma=5
    - eb:gamma=20
    - random
    - confidence
    - llada
    - entropy
    - margin
    - threshold:theta=0.5
    - threshold:theta=0.7
    - threshold:theta=0.9
    - halton
    - bisect
    - bisect:gamma=0.5
    - bisect:gamma=2
    - bisect:gamma=8
  steps: [2, 4, 8, 16, 32, 64]
  samples: 500
  # The second seed chooses σ, and the first reports it.
  seeds: [0, 1]
- {<<: *everything, grammars: [L4, L6, examples/json.lark], lengths: [32], steps: [2, 4, 8, 16, 32]}
- {<<: *everything, grammars: [examples/arithmetic.lark], lengths: [21], steps: [2, 4, 8, 16]}
- {<<: *everything, grammars: [examples/dates.lark], lengths: [10], steps: [2, 4, 8]}

# A plan is made for one grammar and length, by scripts/make_plans.sh.
- {grammars: L1, lengths: 128, decoders: "plan:file=configs/plans/L1-8.json", seeds: [0, 1]}
- {grammars: L2, lengths: 128, decoders: "plan:file=configs/plans/L2-8.json", seeds: [0, 1]}
- {grammars: L3, lengths: 128, decoders: "plan:file=configs/plans/L3-8.json", seeds: [0, 1]}
- {grammars: L5, lengths: 128, decoders: "plan:file=configs/plans/L5-8.json", seeds: [0, 1]}
- grammars: L4
  lengths: 32
  seeds: [0, 1]
  decoders:
    - plan:file=configs/plans/L4-8.json
    - plan:file=configs/plans/L4-8-adaptive.json
    - plan:file=configs/plans/L4-10-adaptive.json
    - plan:file=configs/plans/L4-16-adaptive.json
- grammars: L6
  lengths: 32
  seeds: [0, 1]
  decoders:
    - plan:file=configs/plans/L6-8.json
    - plan:file=configs/plans/L6-8-adaptive.json
    - plan:file=configs/plans/L6-10-adaptive.json
    - plan:file=configs/plans/L6-16-adaptive.json
- grammars: examples/json.lark
  lengths: 32
  seeds: [0, 1]
  decoders:
    - plan:file=configs/plans/json-8.json
    - plan:file=configs/plans/json-8-adaptive.json
- {grammars: examples/arithmetic.lark, lengths: 21, decoders: "plan:file=configs/plans/arithmetic-8.json", seeds: [0, 1]}
- {grammars: examples/dates.lark, lengths: 10, decoders: "plan:file=configs/plans/dates-4.json", seeds: [0, 1]}
