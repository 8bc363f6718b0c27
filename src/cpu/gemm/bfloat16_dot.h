// The product of AVX512-BF16 and of Arm's BF16, on lanes that hold two bfloat16 numbers each.
#pragma once

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

// As integers: arithmetic would take a pair whose upper number is 0 for a denormal.
WHIMBREL_INLINE Vec splat_pair(const void* from) {
  int32_t pair = 0;
  std::memcpy(&pair, from, sizeof pair);
  return as_float(splat_int(pair));
}

#if defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC)
#define WHIMBREL_BFDOT "bfdot"
#else
#define WHIMBREL_BFDOT ".arch armv8.2-a+dotprod+bf16\n\tbfdot"  // For the assembler alone.
#endif

// Adds the product of the upper numbers, and then that of the lower. Each is exact unless it leaves the normal range of
// float32, so under FlushDenormals the plain form gives the bits of AVX-512's instruction. Arm's rounds to odd.
WHIMBREL_INLINE void accumulate_pairs(Vec& sum, Vec a, Vec b) {
#if defined(WHIMBREL_SIMD_AVX512)
  Vec pinned = sum;
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(pinned) : "v"(a), "v"(b));
  sum = pinned;
#elif defined(WHIMBREL_SIMD_NEON)
  Vec pinned = sum;
  asm volatile(WHIMBREL_BFDOT " %0.4s, %1.8h, %2.8h" : "+w"(pinned) : "w"(a), "w"(b));
  sum = pinned;
#else
  sum += as_float(as_int(a) & ~0xFFFF) * as_float(as_int(b) & ~0xFFFF);
  sum += as_float(as_int(a) << 16) * as_float(as_int(b) << 16);
#endif
}

// The same with one lane of `a` for all of b's: see `accumulate_lane`.
template <int kLane>
WHIMBREL_INLINE void accumulate_pair_lane(Vec& sum, Vec a, Vec b) {
#if defined(WHIMBREL_SIMD_NEON)
  Vec pinned = sum;
  asm volatile(WHIMBREL_BFDOT " %0.4s, %2.8h, %1.2h[%3]" : "+w"(pinned) : "w"(a), "w"(b), "i"(kLane));
  sum = pinned;
#else
  accumulate_pairs(sum, as_float(splat_int(as_int(a)[kLane])), b);
#endif
}

WHIMBREL_SIMD_END
