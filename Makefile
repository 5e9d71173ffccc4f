# Each target does all its own set-up, into .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt pyproject.toml runtime/exports.map $(wildcard runtime/*.cmake packaging/* runtime/glslang/* runtime/include/* runtime/src/*.h runtime/src/*/* runtime/schema/* runtime/runner/* runtime/executorch/* runtime/generate/* runtime/text/*.* runtime/text/*/*)
CXX_FILES := $(wildcard runtime/*/*.h runtime/*/*.cpp runtime/src/*/* runtime/text/*/* runtime/*/*.c examples/c/*.c android/jni/*.h android/jni/*.cpp android/src/main/java/*/*/*.java android/tests/*.java packaging/*.c benchmarks/*/*.c benchmarks/*/*.cpp)

# Packages are installed without bytecode, so that only what is imported is compiled, and only once.
unexport PYTHONDONTWRITEBYTECODE

# What `make drivers` fetched takes the place of the system's.
ifneq ($(wildcard .drivers/ready),)
export VKD_GLSLANG ?= $(CURDIR)/.drivers/bin/glslang
HEADERS := -DVKD_VULKAN_INCLUDE=$(CURDIR)/.drivers/include
endif

.PHONY: demo test lint test-runtime test-python test-bounds test-torch test-install dist conformance models operators probe bench drivers format
.PHONY: generation bench-scaling bench-overhead bench-language bench-caches bench-integrations bench-tuning
ifeq ($(MAKELEVEL),0)
.NOTPARALLEL:
endif
.PRECIOUS: .venv/%.installed

demo: system-demo .venv/demo.installed
	$(BIN)/python examples/classify.py $(if $(IMAGE),"$(IMAGE)")

# Installing and mypy use one core, so the C++ tests run beside them.
test: system-test drivers
	$(MAKE) --jobs=2 --output-sync=line lint test-runtime
	$(MAKE) test-python test-gpus

lint: system-test .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/lint-imports
	$(BIN)/mypy

test-runtime: system-test
	cmake --preset sanitized $(HEADERS)
	cmake --build build/sanitized
	ctest --test-dir build/sanitized --output-on-failure --parallel 2

test-python: system-test .venv/test.installed
	$(BIN)/pytest -n auto --dist worksteal $(ARGS)

# The tests of results, with shaders that fail the call if they leave an array. They are for the
# targets of unknown GPUs, or for TARGETS="mali amd".
BOUNDED := kernels gpu_kernels precision quantization operators values dtypes indexing
BOUNDED += dynamic_shapes state large_tensors printer
test-bounds: system-test .venv/test.installed
	VKD_CHECK_BOUNDS=1 VKD_TEST_TARGETS="$(TARGETS)" $(BIN)/pytest -n auto --dist worksteal $(BOUNDED:%=tests/test_%.py) $(ARGS)

# The Python tests on another release of PyTorch: TORCH=2.11.0, or else the newest.
test-torch: ENV = build/torch-$(or $(TORCH),newest)
test-torch: system-test
	$(PYTHON) -m venv $(ENV)
	$(ENV)/bin/pip install --quiet --no-compile --upgrade --editable ".[test-any-torch]" "torch$(if $(TORCH),==$(TORCH))"
	$(ENV)/bin/pytest -n auto --dist worksteal $(ARGS)

# Installs the packages, and a clone of what is committed, into new environments.
test-install: system-test .venv/test.installed
	$(MAKE) dist ARGS=linux-x86_64
	$(BIN)/pytest -m install $(ARGS)

# For every platform, or for ARGS="linux-x86_64".
dist: system-dist sources build/dist/env/installed
	build/dist/env/bin/python -m scripts.dist $(ARGS)

build/dist/env/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet "auditwheel>=6.2" build patchelf scikit-build-core wheel ziglang==0.17.1
	touch $@

conformance: system-test .venv/test.installed
	$(BIN)/python -m conformance $(ARGS)

models: system-test .venv/test.installed
	$(BIN)/python -m conformance.models $(ARGS)

generation: system-test .venv/test.installed
	$(BIN)/python -m conformance.tokens
	$(BIN)/python -m conformance.generation $(ARGS)

# torchvision brings a release of torch that takes 5.5 GB.
.PHONY: applications bench-families
applications: system-test build/applications/installed
	build/applications/bin/python -m conformance.applications $(ARGS)

bench-families: system-test build/applications/installed
	build/applications/bin/python -m benchmarks.families $(ARGS)

build/applications/installed: $(NATIVE)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable ".[applications]"
	touch $@

operators: system-test .venv/test.installed
	mkdir -p build
	$(BIN)/python -m scripts.operators_page > build/operators.md
	mv build/operators.md docs/operators.md

probe: system-test .venv/test.installed
	$(BIN)/python -c "from vkdelegate.tools import probe; probe.export().save(probe.PROGRAM)"

bench: system-test .venv/bench.installed
	$(BIN)/python -m benchmarks.compare $(ARGS)

# With the compilers of real GPUs, on fake devices.
.PHONY: bench-gpus test-gpus
bench-gpus: system-test .venv/test.installed
	$(BIN)/python -m benchmarks.compilers $(ARGS)

test-gpus: system-test .venv/test.installed
	$(BIN)/python -m benchmarks.compilers --check

# The kit needs no network, and has a `gpu-report` of its own.
.PHONY: gpu-kit gpu-report
gpu-kit: system-test system-kit drivers build/llama .venv/test.installed .venv/bench.installed
	$(BIN)/python -m scripts.gpu_kit $(ARGS)

gpu-report: | build/gpu-kit/Makefile
	$(MAKE) -C build/gpu-kit ARGS='--output "$(CURDIR)/build/gpu-report.json" $(ARGS)' \
	  $(if $(wildcard $(BIN)/python),PYTHON="$(CURDIR)/$(BIN)/python")
build/gpu-kit/Makefile:
	$(MAKE) gpu-kit ARGS=

bench-language: build/llama
build/llama:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge "llama.cpp=*=cpu_*"

bench-scaling bench-overhead bench-language bench-caches bench-integrations bench-tuning: bench-%: system-test .venv/bench.installed
	$(BIN)/python -m benchmarks.$* $(ARGS)

# The runtime under hard conditions and on other platforms. docs/robustness.md has the results.
.PHONY: fuzz fuzz-graphs soak bench-footprint aarch64 windows
FUZZ_SECONDS ?= 600

fuzz: fuzz-program fuzz-npy fuzz-text

fuzz-graphs: system-test .venv/test.installed
	$(BIN)/python -m conformance.graphs $(ARGS)

fuzz-%: system-fuzz
	cmake --preset fuzz
	cmake --build build/fuzz --target $@
	mkdir -p build/fuzz/corpus/$*
	build/fuzz/runtime/fuzz/$@ -max_total_time=$(FUZZ_SECONDS) -timeout=30 \
	  -artifact_prefix=build/fuzz/$*- $(ARGS) build/fuzz/corpus/$* runtime/fuzz/seeds/$*

soak: system-test .venv/test.installed
	VKD_TEST_THOROUGH=1 $(MAKE) test-runtime
	VKD_TEST_THOROUGH=1 $(BIN)/pytest tests/test_self_check.py -k corruptions -s
	$(BIN)/python -m benchmarks.soak $(ARGS)

bench-footprint: system-test system-footprint .venv/test.installed
	$(BIN)/python -m benchmarks.footprint

# The libraries that cross builds compile, from the same mirror as their compilers.
.PHONY: sources
SOURCES := -DVKD_SOURCES=$(CURDIR)/build/sources
sources:
	@for name in zstd pcre2 utf8proc speexdsp libsndfile libexif; do \
	  scripts/debian_root.sh build/sources/$$name source trixie $$(echo $$name | sed s/^zstd/libzstd/) || exit; done

build/aarch64/vkd-run: $(NATIVE) | system-aarch64 sources
	cmake --preset aarch64 $(SOURCES) --log-level=WARNING
	cmake --build build/aarch64 --target vkd-run
	touch $@

aarch64: build/aarch64/vkd-run .venv/demo.installed
	cmake --build build/aarch64
	scripts/debian_root.sh build/aarch64/root arm64 system mesa-vulkan-drivers libvulkan1
	$(BIN)/python -m scripts.under_qemu build/aarch64/vkd-run build/aarch64/root

windows: system-windows sources
	cmake --preset windows $(SOURCES)
	cmake --build build/windows

# The tests of the runners, with the Windows build under Wine. A full disk is simulated in a way
# that only Linux has, arguments there are UTF-16, and a cross build has no FLAC.
.PHONY: test-windows
test-windows: system-test system-wine windows .venv/test.installed
	xvfb-run --auto-servernum scripts/under_wine.sh build/windows $(BIN)/pytest \
	  tests/test_runner.py tests/test_text.py tests/test_media.py -k "runner and not (full_disk or UTF-8 or flac)" $(ARGS)

# It needs Gradle, and the Android SDK with its NDK.
.PHONY: aar
aar:
	gradle -p android assembleRelease

drivers:
	@scripts/fetch_drivers.sh .drivers

format: system-test .venv/test.installed
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CXX_FILES)

system-%:
	@scripts/system_packages.sh $* $(PYTHON)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable ".[$*]"
	touch $@
