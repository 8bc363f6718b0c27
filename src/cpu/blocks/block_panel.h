// The single-threaded pieces of block_gemm. For many rounded rows, see block_tiles.h.
#pragma once

#include "cpu/blocks/block_product.h"

namespace whimbrel::cpu {

// Activations are summed, and rounded, in chunks that lie within a block.
constexpr int64_t chunk_length(int64_t block) { return block % 32 == 0 ? 32 : 16; }

// Rows of activations, padded to the panel's depth, in one of two forms.
struct BlockRows {
  // Each divided by the place value that its code has within a 16-bit half of its word, so codes need no shift.
  const float* placed = nullptr;
  // Or rounded, with a scale for each chunk. For 4 bits, each eight are the even ones and then the odd ones.
  const int8_t* rounded = nullptr;
  const float* scales = nullptr;
  // Of each chunk's activations.
  const float* sums = nullptr;
  int64_t rows = 0;
};

// Prepares a row of `depth` activations at `row`. The arrays are those of BlockRows, and `placed` or `rounded` is null.
void prepare_block_row(const float* values, int64_t depth, const BlockWeights::Panel& panel, int64_t row, float* placed,
                       int8_t* rounded, float* scales, float* sums);

// Takes as many panels from `first` on as have those columns. The epilogue and `out` start at its first column.
void multiply_block_panels(const BlockRows& a, const BlockWeights::Panel& first, int64_t columns, float* out,
                           int64_t out_stride, const Epilogue& epilogue);

// Writes the panel as one of floats, for a matrix whose panel has that many columns.
void widen_block_panel(const BlockWeights::Panel& panel, int64_t columns, float* out);

}  // namespace whimbrel::cpu
