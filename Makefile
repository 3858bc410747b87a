PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: report test lint bench confirm gpu-check browser

report: $(READY)
	$(BIN)/conformance run $(ARGS)

test: $(READY) browser
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python benchmarks/judging.py
	$(BIN)/python benchmarks/catalogue.py
	CONFORMANCE_THREADS=1 $(BIN)/python benchmarks/rounding.py
	$(BIN)/python benchmarks/throughput.py
	$(BIN)/python benchmarks/starting.py

# Check the last report against the test oracle, and run every reproducer in it.
confirm: $(READY)
	$(BIN)/python tests/confirm.py conformance-report

# A machine that has CuPy already can use its own interpreter: make gpu-check GPU_PYTHON=python3
gpu-check: $(if $(GPU_PYTHON),,$(READY))
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(or $(GPU_PYTHON),$(BIN)/python) tests/gpu_check.py

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

browser:
	@command -v chromium >/dev/null || \
	  { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium >/dev/null; } || \
	  echo "Chromium is not on PATH, so the report's browser tests will be skipped."
