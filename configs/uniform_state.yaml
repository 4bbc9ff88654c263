# The two decoders of uniform-state diffusion on short canvases, beside plain masked diffusion.
#   unmasklab sweep --config configs/uniform_state.yaml --out-dir results/uniform_state
- &ancestral {grammars: aNbN, lengths: 32, process: uniform, decoders: ancestral, steps: [1, 4, 16, 64], samples: 4000}
- {<<: *ancestral, grammars: baN, lengths: 8}
- {<<: *ancestral, grammars: parentheses, lengths: 12}
- &masked {grammars: aNbN, lengths: 32, decoders: uniform, steps: [4, 16, 64], samples: 4000}
- {<<: *masked, grammars: baN, lengths: 8}
- {<<: *masked, grammars: parentheses, lengths: 12}
- &renoise {grammars: aNbN, lengths: 32, process: uniform, decoders: renoise, samples: 1000}
- {<<: *renoise, grammars: baN, lengths: 8}
- {<<: *renoise, grammars: parentheses, lengths: 12}
