#!/usr/bin/env bash
# Installs those Debian packages of a group that are missing.
set -euo pipefail

case "${1:-}" in
  build)
    packages=(g++ cmake ninja-build ccache python3-venv python3-dev libprotozero-dev libutfcpp-dev libre2-dev libfmt-dev libcli11-dev
      nlohmann-json3-dev zlib1g-dev libzip-dev libssl-dev libgtest-dev libgmock-dev libbenchmark-dev espeak-ng
      pkgconf libboost1.81-dev libsimdjson-dev libtomlplusplus-dev prometheus-cpp-dev libgrpc++-dev libprotobuf-dev
      libpcre2-dev libutf8proc-dev protobuf-compiler curl openssl libvulkan-dev glslang-tools mesa-vulkan-drivers vulkan-validationlayers) ;;
  server) packages=(libb64-0d wrk) ;;
  windows) packages=(cmake ninja-build python3 g++-mingw-w64-x86-64-posix wine wine64) ;;
  aarch64) packages=(g++-aarch64-linux-gnu qemu-user) ;;
  bochs) packages=(cpio xorriso) ;;
  gpu-kit) packages=(libegl1 xz-utils) ;;
  lint) packages=(clang-format clang-tidy) ;;
  fuzz) packages=(clang libclang-rt-dev llvm) ;;
  *) echo "usage: $0 build|server|windows|aarch64|bochs|gpu-kit|lint|fuzz" >&2 && exit 2 ;;
esac

if ! command -v dpkg-query > /dev/null; then
  echo "This system has no apt. Going on, in the hope that it has the equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2> /dev/null) == installed* ]] ||
    missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}"
as_root=()
((EUID == 0)) || as_root=(sudo)
# One stale third-party source fails the update, although the packages that we need may be there.
"${as_root[@]}" apt-get update -q || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "${missing[@]}"
