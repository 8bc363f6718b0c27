// What one core can do at best, for bench/limits.py to call between a model's runs.
#include <cstdint>

#include "cpu/simd/peak.h"

extern "C" {

// Returns the floating-point operations done.
[[gnu::visibility("default")]] int64_t multiply_add(int64_t rounds) { return whimbrel::cpu::run_multiply_adds(rounds); }

// Touches each cache line of several streams at once, which memory serves faster than one.
[[gnu::visibility("default")]] uint64_t read_memory(const uint64_t* words, int64_t count) {
  constexpr int64_t kStreams = 4;
  constexpr int64_t kLineWords = 8;
  const int64_t length = count / kStreams;
  uint64_t sum = 0;
  for (int64_t i = 0; i < length; i += kLineWords) {
    for (int64_t stream = 0; stream < kStreams; ++stream) sum += words[stream * length + i];
  }
  return sum;
}
}
