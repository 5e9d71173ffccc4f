name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # The Makefile installs its system packages by their Debian 12 names.
    container: debian:12
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make dist test-install, make test-windows]
    env:
      # PyPI's torch for Linux comes with several gigabytes of CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - name: Install Git, Make and Python
        run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make python3
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      # `make drivers` takes a current lavapipe and glslang from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ${{ matrix.command }}
      - if: contains(matrix.command, 'dist')
        uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/
          if-no-files-found: error
