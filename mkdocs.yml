site_name: ncf-tf
site_description: Neural collaborative filtering in Keras and TensorFlow
site_dir: build/site
use_directory_urls: false # So that the pages open straight from the disk.
strict: true
hooks:
  - scripts/build_manual.py
watch: [README.md, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # It would load from another host. Pygments colours the code instead.
extra_css: [pygments.css, manual.css]

markdown_extensions:
  - codehilite:
      guess_lang: false
  - toc:
      permalink: true

nav:
  - The papers:
      - index.md
      - papers.md
      - training.md
      - keras.md
      - evaluation.md
      - reproduction.md
  - Your own log:
      - data.md
      - blend.md
      - serving.md
      - runs.md
      - benchmarks.md
  - Reference:
      - commands.md
      - api.md
      - architecture.md
      - README: repository/README.md
      - Changes: repository/CHANGELOG.md
