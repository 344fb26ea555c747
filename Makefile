PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow lint docs bench

demo: $(VENV)/.base
	PATH="$(BIN):$$PATH" sh scripts/demo.sh

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not slow and not network"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "slow or network"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# To race the DNA runtime against other programs: make bench DNA="--runtime A --runtime B"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.pairs
	$(BIN)/python -m benchmarks.decisions
	$(BIN)/python -m benchmarks.dna $(DNA)
	$(BIN)/python -m benchmarks.server
	$(BIN)/python -m benchmarks.chart

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --group bench
	touch $@
