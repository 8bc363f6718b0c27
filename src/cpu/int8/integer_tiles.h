// The register tiles of integer products. They leave raw sums in a small array, where integer_block.simd.cpp finishes
// them.
#pragma once

#include <span>

#include "cpu/gemm/gemm.h"
#include "cpu/int8/integer_block.h"
#include "cpu/int8/lanes.h"
#include "cpu/simd/prefetch.h"

WHIMBREL_SIMD_BEGIN

inline constexpr int kIntegerVectors = tile_vectors_of(kVariant);
inline constexpr int64_t kIntegerPanel = kIntegerVectors * kLanes;

// What a tile's rows hold in one stretch of the depth: the largest norm of the codes, less their zero point, that one
// 16-bit sum meets.
struct RowStretch {
  uint16_t norm;
  uint16_t largest_code;
};

// Read by bounded_tile.h alone. The lists have an entry for each stretch.
struct TileBounds {
  const IntegerWeights::Stretch* weights;
  const RowStretch* rows;
  const IntVec (*lane_sums)[kIntegerVectors];
  int32_t zero;
  bool may_be_narrow;
};

struct IntegerTile {
  const uint8_t* windows[kIntegerTileRows];
  std::span<const DepthRun> runs;
  const int8_t* panel;
  TileBounds bounds;
  // The tiles of a panel share out the prefetching of the next one.
  Prefetcher<kIntegerVectors> prefetcher;
  IntVec start[kIntegerVectors];
  IntVec weight_zeros[kIntegerVectors];  // Read by the depthwise tile alone.
  IntVec sums[kIntegerTileRows][kIntegerVectors];
};

template <Dot kDot, bool kVnni, int kRows, int kVectors>
WHIMBREL_INLINE void dot_step(IntVec (&sums)[kRows][kVectors], const uint8_t* const (&windows)[kRows], int64_t offset,
                              const int8_t* panel) {
  IntVec weights[kVectors];
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v)
    weights[v] = kDot == Dot::Bytes ? load_ints(panel + v * 4 * kLanes) : load_byte_pairs(panel + v * 2 * kLanes);
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    const IntVec activations = shift_bytes<kDot>(splat_four_bytes(windows[r] + offset));
    if constexpr (kDot == Dot::Words) {
      accumulate_words(sums[r], activations, weights);
    } else {
      WHIMBREL_UNROLL
      for (int v = 0; v < kVectors; ++v) accumulate_dot<kDot, kVnni>(sums[r][v], activations, weights[v]);
    }
  }
}

// Four steps of bytes on NEON, from one vector of each row.
template <int kLane, int kRows, int kVectors>
WHIMBREL_INLINE void dot_lanes(IntVec (&sums)[kRows][kVectors], const IntVec (&activations)[kRows],
                               const int8_t* panel) {
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v, panel += 4 * kLanes) {
    const IntVec weights = load_ints(panel);
    WHIMBREL_UNROLL
    for (int r = 0; r < kRows; ++r) accumulate_dot_lane<kLane>(sums[r][v], activations[r], weights);
  }
  if constexpr (kLane + 1 < kLanes) dot_lanes<kLane + 1>(sums, activations, panel);
}

// Each lane takes its own channel. An activation's upper half is zero, so the dot product is one plain product.
template <bool kVnni, int kRows, int kVectors>
WHIMBREL_INLINE void depthwise_step(IntVec (&sums)[kRows][kVectors], const uint8_t* const (&windows)[kRows],
                                    int64_t offset, const int8_t* panel, const IntVec* zeros) {
  WHIMBREL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const IntVec weights =
        signed_part<8>(load_bytes(reinterpret_cast<const uint8_t*>(panel) + v * kLanes), 0) - zeros[v];
    WHIMBREL_UNROLL
    for (int r = 0; r < kRows; ++r)
      accumulate_dot<Dot::Words, kVnni>(sums[r][v], load_words(windows[r] + offset + v * 2 * kLanes), weights);
  }
}

