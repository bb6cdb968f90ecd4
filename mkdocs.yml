site_name: contirt
site_description: Item response theory for bounded continuous scores
# So that the built pages also open from disk.
use_directory_urls: false

theme:
  name: material
  # Web fonts would come from another host.
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

nav:
  - Getting started: index.md
  - Tasks:
      - Your data: data.md
      - Missing data and anchors: missing.md
      - Survey samples: surveys.md
      - Scoring and equating: scoring.md
      - Scores for decisions: decisions.md
      - Thin item banks: banks.md
      - Floors and ceilings: bounds.md
      - Rounded responses: rounding.md
      - Slider data: sliders.md
      - Sensitivity: sensitivity.md
      - Right/wrong items: rasch.md
      - Groups: groups.md
      - Moderators: moderators.md
      - Scores over time: time.md
      - Rows within clusters: multilevel.md
      - Linking: linking.md
      - Mixtures: mixtures.md
      - From lavaan to a paper: sem.md
      - Exploratory factors: efa.md
      - Model syntax: syntax.md
      - Diagnostics: diagnostics.md
      - Plots and the report: plots.md
      - Bootstrap: bootstrap.md
      - Bayesian estimation: bayes.md
      - Large data: large-data.md
  - Reference:
      - The model: model.md
      - Coming from other software: coming-from.md
      - API: api.md
      - Validation: validation.md
      - Speed: speed.md
      - Architecture: architecture.md
