#pragma once

#include <cstdint>

namespace whimbrel::cpu {

enum class ActivationKind : uint8_t {
  None,
#define ACTIVATION(name, formula) name,
#define SLOW_ACTIVATION ACTIVATION
#include "cpu/activation/activations.inc"
};

// An element-wise function that a kernel applies to its result while that is still in cache. All of them keep a NaN.
struct Activation {
  ActivationKind kind = ActivationKind::None;
  float alpha = 0;
  float beta = 0;
};

// Applies the activation to `count` values on the calling thread. `out` may be `in`.
void activate(const Activation& activation, const float* in, float* out, int64_t count);
void activate(const Activation& activation, const double* in, double* out, int64_t count);

}  // namespace whimbrel::cpu
