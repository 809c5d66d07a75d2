PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bounds lint bench wheel

demo: .venv/installed-plot
	$(BIN)/gpu-regress fit examples/gapminder.csv 'lifeExp ~ year' --by country -o results --report

test: .venv/installed-test
	$(BIN)/gpu-regress compile
	$(BIN)/python -m pytest -q -n auto --maxprocesses 8 --dist loadfile

bounds: .venv/installed-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/gpu-regress compile
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 tests/bounds.py \
	  tests/conformance/test_groups.py

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

# In a copy of the source, so that the checkout gains no compiled code.
wheel: .venv/installed-plot
	rm -rf build/wheel
	mkdir -p build/wheel
	cp -R pyproject.toml README.md LICENSE gpu_regress cpu_fallback build/wheel
	find build/wheel -name __pycache__ -prune -exec rm -r {} +
	cd build/wheel && for level in x86-64-v3 x86-64-v4; do \
	  GPU_REGRESS_BUILD_FOR=$$level NUMBA_CACHE_DIR=cpu_fallback/precompiled NUMBA_BOUNDSCHECK=0 \
	  $(abspath $(BIN))/python -m gpu_regress compile || exit; done
	$(BIN)/python -m pip wheel --quiet --disable-pip-version-check --no-deps -w dist build/wheel

.PRECIOUS: .venv/installed-%
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
