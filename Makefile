PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow test-windows lint docs bench check-device

demo: $(VENV)/.base
	$(BIN)/python scripts/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "not slow and not network"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -n auto -m "slow or network"

# Under Wine; the script says what it needs.
test-windows: $(VENV)/.dev
	VENV="$(abspath $(VENV))" .ci/windows -n auto -m "not slow and not network"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.dev
	$(BIN)/mkdocs build --strict

# Peers that you have built or fetched join the races:
#   make bench DECISIONS="--ik-llama-cpp FOLDER" DNA="--runtime A --runtime B" ACCURACY="--fasta FILE"
bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.pairs
	$(BIN)/python -m benchmarks.decisions $(DECISIONS)
	$(BIN)/python -m benchmarks.images
	$(if $(ROUTING),$(BIN)/python -m benchmarks.routing $(ROUTING))
	$(BIN)/python -m benchmarks.accuracy $(ACCURACY)
	$(BIN)/python -m benchmarks.dna $(DNA)
	$(BIN)/python -m benchmarks.server

check-device: $(VENV)/.dev
	$(BIN)/python -m benchmarks.device $(if $(DEVICE),--device $(DEVICE))

# An environment whose making failed is made anew, so that PYTHON= can mend it.
$(VENV)/.made:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 16))' || { \
	  echo "pinrun's dependencies are pinned for Python 3.11 to 3.15, and $(PYTHON) is $$($(PYTHON) --version 2>&1)."; \
	  echo "Name another one, as in: make $(MAKECMDGOALS) PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV)
	$(INSTALL) --upgrade pip
	touch $@

# Installing compiles the kernels.
KERNELS := _pinrun/kernels/native/build.py $(wildcard _pinrun/kernels/native/c/*)
$(VENV)/.base: $(VENV)/.made pyproject.toml constraints.txt $(KERNELS)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) --editable ".[dev]"
	touch $@

$(VENV)/.bench: $(VENV)/.dev
	$(INSTALL) --group bench
	touch $@
