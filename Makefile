PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint

demo: .venv/demo-installed
	$(BIN)/calibrant demo $(ARGS)

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%-installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a minute or two."
	$(INSTALL) ".[$*]"
	@touch $@

.PRECIOUS: .venv/%-installed
