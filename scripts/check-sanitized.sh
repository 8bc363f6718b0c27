#!/usr/bin/env bash
# Builds all of the engine in build/sanitized under AddressSanitizer and UndefinedBehaviorSanitizer, and runs the tests of
# the kernels, operators and passes, ONNX's backend tests, the differential test and the `run` fuzzer's seeded changes.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${PYTHON:-python3}
cmake --preset sanitized --log-level=WARNING -DPython_EXECUTABLE="$python"
cmake --build build/sanitized -j "${JOBS:-$(nproc)}" --target python cpu_test fuzz_run

export WHIMBREL_PRESET=sanitized UBSAN_OPTIONS=print_stacktrace=1
# GCC 12's sanitizers cannot cope with the wide address randomisation of newer kernels.
fixed=(setarch --addr-no-randomize)
"${fixed[@]}" build/sanitized/tests/cpu/cpu_test --gtest_brief=1
"${fixed[@]}" "$python" -m pytest tests/fuzz/test_seeded_pass.py -k run
# Python is not built with them, so their runtime must be loaded first, and it leaks by design.
runtime="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)"
"${fixed[@]}" env LD_PRELOAD="$runtime" ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
  "$python" -m pytest -o pythonpath="build/sanitized/python tests ." --capture=sys \
  tests/{conformance,differential,ops,passes,fuzz/test_findings.py,serving/test_batched_equals_alone.py} "$@"
