PYTHON ?= python$(file < .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test quick lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/raysys demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

quick: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --quiet -m 'not ray'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks.speed $(if $(TITLES),--titles $(TITLES))
