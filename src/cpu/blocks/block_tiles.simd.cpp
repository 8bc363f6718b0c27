#include "cpu/blocks/block_tiles.h"

#include <algorithm>

#include "cpu/activation/activate.h"
#include "cpu/blocks/block_scales.h"
#include "cpu/int8/bounded_tile.h"
#include "cpu/int8/code_writer.h"

WHIMBREL_SIMD_BEGIN
namespace {

constexpr int kTiledRows = kIntegerTileRows;
// What activations of Dot::Bytes have added to them.
constexpr int32_t kTiledZero = 128;

enum class TileStep { Words, Bytes, Narrow };

template <TileStep kStep, int kRows>
WHIMBREL_INLINE void add_step(IntVec (&sums)[kRows][kIntegerVectors], const uint8_t* const (&rows)[kRows],
                              int64_t offset, const int8_t* weights) {
#if defined(WHIMBREL_SIMD_AVX2)
  if constexpr (kStep == TileStep::Narrow) return byte_step<ByteStep::Narrow>(sums, rows, offset, weights);
#endif
  dot_step<kStep == TileStep::Words ? Dot::Words : Dot::Bytes, kStep == TileStep::Bytes && kVariant == Variant::Avx2>(
      sums, rows, offset, weights);
}

template <TileStep kStep>
WHIMBREL_INLINE Vec total_of(IntVec sums) {
#if defined(WHIMBREL_SIMD_AVX2)
  if constexpr (kStep == TileStep::Narrow)
    sums = reinterpret_cast<IntVec>(_mm256_madd_epi16(as_m256(sums), _mm256_set1_epi16(1)));
#endif
  return to_float(sums);
}

// Each lane's codes from number 4 * `quad` on, as four bytes.
WHIMBREL_INLINE UintVec read_quad(BlockWeights::Panel panel, int64_t quad, int64_t column) {
  if (panel.bits == 8) return reinterpret_cast<UintVec>(load_ints(panel.words + quad * kIntegerPanel + column));
  const uint32_t* words = panel.words + (quad >> 1) * kIntegerPanel + column;
  UintVec codes = reinterpret_cast<UintVec>(load_ints(words)) >> (quad & 1) * 16 & 0xFFFF;
  codes = (codes | codes << 8) & 0x00FF00FF;
  return (codes | codes << 4) & 0x0F0F0F0F;
}

// Writes the weights, and after them for each chunk the sums to start from, which cancel kTiledZero.
template <TileStep kStep>
void unpack_panel(BlockTiling tiling, BlockWeights::Panel panel, int8_t* bytes) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(IntVec))));
  using Words = uint16_t __attribute__((vector_size(sizeof(IntVec))));
  constexpr uint8_t kZeros[4] = {kTiledZero, kTiledZero, kTiledZero, kTiledZero};
  int8_t* starts = bytes + tiling.depth * kIntegerPanel;
  for (int64_t k = 0, in_block = 0; k < tiling.depth; k += tiling.chunk, starts += 4 * kIntegerPanel) {
    IntVec zeros[kIntegerVectors];
    for (int v = 0; v < kIntegerVectors; ++v)
      zeros[v] = wrapping_multiply(truncate_to_int(load(panel.zeros + v * kLanes)), splat_int(0x01010101));
    in_block += tiling.chunk;
    if (in_block == panel.block) {
      in_block = 0;
      panel.zeros += panel.zero_step;
    }
    IntVec sums[1][kIntegerVectors] = {};
    for (int64_t quad = k >> 2; quad < (k + tiling.chunk) >> 2; ++quad, bytes += 4 * kIntegerPanel) {
      WHIMBREL_UNROLL
      for (int64_t column = 0; column < kIntegerPanel; column += 16)
        __builtin_prefetch(panel.words + ((quad * panel.bits >> 3) + 32) * kIntegerPanel + column);
      WHIMBREL_UNROLL
      for (int64_t v = 0; v < kIntegerVectors; ++v) {
        const auto centred = reinterpret_cast<IntVec>(reinterpret_cast<Bytes>(read_quad(panel, quad, v * kLanes)) -
                                                      reinterpret_cast<Bytes>(zeros[v]));
        if constexpr (kStep == TileStep::Words) {
          for (int half = 0; half < 2; ++half)
            store_narrow(reinterpret_cast<int16_t*>(bytes) + half * kIntegerPanel + v * kLanes,
                         signed_part<16>(centred, half), kLanes);
        } else {
          store_ints(bytes + 4 * v * kLanes, centred);
        }
      }
      if constexpr (kStep != TileStep::Words) add_step<kStep>(sums, {kZeros}, 0, bytes);
    }
    for (int v = 0; v < kIntegerVectors; ++v) {
      store_ints(starts + 4 * v * kLanes, kStep == TileStep::Narrow
                                              ? reinterpret_cast<IntVec>(-reinterpret_cast<Words>(sums[0][v]))
                                              : -sums[0][v]);
    }
  }
}

