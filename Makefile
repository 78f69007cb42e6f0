PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-quick test-kafka lint

demo: .venv/demo.installed
	$(BIN)/streamgen demo

test: .venv/dev.installed
	$(BIN)/python -m pytest -q -n 2

test-quick: .venv/dev.installed
	$(BIN)/python -m pytest -q -n 2 -m "not slow"

# Needs Java 25, Maven and openssl. The tests stop brokers, so they run one at a time.
test-kafka: .venv/dev.installed
	$(BIN)/python -m pytest -q --apache-kafka tests/consumers/kafka

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict streamgen consumers

.venv/%.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
