#pragma once

#include <cstdint>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

// Max and Min keep a NaN.
enum class Reduction : uint8_t { Sum, SumOfMagnitudes, SumOfSquares, Product, Max, Min };

// Folds the middle axis of [outer, length, inner] into `out`, [outer, inner], and divides by `divisor`. A `length` of 0
// gives the reduction's identity. The order of the sums does not depend on the number of threads.
void reduce(Reduction kind, const float* in, float* out, int64_t outer, int64_t length, int64_t inner, float divisor,
            const Compute& compute);

}  // namespace whimbrel::cpu
