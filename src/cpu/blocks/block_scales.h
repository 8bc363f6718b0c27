#pragma once

#include "cpu/blocks/block_product.h"
#include "cpu/simd/halves.h"

WHIMBREL_SIMD_BEGIN

// One block's scales for the columns of a panel.
template <int kVectors>
WHIMBREL_INLINE void load_block_scales(const BlockWeights::Panel& panel, int64_t block, Vec (&scales)[kVectors]) {
  // The CPU's own prefetcher stops at every page.
  constexpr int64_t kPrefetchBytes = 512;
  const bool is_wide = panel.scale_type == ElementType::Float32;
  const char* row = static_cast<const char*>(panel.scales) + block * kVectors * kLanes * panel.scale_bytes();
  __builtin_prefetch(row + kPrefetchBytes);
  WHIMBREL_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    scales[v] = is_wide                                     ? load(row + v * sizeof(Vec))
                : panel.scale_type == ElementType::BFloat16 ? load_bfloat16(row + v * sizeof(Halves))
                                                            : load_float16(row + v * sizeof(Halves));
  }
}

WHIMBREL_SIMD_END
