#pragma once

#include <cstdint>

#include "base/threads/compute.h"

namespace whimbrel::cpu {

// Softmax, or its logarithm, along the middle axis of [outer, length, inner]. `out` may be `in`.
void softmax(const float* in, float* out, int64_t outer, int64_t length, int64_t inner, bool logarithm,
             const Compute& compute);
void softmax(const double* in, double* out, int64_t outer, int64_t length, int64_t inner, bool logarithm,
             const Compute& compute);

}  // namespace whimbrel::cpu
