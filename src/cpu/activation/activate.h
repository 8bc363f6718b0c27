#pragma once

#include "cpu/activation/epilogue.h"
#include "cpu/simd/math.h"

WHIMBREL_SIMD_BEGIN

WHIMBREL_INLINE Vec clip(Vec x, float low, float high) { return clamp(x, splat(low), splat(high)); }
WHIMBREL_INLINE Vec hard_sigmoid(Vec x, float slope, float offset) {
  return hard_sigmoid(x, splat(slope), splat(offset));
}

// Calls body(function), where function is the activation as Vec -> Vec. The body is compiled once for each kind.
// The costly functions also take a `Lockstep`.
template <typename Body>
WHIMBREL_INLINE void with_activation(const Activation& activation, Body body) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  switch (activation.kind) {
    case ActivationKind::None:
      return body([](Vec x) { return x; });
#define ACTIVATION(name, formula) \
  case ActivationKind::name:      \
    return body([=](Vec x) { return formula; });
#define SLOW_ACTIVATION(name, formula) \
  case ActivationKind::name:           \
    return body([=](auto x) __attribute__((always_inline)) { return formula; });
#include "cpu/activation/activations.inc"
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

// Takes the sums of one panel's rows through an epilogue that starts where they do.
template <size_t kVectors>
void finish_rows(const Vec (*sums)[kVectors], int64_t rows, int64_t columns, const Epilogue& epilogue, float* out,
                 int64_t out_stride) {
  const SplitActivation split = split_activation(epilogue.activation);
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vec value = sums[r][column / kLanes];
      if (epilogue.bias != nullptr) value += load_up_to(epilogue.bias + column, columns - column);
      if (epilogue.residual != nullptr)
        value += load_up_to(epilogue.residual + r * epilogue.residual_stride + column, columns - column);
      store_up_to(out + r * out_stride + column, clamp(value, splat(split.low), splat(split.high)), columns - column);
    }
  }
  if (split.deferred) activate_rows(epilogue.activation, out, out, rows, columns, out_stride);
}

WHIMBREL_SIMD_END