template <TileStep kStep>
[[gnu::noinline]] void multiply_tiled_rows(const BlockTiling& tiling, const TiledRows& a, int64_t row,
                                           const BlockWeights::Panel& panel, const int8_t* weights,
                                           Vec (&totals)[kTiledRows][kIntegerVectors]) {
  constexpr int64_t kStepBytes = (kStep == TileStep::Words ? 2 : 4) * kIntegerPanel;
  const int64_t chunks = tiling.chunks();
  const int64_t chunk_bytes = tiling.chunk * activation_bytes(tiling.dot);
  const int64_t in_block = panel.block / tiling.chunk;
  const int8_t* starts = weights + tiling.depth * kIntegerPanel;
  Vec scales[kIntegerVectors];
  // A short tile repeats its last row.
  const uint8_t* rows[kTiledRows];
  const float* row_scales[kTiledRows];
  WHIMBREL_UNROLL
  for (int r = 0; r < kTiledRows; ++r) {
    rows[r] = a.codes + std::min(row + r, a.rows - 1) * tiling.row_bytes();
    row_scales[r] = a.scales + std::min(row + r, a.rows - 1) * chunks;
    WHIMBREL_UNROLL
    for (int v = 0; v < kIntegerVectors; ++v) totals[r][v] = Vec{};
  }
  for (int64_t chunk = 0, offset = 0, block = 0, left = in_block; chunk < chunks;
       ++chunk, starts += 4 * kIntegerPanel) {
    IntVec sums[kTiledRows][kIntegerVectors];
    WHIMBREL_UNROLL
    for (int i = 0; i < kTiledRows * kIntegerVectors; ++i)
      sums[i / kIntegerVectors][i % kIntegerVectors] = load_ints(starts + i % kIntegerVectors * sizeof(IntVec));
    for (const int64_t end = offset + chunk_bytes; offset < end; offset += 16, weights += 4 * kStepBytes) {
      WHIMBREL_UNROLL
      for (int64_t step = 0; step < 4; ++step)
        add_step<kStep>(sums, rows, offset + 4 * step, weights + step * kStepBytes);
    }
    load_block_scales(panel, block, scales);
    WHIMBREL_UNROLL
    for (int r = 0; r < kTiledRows; ++r) {
      const Vec row_scale = splat(row_scales[r][chunk]);
      WHIMBREL_UNROLL
      for (int v = 0; v < kIntegerVectors; ++v) {
        totals[r][v] = fma(total_of<kStep>(sums[r][v]) * scales[v], row_scale, totals[r][v]);
        // No register is free for the totals, and GCC would keep a second copy of them on the stack.
        asm volatile("" : "+m"(totals[r][v]));
      }
    }
    if (--left > 0) continue;
    left = in_block;
    ++block;
  }
}

