site_name: ppjax
site_description: A fast JAX simulator for performative prediction with stateful agents
use_directory_urls: false  # so that pages open from a folder too; search needs a server
exclude_docs: tools/**/*.py*
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, notebooks]
hooks: [docs/tools/formulas.py, docs/tools/pages.py]
extra_css: [tools/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, search.highlight, toc.follow]
  palette: {primary: white, accent: blue}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - admonition
  - attr_list
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # as GitHub makes anchors

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # a Node becomes a dataclass, and inherits its descriptions, only when it is imported
            extensions: [docs/tools/signatures.py]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            line_length: 80

# docs/tools/pages.py makes the first page, the notebooks' and the API's, and fills in their sections.
nav:
  - Home: index.md
  - tutorial.md
  - gallery.md
  - Guides:
      - extending.md
      - data.md
      - learners.md
      - several-learners.md
      - agents.md
      - differentiating.md
      - theory.md
      - batch.md
  - Reference:
      - concepts.md
      - presets.md
      - metrics.md
      - plots.md
      - cli.md
      - files.md
      - API: [api.md]
      - Notebooks: []
  - About:
      - performance.md
      - reproduction.md
      - architecture.md
      - contributing.md
      - changelog.md
