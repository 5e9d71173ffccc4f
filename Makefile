# Each target does all its own set-up, into .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt pyproject.toml $(wildcard runtime/include/* runtime/src/* runtime/schema/* runtime/runner/*)
CXX_FILES := $(wildcard runtime/*/*.h runtime/*/*.cpp runtime/*/*.c)

# What `make drivers` fetched takes the place of the system's.
ifneq ($(wildcard .drivers/ready),)
export VKD_GLSLANG ?= $(CURDIR)/.drivers/bin/glslang
HEADERS := -DVKD_VULKAN_INCLUDE=$(CURDIR)/.drivers/include
endif

.PHONY: demo test lint test-runtime test-python conformance models operators bench drivers format
.PHONY: generation bench-scaling bench-overhead bench-registers bench-language
.NOTPARALLEL:
.PRECIOUS: .venv/%.installed

demo: system-demo .venv/demo.installed
	$(BIN)/python examples/classify.py $(if $(IMAGE),"$(IMAGE)")

test: lint test-runtime test-python

lint: system-test .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports
	$(BIN)/mypy

test-runtime: system-test
	cmake -S . -B build/tests -G Ninja -DVKD_BUILD_TESTS=ON -DVKD_WARNINGS_AS_ERRORS=ON $(HEADERS)
	cmake --build build/tests
	ctest --test-dir build/tests --output-on-failure

test-python: system-test .venv/test.installed
	$(BIN)/pytest -n auto $(ARGS)

conformance: system-test .venv/test.installed
	$(BIN)/python -m conformance $(ARGS)

models: system-test .venv/test.installed
	$(BIN)/python -m conformance.models $(ARGS)

generation: system-test .venv/test.installed
	$(BIN)/python -m conformance.generation $(ARGS)

operators: system-test .venv/test.installed
	mkdir -p build
	$(BIN)/python -m scripts.operators_page > build/operators.md
	mv build/operators.md docs/operators.md

bench: system-test .venv/bench.installed
	$(BIN)/python -m benchmarks.compare $(ARGS)

bench-language: build/llama
build/llama:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge "llama.cpp=*=cpu_*"

bench-scaling bench-overhead bench-registers bench-language: bench-%: system-test .venv/bench.installed
	$(BIN)/python -m benchmarks.$* $(ARGS)

drivers:
	@scripts/fetch_drivers.sh .drivers

format: system-test .venv/test.installed
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

system-%:
	@scripts/system_packages.sh $* $(PYTHON)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
