#!/usr/bin/env bash
# Cross-compiles the library for Windows in build/windows, and runs under Wine its C++ tests and the examples in C and
# C++, which are built against the installed package. OPTIMIZE=-O0 halves the time, and the default is as in a release.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=$PWD/build/windows
toolchain=$PWD/cmake/toolchains/mingw.cmake
configure=(cmake -G Ninja --toolchain "$toolchain" --log-level=WARNING)
export CMAKE_BUILD_PARALLEL_LEVEL=${JOBS:-$(nproc)}

scripts/build-dependencies.sh "$folder/dependencies" "$toolchain" tests
scripts/install-onnxruntime-headers.sh build/onnxruntime
"${configure[@]}" -B "$folder/build" -DWHIMBREL_TESTS=ON -DCMAKE_CROSSCOMPILING_EMULATOR=wine \
  -DCMAKE_CXX_FLAGS_RELEASE="${OPTIMIZE:--O2} -DNDEBUG"
cmake --build "$folder/build" -- -k 0
cmake --install "$folder/build" --prefix "$folder/installed" --strip
for example in c classify; do
  "${configure[@]}" -S "examples/$example" -B "$folder/$example" -DCMAKE_PREFIX_PATH="$folder/installed"
  cmake --build "$folder/$example"
done

export WINEPREFIX=$folder/wine WINEDEBUG=-all WINEPATH=$folder/installed/bin LC_ALL=C.UTF-8
for library in libstdc++-6.dll libwinpthread-1.dll; do
  WINEPATH+=";$(dirname "$(realpath "$(x86_64-w64-mingw32-g++-posix -print-file-name=$library)")")"
done
diff <(wine "$folder/c/digits.exe" examples/demo/digits.onnx | tr -d '\r') <(printf 'session: 7\npool: 7\n')
wine "$folder/classify/classify.exe" examples/demo/digits.onnx | grep '^digit 7 '
cp "$folder/installed/bin/whimbrel-onnxruntime/onnxruntime.dll" "$folder/build/bin"
wine "$folder/build/bin/classify_on_onnxruntime.exe" examples/demo/digits.onnx | sed -n 1p | grep '^Whimbrel'
ctest --test-dir "$folder/build" --output-on-failure --no-tests=error --timeout 300
