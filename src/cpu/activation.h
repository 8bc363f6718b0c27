#pragma once

#include <cstdint>

namespace whimbrel::cpu {

enum class ActivationKind : uint8_t {
  None,
  Relu,
  Clip,       // min(max(x, alpha), beta)
  LeakyRelu,  // x < 0 ? alpha * x : x
  Sigmoid,
  Tanh,
  HardSigmoid,  // clip(alpha * x + beta, 0, 1)
  HardSwish,    // x * clip(x / 6 + 1 / 2, 0, 1); reads no parameter
  Silu,         // x * sigmoid(alpha * x), so plain SiLU needs alpha = 1
  Gelu,
  GeluTanh,
};

// An element-wise function that a kernel applies to its result while that is still in cache. All of them keep a NaN.
struct Activation {
  ActivationKind kind = ActivationKind::None;
  float alpha = 0;
  float beta = 0;
};

// Applies the activation to `count` values on the calling thread. `out` may be `in`.
void activate(const Activation& activation, const float* in, float* out, int64_t count);

}  // namespace whimbrel::cpu
