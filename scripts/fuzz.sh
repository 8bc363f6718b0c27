#!/usr/bin/env bash
# Runs libFuzzer on each named target (default: all) for SECONDS_EACH (default 1200). The corpus grows in
# build/fuzz/corpus, and an input that shows a fault goes to build/fuzz/findings. PYTHON must be able to run the tests.
set -euo pipefail
cd "$(dirname "$0")/.."

(($#)) || set -- array config request tokenizer model run
cmake --preset fuzz --log-level=WARNING
cmake --build build/fuzz -j "$(nproc)" --target "${@/#/fuzz_}"
[[ -d build/fuzz/seeds ]] || {
  PYTHONPATH=build/release/python:tests:. "${PYTHON:-python3}" -m fuzz.seeds build/fuzz/new-seeds
  mv build/fuzz/{new-seeds,seeds}
}

export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
for target; do
  mkdir -p "build/fuzz/corpus/$target" build/fuzz/findings
  # Clang 14's sanitizers cannot cope with the wide address randomisation of newer kernels.
  setarch --addr-no-randomize "build/fuzz/tests/fuzz/fuzz_$target" -max_total_time="${SECONDS_EACH:-1200}" \
    -artifact_prefix="build/fuzz/findings/$target-" -print_final_stats=1 "build/fuzz/"{corpus,seeds}"/$target"
done
