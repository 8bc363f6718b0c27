// Products in bfloat16, for matrices, convolutions and attention. A pair is two numbers that follow each other along
// the depth, and takes the place of a float in all of block.h.
#pragma once

#include "cpu/gemm/amx_sizes.h"
#include "cpu/gemm/block.h"

namespace whimbrel::cpu {

// Rounds a packed matrix of floats to one of half the depth, rounded up with zeros.
void round_panels_to_pairs(const float* panels, int64_t depth, int64_t columns, float* pairs);

// The same for `rows` rows of one panel that is `width` floats wide.
void round_rows_to_pairs(const float* panel, int64_t rows, int64_t width, float* pairs);

// Needs the features of bfloat16_product_kernel(), and a block with pair_scratch_bytes().
void multiply_pair_block(const Block& block);

// `depth` counts the pairs of all taps.
inline int64_t pair_scratch_bytes(int64_t rows, int64_t depth) {
  return can_use_amx() ? amx_scratch_bytes(rows, depth) : 0;
}

}  // namespace whimbrel::cpu
