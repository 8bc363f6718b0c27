#pragma once

#include "base/threads/compute.h"
#include "cpu/elementwise/binary.h"
#include "whimbrel/tensor.h"

namespace whimbrel {

// `a` and `b` have the type of `sum` and are broadcast to its shape. `sum` may be either of them.
inline void add_tensors(const Tensor& a, const Tensor& b, Tensor& sum, const Compute& compute) {
  cpu::binary(cpu::BinaryOp::Add, a, b, sum, compute);
}

}  // namespace whimbrel
