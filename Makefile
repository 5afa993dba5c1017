PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
TORCH := torch==2.16.0 torchvision==0.29.2

# The install compiles the native library, so it is repeated when that source changes.
NATIVE := $(shell find runtime/include runtime/src runtime/runner -name '*.cc' -o -name '*.h')
CXX_FILES = $(shell find runtime examples tests benchmarks -name '*.cc' -o -name '*.h')
INSTALLED := $(VENV)/.installed

.PHONY: demo test lint format docs setup

demo: setup
	$(BIN)/adderctl demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)

format: setup
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	$(BIN)/clang-format -i $(CXX_FILES)

docs: setup
	$(BIN)/python -m adder_cli.reference > docs/cli.md

setup: $(INSTALLED)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# torch comes first, so that the project's open range is met by the pinned release.
$(INSTALLED): pyproject.toml runtime/CMakeLists.txt $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install $(TORCH)
	$(BIN)/pip install --editable '.[train,dev]'
	touch $@
