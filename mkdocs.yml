site_name: hpckit
use_directory_urls: false # so that site/index.html opens without a server
theme: {name: readthedocs, highlightjs: false}
hooks: [docs/hooks.py]
markdown_extensions: [attr_list, mkdocs-click]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: jobs/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - How-tos:
      - long-runs.md
      - many-runs.md
      - compare.md
      - reproduce.md
      - ready-jobs.md
      - notebooks.md
      - report.md
      - terminal.md
      - containers.md
      - adding-a-site.md
      - logs.md
      - record.md
      - import.md
  - Reference:
      - commands.md
      - reference.md
      - job-file.md
      - sites.md
      - launchers.md
      - checks.md
      - causes.md
      - lint.md
      - probe.md
      - run-directory.md
      - limits.md
      - large-jobs.md
      - validation.md
      - stability.md
  - The project:
      - architecture.md
      - contributing.md
