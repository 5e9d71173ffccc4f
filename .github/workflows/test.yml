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
        command: [make test, make test-install]
    env:
      # PyPI's torch for Linux comes with several gigabytes of CUDA.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - name: Install Git, Make and Python
        run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make python3
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory '*'
      - run: ${{ matrix.command }}
