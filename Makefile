# Every target sets up .venv itself. They need only Python 3.11 or later, and make.
PYTHON ?= python3
BIN := .venv/bin
DEMO := out/AllReduce_LRAB_2Dtorus_6SiP_2x3_with_TCM_SRAM_HBM
# pip does this for a wheel, but not for an editable install.
PRECOMPILE := $(BIN)/python -m compileall -q costmodel schedules validation

.PHONY: demo test lint bench
.NOTPARALLEL:

demo: .venv/installed
	$(BIN)/costmodel sweep buffer-kinds --format table -o $(DEMO).csv --plot $(DEMO).png
	$(BIN)/costmodel sweep design-space --format table -o out/design-space.parquet

# The first command fills numba's cache, so that the workers do not each compile the same kernels.
test: .venv/installed-dev
	$(BIN)/costmodel sweep rank-mapping --breakdown > /dev/null
	$(BIN)/pytest -n auto --dist worksteal $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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
