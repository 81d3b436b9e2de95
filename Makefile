# Each target first installs what it needs into .venv, so all of them work in a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-full lint bench bench-inference bench-tables

demo: $(VENV)/.has-demo
	@mkdir -p build/demo
	$(BIN)/python -m benchmarks.digits build/demo
	@rm -f build/demo/digits.model.checkpoint
	$(BIN)/ranvier train build/demo/train.csv --target digit -o build/demo/digits.model
	$(BIN)/ranvier evaluate build/demo/digits.model build/demo/test.csv
	$(BIN)/ranvier predict build/demo/digits.model build/demo/test.csv -o build/demo/predictions.csv
	@head -n 5 build/demo/predictions.csv

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -m "not peer and not slow"

test-full: test $(VENV)/.has-peers
	$(BIN)/python -m pytest -m "peer or slow"

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-peers
	$(BIN)/python -m benchmarks.steps

bench-inference: $(VENV)/.has-peers $(VENV)/.has-bench
	$(BIN)/python -m benchmarks.inference

bench-tables: $(VENV)/.has-demo
	$(BIN)/python -m benchmarks.tables $(DATA)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Ranvier needs Python 3.11 or newer: make PYTHON=..." if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

# A stamp for each extra of pyproject.toml that is installed.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
