site_name: bayesaudit
site_dir: build/site
# So that links also work when the pages are opened from disk. Search needs a server.
use_directory_urls: false
exclude_docs: |
  /*.py
  __pycache__/

theme:
  name: material
  # Its fonts would come from another host.
  font: false
  palette:
    primary: blue grey
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - search.highlight
extra:
  generator: false
extra_css: [site.css]
hooks: [docs/site_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4

plugins:
  - search
  - mkdocstrings:
      enable_inventory: false
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            # Only the members that docs/api.md lists.
            members: false
            annotations_path: source
            merge_init_into_class: true
            line_length: 90
            separate_signature: true
            show_bases: false
            show_labels: false
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Worked analyses:
      - analyses/index.md
      - A factorial contrast: analyses/factorial-contrast.md
      - A paired test: analyses/paired-test.md
      - A rate with exposure: analyses/rate-with-exposure.md
      - Grouped trials: analyses/grouped-trials.md
      - Repeated measures: analyses/repeated-measures.md
      - Outliers: analyses/outliers.md
      - Ratings: analyses/ratings.md
      - Odds ratios: analyses/odds-ratios.md
      - A trend in dates: analyses/trend-in-dates.md
      - One informative prior: analyses/informative-prior.md
      - An audit of ADVI: analyses/audit-advi.md
      - The number of clusters: analyses/number-of-clusters.md
  - Where do I start?:
      - tutorial.md
      - coming-from.md
      - terms.md
      - data.md
  - Which model?:
      - formulas.md
      - models.md
      - glm.md
      - decisions.md
      - mixtures.md
      - pymc-models.md
      - priors.md
  - What is the answer?:
      - effects.md
      - comparison.md
  - Can I trust it?:
      - checks.md
      - methods.md
  - How do I share it?:
      - reports.md
      - saving.md
      - command-line.md
  - How it works:
      - how/regression.md
      - how/default-priors.md
      - how/samplers.md
      - how/multilevel.md
      - acceleration.md
      - how/mixtures.md
      - how/verdicts.md
      - how/effects.md
      - how/loo.md
  - Reference:
      - api.md
      - performance.md
      - accuracy.md
      - CHANGELOG.md
  - Development:
      - architecture.md
      - CONTRIBUTING.md
