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
            heading_level: 3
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
  - results.md
  - How to:
      - decoders.md
      - bench.md
      - forecast.md
      - schedules.md
      - law.md
      - grammars.md
      - targets.md
      - guard.md
      - training.md
      - split.md
      - pretrained.md
      - mend.md
      - valid-json.md
      - structured-output.md
      - humaneval.md
      - lm-eval.md
      - reproduce.md
      - cluster.md
  - Reference:
      - commands.md
      - api.md
      - reference.md
      - formats.md
      - limits.md
      - speed.md
      - architecture.md
      - changelog.md
