PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --disable-pip-version-check --constraint constraints.txt

.PHONY: run test setup lint docs bench

run: .venv/core.installed
	$(BIN)/unmasklab reproduce

# Many tests start Python anew, which is several times faster with bytecode.
test: setup
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

setup: .venv/all.installed

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/mkdocs build --strict

bench: setup
	for name in oracle dense release guard mend training pretrained coupling step sweep; do $(BIN)/python benchmarks/$${name}_speed.py || exit; done

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing unmasklab into .venv"
	$(INSTALL) --editable .
	@touch $@

.venv/all.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing unmasklab and all its extras into .venv"
	$(INSTALL) --editable '.[train,hf,lm-eval,code,cluster,bench,docs,dev]'
	@touch $@ .venv/core.installed
