#pragma once

#include "cpu/activation.h"
#include "cpu/simd/math.h"

WHIMBREL_SIMD_BEGIN

// Calls body(function), where function is the activation as Vec -> Vec. The body is compiled once for each kind.
// The costly functions also take a `Lockstep`.
template <typename Body>
WHIMBREL_INLINE void with_activation(const Activation& activation, Body body) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  switch (activation.kind) {
    case ActivationKind::None:
      return body([](Vec x) { return x; });
    case ActivationKind::Relu:
      return body([](Vec x) { return relu(x); });
    case ActivationKind::Clip:
      return body([=](Vec x) { return clamp(x, splat(alpha), splat(beta)); });
    case ActivationKind::LeakyRelu:
      return body([=](Vec x) { return x < 0 ? x * alpha : x; });
    case ActivationKind::Sigmoid:
      return body([](auto x) __attribute__((always_inline)) { return sigmoid(x); });
    case ActivationKind::Tanh:
      return body([](Vec x) { return tanh(x); });
    case ActivationKind::HardSigmoid:
      return body([=](Vec x) { return hard_sigmoid(x, splat(alpha), splat(beta)); });
    case ActivationKind::HardSwish:
      return body([](Vec x) { return x * hard_sigmoid(x, splat(1.0F / 6), splat(0.5F)); });
    case ActivationKind::Silu:
      return body([=](auto x) __attribute__((always_inline)) { return x * sigmoid(x * alpha); });
    case ActivationKind::Gelu:
      return body([](auto x) __attribute__((always_inline)) { return gelu(x); });
    case ActivationKind::GeluTanh:
      return body([](auto x) __attribute__((always_inline)) { return gelu_tanh(x); });
  }
}

// Activates a block whose rows lie `stride` floats apart in both `in` and `out`, which may be the same.
void activate_rows(const Activation& activation, const float* in, float* out, int64_t rows, int64_t columns,
                   int64_t stride);

// Splits an activation in two. Relu and Clip are a clamp, which is cheap enough to do on a kernel's registers; any
// other kind is `deferred` to `activate_rows` on the stored result, which keeps the kernels small.
struct SplitActivation {
  bool clamps;
  bool deferred;
  float low;
  float high;
};

WHIMBREL_INLINE SplitActivation split_activation(const Activation& activation) {
  if (activation.kind == ActivationKind::Relu) return {true, false, 0, kInfinity};
  if (activation.kind == ActivationKind::Clip) return {true, false, activation.alpha, activation.beta};
  return {false, activation.kind != ActivationKind::None, -kInfinity, kInfinity};
}

WHIMBREL_SIMD_END
