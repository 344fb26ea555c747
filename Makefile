PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow lint docs bench check-device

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

# Peers that you have built or fetched join the races:
#   make bench DECISIONS="--llama-cpp FOLDER" DNA="--runtime A --runtime B" ACCURACY="--fasta FILE"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.pairs
	$(BIN)/python -m benchmarks.decisions $(DECISIONS)
	$(BIN)/python -m benchmarks.images
	$(BIN)/python -m benchmarks.accuracy $(ACCURACY)
	$(BIN)/python -m benchmarks.dna $(DNA)
	$(BIN)/python -m benchmarks.server
	$(BIN)/python -m benchmarks.chart

check-device: $(VENV)/.dev
	$(BIN)/python -m benchmarks.device $(if $(DEVICE),--device $(DEVICE))

# An environment whose making failed is made anew, so that PYTHON= can mend it.
$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	  echo "pinrun needs Python 3.11 or later, and $(PYTHON) is $$($(PYTHON) --version 2>&1)."; \
	  echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)
	$(INSTALL) --upgrade pip
	touch $@

# Installing compiles the kernels.
$(VENV)/.base: $(VENV)/.made pyproject.toml constraints.txt $(wildcard _pinrun/kernels/native/c/*)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --group bench
	touch $@
