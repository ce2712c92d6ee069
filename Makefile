# Each target sets up what it needs in .venv, at the versions in constraints.txt.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := -m pytest -q -n 2 --dist loadfile
# Workers that each start a thread for every core slow each other down.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# The dev install compiles no module ahead, which is slow, so those in use must be kept compiled.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo flower test test-slow test-all test-lowest lint wheel-check bench

demo: $(VENV)/.installed
	$(BIN)/fedvrl compare

# The comparison under `flwr run`. CONFIG is its run config, APP another app's folder, and NODES
# the number of parties.
flower: $(VENV)/.installed-simulation
	$(BIN)/python -m tools.flower_run $(or $(APP),.) $(if $(CONFIG),--run-config "$(CONFIG)") \
		--federation-config "num-supernodes=$(or $(NODES),2) client-resources-num-cpus=1"

# The quick suite, which has all the privacy and cryptography tests.
test: $(VENV)/.installed-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST) -m "not slow"

# The system and accuracy tests. Many wait for other processes, so a third runs beside two.
test-slow: $(VENV)/.installed-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST) -n 3 -m slow

test-all: $(VENV)/.installed-dev
	$(ONE_THREAD) $(BIN)/python $(PYTEST)

# The oldest version of each dependency that pyproject.toml allows must pass the tests too.
test-lowest: $(VENV)/.installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(VENV)-lowest
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest --resolution lowest-direct -e '.[simulation]'
	$(BIN)/uv pip install --quiet --python $(VENV)-lowest pytest pytest-xdist hypothesis statsmodels
	$(VENV)-lowest/bin/python $(PYTEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The wheel alone, away from the checkout, must run a comparison and know the public tables.
wheel-check: $(VENV)/.installed
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	$(INSTALL) --no-deps --target "$$scratch" . && cd "$$scratch" && \
	"$(CURDIR)/$(BIN)/python" -m fedvrl compare --methods local,rados --engine clear --out results && \
	"$(CURDIR)/$(BIN)/python" -c 'from simulations.papers.linkage_impact.experiment import paper_domains; paper_domains()'

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "fedvrl needs Python 3.11 or later: run make with PYTHON=/path/to/python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.installed-simulation: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[simulation]'
	@touch $@ $(VENV)/.installed

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile -e '.[simulation,dev]'
	@touch $@ $(VENV)/.installed $(VENV)/.installed-simulation
