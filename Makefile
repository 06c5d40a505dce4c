# Every target needs only Python 3.15 or later, and installs the rest.
# To choose the Python, delete any .venv and run: make demo PYTHON=python3.15

BIN := .venv/bin

.PHONY: demo test test-fast
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/orchestrator demo
	@echo "To put orchestrator on your PATH first: . $(BIN)/activate"

# Tests spend much of their time waiting, so each core gets three workers. Each worker starts
# servers of its own, so a large machine gets no more than six.
WORKERS = $(shell $(BIN)/python -c 'import os; print(min(3 * (os.cpu_count() or 1), 6))')

test: .venv/installed-dev
	sh tests/install-servers.sh
	PYTEST_XDIST_AUTO_NUM_WORKERS=$(WORKERS) $(BIN)/pytest -n auto

# The unit tests, which need no server and take under a minute.
test-fast: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses=4 tests/unit

$(BIN)/pip:
	sh scripts/create-venv.sh

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[dev]'
	@touch .venv/installed $@
