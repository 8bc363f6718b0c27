#pragma once

#include "base/threads/compute.h"
#include "whimbrel/tensor.h"

namespace whimbrel::cpu {

// out = |a - b| <= distance for int64 tensors that broadcast to `out`. The difference and its magnitude wrap.
void near(const Tensor& a, const Tensor& b, int64_t distance, Tensor& out, const Compute& compute);

}  // namespace whimbrel::cpu
