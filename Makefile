# Each target sets up what it needs, in a virtual environment inside the checkout.
PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin

.PHONY: demo test lint bench report

# make demo TEXT=book.txt learns from your own text.
demo: .venv/core
	$(BIN)/python examples/vowels.py $(if $(TEXT),"$(TEXT)")

test: .venv/test
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make bench SUITE=batches ARGS="-k viterbi" runs a part. The peers get their own environment.
bench: .venv-bench/peers
	$(BENCH)/python -m pytest bench$(if $(SUITE),/test_$(SUITE).py) --benchmark-quiet $(ARGS)
	$(BENCH)/python -m bench.report $(SUITE)

# The tables and the chart again, from the saved timings.
report: .venv-bench/peers
	$(BENCH)/python -m bench.report $(SUITE)

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/test: .venv/core
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	touch $@

.venv/lint: .venv/core
	$(BIN)/python -m pip install --quiet "ruff==0.17.*" "mypy==2.5.*"
	touch $@

.venv-bench/peers: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/python -m pip install --quiet --editable ".[bench]"
	touch $@
