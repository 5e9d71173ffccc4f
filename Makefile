# Each target does all its own set-up, into .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt pyproject.toml runtime/exports.map $(wildcard runtime/include/* runtime/src/* runtime/schema/* runtime/runner/* runtime/executorch/*)
CXX_FILES := $(wildcard runtime/*/*.h runtime/*/*.cpp runtime/*/*.c examples/c/*.c)

# What `make drivers` fetched takes the place of the system's.
ifneq ($(wildcard .drivers/ready),)
export VKD_GLSLANG ?= $(CURDIR)/.drivers/bin/glslang
HEADERS := -DVKD_VULKAN_INCLUDE=$(CURDIR)/.drivers/include
endif

.PHONY: demo test lint test-runtime test-python test-install dist conformance models operators probe bench drivers format
.PHONY: generation bench-scaling bench-overhead bench-registers bench-language bench-integrations
ifeq ($(MAKELEVEL),0)
.NOTPARALLEL:
endif
.PRECIOUS: .venv/%.installed

demo: system-demo .venv/demo.installed
	$(BIN)/python examples/classify.py $(if $(IMAGE),"$(IMAGE)")

# Installing and mypy use one core, so the C++ tests run beside them.
test: system-test
	$(MAKE) --jobs=2 --output-sync=line lint test-runtime
	$(MAKE) test-python

lint: system-test .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports
	$(BIN)/mypy

test-runtime: system-test
	cmake --preset sanitized $(HEADERS)
	cmake --build build/sanitized
	ctest --test-dir build/sanitized --output-on-failure --parallel 2

test-python: system-test .venv/test.installed
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

# Builds the packages from what is committed, and installs them into new environments.
test-install: system-test .venv/test.installed
	$(BIN)/pytest -m install $(ARGS)

dist: system-demo .venv/test.installed
	$(BIN)/python -m build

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

probe: system-test .venv/test.installed
	$(BIN)/python -c "from vkdelegate.tools import probe; probe.export().save(probe.PROGRAM)"

bench: system-test .venv/bench.installed
	$(BIN)/python -m benchmarks.compare $(ARGS)

bench-language: build/llama
build/llama:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge "llama.cpp=*=cpu_*"

bench-scaling bench-overhead bench-registers bench-language bench-integrations: bench-%: system-test .venv/bench.installed
	$(BIN)/python -m benchmarks.$* $(ARGS)

# The runtime under hard conditions and on other platforms. docs/robustness.md has the results.
.PHONY: fuzz soak bench-footprint aarch64 windows
FUZZ_SECONDS ?= 600

fuzz: fuzz-program fuzz-npy

fuzz-%: system-fuzz
	cmake --preset fuzz
	cmake --build build/fuzz --target $@
	mkdir -p build/fuzz/corpus/$*
	build/fuzz/runtime/fuzz/$@ -max_total_time=$(FUZZ_SECONDS) -timeout=30 \
	  -artifact_prefix=build/fuzz/$*- $(ARGS) build/fuzz/corpus/$* runtime/fuzz/seeds/$*

soak: system-test .venv/test.installed
	VKD_TEST_THOROUGH=1 $(MAKE) test-runtime
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench-footprint: system-test system-footprint .venv/test.installed
	$(BIN)/python -m benchmarks.footprint

aarch64: system-aarch64 .venv/export.installed
	cmake --preset aarch64
	cmake --build build/aarch64
	scripts/arm64_root.sh build/aarch64/root
	$(BIN)/python -m scripts.under_qemu build/aarch64/vkd-run build/aarch64/root

windows: system-windows
	cmake --preset windows
	cmake --build build/windows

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
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@
