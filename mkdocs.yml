site_name: pinrun
theme: readthedocs

nav:
  - index.md
  - Decisions:
      - jevstyle.md
      - annotate.md
      - images.md
      - evaluation.md
      - calibration.md
      - choosing.md
      - models.md
      - agents.md
      - mcp.md
      - server.md
      - from-jev-style.md
  - Pairs:
      - bio2nl.md
      - bio2nl-own-models.md
      - bio2nl-reference.md
  - DNA-DiskChat:
      - dnaexport.md
      - dna-format.md
  - Running at scale:
      - files.md
      - ray.md
      - devices.md
      - performance.md
  - Reference:
      - reference/jevstyle.md
      - reference/bio2nl_runtime.md
      - reference/dnaexport.md
      - promises.md
      - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            show_source: false
