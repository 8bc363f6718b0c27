#include "cpu/simd/peak.h"

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

int64_t multiply_add_rounds(int64_t rounds) {
  constexpr int kChains = 12;  // More than the units times their latency, and few enough for 16 registers.
  volatile float opaque = 0.5F;
  const Vec half = splat(opaque);
  Vec chains[kChains];
  WHIMBREL_UNROLL
  for (int i = 0; i < kChains; ++i) chains[i] = splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
    WHIMBREL_UNROLL
    for (int i = 0; i < kChains; ++i) chains[i] = fma(chains[i], half, half);
  }
  Vec total{};
  WHIMBREL_UNROLL
  for (int i = 0; i < kChains; ++i) total += chains[i];
  opaque = reduce_sum(total);
  return rounds * kChains * kLanes * 2;
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(multiply_add_rounds, decltype(run_multiply_adds))

int64_t run_multiply_adds(int64_t rounds) { return WHIMBREL_SIMD_PICK(multiply_add_rounds)(rounds); }

}  // namespace whimbrel::cpu
#endif
