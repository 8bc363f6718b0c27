#include <algorithm>

#include "cpu/activation/activate.h"
#include "cpu/gemm/block.h"

WHIMBREL_SIMD_BEGIN
namespace {

constexpr int64_t kRows = 8;

// Rows past the end repeat the last one.
WHIMBREL_INLINE void sum_rows(const LeftRows& left, int64_t row, int64_t rows, const float* b, Vec (&sums)[kRows]) {
  for (int64_t tap = 0; tap < left.taps; ++tap, b += left.depth) {
    const float* a[kRows];
    WHIMBREL_UNROLL
    for (int64_t r = 0; r < kRows; ++r) {
      const int64_t index = row + std::min(r, rows - 1);
      a[r] = left.pointers != nullptr ? left.pointers[tap * left.tap_stride + index] + left.offset
                                      : left.data + tap * left.tap_stride + index * left.stride;
    }
    for (int64_t k = 0; k < left.depth; k += kLanes) {
      const Vec weights = load_up_to(b + k, left.depth - k);
      WHIMBREL_UNROLL
      for (int r = 0; r < kRows; ++r) sums[r] = fma(load_up_to(a[r] + k, left.depth - k), weights, sums[r]);
    }
  }
}

}  // namespace

void multiply_narrow(const Block& block) {
  const Epilogue& epilogue = block.epilogue;
  for (int64_t row = 0; row < block.rows; row += kRows) {
    const int64_t rows = std::min(kRows, block.rows - row);
    for (int64_t column = 0; column < block.columns; ++column) {
      Vec sums[kRows] = {};
      sum_rows(block.a, row, rows, block.panels + column * block.panel_depth + block.first_row, sums);
      const float bias = epilogue.bias != nullptr ? epilogue.bias[column] : 0;
      float results[kRows];
      WHIMBREL_UNROLL
      for (int r = 0; r < kRows; ++r) results[r] = reduce_sum(sums[r]) + bias;
      for (int64_t r = 0; r < rows && epilogue.residual != nullptr; ++r) {
        results[r] += epilogue.residual[(row + r) * epilogue.residual_stride + column];
      }
      if (epilogue.activation.kind != ActivationKind::None) {
        activate_rows(epilogue.activation, results, results, 1, kRows, 0);
      }
      for (int64_t r = 0; r < rows; ++r) block.out[(row + r) * block.out_stride + column] = results[r];
    }
  }
}

WHIMBREL_SIMD_END

#if WHIMBREL_SIMD_ONCE
namespace whimbrel::cpu {

WHIMBREL_SIMD_DECLARE(multiply_narrow, decltype(multiply_narrow))

void multiply_narrow(const Block& block) { WHIMBREL_SIMD_PICK(multiply_narrow)(block); }

}  // namespace whimbrel::cpu
#endif
