# Each target installs what it needs into .venv. Choose another interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo test lint

demo: .venv/.core
	$(BIN)/relforge demo

# Tests in one file share their fixtures, so a file stays on one worker.
test: .venv/.extras
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile -ra

lint: .venv/.extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Relforge needs Python 3.11 or later. Name one with make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/pip
	@echo "Installing Relforge into .venv. This takes a few minutes, once."
	$(INSTALL) .
	@touch $@

.venv/.extras: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Relforge with its extras and development tools into .venv. This takes a few minutes, once."
	$(INSTALL) '.[dev,mysql,postgres,rdl,relbench,spark]'
	@touch $@ .venv/.core
