#pragma once

#include <cstdint>

#include "cpu/activation/activation.h"

namespace whimbrel::cpu {

// What a product or a convolution does to its sums: out = activation(sum + bias[column] + residual[row, column]).
struct Epilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;  // May be the output itself, but must not overlap it in any other way.
  int64_t residual_stride = 0;      // Floats from row to row; 0 repeats one row. A convolution does not read it.
  Activation activation = {};

  // The same for the part of the output that starts there.
  Epilogue at(int64_t row, int64_t column) const {
    return {bias != nullptr ? bias + column : nullptr,
            residual != nullptr ? residual + row * residual_stride + column : nullptr, residual_stride, activation};
  }
};

}  // namespace whimbrel::cpu
