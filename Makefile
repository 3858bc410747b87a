PYTHON ?= python3
OLDEST_PYTHON ?= 3.11
NEWEST_PYTHON ?= 3.15
BIN := .venv/bin
READY := .venv/ready

.PHONY: report test docs-check install-check lint bench confirm gpu-check browser environments origins-check dali paddle mxnet

report: $(READY)
	$(BIN)/conformance run $(ARGS)

test: $(READY) browser
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# Run every command and snippet in the README and the docs. For one page: make docs-check ARGS='-k gate'
docs-check: $(READY)
	$(BIN)/pytest -n 2 tests/docs_check.py $(ARGS)

# Install the package as users do, and use it. uv finds the two Pythons by their versions, or takes paths.
install-check: $(READY)
	OLDEST_PYTHON=$(OLDEST_PYTHON) NEWEST_PYTHON=$(NEWEST_PYTHON) \
	  $(BIN)/pytest -n 2 --dist loadgroup tests/install_check.py $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/catalogue.py
	CONFORMANCE_THREADS=1 $(BIN)/python benchmarks/rounding.py
	$(BIN)/python benchmarks/throughput.py

# Check the last report against the test oracle, and run every reproducer in it.
confirm: $(READY)
	$(BIN)/python tests/confirm.py conformance-report $(ARGS)

# A machine that has CuPy already can use its own interpreter: make gpu-check GPU_PYTHON=python3
gpu-check: $(if $(GPU_PYTHON),,$(READY))
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(or $(GPU_PYTHON),$(BIN)/python) tests/gpu_check.py

# The libraries that the founding operators come from. Each has an environment of its own, without the suite.
ORIGINS := dali paddle mxnet
PACKAGES_dali := nvidia-dali-cuda130==2.4.0 numpy
PACKAGES_paddle := paddlepaddle==3.3.1 ml_dtypes
PACKAGES_mxnet := mxnet==1.9.1 numpy==1.23.5

environments: $(ORIGINS:%=.environments/%/ready)

$(ORIGINS): %: $(READY) .environments/%/ready
	$(BIN)/conformance run --target $@ --python .environments/$@/bin/python $(ARGS)

origins-check: $(READY) environments
	$(BIN)/python tests/origins_check.py $(ARGS)

# NumPy 1.23 has no wheel for a Python after 3.11: make mxnet PYTHON=python3.11
.environments/%/ready:
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --only-binary numpy $(PACKAGES_$*)
	touch $@

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

browser:
	@command -v chromium >/dev/null || \
	  { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } || \
	  echo "Chromium is not on PATH, so the report's browser tests will be skipped."
