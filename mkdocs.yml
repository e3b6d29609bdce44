site_name: fastmc
site_dir: build/site
strict: true
theme:
  name: readthedocs
exclude_docs: "*.py"
extra_css: [site.css]
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_root_heading: true
            show_source: false
            show_bases: false
            filters: ["!^_", "!^from_archive$", "!^to_archive$"]
            extensions: [docs/signatures.py]
nav:
  - index.md
  - Fit a model:
      - regression.md
      - families.md
      - multilevel.md
      - programs.md
      - models.md
      - interop.md
      - sampling.md
      - results.md
  - Many rows:
      - tall.md
      - dask.md
      - sgmcmc.md
  - Evidence and quick answers:
      - importance.md
      - variational.md
      - early-stopping.md
  - Other problems:
      - subsets.md
      - quadrature.md
      - embedding.md
      - optimize.md
      - nn.md
  - Reference:
      - reference.md
      - performance.md
      - architecture.md
