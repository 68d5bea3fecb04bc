PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: serve test check e2e bench faults

serve: $(VENV)/.serve
	$(BIN)/runcast serve $(ARGS)

test: $(VENV)/.test
	$(BIN)/pytest -q -n 4 --ignore tests/e2e $(ARGS)

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

e2e: $(VENV)/.dev
	$(BIN)/pytest -q tests/e2e $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m bench $(ARGS)

faults: $(VENV)/.dev
	$(BIN)/python -m bench.faults $(ARGS)

$(VENV)/.serve: EXTRAS = server,local
$(VENV)/.test: EXTRAS = server,postgres,mcp,test
$(VENV)/.dev: EXTRAS = server,postgres,mcp,local,test,dev
$(VENV)/.serve $(VENV)/.test $(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Runcast needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
