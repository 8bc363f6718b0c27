#include "cpu/simd/peak.h"

#include <algorithm>
#include <chrono>

#include "whimbrel/events.h"

namespace whimbrel {

double measure_peak_flops() {
  using Clock = std::chrono::steady_clock;
  // The best of several short tries, since other work can only slow one down.
  constexpr int kTries = 20;
  constexpr int64_t kRounds = 200'000;
  double best = 0;
  for (int i = 0; i < kTries; ++i) {
    const Clock::time_point start = Clock::now();
    const auto flops = static_cast<double>(cpu::run_multiply_adds(kRounds));
    best = std::max(best, flops / std::chrono::duration<double>(Clock::now() - start).count());
  }
  return best;
}

}  // namespace whimbrel
