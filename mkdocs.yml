site_name: avflow
site_description: A dataflow framework for audio-visual speech
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md]

theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another host
extra_css: [docs/manual.css]
markdown_extensions:
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "^__call__$"]
            heading_level: 2
            inherited_members: true
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

# The paths are relative to the repository's root. The hooks generate those under reference/.
nav:
  - Overview: README.md
  - docs/start.md
  - Process recordings:
      - docs/enhancing.md
      - docs/segments.md
      - docs/separating.md
      - docs/microphones.md
      - docs/subtitles.md
      - docs/recognizing.md
  - Run experiments:
      - docs/graphs.md
      - docs/corpora.md
      - docs/preparing.md
      - docs/benchmarks.md
      - docs/python.md
      - docs/cluster.md
  - Extend:
      - docs/plugins.md
      - examples/README.md
      - docs/values.md
      - docs/models.md
      - docs/lightning.md
      - docs/training.md
  - Reference:
      - reference/commands.md
      - reference/nodes.md
      - reference/python.md
  - Background:
      - docs/results.md
      - docs/speed.md
      - docs/papers.md
      - docs/architecture.md
      - CHANGELOG.md
