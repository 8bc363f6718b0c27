#pragma once

#include <cstdint>

namespace whimbrel::cpu {

// Runs `rounds` rounds of independent multiply-adds on registers and returns the floating-point operations done.
// Divided by the time taken, that is the core's peak: the yardstick for every kernel.
int64_t run_multiply_adds(int64_t rounds);

}  // namespace whimbrel::cpu
