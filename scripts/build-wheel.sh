#!/usr/bin/env bash
# Builds into dist/ the sdist, and self-contained manylinux_2_28 wheels for the given versions of Python. That for 3.12
# serves all later ones too. It needs Debian 12 on x86-64, and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || set -- 3.10 3.11 3.12
command -v micromamba > /dev/null || { echo "This needs micromamba, to fetch conda-forge's compiler" >&2 && exit 1; }
tools=$PWD/build/manylinux
toolchain=$PWD/cmake/toolchains/manylinux.cmake

# environment NAME PACKAGE...
environment() {
  local folder=$tools/$1
  [[ $(cat "$folder/.made" 2> /dev/null) == "$*" ]] && return
  rm -rf "$folder"
  micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "${@:2}"
  echo "$*" > "$folder/.made"
}

environment toolchain gxx_impl_linux-64=12.4 sysroot_linux-64=2.28 cmake=3 ninja pkgconf patchelf \
  openssl=3.5 zlib libboost-headers=1.82 glslang libvulkan-headers
# As it comes, this compiler has every binary look for libraries in its own folder.
sed -i 's/-rpath /-rpath-link /' "$tools"/toolchain/lib/gcc/*/*/specs
export PATH=$tools/toolchain/bin:$PATH PKG_CONFIG=$tools/toolchain/bin/pkgconf
export PKG_CONFIG_LIBDIR=$tools/dependencies/lib/pkgconfig CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}
scripts/build-dependencies.sh "$tools/dependencies" "$toolchain" command
scripts/install-onnxruntime-headers.sh build/onnxruntime
licences=$tools/dependencies/licences

for version in "$@"; do
  environment "python$version" "python=$version" pip
  python=$tools/python$version/bin/python
  "$python" -m pip install --quiet --root-user-action=ignore -r requirements/wheel.txt
  cp "$tools/python$version/lib/python$version"/site-packages/nanobind-*.dist-info/licenses/LICENSE "$licences/nanobind"
  openssl=$(sed -n 's/.*"extracted_package_dir": "\(.*\)".*/\1/p' "$tools"/toolchain/conda-meta/openssl-*.json)
  cp "$openssl"/info/licenses/LICENSE* "$licences/openssl"

  # All versions share one build tree, so the engine is compiled once.
  rm -rf "$tools/unrepaired" "$tools/build/CMakeCache.txt"
  "$python" -m build --wheel --no-isolation --outdir "$tools/unrepaired" -Cbuild-dir="$tools/build" \
    -Ccmake.define.CMAKE_TOOLCHAIN_FILE="$toolchain" -Ccmake.define.WHIMBREL_VULKAN=ON \
    -Ccmake.define.WHIMBREL_ONNXRUNTIME="$([[ -d build/onnxruntime/include ]] && realpath build/onnxruntime)" \
    -Ccmake.define.WHIMBREL_BUNDLED_LICENCES="$licences" -Ccmake.args=-Wno-dev -Cbuild.tool-args=-k0
  # This adds OpenSSL, and fails if a binary needs anything newer than the platform has.
  LD_LIBRARY_PATH=$tools/toolchain/lib "$python" -m auditwheel repair --plat manylinux_2_28_x86_64 --only-plat \
    --wheel-dir dist "$tools"/unrepaired/*.whl
done
"$python" -m build --sdist --no-isolation --outdir dist
