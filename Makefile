PYTHON ?= python3
BIN := .venv/bin

.PHONY: test demo bench kills coverage docs clean

test: .venv/ready ## Lint, check types and layers, and run the tests
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto

demo: .venv/ready ## Run MOSS against UCB1 into demo/demo.db, compare them and replay both
	rm -rf demo && mkdir demo
	$(BIN)/banditlog run moss-vs-ucb1 --log demo/demo.db
	$(BIN)/banditlog compare --log demo/demo.db
	$(BIN)/banditlog replay 1 --log demo/demo.db
	$(BIN)/banditlog replay 2 --log demo/demo.db

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

clean:
	rm -rf .venv .venv-bench build dist demo *.egg-info
