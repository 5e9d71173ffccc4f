# The Makefile of a GPU kit. `make gpu-report ARGS=--help` lists the options.
PYTHON ?= python3
UNPACKED ?= $(CURDIR)/unpacked
MARKS := $(patsubst %.tar.xz,$(UNPACKED)/%.unpacked,$(wildcard *.tar.xz))
MAKEFLAGS += --jobs=4

export PYTHONPATH := $(UNPACKED):$(UNPACKED)/site$(if $(PYTHONPATH),:$(PYTHONPATH))
# The kit has no bytecode, and starts many processes.
unexport PYTHONDONTWRITEBYTECODE
export VKD_GLSLANG := $(UNPACKED)/tools/bin/glslang

.PHONY: gpu-report unpack
gpu-report: unpack
	@version=$$($(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])'); \
	  test -e python$$version.tar.xz || { echo "This kit is not for Python $$version;" \
	  "pack one with: make gpu-kit ARGS='--python $$version'" >&2; exit 1; }
	LD_LIBRARY_PATH="$(UNPACKED)/tools/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	  $(PYTHON) -m benchmarks.gpu $(ARGS)

unpack: $(MARKS)

$(UNPACKED)/%.unpacked: %.tar.xz
	@mkdir -p $(addprefix $(UNPACKED)/,build site tools)
	@$(PYTHON) -W ignore -m tarfile --extract $< $(UNPACKED)
	@touch $@
