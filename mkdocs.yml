site_name: unmasklab
site_description: Exact oracles for judging and mending the decoders of masked diffusion language models
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            heading_level: 4
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - concepts.md
  - Design a sampler:
      - decoders.md
      - compare.md
      - grammars.md
      - schedules.md
      - training.md
      - uniform-state.md
  - Run a model:
      - pretrained.md
      - split.md
      - coupling.md
      - forecast.md
      - benchmarks.md
  - Get valid output:
      - valid-output.md
      - mend.md
  - Measurements:
      - results.md
      - speed.md
  - Reference:
      - commands.md
      - api.md
      - formats.md
      - limits.md
      - architecture.md
      - changelog.md
