// The single-threaded pieces of block_gemm. Each takes one panel.
#pragma once

#include "cpu/blocks/block_product.h"

namespace whimbrel::cpu {

// Activations are summed, and rounded, in chunks that lie within a block.
constexpr int64_t chunk_length(int64_t block) { return block % 32 == 0 ? 32 : 16; }

// Rows of activations, padded to the panel's depth, in one of two forms.
struct BlockRows {
  // Each divided by the place value that its code has within a 16-bit half of its word, so codes need no shift.
  const float* placed = nullptr;
  // Or rounded, with each eight reordered as the even ones and then the odd ones, and with a scale for each chunk.
  const int8_t* rounded = nullptr;
  const float* scales = nullptr;
  // Of each chunk's activations.
  const float* sums = nullptr;
  int64_t rows = 0;
};

// Prepares a row of `depth` activations at `row`. The arrays are those of BlockRows, and `placed` or `rounded` is null.
void prepare_block_row(const float* values, int64_t depth, const BlockWeights::Panel& panel, int64_t row, float* placed,
                       int8_t* rounded, float* scales, float* sums);

// The epilogue and `out` start at the panel's first column.
void multiply_block_panel(const BlockRows& a, const BlockWeights::Panel& panel, int64_t columns, float* out,
                          int64_t out_stride, const Epilogue& epilogue);

// Writes the panel as one of floats, for a matrix whose panel has that many columns.
void widen_block_panel(const BlockWeights::Panel& panel, int64_t columns, float* out);

}  // namespace whimbrel::cpu
