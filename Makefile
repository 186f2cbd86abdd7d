PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
SITE := $(abspath $(VENV))/wheel

.PHONY: demo test lint docs

demo: $(VENV)/.installed
	$(BIN)/opcompiler demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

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
