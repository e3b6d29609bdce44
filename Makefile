PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CYTHON_SOURCES = $(shell find fastmc -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')

.PHONY: build demo test test-slow lint bench clean

build: build/stamp

demo: build
	$(BIN)/python examples/flights.py

test: build
	$(BIN)/python -m pytest

test-slow: build $(VENV)/peers
	$(BIN)/python -m pytest -m slow

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: build $(VENV)/peers
	$(BIN)/python -m bench $(SUBJECT)

clean:
	rm -rf build dist output *.egg-info $(VENV)/tools
	find fastmc -name '*.so' -delete

# The editable install compiles too; build/stamp then keeps the modules current.
$(VENV)/tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group dev
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[arviz,formula,plot]'
	touch $@

$(VENV)/peers: $(VENV)/tools
	$(BIN)/python -m pip install --quiet --group peers
	touch $@

build/stamp: $(VENV)/tools setup.py $(CYTHON_SOURCES) $(shell find fastmc -name '*.h')
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@
