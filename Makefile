PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# cython-lint looks for pycodestyle on the PATH.
export PATH := $(PATH):$(abspath $(BIN))
CYTHON_SOURCES = $(shell find fastmc -name '*.pyx' -o -name '*.pxd' -o -name '*.pxi')

.PHONY: build demo test test-slow lint docs bench fuzz sanitize clean

build: $(VENV)/tools
	@$(MAKE) --no-print-directory --silent build/stamp

demo: build
	$(BIN)/python examples/flights.py

test: build
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test-slow: build $(VENV)/peers
	$(BIN)/python -m pytest -m slow

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(CYTHON_SOURCES)
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: $(VENV)/tools
	$(BIN)/mkdocs build

bench: build $(VENV)/peers
	$(BIN)/python -m bench $(SUBJECT)

# Ten minutes each on formulas, saved files and traced functions.
fuzz: build $(VENV)/peers
	for name in formula loader tracer; do \
	    $(BIN)/python -m tests.fuzz.$$name -max_total_time=600 -artifact_prefix=build/ || exit; done

# Builds a copy with bounds checks, AddressSanitizer and UBSan, and runs the tests on it. Needs gcc.
# Python itself is not instrumented, so the runtime is preloaded and its leaks are not reported.
# AddressSanitizer holds on to freed memory, so the test under a ulimit is left out.
sanitize: $(VENV)/tools
	mkdir -p build/sanitize
	tar c --exclude='*.so' fastmc tests bench docs examples *.md pyproject.toml setup.py | tar x -C build/sanitize
	cd build/sanitize && FASTMC_SANITIZE=1 CC=gcc $(abspath $(BIN))/python setup.py --quiet build_ext --inplace
	cd build/sanitize && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	    LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
	    $(abspath $(BIN))/python -m pytest --capture=sys -k 'not ulimit' $(TESTS)

clean:
	rm -rf build dist output *.egg-info $(VENV)/tools
	find fastmc -name '*.so' -delete

# The editable install compiles too; build/stamp then keeps the modules current.
$(VENV)/tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/python -m pip install --quiet --group dev
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[arviz,formula,plot]'
	touch $@ build/stamp

$(VENV)/peers: $(VENV)/tools
	$(BIN)/python -m pip install --quiet --group peers
	touch $@

build/stamp: setup.py $(CYTHON_SOURCES) $(shell find fastmc -name '*.h')
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@
