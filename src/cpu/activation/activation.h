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

// The same for one value, in double precision.
double activate(ActivationKind kind, double x, double alpha, double beta);

}  // namespace whimbrel::cpu
