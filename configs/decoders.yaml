# Every decoder, under the exact oracle and under imperfect ones. From the repository's root:
#   unmasklab sweep --config configs/decoders.yaml --out-dir results/decoders
#   unmasklab report results/decoders

# The exact oracle, on the study's six grammars and the three examples.
- &exact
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
    - left
    - random
    - confidence
    - llada
    - entropy
    - margin
    - threshold:theta=0.5
    - threshold:theta=0.7
    - threshold:theta=0.9
    - dream
    - fastdllm
    - llada2
    - halton
    - bisect
    - bisect:gamma=0.5
    - bisect:gamma=2
    - bisect:gamma=8
    - spaced
    - factor
    - dus
    - maskgit
    - klass
    - remdm:eta=0.2
    - wino
    - edit
    - speculative
  steps: [2, 4, 8, 16, 32]
  samples: 300
- &short {<<: *exact, grammars: [L4, L6, examples/json.lark], lengths: [32]}
- &arithmetic {<<: *exact, grammars: [examples/arithmetic.lark], lengths: [21], steps: [2, 4, 8, 16]}
- &dates {<<: *exact, grammars: [examples/dates.lark], lengths: [10], steps: [2, 4, 8]}

# A second seed chooses σ, and the first reports it.
- <<: *exact
  decoders: &gaussians ["gaussian:sigma=2", "gaussian:sigma=10", "gaussian:sigma=50", "gaussian:sigma=100"]
  seeds: [1]
- {<<: *short, decoders: *gaussians, seeds: [1]}
- {<<: *arithmetic, decoders: *gaussians, seeds: [1]}
- {<<: *dates, decoders: *gaussians, seeds: [1]}

# A plan is made for one grammar and length, by scripts/make_plans.sh.
- {grammars: L1, lengths: 128, decoders: "plan:file=configs/plans/L1-8.json"}
- {grammars: L2, lengths: 128, decoders: "plan:file=configs/plans/L2-8.json"}
- {grammars: L3, lengths: 128, decoders: "plan:file=configs/plans/L3-8.json"}
- {grammars: L5, lengths: 128, decoders: "plan:file=configs/plans/L5-8.json"}
- grammars: L4
  lengths: 32
  decoders:
    - plan:file=configs/plans/L4-8.json
    - plan:file=configs/plans/L4-8-adaptive.json
    - plan:file=configs/plans/L4-10-adaptive.json
    - plan:file=configs/plans/L4-16-adaptive.json
- grammars: L6
  lengths: 32
  decoders:
    - plan:file=configs/plans/L6-8.json
    - plan:file=configs/plans/L6-8-adaptive.json
    - plan:file=configs/plans/L6-10-adaptive.json
    - plan:file=configs/plans/L6-16-adaptive.json
- grammars: examples/json.lark
  lengths: 32
  decoders:
    - plan:file=configs/plans/json-8.json
    - plan:file=configs/plans/json-8-adaptive.json
- {grammars: examples/arithmetic.lark, lengths: 21, decoders: "plan:file=configs/plans/arithmetic-8.json"}
- {grammars: examples/dates.lark, lengths: 10, decoders: "plan:file=configs/plans/dates-4.json"}

# Imperfect oracles, on a counting grammar and a bracket grammar.
- &noisy
  grammars: [L3, L4]
  lengths: [32]
  denoisers:
    - oracle
    - oracle:slip=0.001
    - oracle:slip=0.02
    - oracle:smoothing=0.001
    - oracle:smoothing=0.01
    - oracle:noise=1
  decoders:
    - uniform
    - gaussian:sigma=10
    - ar
    - eb:gamma=0.1
    - random
    - confidence
    - llada
    - entropy
    - margin
    - threshold:theta=0.9
    - halton
    - bisect
    - bisect:gamma=auto
    - spaced
    - factor
    - dus
    - maskgit
    - klass
    - remdm:eta=0.2
    - wino
    - edit
    - speculative
  steps: [16]
  samples: 300
- <<: *noisy
  grammars: L4
  decoders:
    - plan:file=configs/plans/L4-16-adaptive.json
    - plan:file=configs/plans/L4-16-adaptive.json,gamma=auto

# Does taking tokens back pay? `uniform` is `remdm` without it, and `overwrite=1` and `back=0` turn it off.
- &remasking
  grammars: [L1, L2, L3, L5]
  lengths: [128]
  denoisers: [oracle, "oracle:slip=0.001"]
  decoders:
    - uniform
    - halton
    - remdm:eta=0.2
    - remdm:variant=rescale,eta=0.2
    - remdm:variant=conf
    - remdm:variant=loop,eta=0.1
    - edit:theta=0.3,overwrite=0.5
    - edit:theta=0.3,overwrite=1
    - wino:theta=0.3,back=0
  steps: [32]
  samples: 300
- &brackets {<<: *remasking, grammars: [L4, L6], lengths: [32], steps: [16]}
# It checks hundreds of canvases for each sample, so it gets fewer samples.
- {<<: *remasking, denoisers: "oracle:slip=0.001", decoders: "wino:theta=0.3", samples: 100}
- {<<: *brackets, denoisers: "oracle:slip=0.001", decoders: "wino:theta=0.3", samples: 100}
