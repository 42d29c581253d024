site_name: emstep
site_description: Maximum-likelihood fitting with hidden variables by the EM algorithm
use_directory_urls: false  # So that the pages also open from files.
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /examples/
hooks: [docs/hooks.py]
watch: [examples, src]
extra_css: [style.css, code.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would come from another host. Pygments colours the code.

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
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            extensions: [docs/defaults.py]
            filters: ["!^_"]
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Overview: index.md
  - Coming from:
      - scikit-learn: scikit-learn.md
      - mclust: mclust.md
      - StepMix: stepmix.md
      - hmmlearn: hmmlearn.md
  - Fit a model:
      - Mixtures: mixtures.md
      - Families: families.md
      - Latent classes: latent-classes.md
      - Regressions: regression.md
      - Hidden Markov models: hidden-markov.md
      - Raters: raters.md
      - Factor analysis: factors.md
      - Examples: examples/index.md
  - Judge and show it:
      - Uncertainty: uncertainty.md
      - Summaries, plots and reports: reports.md
  - Files and large data:
      - The command line: command-line.md
      - Reading files: files.md
      - Large data: large-data.md
      - Streams and checkpoints: online.md
  - How it works:
      - The algorithm and its proof: algorithm.md
      - Reaching the maximum: search.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
  - Extend it:
      - Your own model: own-model.md
      - Your own family: own-family.md
      - Architecture: architecture.md
  - Reference:
      - Mixture: reference/mixture.md
      - GaussianMixture: reference/gaussian-mixture.md
      - HiddenMarkov: reference/hidden-markov.md
      - DawidSkene: reference/dawid-skene.md
      - FactorAnalysis: reference/factor-analysis.md
      - Families: reference/families.md
      - Functions, results and errors: reference/functions.md
      - Base classes for families: reference/extending.md
      - The saved format: saved-format.md
