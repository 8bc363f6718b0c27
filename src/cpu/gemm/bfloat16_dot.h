// AVX512-BF16's product, on lanes that hold two bfloat16 numbers each.
#pragma once

#include "cpu/simd/simd.h"

WHIMBREL_SIMD_BEGIN

// As integers: arithmetic would take a pair whose upper number is 0 for a denormal.
WHIMBREL_INLINE Vec splat_pair(const void* from) {
  int32_t pair = 0;
  std::memcpy(&pair, from, sizeof pair);
  return as_float(splat_int(pair));
}

// Adds the product of the upper numbers, and then that of the lower. Each is exact unless it leaves the normal range of
// float32, so under FlushDenormals the plain form gives the instruction's bits.
WHIMBREL_INLINE void accumulate_pairs(Vec& sum, Vec a, Vec b) {
#if defined(WHIMBREL_SIMD_AVX512)
  Vec pinned = sum;
  asm volatile("vdpbf16ps %2, %1, %0" : "+v"(pinned) : "v"(a), "v"(b));
  sum = pinned;
#else
  sum += as_float(as_int(a) & ~0xFFFF) * as_float(as_int(b) & ~0xFFFF);
  sum += as_float(as_int(a) << 16) * as_float(as_int(b) << 16);
#endif
}

WHIMBREL_SIMD_END
