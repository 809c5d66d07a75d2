PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bounds lint bench

demo: .venv/installed-plot
	$(BIN)/gpu-regress fit examples/gapminder.csv 'lifeExp ~ year' --by country -o results --report

test: .venv/installed-test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile

bounds: .venv/installed-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 tests/bounds.py

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

.PRECIOUS: .venv/installed-%
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
