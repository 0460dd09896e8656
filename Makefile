PYTHON ?= python3
BIN := .venv/bin
PRIVATE_UV := $(CURDIR)/.uv/bin/uv
UV ?= $(if $(shell command -v uv),uv,$(PRIVATE_UV))

.PHONY: run test lint gpu dgl-reference install

run: install
	$(BIN)/python -m orchestrator run studies/nri.yaml $(ARGS)

# Every process that a test starts would otherwise recompile the edited modules, if Python cannot write its cache.
test: install
	$(BIN)/python -m compileall -q orchestrator models
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal $(ARGS)

gpu: install
	@$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA device.")'
	$(BIN)/python -m pytest -m gpu
	$(BIN)/python -m benchmarks.models --device cuda
	$(BIN)/python -m benchmarks.whole_study nri --trials 4 --epochs 3 --scenes 2560 --batch-size 128

lint: install
	$(BIN)/uv lock --check
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

dgl-reference: install
	$(BIN)/uv run --script tests/models/generate_dgl_reference.py

install: .venv/.installed

# uv selects the interpreter in .python-version, and downloads it if this machine has none.
# uv itself is installed from /, since inside this directory a pyenv shim fails unless pyenv has that version.
.venv/.installed: pyproject.toml uv.lock .python-version
	@command -v "$(UV)" >/dev/null || (cd / && $(PYTHON) -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/pip" install --quiet uv)
	"$(UV)" sync --frozen
	$(BIN)/python -m compileall -q orchestrator models
	touch $@
