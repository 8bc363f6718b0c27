#pragma once

#include "ops/shape_rules.h"
#include "providers/vulkan/kernels/kernel.h"

namespace whimbrel::vulkan {

// end(the join of take(x - centre)), with the names of codes.inc.
struct Reduction {
  int take = kTakeValue;
  int join = kJoinSum;
  int end = kEndAsIs;
  // One for each result, if present.
  Tensor centres = {};
  float epsilon = 0;
};

// Floats seen as [outer, length, inner] become [outer, 1, inner].
Tensor reduce(Stream& stream, const Tensor& values, AxisSplit parts, const Reduction& how);

Tensor softmax(Stream& stream, const Tensor& values, AxisSplit parts, bool logarithm = false);

}  // namespace whimbrel::vulkan
