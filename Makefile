PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: compare test bench asv lint install

compare: $(INSTALLED)
	$(BIN)/python -m harness compare $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest $(ARGS)

bench: $(INSTALLED)
	$(BIN)/python -m pytest tests/benchmarks --benchmark-enable $(ARGS)

asv: $(INSTALLED)
	$(BIN)/python -m harness record $(ARGS)
	$(BIN)/asv publish

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[paddle,peers,asv,cluster,dev]'
	touch $@
