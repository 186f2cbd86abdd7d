PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SITE := $(abspath $(VENV))/wheel

TARGETS_VENV ?= .venv-targets
GPU_VENV ?= .venv-gpu
CUDA ?= cuda13
WORKERS ?= auto

.PHONY: demo test test-targets gpu lint docs

demo: $(VENV)/.installed
	$(BIN)/opcompiler demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# XLA's GPU compiler needs a JAX of its own, and Triton cannot both compile and interpret.
test-targets: $(TARGETS_VENV)/.installed-targets
	TRITON_INTERPRET=0 $(TARGETS_VENV)/bin/pytest -n $(WORKERS) --maxprocesses 4 --dist worksteal \
		-p no:cacheprovider tests/lowering/backends/test_targets.py

# With TINY=1 it rehearses on a CPU. MODELS is a folder with the OCR models.
gpu: $(if $(TINY),$(VENV)/.installed-torch,$(GPU_VENV)/.installed-gpu)
	$(<D)/bin/python tools/gpu.py $(if $(TINY),--tiny) $(if $(MODELS),--models '$(MODELS)')

docs: $(VENV)/.installed-dev
	$(BIN)/python tools/generate.py

# mypy and import-linter do not follow the mapping of ir/ and lowering/, so they read a built copy.
lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build $(SITE)
	$(BIN)/pip install --quiet --no-deps --target $(SITE) .
	rm -rf build
	cd $(SITE) && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml --cache-dir ../mypy opcompiler pytest_opcompiler
	cd $(SITE) && $(BIN)/lint-imports --no-cache --config $(CURDIR)/pyproject.toml
	cd $(SITE) && $(BIN)/python -m opcompiler demo --output demo.hlo
	cd $(SITE) && $(BIN)/python -c 'import opcompiler; opcompiler.Program()._repr_html_()'

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

$(VENV)/.installed-torch: $(VENV)/.installed-dev
	$(BIN)/pip install --quiet --editable '.[torch]'
	touch $@

$(TARGETS_VENV)/.installed-targets: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[cuda-compile,test]'
	touch $@

$(GPU_VENV)/.installed-gpu: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '.[triton,test,torch]' 'jax[$(CUDA)]>=0.10.2,<0.13'
	touch $@
