// The single-threaded piece under integer products and convolutions.
#pragma once

#include "cpu/int8/integer_product.h"

namespace whimbrel::cpu {

// No sum of this many products of two differences of bytes leaves int32.
inline constexpr int64_t kSafeDepth = 32768;

inline constexpr int64_t kMostBlockRows = 768;
// The most stretches that all the row tiles of one block may have together.
inline constexpr int64_t kMostBlockStretches = 8192;

// Activations that follow each other, `offset` bytes after the start of a row's window. At most kSafeDepth long.
struct DepthRun {
  int64_t offset;
  int64_t length;
};

// Some rows of the output, times whole panels of one group.
struct IntegerBlock {
  const IntegerWeights& weights;
  const IntegerProduct& product;
  std::span<const DepthRun> runs;
  // For each row, its window in the staged activations. A whole panel's width may be read past the end of a run.
  const uint8_t* const* windows;
  int64_t row;
  int64_t rows;
  int64_t group;
  int64_t column;  // Within the group.
  int64_t columns;
  bool has_weight_zeros;
  // Null, or amx_scratch_bytes() to have it run on AMX.
  void* amx_scratch;
};

void multiply_integer_block(const IntegerBlock& block);

// Entry `index` of one of an IntegerProduct's lists.
template <class T>
T entry_of(std::span<const T> list, int64_t index, T fallback) {
  return list.empty() ? fallback : list[list.size() == 1 ? 0 : index];
}

inline CodeFormat input_format(const IntegerProduct& product, int64_t row) {
  return {entry_of(product.x_scale, row, 1.0F), entry_of(product.x_zero, row, 0), product.x_type == ElementType::Int8};
}

}  // namespace whimbrel::cpu
