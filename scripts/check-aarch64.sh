#!/usr/bin/env bash
# Cross-compiles the kernel tests for AArch64, and runs them under QEMU on a CPU with dot products and on one without.
# Arguments go to the tests.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh aarch64
cmake -S tests/emulated -B build/aarch64 -G Ninja --log-level=WARNING -DWHIMBREL_WERROR=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
cmake --build build/aarch64 -j "${JOBS:-$(nproc)}"

run() {
  echo "== $1"
  env -u WHIMBREL_CPU WHIMBREL_TEST_CPU="$2" qemu-aarch64 -L /usr/aarch64-linux-gnu -cpu "$1" build/aarch64/cpu_test \
    --gtest_brief=1 "${@:3}"
}

run cortex-a72 portable "$@"
# Only the integer kernels differ.
run neoverse-n1 portable+dot --gtest_filter='Variant.*:IntegerProduct.*:BlockProduct.*' "$@"
