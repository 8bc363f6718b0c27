// The single-threaded pieces of block_gemm for many rows whose activations may be rounded. A panel is unpacked once, to
// bytes less their zero points, and tiles as large as those of integer products then sweep it.
#pragma once

#include "cpu/blocks/block_product.h"
#include "cpu/int8/codes.h"

namespace whimbrel::cpu {

// How the factors of one product are laid out.
struct BlockTiling {
  Dot dot;
  // Whether it sums in 16 bits, as AVX2 can for 4-bit codes.
  bool sums_narrowly;
  // The activations that share a scale. It divides the block and the padded depth.
  int64_t chunk;
  int64_t depth;

  int64_t chunks() const { return depth / chunk; }
  int64_t row_bytes() const { return depth * activation_bytes(dot); }
  // For each column: its bytes, and a word for each chunk.
  int64_t unpacked_column_bytes() const { return depth + 4 * chunks(); }
};

// Writes row_bytes() of codes, and a scale for each chunk, which is NaN unless its values are finite.
void round_tiled_row(const BlockTiling& tiling, const float* values, int64_t count, uint8_t* codes, float* scales);

struct TiledRows {
  const uint8_t* codes;
  const float* scales;
  int64_t rows;
};

// `unpacked` is scratch for one panel. The epilogue and `out` start at the panel's first column.
void multiply_tiled_panel(const BlockTiling& tiling, const TiledRows& a, const BlockWeights::Panel& panel,
                          int8_t* unpacked, int64_t columns, float* out, int64_t out_stride, const Epilogue& epilogue);

}  // namespace whimbrel::cpu
