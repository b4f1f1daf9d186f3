PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
LOWEST_INSTALL := $(BIN)/uv --quiet pip install --python .venv-lowest --compile-bytecode

.PHONY: demo test test-lowest lint

demo: .venv/demo-installed
	$(BIN)/calibrant demo $(ARGS)

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup $(ARGS)

# The environment is made afresh, because an installed version that is new enough would be kept.
test-lowest: .venv/dev-installed
	$(BIN)/uv --quiet venv --clear --python $(BIN)/python .venv-lowest
	$(LOWEST_INSTALL) --resolution lowest-direct --editable ".[lightgbm,xgboost]"
	$(LOWEST_INSTALL) --constraint constraints.txt hypothesis pytest
	.venv-lowest/bin/pytest $(or $(ARGS),tests/test_main_job.py)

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
