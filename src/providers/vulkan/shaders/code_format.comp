#version 450
#extension GL_GOOGLE_include_directive : require
// The scale and zero point that span each range, as DynamicQuantizeLinear defines them.
#include "kernel.glsl"
#include "rounding.glsl"

layout(push_constant) uniform Sizes {
  int first_group, count;
  uint check;  // Goes in `failed` for a range that is not finite.
} p;

layout(binding = 0) writeonly buffer Scales { float scales[]; };
layout(binding = 1) buffer Zeros { uint zeros[]; };
layout(binding = 2) readonly buffer Lows { float lows[]; };
layout(binding = 3) readonly buffer Highs { float highs[]; };
layout(binding = 4) buffer Status { uint failed; };

void main() {
  int index = INDEX;
  if (index >= p.count) return;
  float scale = rounded_quotient(highs[index] - lows[index], 255.0);
  if (!is_finite(scale)) atomicMin(failed, p.check);
  if (scale == 0.0) scale = 1.0;
  scales[index] = scale;
  uint zero = uint(quantize(-lows[index], scale, 0, 0));
  STORE(zeros, kUnsignedByte, index, zero)
}
