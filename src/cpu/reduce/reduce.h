#pragma once

#include <cstdint>

#include "base/threads/compute.h"
#include "whimbrel/tensor.h"

namespace whimbrel::cpu {

// Max and Min keep a NaN.
enum class Reduction : uint8_t { Sum, SumOfMagnitudes, SumOfSquares, Product, Max, Min };

// Folds the middle axis of [outer, length, inner] into `out`, [outer, inner], and divides by `divisor`. A `length` of 0
// gives the reduction's identity. The order of the sums does not depend on the number of threads.
void reduce(Reduction kind, const float* in, float* out, int64_t outer, int64_t length, int64_t inner, float divisor,
            const Compute& compute);

// The same for any type that C++ has, without a divisor. Elements are converted to the type of `out` before they are
// folded, and integers wrap. `length` is at least 1.
void reduce_any(Reduction kind, const Tensor& in, Tensor& out, int64_t outer, int64_t length, int64_t inner,
                const Compute& compute);

// Finds along the middle axis the first position, or the last, of each line's extreme, as a Max or Min has given it.
void locate_extremes(const Tensor& in, const Tensor& extremes, int64_t* positions, int64_t outer, int64_t length,
                     int64_t inner, bool last, const Compute& compute);

}  // namespace whimbrel::cpu