template <TileStep kStep>
void sweep_tiled_panel(const BlockTiling& tiling, const TiledRows& a, const BlockWeights::Panel& panel,
                       int8_t* unpacked, int64_t columns, float* out, int64_t out_stride, const Epilogue& epilogue) {
  unpack_panel<kStep>(tiling, panel, unpacked);
  for (int64_t row = 0; row < a.rows; row += kTiledRows, out += kTiledRows * out_stride) {
    const int64_t rows = std::min<int64_t>(kTiledRows, a.rows - row);
    // A panel's columns are too far apart, row to row, for the CPU to foresee.
    for (int64_t r = 0; r < rows; ++r) {
      for (int64_t column = 0; column < columns; column += 16) {
        __builtin_prefetch(out + r * out_stride + column);
        if (epilogue.residual != nullptr) __builtin_prefetch(epilogue.at(row + r, column).residual);
      }
    }
    Vec totals[kTiledRows][kIntegerVectors];
    multiply_tiled_rows<kStep>(tiling, a, row, panel, unpacked, totals);
    finish_rows(totals, rows, columns, epilogue.at(row, 0), out, out_stride);
  }
}

}  // namespace

void round_tiled_row(const BlockTiling& tiling, const float* values, int64_t count, uint8_t* codes, float* scales) {
  const CodeWriter writer({.zero = kTiledZero}, -127, 127);
  for (int64_t k = 0; k < tiling.depth; k += tiling.chunk) {
    const auto read = [&](int64_t i) __attribute__((always_inline)) {
      return k + i < count ? load_up_to(values + k + i, count - k - i) : Vec{};
    };
    IntVec largest{};
    for (int64_t i = 0; i < tiling.chunk; i += kLanes) largest = larger_magnitudes(largest, read(i));
    const SymmetricScale scale(largest);
    *scales++ = scale.scale;
    if (tiling.dot == Dot::Bytes) {
      writer.write_all(
          codes + k, tiling.chunk, [&](int64_t i, int64_t /*available*/) __attribute__((always_inline)) {
            return read(i) * scale.inverse;
          });
      continue;
    }
    for (int64_t i = 0; i < tiling.chunk; i += kLanes)
      store_narrow(reinterpret_cast<int16_t*>(codes) + k + i,
                   round_to_int(min(max(read(i) * scale.inverse, splat(-127)), splat(127)), 0), kLanes);
  }
}

void multiply_tiled_panel(const BlockTiling& tiling, const TiledRows& a, const BlockWeights::Panel& panel,
                          int8_t* unpacked, int64_t columns, float* out, int64_t out_stride, const Epilogue& epilogue) {
  auto sweep = sweep_tiled_panel<TileStep::Words>;
  if constexpr (kHasByteDot) {
    if (tiling.dot == Dot::Bytes) sweep = sweep_tiled_panel<TileStep::Bytes>;
  }
  if constexpr (kVariant == Variant::Avx2) {
    if (tiling.sums_narrowly) sweep = sweep_tiled_panel<TileStep::Narrow>;
  }
  sweep(tiling, a, panel, unpacked, columns, out, out_stride, epilogue);
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(round_tiled_row, decltype(round_tiled_row))
WHIMBREL_SIMD_DECLARE(multiply_tiled_panel, decltype(multiply_tiled_panel))

void round_tiled_row(const BlockTiling& tiling, const float* values, int64_t count, uint8_t* codes, float* scales) {
  WHIMBREL_SIMD_PICK(round_tiled_row)(tiling, values, count, codes, scales);
}

void multiply_tiled_panel(const BlockTiling& tiling, const TiledRows& a, const BlockWeights::Panel& panel,
                          int8_t* unpacked, int64_t columns, float* out, int64_t out_stride, const Epilogue& epilogue) {
  WHIMBREL_SIMD_PICK(multiply_tiled_panel)(tiling, a, panel, unpacked, columns, out, out_stride, epilogue);
}

}  // namespace whimbrel::cpu
#endif
