# The hooks run the versions that pyproject.toml pins, from the .venv that `make lint` creates.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy --strict streamgen consumers
        language: system
        files: ^(streamgen|consumers)/.*\.py$
        pass_filenames: false
