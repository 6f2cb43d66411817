# Each target sets up .venv by itself, and rebuilds Saltus when its source has changed.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := $(shell find cpp benchmarks -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh')
SOURCES := pyproject.toml CMakeLists.txt $(NATIVE) $(shell find cmake cpp -name '*.cmake' -o -name CMakeLists.txt)
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --quiet

.PHONY: demo test test-slow test-bridges lint format bench clean

demo: .venv/built
	$(BIN)/saltus demo

test: lint
	$(BIN)/pytest --numprocesses auto

test-slow: .venv/built .venv/dev .venv/arviz
	$(BIN)/pytest --numprocesses auto -m slow

test-bridges: .venv/built .venv/dev .venv/peers .venv/pymc .venv/botorch
	$(BIN)/pytest tests/bridges tests/test_docs.py

lint: .venv/built .venv/dev .venv/arviz .venv/dask
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)

format: .venv/dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(NATIVE)

bench: .venv/built .venv/benchmarks .venv/peers
	$(BIN)/python -m benchmarks kernels

clean:
	rm -rf .venv build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: $(SOURCES) | $(BIN)/python
	@echo "Building Saltus and installing what it needs. This takes a few minutes the first time."
	$(INSTALL) --editable .
	@touch $@

# One extra's packages, without building Saltus again.
.venv/dev .venv/arviz .venv/dask .venv/benchmarks .venv/peers .venv/pymc .venv/botorch: pyproject.toml | $(BIN)/python
	$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['$(@F)'], sep='\n')" > $@.txt
	$(INSTALL) --requirement $@.txt
	@touch $@
