# The diffusion networks of this folder under several decoders, with and without the guard.
# scripts/measure_networks.py trains them first.

- &L1
  grammars: L1
  lengths: 16
  checkpoints:
    - outputs/L1-RPE-seed0/models/last.safetensors
    - outputs/L1-RPE-seed1/models/last.safetensors
    - outputs/L1-RPE-seed2/models/last.safetensors
  decoders: uniform
  steps: [1, 2, 4, 8, 16, 32, 64, 128]
- {<<: *L1, decoders: ["gaussian:sigma=4", "gaussian:sigma=16"], steps: [4, 8]}
- {<<: *L1, decoders: [ar, "bisect:gamma=0.05", "bisect:gamma=0.5", "bisect:gamma=1.5", "bisect:gamma=4"]}
- {<<: *L1, decoders: ["plan:file=configs/plans/L1-length16-4.json", "plan:file=configs/plans/L1-length16-8.json"]}
- {<<: *L1, steps: [1, 4, 16], guard: true}

- &L3
  grammars: L3
  lengths: 24
  checkpoints:
    - outputs/L3-RPE-seed0/models/last.safetensors
    - outputs/L3-RPE-seed1/models/last.safetensors
    - outputs/L3-RPE-seed2/models/last.safetensors
  decoders: uniform
  steps: [1, 2, 4, 8, 16, 32, 64, 128]
- {<<: *L3, decoders: ["gaussian:sigma=4", "gaussian:sigma=16"], steps: [4, 8]}
- {<<: *L3, decoders: [ar, "bisect:gamma=0.05", "bisect:gamma=0.5", "bisect:gamma=1.5", "bisect:gamma=4"]}
- {<<: *L3, decoders: ["plan:file=configs/plans/L3-length24-4.json", "plan:file=configs/plans/L3-length24-8.json"]}
- {<<: *L3, steps: [1, 4, 16], guard: true}

- &L4
  grammars: L4
  lengths: 16
  checkpoints:
    - outputs/L4-RPE-seed0/models/last.safetensors
    - outputs/L4-RPE-seed1/models/last.safetensors
    - outputs/L4-RPE-seed2/models/last.safetensors
  decoders: uniform
  steps: [1, 2, 4, 8, 16, 32, 64, 128]
- {<<: *L4, decoders: ["gaussian:sigma=4", "gaussian:sigma=16"], steps: [4, 8]}
- {<<: *L4, decoders: [ar, "bisect:gamma=0.05", "bisect:gamma=0.5", "bisect:gamma=1.5", "bisect:gamma=4"]}
- {<<: *L4, decoders: ["plan:file=configs/plans/L4-length16-4.json", "plan:file=configs/plans/L4-length16-8.json"]}
- {<<: *L4, steps: [1, 4, 16], guard: true}
