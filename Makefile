PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
OLDEST = .venv-oldest
# For `make bench`: names of sources or folders of source files (by default all that it generates), the Python of another
# install to compare with, and the size of the generated sources.
CORPUS ?=
AGAINST ?=
SCALE ?= 1

.PHONY: demo ui test test-integration test-lower-bounds lint bench docs constraints

demo: $(VENV)/.with-sql
	$(BIN)/graphlake demo

ui: demo $(VENV)/.with-ui
	$(BIN)/graphlake ui --lake demo-lake

test: $(VENV)/.with-test
	$(BIN)/pytest -q -n auto --dist loadfile

test-integration: $(VENV)/.with-ci $(VENV)/.with-torch
	$(BIN)/pytest -q -n auto --dist loadfile -m integration --timeout 900

# The demo, verify and the reader; then S3, and a run on Dask.
test-lower-bounds: $(OLDEST)/.installed
	$(OLDEST)/bin/pytest -q -m integration --timeout 900 -k 'test_containers or minio' \
		tests/test_containers.py tests/storage/test_s3.py tests/storage/test_s3_lease.py tests/engine/test_cluster.py

lint: $(VENV)/.with-ci $(VENV)/.with-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.with-test
	$(BIN)/python benchmarks/pipeline.py $(CORPUS) --scale $(SCALE) $(if $(AGAINST),--against "$(AGAINST)")

docs: $(VENV)/.with-test
	$(BIN)/python docs/tables_page.py > docs/tables.md
	$(BIN)/python docs/python_page.py > docs/python.md

constraints: $(VENV)/.with-ci $(VENV)/.with-torch
	echo "# The versions that the tests ran with. 'make constraints' rewrites this file." > constraints.txt
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools | sed 's/+cpu$$//' >> constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("graphlake needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.with-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing graphlake[$*] into $(VENV)"
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@

$(OLDEST)/.installed: pyproject.toml .ci/lower_bounds.py | $(BIN)/python
	@echo "Installing the lower bounds into $(OLDEST)"
	@$(BIN)/python -m venv --clear $(OLDEST)
	@$(BIN)/python .ci/lower_bounds.py s3 dask > $(OLDEST)/pins.txt
	@$(OLDEST)/bin/pip install --quiet --constraint $(OLDEST)/pins.txt --editable '.[s3,dask]' pytest pytest-timeout
	@touch $@
