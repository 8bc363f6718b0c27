#!/usr/bin/env bash
# Cross-compiles the library and the command for AArch64 in build/aarch64, and runs the C++ tests and MiniLM under QEMU.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/build/aarch64
root=$folder/root
libraries=(libfmt-dev nlohmann-json3-dev libprotozero-dev libutfcpp-dev libre2-dev libssl-dev libcli11-dev zlib1g-dev
  libzip-dev libboost1.81-dev libsimdjson-dev libtomlplusplus-dev prometheus-cpp-dev libgtest-dev libgmock-dev
  libpcre2-dev libutf8proc-dev)

# The packages are unpacked here, not installed, so the machine needs no second architecture.
unpack_libraries() {
  local state=$folder/apt link
  rm -rf "$state" "$root"
  mkdir -p "$state"/{lists,archives}/partial
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$state"
    -o Dir::State::status=/dev/null -o Dir::Cache="$state" -o Acquire::Languages=none -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends "${libraries[@]}"
  for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
  find "$root" -lname '/*' | while read -r link; do ln -sfn "$root$(readlink "$link")" "$link"; done
  rm -rf "$state"
  echo "${libraries[*]}" > "$root/.unpacked"
}

[[ $(cat "$root/.unpacked" 2> /dev/null) == "${libraries[*]}" ]] || unpack_libraries
cmake -B "$folder/build" -G Ninja --toolchain "$PWD/cmake/toolchains/aarch64.cmake" --log-level=WARNING \
  -DWHIMBREL_TESTS=ON -DWHIMBREL_WERROR=ON -DWHIMBREL_GRPC=OFF -DWHIMBREL_VULKAN=OFF
cmake --build "$folder/build" -j "${JOBS:-$(nproc)}" -- -k 0

unset WHIMBREL_CPU
# QEMU 7 itself aborts when the child of a fork starts a thread.
QEMU_CPU=cortex-a72 WHIMBREL_TEST_CPU=portable GTEST_FILTER='-*TheChildOfAFork*' \
  ctest --test-dir "$folder/build" -j "${JOBS:-$(nproc)}" --output-on-failure --no-tests=error
# CPUs with extensions differ only in the kernels of narrow types.
QEMU_CPU=neoverse-n1 WHIMBREL_TEST_CPU=portable+dot GTEST_FILTER='Variant.*:IntegerProduct.*:BlockProduct.*' \
  ctest --test-dir "$folder/build" -R '^cpu$' --output-on-failure --no-tests=error
QEMU_CPU=max WHIMBREL_TEST_CPU=portable+dot+bf16+i8mm GTEST_FILTER='Variant.*:IntegerProduct.*:Quantized*:Bfloat16.*' \
  ctest --test-dir "$folder/build" -R '^cpu$' --output-on-failure --no-tests=error
"${PYTHON:-python3}" -m pytest tests/full/aarch64.py
