# Every target sets up .venv itself. They need only Python 3.11 or later, and make.
PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest
DEMO := out/AllReduce_LRAB_2Dtorus_6SiP_2x3_with_TCM_SRAM_HBM
# pip does this for a wheel, but not for an editable install.
PRECOMPILE := $(BIN)/python -m compileall -q costmodel schedules validation

.PHONY: demo test test-oldest lint types bench
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/costmodel sweep buffer-kinds --format table -o $(DEMO).csv --plot $(DEMO).png
	$(BIN)/costmodel sweep design-space --format table -o out/design-space.parquet

# The first command fills numba's cache, so that the workers do not each compile the same kernels.
test: .venv/installed-dev
	$(BIN)/costmodel sweep rank-mapping --breakdown > /dev/null
	$(BIN)/pytest -n auto --dist worksteal $(TESTS)

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/costmodel sweep rank-mapping --breakdown > /dev/null
	$(OLDEST)/bin/pytest $(or $(TESTS),-n auto --dist worksteal)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After adding a key, an algorithm or a preset, so that editors know of it.
types: .venv/installed-dev
	$(BIN)/python -m scripts.write_types
	$(BIN)/ruff format --quiet costmodel/types.py costmodel/model/compiling.py

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	$(PRECOMPILE)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[test,lint]'
	$(PRECOMPILE)
	touch .venv/installed $@

# Each "name>=version" in pyproject.toml becomes name==version. Some of those have no wheels past Python 3.12.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	grep -oE '"[^" ]+>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install --quiet --disable-pip-version-check --constraint $(OLDEST)/bounds.txt --editable '.[test]'
	touch $@
