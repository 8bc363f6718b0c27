# This file has been linted, but never run on GitHub. docs/limits.md says what has run where.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        check: [.ci/run, make test-install, make test-windows, make test-aarch64]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    container:
      image: debian:12
      # The sanitizers' runs turn address randomisation off, which the default profile forbids.
      options: --security-opt seccomp=unconfined
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory '*'
      - run: ${{ matrix.check }}
      - if: matrix.check == 'make test-install'
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  macos:
    runs-on: macos-26
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: brew install ninja fmt nlohmann-json protozero utf8cpp re2 openssl@3 googletest
      - run: cmake -B build -G Ninja -DWHIMBREL_TESTS=ON -DWHIMBREL_COMMAND=OFF -DWHIMBREL_VULKAN=OFF
      - run: cmake --build build
      - run: ctest --test-dir build --output-on-failure --no-tests=error

  windows:
    runs-on: windows-2025
    timeout-minutes: 90
    defaults:
      run:
        shell: msys2 {0}
    steps:
      - uses: actions/checkout@v4
      - uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: gcc:p cmake:p ninja:p fmt:p nlohmann-json:p protozero:p utf8cpp:p re2:p gtest:p
      - run: cmake -B build -G Ninja -DWHIMBREL_TESTS=ON -DWHIMBREL_VULKAN=OFF
      - run: cmake --build build
      - run: ctest --test-dir build --output-on-failure --no-tests=error
