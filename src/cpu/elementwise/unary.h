#pragma once

#include <cstdint>

#include "base/threads/compute.h"
#include "cpu/activation/activation.h"

namespace whimbrel::cpu {

enum class UnaryKind : uint8_t {
  Abs,
  Neg,
  Sign,
  Floor,
  Ceil,
  Round,
  Reciprocal,
  Sqrt,
  Square,
  Cube,
  Exp,
  Expm1,
  Log,
  Erf,
  Sin,
  Cos,
  SineSquared,  // The core of the snake activation.
  Softplus,
  Softsign,
  Mish,
  Elu,  // x > 0 ? gamma x : alpha (e^(beta x) - 1), which also covers Selu and Celu
  Log1p,
  Asin,
  Acos,
  Atan,
  ThresholdedRelu,  // x > alpha ? x : 0
  Shrink,           // 0 within alpha of 0, and elsewhere x moved towards 0 by beta
};

// An element-wise function that no other kernel fuses; see activation.h for those.
struct Unary {
  UnaryKind kind;
  float alpha = 1;
  float beta = 1;
  float gamma = 1;
};

// `out` may be `in`.
void apply(const Unary& function, const float* in, float* out, int64_t count, const Compute& compute);
void apply(const Activation& function, const float* in, float* out, int64_t count, const Compute& compute);

}  // namespace whimbrel::cpu