// `kStep` is the bytes of a column that one step takes: those of a Dot, or 1 for the depthwise tile.
// Returns the weights that follow the runs.
template <int kStep, bool kVnni, int kRows, int kVectors>
const int8_t* multiply_tile(IntegerTile& tile) {
  constexpr int64_t kStepBytes = kStep * kVectors * kLanes;
  IntVec sums[kRows][kVectors];
  const uint8_t* windows[kRows];
  WHIMBREL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    windows[r] = tile.windows[r];
    WHIMBREL_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = tile.start[v];
  }
  const int8_t* panel = tile.panel;
  auto prefetcher = tile.prefetcher;
  for (const DepthRun& run : tile.runs) {
    int64_t offset = run.offset;
    if constexpr (kStep == 1) {
      depthwise_step<kVnni>(sums, windows, offset, panel, tile.weight_zeros);
      panel += kStepBytes;
    } else {
      const int64_t end = offset + 4 * divide_up(run.length, kStep);
      if constexpr (kNeon && kStep == 4) {
        for (; offset + 16 <= end; offset += 16, panel += 4 * kStepBytes) {
          IntVec activations[kRows];
          WHIMBREL_UNROLL
          for (int r = 0; r < kRows; ++r) activations[r] = shift_bytes<Dot::Bytes>(load_ints(windows[r] + offset));
          dot_lanes<0>(sums, activations, panel);
        }
      }
      for (; offset + 4 < end; offset += 8, panel += 2 * kStepBytes) {
        prefetcher.fetch();
        dot_step<Dot{kStep}, kVnni>(sums, windows, offset, panel);
        dot_step<Dot{kStep}, kVnni>(sums, windows, offset + 4, panel + kStepBytes);
      }
      if (offset < end) {
        dot_step<Dot{kStep}, kVnni>(sums, windows, offset, panel);
        panel += kStepBytes;
      }
    }
  }
  tile.prefetcher = prefetcher;
  WHIMBREL_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) tile.sums[i / kVectors][i % kVectors] = sums[i / kVectors][i % kVectors];
  return panel;
}

using TileFunction = const int8_t* (*)(IntegerTile&);

template <int kStep, bool kVnni, int kVectors = kIntegerVectors>
TileFunction tile_of_step(int64_t rows, int64_t vectors) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return tile_of_step<kStep, kVnni, kVectors - 1>(rows, vectors);
  }
  // Only the common tiles have a copy for each height; the others repeat their last row.
  if constexpr (kVectors == kIntegerVectors && kStep > 1) {
    if (rows == 1) return multiply_tile<kStep, kVnni, 1, kVectors>;
    if (rows == 2) return multiply_tile<kStep, kVnni, 2, kVectors>;
    if (rows <= 4) return multiply_tile<kStep, kVnni, 4, kVectors>;
  }
  return multiply_tile<kStep, kVnni, kIntegerTileRows, kVectors>;
}

// With VNNI only depthwise weights are packed as words, so other words need no such form.
inline TileFunction pick_tile(const IntegerWeights& weights, bool dot_products, int64_t rows, int64_t vectors) {
  if (weights.is_depthwise())
    return dot_products ? tile_of_step<1, kHasVnniForm>(rows, vectors) : tile_of_step<1, false>(rows, vectors);
  if constexpr (kHasByteDot) {
    if (weights.dot() == Dot::Bytes)
      return dot_products ? tile_of_step<4, kVariant == Variant::Avx2>(rows, vectors)
                          : tile_of_step<4, false>(rows, vectors);
  }
  return tile_of_step<2, false>(rows, vectors);
}

// The sum of the staged activations in a window, as the tiles see them.
template <Dot kDot>
int64_t sum_window(const uint8_t* window, std::span<const DepthRun> runs) {
  using Element = std::conditional_t<kDot == Dot::Bytes, uint8_t, int16_t>;
  constexpr int64_t kInVector = sizeof(IntVec) / sizeof(Element);
  const IntVec ones = splat_int(kDot == Dot::Bytes ? 0x01010101 : 0x00010001);
  IntVec sums[2] = {};
  int64_t total = 0;
  for (const DepthRun& run : runs) {
    const auto* values = reinterpret_cast<const Element*>(window + run.offset);
    int64_t i = 0;
    for (; i + 2 * kInVector <= run.length; i += 2 * kInVector) {
      accumulate_dot<kDot>(sums[0], shift_bytes<kDot>(load_ints(values + i)), ones);
      accumulate_dot<kDot>(sums[1], shift_bytes<kDot>(load_ints(values + i + kInVector)), ones);
    }
    for (; i < run.length; ++i) total += values[i] - (kDot == Dot::Bytes ? kByteShift : 0);
  }
  const IntVec both = sums[0] + sums[1];
  for (int lane = 0; lane < kLanes; ++lane) total += both[lane];
  return total;
}

WHIMBREL_SIMD_END
