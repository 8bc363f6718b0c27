// The integer tile for Arm's i8mm, whose instruction multiplies 2 rows by 2 columns over 8 bytes of the depth. It reads
// the panels of the dot product's tile, which still serves a few rows, and interleaves two of their steps in registers.
#pragma once

#include "cpu/int8/integer_tiles.h"

#if defined(WHIMBREL_SIMD_NEON)
WHIMBREL_SIMD_BEGIN

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define WHIMBREL_SMMLA "smmla"
#else
#define WHIMBREL_SMMLA ".arch armv8.2-a+dotprod+i8mm\n\tsmmla"  // For the assembler alone.
#endif

// Each holds the sums of two rows and two columns, row by row.
using SumSquares = IntVec[kIntegerTileRows / 2][2 * kIntegerVectors];

// Without `kTwoSteps` the second half of the depth is zeros.
template <bool kTwoSteps>
WHIMBREL_INLINE void i8mm_step(SumSquares& sums, const uint8_t* const (&windows)[kIntegerTileRows], int64_t offset,
                               const int8_t* panel) {
  using Longs = uint64_t __attribute__((vector_size(sizeof(IntVec))));
  IntVec rows[kIntegerTileRows / 2];
  WHIMBREL_UNROLL
  for (int pair = 0; pair < kIntegerTileRows / 2; ++pair) {
    uint64_t bytes[2] = {};
    WHIMBREL_UNROLL
    for (int r = 0; r < 2; ++r) std::memcpy(&bytes[r], windows[2 * pair + r] + offset, kTwoSteps ? 8 : 4);
    rows[pair] = shift_bytes<Dot::Bytes>(reinterpret_cast<IntVec>(Longs{bytes[0], bytes[1]}));
  }
  WHIMBREL_UNROLL
  for (int v = 0; v < kIntegerVectors; ++v) {
    const IntVec first = load_ints(panel + v * sizeof(IntVec));
    const IntVec second = kTwoSteps ? load_ints(panel + (kIntegerVectors + v) * sizeof(IntVec)) : IntVec{};
    WHIMBREL_UNROLL
    for (int half = 0; half < 2; ++half) {
      const IntVec columns = half == 0 ? vzip1q_s32(first, second) : vzip2q_s32(first, second);
      WHIMBREL_UNROLL
      for (int pair = 0; pair < kIntegerTileRows / 2; ++pair) {
        IntVec pinned = sums[pair][2 * v + half];
        asm volatile(WHIMBREL_SMMLA " %0.4s, %1.16b, %2.16b" : "+w"(pinned) : "w"(rows[pair]), "w"(columns));
        sums[pair][2 * v + half] = pinned;
      }
    }
  }
}

inline const int8_t* multiply_i8mm_tile(IntegerTile& tile) {
  constexpr int64_t kStepBytes = kIntegerVectors * sizeof(IntVec);
  SumSquares sums = {};
  const int8_t* panel = tile.panel;
  auto prefetcher = tile.prefetcher;
  for (const DepthRun& run : tile.runs) {
    const int64_t end = run.offset + round_up(run.length, 4);
    int64_t offset = run.offset;
    for (; offset + 4 < end; offset += 8, panel += 2 * kStepBytes) {
      prefetcher.fetch();
      i8mm_step<true>(sums, tile.windows, offset, panel);
    }
    if (offset < end) {
      i8mm_step<false>(sums, tile.windows, offset, panel);
      panel += kStepBytes;
    }
  }
  tile.prefetcher = prefetcher;
  WHIMBREL_UNROLL
  for (int i = 0; i < kIntegerTileRows / 2 * kIntegerVectors; ++i) {
    const int pair = i / kIntegerVectors;
    const int v = i % kIntegerVectors;
    const IntVec left = sums[pair][2 * v];
    const IntVec right = sums[pair][2 * v + 1];
    tile.sums[2 * pair][v] = wrapping_add(tile.start[v], __builtin_shufflevector(left, right, 0, 1, 4, 5));
    tile.sums[2 * pair + 1][v] = wrapping_add(tile.start[v], __builtin_shufflevector(left, right, 2, 3, 6, 7));
  }
  return panel;
}

WHIMBREL_SIMD_END
#endif
